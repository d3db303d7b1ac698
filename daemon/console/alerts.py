"""Says in plain words what is wrong with the cluster, or is worth knowing."""

import time
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from podyard import hostlist
from podyard.broker.connection import RedisDown
from podyard.daemon.console.formats import is_gpu, relative, seconds, span
from podyard.daemon.console.survey import Survey
from podyard.daemon.controllers.jobs.index import JobIndex
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.rights import principal
from podyard.history import notices
from podyard.model.meta import Wire
from podyard.text import counted

BAD, WARNING, NOTE = "bad", "warning", "note"

_CLOSED = {
    "notReady": (BAD, "not ready"),
    "badMaintenance": (BAD, "closed by a maintenance annotation that cannot be read"),
    "cordoned": (NOTE, "cordoned"),
    "maintenance": (NOTE, "in maintenance"),
}
_FAILING_FOR, _NOTICES_LAST = 3600.0, 5.0
_MAINTENANCE_AHEAD = 7 * 86400
_FAILING_NAMED = 3
_NODES_LOOKED_AT = 64


class Alert(Wire, frozen=True):
    """One thing to know, and the page that shows more."""

    level: str
    title: str
    detail: str = ""
    page: str = ""


class Alerts:
    """Gathers the alerts."""

    def __init__(self, context: DaemonContext, index: JobIndex) -> None:
        self._context, self._view, self._index = context, context.scheduler.view, index
        self._failing: list[notices.Notice] = []
        self._failing_until = 0.0

    async def now(self, survey: Survey) -> list[Alert]:
        """Return the alerts for the caller of the present request, the worst first."""
        found = [*self._of_daemon(), *_of_nodes(survey), *self._of_idle_gpus(survey)]
        if await principal().sees_everything():  # as for the notices that these come from
            found += await self._of_failing_nodes()
        return sorted(found, key=lambda alert: (BAD, WARNING, NOTE).index(alert.level))

    def _of_daemon(self) -> Iterator[Alert]:
        context = self._context
        if problems := context.problems:
            yield Alert(BAD, "Nothing can start", f"podyard is not ready: {'; '.join(problems)}.")
        elif not context.dispatcher.workers:
            yield Alert(BAD, "Nothing can start", "No worker is running to bind pods.")
        if context.leadership.paused:
            detail = "Running jobs go on, but nothing starts until an operator runs podyard resume."
            yield Alert(WARNING, "Scheduling is paused", detail)
        if context.settings.dry_run:
            yield Alert(NOTE, "This is a dry run", "podyard decides, but binds nothing.")

    def _of_idle_gpus(self, survey: Survey) -> Iterator[Alert]:
        """Tell of the GPUs that the first reservation keeps idle, and of what it waits for."""
        first = next(iter(self._view.reservations), None)
        if not (first and is_gpu(survey.resource)):
            return
        kept = [n for nodes in survey.racks.values() for n in nodes if n.name in first.nodes]
        wanted = {name: amounts.get(survey.resource, 0) for name, amounts in first.amounts.items()}
        idle = sum(min(node.size - node.used, wanted[node.name]) for node in kept)
        if not (idle and (holder := self._index.holding(next(iter(first.pods))))):
            return
        busy = [node.name for node in kept if node.size - node.used < wanted[node.name]]
        pods = [
            pod
            for node in busy[:_NODES_LOOKED_AT]
            for pod in self._view.occupants(node).values()
            if survey.resource in dict(pod.shape.requests)
        ]
        is_one = len(pods) == 1
        behind = (
            f"one pod, {pods[0].full_name}" if is_one else f"work on {counted(len(busy), 'node')}"
        )
        when = "and no time limit says when that will end"
        if first.start:
            start = self._view.forecast.starts.get(next(iter(first.pods)), first.start)
            when = f"and should start {relative(start)}. Short jobs may use them meanwhile"
        name = f"{holder.workload.namespace}/{holder.workload.name}"
        yield Alert(
            NOTE if first.start and not is_one else WARNING,
            f"{_are(idle, 'GPU')} idle {'behind one pod' if is_one else 'for a reservation'}",
            f"The first in line, {name}, waits for {behind}, {when}." if busy else "",
            "schedule",
        )

    async def _of_failing_nodes(self) -> list[Alert]:
        if time.monotonic() >= self._failing_until and not self._context.dispatcher.problem:
            self._failing_until = time.monotonic() + _NOTICES_LAST
            with suppress(RedisDown):  # another alert says so
                latest = await self._context.broker.run(notices.latest)
                self._failing = [each for each in latest if each.reason == "FailingPods"]
        recent = (n for n in self._failing if seconds(n.time) > time.time() - _FAILING_FOR)
        by_node = {
            each.node: each for each in recent if each.node and each.node in self._view.nodes
        }
        return [
            Alert(
                WARNING,
                f"Pods were failing on {node} {relative(each.time)}",
                each.message,
                f"nodes/{node}",
            )
            for node, each in list(by_node.items())[:_FAILING_NAMED]
        ]


def _of_nodes(survey: Survey) -> Iterator[Alert]:
    for state, (level, words) in _CLOSED.items():
        if names := survey.closed.get(state):
            page = f"nodes/{names[0]}" if len(names) == 1 else "nodes"
            yield Alert(level, f"{_are(len(names), 'node')} {words}", hostlist.fold(names), page)
    if stranded := survey.amounts["stranded"]:
        names = [node.name for nodes in survey.racks.values() for node in nodes if node.stranded]
        detail = f"Too little CPU or memory is left beside them, on {hostlist.fold(names)}."
        yield Alert(WARNING, f"{_are(stranded, 'GPU')} stranded", detail, "nodes")
    if survey.windows and (window := min(survey.windows))[0] < time.time() + _MAINTENANCE_AHEAD:
        names = survey.windows[window]
        yield Alert(
            NOTE,
            f"Maintenance begins {relative(window[0])}",
            f"It closes {hostlist.fold(names)} for {span(window[1] - window[0])}.",
            f"nodes/{quote(names[0])}" if len(names) == 1 else "schedule",
        )


def _are(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'is' if count == 1 else 'are'}"
