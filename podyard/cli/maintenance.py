"""`podyard maintenance` adds, lists and removes the windows in which nodes are kept empty."""

import math
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import click

from podyard.cli import maintenance_report, tables
from podyard.cli.cluster import CallersCluster, with_cluster
from podyard.cli.options import Command
from podyard.errors import BadInput, Unreachable
from podyard.kube.api import Api
from podyard.kube.maintenance import change, find_nodes, text_of
from podyard.model import maintenance as annotation
from podyard.model.duration import Duration
from podyard.model.lifetime import LONGEST
from podyard.model.maintenance import Window
from podyard.model.meta import Metadata, epoch_seconds
from podyard.text import counted, some

_TIMES = "now, 18:00, '2030-01-31 08:00', 2030-01-31T08:00:00Z or +2h"
_TIME_OF_DAY = re.compile(r"([0-9]{1,2}):([0-9]{2})")


def _with_nodes(command: Command) -> Command:
    chosen = click.option("-l", "--selector", help="Choose the nodes by label, as with kubectl.")
    return click.argument("names", nargs=-1, metavar="[NODE]...")(chosen(with_cluster(command)))


@click.group()
def maintenance() -> None:
    """Empty nodes by a set time, and keep them busy until then.

    Windows are written on the nodes with your own kubeconfig. Nothing is evicted.
    """


@maintenance.command()
@click.option("--from", "start", required=True, metavar="TIME", help=f"Such as {_TIMES}.")
@click.option("--for", "length", required=True, metavar="DURATION", help="Such as 4h or 2d.")
@_with_nodes
def add(
    names: tuple[str, ...], selector: str | None, cluster: CallersCluster, start: str, length: str
) -> int:
    """Add a window, and name the pods that will be in its way."""
    if bool(names) == bool(selector):
        raise BadInput("give the nodes' names, or else -l SELECTOR")
    begins, now = _time(start), time.time()
    window = begins, begins + _seconds(length)
    if window[1] <= now:
        raise BadInput(f"that window ended at {maintenance_report.local(window[1])}")

    def with_window(node: Metadata) -> str:
        windows = {window, *(each for each in _windows(node) if each[1] > now)}
        if len(windows) > annotation.MAX_WINDOWS:
            raise BadInput(f"node {node.name} has the most windows, {annotation.MAX_WINDOWS}")
        return annotation.spell(windows)

    async def work(api: Api) -> None:
        nodes = await find_nodes(api, names, selector)
        await _change(api, nodes, with_window)
        click.echo(f"Added the window to {counted(len(nodes), 'node')}.\n")
        found = await maintenance_report.report(api, {node.name: [window] for node in nodes}, {})
        click.echo("\n".join(maintenance_report.as_text(found)).rstrip())

    cluster.run(work)
    return 0


@maintenance.command("list")
@tables.output
@_with_nodes
def list_windows(
    names: tuple[str, ...], selector: str | None, cluster: CallersCluster, output: str
) -> int:
    """List the windows that are not over, and the running pods that will be in their way.

    The exit status is 1 if a node's annotation cannot be read.
    """

    async def work(api: Api) -> maintenance_report.Report:
        windows, flaws, now = {}, {}, time.time()
        for node in await find_nodes(api, names, selector):
            try:
                windows[node.name] = [w for w in annotation.parse(text_of(node)) if w[1] > now]
            except ValueError as error:
                flaws[node.name] = str(error)
        return await maintenance_report.report(api, windows, flaws)

    found = cluster.run(work)
    maintenance_report.show(found, output)
    return int(bool(found.unreadable))


@maintenance.command()
@click.option("--from", "start", metavar="TIME", help="Remove only the window that starts then.")
@click.option("--all", "everywhere", is_flag=True, help="Choose every node.")
@_with_nodes
def remove(
    names: tuple[str, ...],
    selector: str | None,
    cluster: CallersCluster,
    start: str | None,
    everywhere: bool,
) -> int:
    """Remove the nodes' windows, so that they take any work again.

    The exit status is 1 if there was none to remove.
    """
    if bool(names) + bool(selector) + everywhere != 1:
        raise BadInput("give the nodes' names, or else -l SELECTOR, or else --all")
    begins = None if start is None else _time(start)

    def without_window(node: Metadata) -> str:
        if begins is None:
            return ""
        windows = _windows(node)
        left = [each for each in windows if int(each[0]) != begins]
        return text_of(node) if left == windows else annotation.spell(left)

    async def work(api: Api) -> int:
        found = await find_nodes(api, names, selector)
        nodes = [node for node in found if without_window(node) != text_of(node)]
        await _change(api, nodes, without_window)
        return len(nodes)

    changed = cluster.run(work)
    what = "the windows" if begins is None else "the window"
    click.echo(
        f"Removed {what} of {counted(changed, 'node')}." if changed else "No window matches."
    )
    return int(not changed)


async def _change(api: Api, nodes: Sequence[Metadata], edit: Callable[[Metadata], str]) -> None:
    for node in nodes:  # so that bad input changes none
        edit(node)
    if failures := await change(api, nodes, edit):
        others = len(nodes) - len(failures)
        rest = f"; the other {counted(others, 'node')} did change" if others else ""
        names = sorted(failures)
        raise Unreachable(f"cannot change {some(names)}: {failures[names[0]]}{rest}")


def _windows(node: Metadata) -> list[Window]:
    try:
        return annotation.parse(text_of(node))
    except ValueError as error:
        advice = f"`podyard maintenance remove {node.name}` clears it"
        raise BadInput(f"node {node.name} has a bad annotation: {error}; {advice}") from None


def _seconds(text: str) -> int:
    try:
        seconds = math.ceil(Duration.parse(text))
    except ValueError as error:
        raise BadInput(f"--for: {error}") from None
    if not 0 < seconds <= LONGEST:
        raise BadInput("--for: it must be above zero and under 68 years")
    return seconds


def _time(text: str) -> int:
    """Read a time as seconds since 1970. It is local unless it has a zone."""
    word, now = text.strip().lower(), datetime.now()
    try:
        if word == "now" or word.startswith(("+", "in ")):
            delay = 0 if word == "now" else Duration.parse(word.removeprefix("in ").lstrip("+"))
            return int(time.time() + min(delay, LONGEST))
        if clock := _TIME_OF_DAY.fullmatch(word):
            today = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
            is_past = today + timedelta(minutes=1) <= now
            return int((today + timedelta(days=is_past)).timestamp())
        # A zone may stand apart, as `list` prints it.
        iso = re.sub(r" (?=[+-][0-9:]{2,5}$)", "", word.upper().replace(" UTC", "Z"))
        return int(epoch_seconds(datetime.fromisoformat(iso)))
    except (ValueError, OverflowError):
        raise BadInput(f"--from: {text[:80]!r} is not a time; write one like {_TIMES}") from None
