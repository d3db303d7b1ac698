"""`podyard cancel` deletes jobs that have not ended."""

from typing import Any

import click

from podyard.cli import job_actions
from podyard.kube.api import Api
from podyard.kube.job_control import Parts, delete, name_of


@click.command()
@job_actions.on_jobs
def cancel(**given: Any) -> int:
    """End jobs, by deleting them and their pods.

    They stay in `podyard history`. A job that has already ended is left alone, with its logs.
    """
    return job_actions.apply(_cancel, **given)


async def _cancel(api: Api, parts: Parts, name: str) -> str:
    if not parts.is_whole:
        raise job_actions.NotDone(f"{name} is only a part of {name_of(parts.whole)}; cancel that")
    await delete(api, parts)
    return "is cancelled."
