"""Puts the daemon's account of one job into words."""

import json
from collections.abc import Iterator
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import spelling
from podyard.text import counted, printable, some

Job = dict[str, Any]

_BLOCKERS_NAMED = 5
_LOG_LINES = 20
_EVENTS_SHOWN = 10


def show(caller: Caller, job: Job, output: str) -> None:
    """Print the job for people, or as JSON with all its members."""
    if output == "json":
        click.echo(json.dumps(job | {"members": list(caller.members(job)), "next": None}))
    else:
        click.echo("\n".join(map(printable, lines(job))))


def lines(job: Job) -> Iterator[str]:
    """Yield what `explain` prints of a job. The lines may hold any text of its owner's."""
    yield _headline(job)
    if job["message"]:
        yield f"  {job['message']}"
    if blockers := [_blocker(each) for each in job["waitsFor"]]:
        yield f"  It waits for {some(blockers, _BLOCKERS_NAMED)}."
    for fact in job["facts"]:
        yield f"  - {fact}"
    if start := job["estimatedStart"]:
        yield f"Estimated start: {spelling.clock(start)}, in {spelling.until(start)}."
    if ahead := job["ahead"]:
        count = job["position"] - 1
        earlier = "..., " if count > len(ahead) else ""
        yield f"Ahead of it: {counted(count, 'job')} ({earlier}{', '.join(ahead)})."
    for index, change in enumerate(job["changes"]):
        yield f"{'Or' if index else 'To start now'}: {change}."
    if any(event["type"] != "started" for event in job["events"]):
        yield "Events:"
        yield from map(_event, job["events"][-_EVENTS_SHOWN:])
    if job["firstFailure"]:
        yield from failure_lines(job["firstFailure"])


def failure_lines(failure: Job) -> Iterator[str]:
    """Yield which member failed first, where and how, and the end of its log."""
    rank = None if failure["rank"] is None else f"rank {failure['rank']}"
    who = " ".join(filter(None, (failure["role"], rank)))
    where = f" on {failure['node']}" if failure["node"] else ""
    when = spelling.clock(failure["time"])
    yield f"First to fail: {failure['name']}{f' ({who})' if who else ''}{where}, at {when}."
    yield f"  {failure['reason']}: {failure['message']}".rstrip(": ")
    if failure["logs"]:
        yield "  The end of its log:"
        yield from (
            f"    {line.expandtabs()}" for line in failure["logs"].splitlines()[-_LOG_LINES:]
        )
    elif failure["logsError"]:
        yield f"  Its log is not shown: {failure['logsError']}."


def _headline(job: Job) -> str:
    name, state, pods = f"{job['kind']} {job['namespace']}/{job['name']}", job["state"], job["pods"]
    reason = f" ({job['reason']})" if job["reason"] else ""
    if job["ended"]:
        verb = "was cancelled" if state == "cancelled" else state
        return f"{name} {verb}{reason} at {spelling.clock(job['ended'])}."
    place = f", at position {job['position']} in the line" if job["position"] else ""
    if state != "running":
        return f"{name} {'is held' if state == 'held' else 'waits' + reason}{place}."
    where = f" on {job['nodes']}" if job["nodes"] else ""
    end = f", until {spelling.clock(job['expectedEnd'])}" if job["expectedEnd"] else ""
    running = f"{name} runs {counted(pods['running'], 'pod')}{where}{end}"
    if pods["waiting"]:
        return f"{running}. Waiting{reason}: {counted(pods['waiting'], 'pod')}{place}."
    return f"{running}{reason}."


def _blocker(blocker: Job) -> str:
    end = f"until {spelling.clock(blocker['until'])}" if blocker["until"] else "no time limit"
    return f"{blocker['job']} ({blocker['holds']}, {end})"


def _event(event: Job) -> str:
    pods = f"{counted(event['pods'], 'pod')} " if event["pods"] else ""
    cause = event["message"] or event["reason"]
    return (
        f"  {spelling.clock(event['time'])}  {pods}{event['type']}{f': {cause}' if cause else ''}"
    )
