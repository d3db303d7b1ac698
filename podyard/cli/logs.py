"""`podyard logs` follows the logs of all of a job's pods."""

import asyncio
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import job_names, options
from podyard.cli.cluster import CallersCluster
from podyard.cli.patience import patient
from podyard.connection import Connection
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.log_streams import LogStream
from podyard.tasks import in_thread
from podyard.text import one_line, printable

Job = dict[str, Any]
Member = dict[str, Any]

_MOST_FOLLOWED = 512  # each takes a connection, of the 1,024 files that a process may usually open
_POLL_SECONDS, _MEMBERS_A_SECOND = 1.0, 1000


@click.command()
@click.argument("job", shell_complete=job_names.complete)
@click.option("-n", "--namespace", help="Default: that of the kubeconfig's context.")
@click.option("-f", "--follow/--no-follow", default=True, help="Default: follow until it ends.")
@click.option("--rank", "ranks", type=int, multiple=True, help="Only this rank. Repeatable.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Begin with each last N lines.")
@click.option("-c", "--container", metavar="NAME", help="Default: each pod's first.")
@options.with_connection
def logs(connection: Connection, job: str, namespace: str | None, **flags: Any) -> int:
    """Print the logs of a job's pods, with each pod's rank before its lines.

    It waits for pods to start, and goes on through retries until the job ends. The logs are read
    with your own kubeconfig. The exit status is 1 if one could not be read.
    """
    name, caller = job_names.parse(job, namespace, connection), patient(connection)
    first = caller.job(*name, explain="false")
    cluster = CallersCluster(connection.kubeconfig, connection.context)
    return cluster.run(lambda api: _Reader(api, caller, **flags).read(first))


@dataclass
class _Reader:
    api: Api
    caller: Caller
    follow: bool
    ranks: tuple[int, ...]
    tail: int | None
    container: str | None
    status: int = 0

    async def read(self, job: Job) -> int:
        """Read the members that have ended one after another, and those that run side by side."""
        seen: set[str] = set()
        followed: set[asyncio.Task[None]] = set()
        told = False
        while True:
            members: list[Member] = await in_thread(partial(list, self.caller.members(job)))
            for member in sorted(filter(self._wanted, members), key=_order):
                if member["uid"] in seen:
                    continue
                if not (self.follow and member["state"] == "running"):
                    await self._read_one(job, member, len(members))
                elif len(followed) < _MOST_FOLLOWED:
                    task = asyncio.create_task(self._read_one(job, member, len(members)))
                    followed.add(task)
                    task.add_done_callback(followed.discard)
                else:
                    continue
                seen.add(member["uid"])
            if job["ended"] or not self.follow:
                break
            if not (seen or told):
                told = True
                _say(f"waiting for {job['name']} to start")
            await asyncio.sleep(_POLL_SECONDS + len(members) / _MEMBERS_A_SECOND)
            again = partial(self.caller.job, uid=job["uid"], explain="false")
            job = await in_thread(partial(again, job["namespace"], job["name"]))
        await asyncio.gather(*followed)
        if not seen:
            _say(f"no pod of {job['name']}{' with that rank' if self.ranks else ''} has started")
        return self.status if seen else 1

    def _wanted(self, member: Member) -> bool:
        return bool(member["node"]) and (not self.ranks or member["rank"] in self.ranks)

    async def _read_one(self, job: Job, member: Member, count: int) -> None:
        show = _printer(_label(job, member, count))
        pod = job["namespace"], member["name"], member["uid"]
        try:
            await LogStream(self.api, *pod, show, self.container, self.tail).read(self.follow)
        except ApiError as error:
            gone = error.status == 404
            _say(f"no log of {member['name']}: {'the pod has been deleted' if gone else error}")
            self.status = max(self.status, int(not (gone and member["state"] == "evicted")))


def _order(member: Member) -> tuple[str, int, str]:
    return member["role"] or "", member["rank"] or 0, member["started"] or "~"


def _label(job: Job, member: Member, count: int) -> str:
    """Return what goes before a member's lines, which is nothing if it is the job's only pod."""
    if member["rank"] is not None:
        return f"[{member['role']} {member['rank']}] " if member["role"] else f"[{member['rank']}] "
    return "" if count == 1 and job["kind"] in ("Job", "Pod") else f"[{member['name']}] "


def _printer(label: str) -> Callable[[bytes], None]:
    prefix, on_terminal = printable(label).encode(), sys.stdout.isatty()

    def show(line: bytes) -> None:
        if on_terminal:  # of a progress bar, only its last state
            text = click.unstyle(line.decode(errors="replace")).rstrip("\r").rpartition("\r")[2]
            line = printable(text, keep="\t").encode()
        try:
            click.echo(prefix + line)
        except BrokenPipeError:  # as after `| head`; raised, it would pass for the API server's
            os._exit(0)

    return show


def _say(text: str) -> None:
    click.echo(f"podyard: {one_line(text)}", err=True)
