"""Finds the running pods that will be in the way of maintenance windows, and prints them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

from podyard import hostlist
from podyard.cli import spelling
from podyard.cli.tables import as_csv, table
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.watch import list_all
from podyard.model.duration import spell
from podyard.model.kinds import JOBS, PODS, Kind
from podyard.model.maintenance import MAINTENANCE, Window
from podyard.model.meta import Wire
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings
from podyard.text import counted, printable, timestamp


class Obstacle(Wire, frozen=True):
    """A running pod that is not due to end before a window."""

    namespace: str
    name: str
    ends: str | None  # None if it has no time limit

    @property
    def full_name(self) -> str:
        """Return `namespace/name`."""
        return f"{self.namespace}/{self.name}"


class NodeWindow(Wire, frozen=True):
    """One window of one node."""

    node: str
    start: str
    end: str
    in_the_way: list[Obstacle] | None  # None if the pods could not be listed


class Flaw(Wire, frozen=True):
    """A node whose annotation cannot be read."""

    node: str
    problem: str


class Report(Wire, frozen=True):
    """The output of `podyard maintenance list -o json`."""

    windows: list[NodeWindow]
    unreadable: list[Flaw]


async def report(
    api: Api, windows: Mapping[str, Sequence[Window]], flaws: Mapping[str, str]
) -> Report:
    """Return the windows, which are given by node, with the pods that will be in their way."""
    scheduler, pods = Scheduler(Settings()), None
    scheduler.set_time(time.time())
    if any(windows.values()):
        pods = await _list(api, PODS, "those in the way are not named")
        jobs = pods and await _list(api, JOBS, "their deadlines are not counted")
        for item in (*(jobs or ()), *(pod for pod in pods or () if windows.get(pod.node))):
            scheduler.observe(item)

    def entry(node: str, start: float, end: float) -> NodeWindow:
        obstacles = [
            Obstacle(pod.namespace, pod.name, timestamp(ends) if ends < math.inf else None)
            for pod, ends in scheduler.view.outlasting(node, start)
        ]
        return NodeWindow(
            node, timestamp(start), timestamp(end), None if pods is None else obstacles
        )

    ordered = sorted((window, node) for node in windows for window in windows[node])
    return Report(
        [entry(node, *window) for window, node in ordered],
        [Flaw(*each) for each in flaws.items()],
    )


async def _list(api: Api, kind: Kind[Any], otherwise: str) -> list[Any] | None:
    try:
        return [event.item for event in (await list_all(api, kind))[0] if event.item]
    except ApiError as error:
        if error.status != 403:
            raise
        click.echo(f"warning: you may not list all {kind.plural}, so {otherwise}", err=True)
        return None


def show(found: Report, output: str) -> None:
    """Print the report as text, JSON or CSV."""
    if output == "json":
        click.echo(msgspec.json.encode(found))
        return
    if output == "csv":
        rows = [
            (w.node, w.start, w.end, " ".join(pod.full_name for pod in w.in_the_way or ()))
            for w in found.windows
        ]
        click.echo(as_csv([("node", "start", "end", "inTheWay"), *rows]))
    elif found.windows:
        click.echo("\n".join(as_text(found)).rstrip())
    elif not found.unreadable:
        click.echo("No maintenance is planned.")
    for flaw in found.unreadable:
        text = f"{flaw.node} takes no work until {MAINTENANCE} is mended: {flaw.problem}"
        click.echo(f"warning: {printable(text)}", err=True)


def as_text(found: Report) -> Iterator[str]:
    """Yield a table of the windows, and one of the pods that are in the way."""
    alike: dict[tuple[str, str], list[NodeWindow]] = defaultdict(list)
    pods: dict[Obstacle, NodeWindow] = {}  # each with the first window that it meets
    for each in found.windows:
        alike[each.start, each.end].append(each)
        for pod in each.in_the_way or ():
            pods.setdefault(pod, each)
    rows = []
    for (start, end), group in alike.items():
        count = sum(len(each.in_the_way or ()) for each in group)
        in_the_way = "unknown" if group[0].in_the_way is None else counted(count, "pod")
        begins, nodes = spelling.seconds(start), hostlist.fold(each.node for each in group)
        rows.append(
            (
                local(begins),
                spell(spelling.seconds(end) - begins),
                _from_now(start),
                in_the_way,
                nodes,
            )
        )
    yield from table([("FROM", "FOR", "STARTS", "IN THE WAY", "NODES"), *rows])
    if pods:
        named = [
            (pod.full_name, at.node, _from_now(pod.ends) if pod.ends else "no limit")
            for pod, at in pods.items()
        ]
        yield from table([("POD IN THE WAY", "NODE", "ENDS"), *named])


def local(seconds: float) -> str:
    """Return a time in the local zone, spelled so that `--from` reads it."""
    moment = datetime.fromtimestamp(seconds).astimezone()
    return f"{moment:%Y-%m-%d %H:%M:%S %z}"


def _from_now(date: str) -> str:
    return f"in {spelling.until(date)}" if spelling.seconds(date) > time.time() else "now"
