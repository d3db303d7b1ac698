"""Waits for a job to end, through its retries and the daemon's restarts."""

import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import job_report, spelling
from podyard.cli.job_names import JobName
from podyard.cli.patience import patient
from podyard.connection import Connection
from podyard.text import one_line

Job = dict[str, Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_CLEAR_LINE = "\r\x1b[K"


def wait(
    connection: Connection, name: JobName, uid: str | None, seconds: float, output: str
) -> int:
    """Wait for the job, say how it ended, and return the exit status."""
    caller, on_terminal = patient(connection), sys.stderr.isatty()
    try:
        for job in states(caller, name, uid, seconds):
            if on_terminal:
                line = _progress(job)[: shutil.get_terminal_size().columns - 1]
                click.echo(_CLEAR_LINE + line, nl=False, err=True)
    finally:
        if on_terminal:
            click.echo(_CLEAR_LINE, nl=False, err=True)
    job = caller.job(*name, uid=job["uid"])
    job_report.show(caller, job, output)
    return int(job["state"] != "succeeded")


def states(caller: Caller, name: JobName, uid: str | None, seconds: float) -> Iterator[Job]:
    """Yield the job again and again, until it has ended or the time is up.

    It keeps to the job that it sees first, whatever has that name later.
    """
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        job = caller.job(*name, deadline=deadline, uid=uid or "", explain="false", limit="1")
        yield job
        left = deadline - time.monotonic()
        if job["ended"] or left <= 0:
            return
        time.sleep(min(pause, left))
        uid, pause = job["uid"], min(pause * 1.2, _LONGEST_PAUSE)


def _progress(job: Job) -> str:
    parts = [", ".join(f"{count} {state}" for state, count in job["pods"].items() if count)]
    if job["position"]:
        parts.append(f"position {job['position']}")
    if job["estimatedStart"]:
        parts.append(f"starts in {spelling.until(job['estimatedStart'])}")
    parts.append(job["why"] or job["nodes"])
    return one_line(f"{job['name']}: {'; '.join(filter(None, parts))}")
