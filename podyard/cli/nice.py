"""`podyard nice` orders one user's jobs."""

from typing import Any

import click

from podyard.cli import job_actions
from podyard.kube.api import Api
from podyard.kube.job_control import Parts, mark
from podyard.model.workload import MOST_NICE, NICE


@click.command(context_settings={"ignore_unknown_options": True})  # so that -5 is a number
@job_actions.on_jobs
@click.argument("value", type=click.IntRange(-MOST_NICE, MOST_NICE))
def nice(value: int, **given: Any) -> int:
    """Move jobs among your own: of equal priority, the lower VALUE goes first.

    Every job begins with 0. It passes nobody else's work, and preempts nothing.
    """

    async def renice(api: Api, parts: Parts, _: str) -> str:
        await mark(api, parts, NICE, str(value))
        await job_actions.require_lasting(api, parts, NICE)
        return f"has nice {value}."

    return job_actions.apply(renice, **given)
