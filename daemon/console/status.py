"""Serves the status page at /. Its size does not grow with the cluster's."""

import asyncio
import heapq
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from aiohttp import web

from podyard.broker import inspection
from podyard.broker.connection import RedisDown
from podyard.daemon.console.rendering import render
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import notices, outcomes
from podyard.model.outcome import FAILED, PodOutcome
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes
from podyard.scheduler.values.explanation import as_date
from podyard.text import counted, some
from podyard.workers.table import QUEUES

_ROWS = 30
_ESTIMATES = 8  # each may take some tens of milliseconds
_BANDS = (0, 0.25, 0.5, 0.75, 1 - 1e-12)  # the upper bounds of the template's columns, but for full


class _ResourceUse(NamedTuple):
    resource: str
    part: float
    amounts: str
    nodes: list[int]  # how many are in each band of fullness


class _WaitingRows(NamedTuple):
    pods: list[tuple[object, ...]]
    gangs: list[tuple[object, ...]]
    left_out: int


class StatusPage(Component):
    """Gathers what templates/status.html shows."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the page's route."""
        return [web.get("/", self._page)]

    async def _page(self, _: web.Request) -> web.Response:
        context, overview, failures = self._context, None, []
        if not context.dispatcher.problem:
            with suppress(RedisDown):  # the headline will say so
                failures = await self._failures()
                digest = context.settings.digest
                overview = await context.broker.run(inspection.overview, QUEUES, digest)
        return await render(
            "status.html",
            title=context.settings.scheduler_name,
            headline=self._headline(),
            resources=list(self._resources()),
            reservations=self._reservations(),
            waiting=await self._waiting(),
            overview=overview,
            failures=failures,
        )

    def _headline(self) -> str:
        context, view = self._context, self._view
        state = "; ".join(context.problems) or (
            "Paused" if context.leadership.paused else "Scheduling"
        )
        return (
            f"{state}{' (dry run)' if context.settings.dry_run else ''} · "
            f"{counted(len(context.nodes.items), 'node')} · "
            f"{counted(len(view.bound), 'pod')} bound · {len(view.pending)} waiting · "
            f"{as_date(time.time())}"
        )

    def _resources(self) -> Iterator[_ResourceUse]:
        capacity = self._view.capacity
        for resource in capacity.resources()[:_ROWS]:
            has = capacity.allocatable(resource) > 0
            size, free = capacity.allocatable(resource)[has], capacity.free(resource)[has]
            if total := sum(size.tolist()):
                used = total - sum(free.tolist())
                bands = np.digitize(1 - free / size, _BANDS, right=True)
                nodes = np.bincount(bands, minlength=len(_BANDS) + 1).tolist()
                amounts = f"{_about(resource, used)} of {_about(resource, total)}"
                yield _ResourceUse(resource, used / total, amounts, nodes)

    async def _waiting(self) -> _WaitingRows:
        """Group the pending pods by namespace or gang, and by reason. Return the oldest groups."""
        groups: dict[tuple[bool, str, str, str], list[Pod]] = defaultdict(list)
        for pod in self._view.pending.values():
            why = self._view.why_waiting(pod.uid)
            what = f"{pod.namespace}/{pod.gang.name}" if pod.gang else pod.namespace
            reason, message = (why.reason, why.message) if why else ("InLine", "")
            groups[bool(pod.gang), what, reason, message].append(pod)
        oldest = heapq.nsmallest(2 * _ROWS, groups.items(), key=lambda item: item[1][0].created)
        rows = _WaitingRows([], [], len(groups) - len(oldest))
        for rank, ((is_gang, what, reason, message), pods) in enumerate(oldest):
            start = await self._estimate(pods[0]) if rank < _ESTIMATES else None
            table, name = (rows.gangs, what) if is_gang else (rows.pods, pods[0].full_name)
            table.append((name, len(pods), reason, message, start))
        return rows

    async def _estimate(self, pod: Pod) -> str | None:
        await asyncio.sleep(0)
        self._context.scheduler.set_time(time.time())
        view = self._view
        current = view.pending.get(pod.uid)
        return view.estimated_start(current) if current and view.why_waiting(pod.uid) else None

    def _reservations(self) -> list[tuple[str, str, str]]:
        rows, pending = [], self._view.pending
        for each in self._view.reservations:
            pods = sorted(pending[uid].full_name for uid in each.pods & pending.keys())
            start = "unknown" if each.start is None else as_date(each.start)
            rows.append((some(pods), some(sorted(each.nodes)), start))
        return rows

    async def _failures(self) -> list[PodOutcome]:
        broker = self._context.broker
        uids = [n.uid for n in await broker.run(notices.latest) if n.kind == "badPod" and n.uid]
        recent = list(dict.fromkeys(uids))[:_ROWS]
        found = await broker.run(outcomes.read, recent) if recent else []
        return [each for each in found if each and each.outcome == FAILED]


def _about(resource: str, amount: int) -> str:
    if is_bytes(resource) and amount >= 2**30:
        return f"{amount / 2**30:,.0f}Gi"
    return show_amount(resource, amount)
