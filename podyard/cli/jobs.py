"""`podyard jobs` shows what runs, and the line of what waits."""

import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import job_lists, spelling
from podyard.cli.job_lists import Job
from podyard.cli.patience import patient
from podyard.cli.tables import table_without_blanks
from podyard.connection import Connection

_STATES = ("waiting", "held", "running", "succeeded", "failed", "cancelled", "ended")
_HEADINGS = ("POS", "JOB", "USER", "SHARE", "STATE", "PODS", "GPU", "LIMIT", "AGE", "START", "WHY")
_USUAL_LIMIT = 1000
_OTHER_LINES = 4  # the headings, a blank line, a remark and the cursor


@click.command()
@click.option("--state", type=click.Choice(_STATES), help="Default: all that have not ended.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    help=f"0 lists all. Default: {_USUAL_LIMIT}, or with --watch as many as fit on the screen.",
)
@click.option("-w", "--watch", is_flag=True, help="Show the list again whenever it changes.")
@job_lists.with_filters
def jobs(
    connection: Connection,
    filters: dict[str, Any],
    state: str | None,
    limit: int | None,
    watch: bool,
    output: str,
) -> int:
    """List the jobs that run, and those that wait in the order in which they will be tried."""
    caller = patient(connection) if watch else Caller(connection, patience=0)
    redraws, shown = watch and output == "text" and sys.stdout.isatty(), None
    while True:
        usual = max(shutil.get_terminal_size().lines - _OTHER_LINES, 1) if redraws else _USUAL_LIMIT
        most = usual if limit is None else limit
        found, more, refresh_seconds = job_lists.fetch(caller, filters | {"state": state}, most)
        if redraws or found != shown:
            if redraws:
                click.clear()
            if output != "text":
                click.echo(job_lists.for_programs(found, output))
            elif found:
                click.echo("\n".join(lines(found)) + ("\n" if watch else ""))
            for remark in job_lists.remarks(found, more, filters):
                if more or output == "text":
                    click.echo(remark, err=True)
        if not watch:
            return 0
        shown = found
        time.sleep(refresh_seconds)


def lines(found: Sequence[Job]) -> Iterator[str]:
    """Yield the table. The user and the share are left out if they say nothing of any job."""
    return table_without_blanks([_HEADINGS, *map(_row, found)], optional=("USER", "SHARE"))


def _row(job: Job) -> Sequence[object]:
    pods = job["pods"]
    return (
        job["position"],
        f"{job['namespace']}/{job['name']}",
        job["user"],
        job["share"] if job["share"] != job["namespace"] else None,
        job["state"],
        f"{pods['running']}/{pods['running'] + pods['waiting']}",
        spelling.gpus(job["requests"]),
        job["timeLimit"],
        spelling.since(job["submitted"]),
        _start(job),
        job["why"] or job["nodes"],
    )


def _start(job: Job) -> str | None:
    if job["state"] == "running":
        return job["expectedEnd"] and f"ends {spelling.until(job['expectedEnd'])}"
    return job["estimatedStart"] and f"in {spelling.until(job['estimatedStart'])}"
