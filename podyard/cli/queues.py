"""`podyard queues` shows the workers' tasks, which RQ and this command call jobs."""

import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import click

from podyard.cli import options
from podyard.cli.tables import table
from podyard.connection import Connection
from podyard.text import one_line, some

_WATCH_SECONDS = 1.0
_POINTER = "These are podyard's own tasks. For the line of people's jobs, run `podyard jobs`."


@click.command()
@click.argument("action", required=False, type=click.Choice(["list", "show", "retry", "drop"]))
@click.argument("job", required=False)
@click.option("--queue", metavar="NAME", help="With list: only this queue's jobs.")
@click.option("--state", metavar="STATE", help="With list: queued, running or failed.")
@click.option("--pod", metavar="NS/NAME", help="With list: only the jobs for this pod.")
@click.option("-w", "--watch", is_flag=True, help="Print it again every second.")
@options.with_connection
@options.output
def queues(
    connection: Connection,
    action: str | None,
    job: str | None,
    watch: bool,
    output: str,
    **filters: str | None,
) -> int:
    """Show the workers' queues; list their tasks; show, retry or drop one.

    These are podyard's own tasks, such as binds, which RQ calls jobs. For the jobs that people
    submit, see `podyard jobs`. The exit status is 1 if there is no such task.
    """
    query = urlencode({key: value for key, value in filters.items() if value})
    if (action in ("show", "retry", "drop")) != bool(job):
        raise click.UsageError("show, retry and drop take a job's id, and list takes none")
    if (query and action != "list") or (watch and job):
        raise click.UsageError("--queue, --state and --pod go with list, and --watch takes no job")
    if job:
        return _act(connection, action, job, output)
    while True:
        answer = connection.ask("GET", f"/v1/queues/jobs?{query}" if action else "/v1/queues")
        if output == "json":
            click.echo(json.dumps(answer))
        else:
            if watch:
                click.clear()
            click.echo("\n".join(_jobs(answer) if action else _overview(answer)).rstrip())
            click.echo(f"\n{_POINTER}", err=True)
        if not watch:
            return 1 if query and not answer["jobs"] else 0
        time.sleep(_WATCH_SECONDS)


def _act(connection: Connection, action: str | None, job: str, output: str) -> int:
    path = f"/v1/queues/jobs/{quote(job, safe='')}"
    calls = {"retry": ("POST", f"{path}/retry"), "drop": ("DELETE", path)}
    status, answer = connection.call(*calls.get(action or "", ("GET", path)))
    if status == 404:
        click.echo(f"podyard: {one_line(answer['error'])}", err=True)
        return 1
    if output == "json" or action == "show":
        click.echo(json.dumps(answer, indent=None if output == "json" else 2))
    else:
        click.echo(f"{answer['id']} {answer['state']}")
    return 0


def _overview(answer: dict[str, Any]) -> Iterator[str]:
    rows = [
        (q["name"], q["queued"], q["running"], q["failed"], _age(q["oldestSeconds"]))
        for q in answer["queues"]
    ]
    yield from table([("QUEUE", "QUEUED", "RUNNING", "FAILED", "OLDEST"), *rows])
    workers = [
        (w["name"], w["state"], w["running"], _age(w["beatSeconds"])) for w in answer["workers"]
    ]
    if workers:
        yield from table([("WORKER", "STATE", "RUNNING", "LAST BEAT"), *workers])
    else:
        yield "No worker is running."


def _jobs(answer: dict[str, Any]) -> Iterator[str]:
    rows = [
        (
            job["id"],
            job["state"],
            job["worker"] or "-",
            some(job["pods"], 2) or "-",
            job["error"] or "",
        )
        for job in answer["jobs"]
    ]
    return (
        table([("JOB", "STATE", "WORKER", "PODS", "ERROR"), *rows]) if rows else iter(["No tasks."])
    )


def _age(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.1f}s"
