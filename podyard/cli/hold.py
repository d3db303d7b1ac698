"""`podyard hold` keeps jobs from starting."""

from typing import Any

import click

from podyard.cli import job_actions
from podyard.kube.api import Api
from podyard.kube.job_control import Parts, mark
from podyard.model.workload import HOLD
from podyard.text import counted


@click.command()
@job_actions.on_jobs
def hold(**given: Any) -> int:
    """Keep jobs from starting, until `podyard release`.

    A held job keeps its age, and its pods that are already bound run on.
    """
    return job_actions.apply(_hold, **given)


async def _hold(api: Api, parts: Parts, _: str) -> str:
    await mark(api, parts, HOLD, "true")
    if bound := sum(bool(pod.node) for pod in parts.pods):
        return f"is held, but for {counted(bound, 'pod')} that had already started."
    return "is held."
