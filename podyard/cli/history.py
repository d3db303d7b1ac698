"""`podyard history` lists the jobs that have ended."""

from collections.abc import Sequence
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import job_lists, spelling
from podyard.cli.job_lists import Job
from podyard.cli.tables import table_without_blanks
from podyard.connection import Connection

_HEADINGS = ("JOB", "USER", "SHARE", "STATE", "PODS", "GPU", "WAITED", "RAN", "ENDED", "WHY")


@click.command()
@click.option("--state", type=click.Choice(["succeeded", "failed", "cancelled"]))
@click.option("--limit", type=click.IntRange(0), default=50, help="Default: 50; 0 lists all.")
@job_lists.with_filters
def history(
    connection: Connection, filters: dict[str, Any], state: str | None, limit: int, output: str
) -> int:
    """List the jobs that have ended, newest first, even once their objects are gone."""
    caller = Caller(connection, patience=0)
    found, more, _ = job_lists.fetch(caller, filters | {"state": state or "ended"}, limit)
    if output != "text":
        click.echo(job_lists.for_programs(found, output))
    elif found:
        rows = [_HEADINGS, *map(_row, found)]
        click.echo("\n".join(table_without_blanks(rows, optional=("USER", "SHARE"))))
    for remark in job_lists.remarks(found, more, filters):
        if more or output == "text":
            click.echo(remark, err=True)
    return 0


def _row(job: Job) -> Sequence[object]:
    submitted, ended = spelling.seconds(job["submitted"]), spelling.seconds(job["ended"])
    started = spelling.seconds(job["started"]) if job["started"] else None
    counts = (
        f"{job['pods'][key]} {word}"
        for key, word in (("succeeded", "ok"), ("failed", "failed"))
        if job["pods"][key]
    )
    return (
        f"{job['namespace']}/{job['name']}",
        job["user"],
        job["share"] if job["share"] != job["namespace"] else None,
        job["state"],
        ", ".join(counts),
        spelling.gpus(job["requests"]),
        spelling.span((started or ended) - submitted),
        started and spelling.span(ended - started),
        spelling.clock(job["ended"]),
        job["why"],
    )
