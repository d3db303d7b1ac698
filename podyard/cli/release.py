"""`podyard release` lets held jobs back into the line."""

from typing import Any

import click

from podyard.cli import job_actions
from podyard.kube.api import Api
from podyard.kube.job_control import Parts, mark, name_of
from podyard.model.workload import HOLD


@click.command()
@job_actions.on_jobs
def release(**given: Any) -> int:
    """Return held jobs to their places in the line."""
    return job_actions.apply(_release, **given)


async def _release(api: Api, parts: Parts, name: str) -> str:
    await mark(api, parts, HOLD, None)
    # Another controller may have suspended it, and would be overruled.
    if suspended := [job.name for job in parts.jobs if job.suspend]:
        raise job_actions.NotDone(
            f"{name} has no hold now, but Job {suspended[0]} is suspended; "
            "set its spec.suspend to false"
        )
    await job_actions.require_lasting(api, parts, HOLD)
    if not parts.is_whole and not parts.jobs:
        return f"is released, unless {name_of(parts.whole)} is held."
    return "is released."
