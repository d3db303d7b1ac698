"""What `podyard jobs` and `podyard history` share: their filters, and their JSON and CSV."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from podyard.calls import Caller
from podyard.cli import job_names, options, spelling, tables
from podyard.connection import Connection

Job = dict[str, Any]

_FIELDS = (
    *("namespace", "name", "kind", "share", "user", "state", "position", "priority", "reason"),
    *("timeLimit", "submitted", "started", "ended", "estimatedStart", "nodes"),
)
_COUNTS = ("waiting", "running", "succeeded", "failed")


class JobList(NamedTuple):
    """The first jobs of a list."""

    jobs: list[Job]
    more: bool
    refresh_seconds: float  # how long a watcher should wait before it asks again


def with_filters(command: options.Command) -> options.Command:
    """Give a command the flags that select jobs, and call it with `filters` in their place."""

    @click.option("-n", "--namespace", help="Default: that of the kubeconfig's context.")
    @click.option("-A", "--all-namespaces", is_flag=True, help="List all that you may see.")
    @click.option("--share", help="Only the jobs of this share, and of those below it.")
    @click.option("--user", help="Only the jobs of this user.")
    @tables.output
    @options.with_connection
    @functools.wraps(command)
    def filtered(connection: Connection, all_namespaces: bool, **given: Any) -> Any:
        filters = {name: given.pop(name) for name in ("namespace", "share", "user")}
        if all_namespaces:
            filters["namespace"] = None
        elif not any(filters.values()):  # a share or a user may span several
            filters["namespace"] = job_names.default_namespace(connection)
        return command(connection=connection, filters=filters, **given)

    return filtered


def fetch(caller: Caller, filters: dict[str, Any], limit: int) -> JobList:
    """Return up to `limit` jobs, or all if that is 0."""
    pages = list(caller.pages("jobs", filters, limit + 1 if limit else None))
    jobs = [job for page in pages for job in page["jobs"]]
    seconds = max(page["refreshSeconds"] for page in pages)
    return JobList(jobs[: limit or None], 0 < limit < len(jobs), seconds)


def for_programs(jobs: Sequence[Job], output: str) -> str:
    """Return the jobs as JSON or as CSV."""
    if output == "json":
        return json.dumps({"jobs": jobs})
    rows: list[Sequence[object]] = [(*_FIELDS, *_COUNTS, "gpus", "cpus", "memory")]
    for job in jobs:
        asked = job["requests"]
        amounts = spelling.gpus(asked), spelling.cpus(asked), asked.get("memory")
        rows.append((*(job[f] for f in _FIELDS), *(job["pods"][c] for c in _COUNTS), *amounts))
    return tables.as_csv(rows)


def remarks(jobs: Sequence[Job], more: bool, filters: dict[str, Any]) -> Iterator[str]:
    """Yield what a person should know of a list that is empty or cut short."""
    if more:
        yield f"These are the first {len(jobs)}; --limit 0 lists all."
    elif not jobs and (namespace := filters["namespace"]):
        yield f"No jobs in namespace {namespace}; -A lists those of all namespaces."
    elif not jobs:
        yield "No jobs."
