"""The status page at /. Its size does not grow with the cluster's."""

import asyncio
import heapq
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from aiohttp import web

from podyard.broker import inspection
from podyard.broker.connection import RedisDown
from podyard.daemon.console import status_html as html
from podyard.daemon.core.context import Component, DaemonContext
from podyard.history import notices, outcomes
from podyard.model.outcome import FAILED
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes
from podyard.scheduler.queries.explain.explain import estimated_start
from podyard.scheduler.search.estimates import as_date
from podyard.text import counted, some
from podyard.workers.table import QUEUES

_ROWS = 30
_ESTIMATES = 8  # each may take some tens of milliseconds
_FULLNESS = ("empty", "to 25%", "to 50%", "to 75%", "under 100%", "full")


class StatusPage(Component):
    def __init__(self, context: DaemonContext) -> None:
        self._context = context

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/", self._page)]

    async def _page(self, _: web.Request) -> web.Response:
        sections = [self._resources(), *await self._waiting(), self._reservation()]
        if not self._context.dispatcher.problem:
            with suppress(RedisDown):  # the headline will say so
                sections += [*await self._queues(), await self._failures()]
        page = html.page(self._context.settings.scheduler_name, self._headline(), sections)
        return web.Response(text=page, content_type="text/html", headers=html.HEADERS)

    def _headline(self) -> str:
        context = self._context
        state = "; ".join(context.problems) or (
            "Paused" if context.leadership.paused else "Scheduling"
        )
        nodes, waiting = counted(len(context.nodes.items), "node"), len(context.scheduler.pending)
        return (
            f"{state}{' (dry run)' if context.settings.dry_run else ''} · {nodes} · "
            f"{counted(len(context.scheduler.cluster.bound), 'pod')} bound · {waiting} waiting · "
            f"{as_date(time.time())}"
        )

    def _resources(self) -> html.Html:
        table = self._context.scheduler.cluster.table
        offered = table.fixed(
            "offered", lambda: sorted({r for n in table.nodes for r in n.allocatable})
        )
        rows = []
        for resource in offered[:_ROWS]:
            has = table.allocatable(resource) > 0
            size, free = table.allocatable(resource)[has], table.free(resource)[has]
            total = sum(size.tolist())
            if total:
                used = total - sum(free.tolist())
                bands = np.digitize(1 - free / size, [0, 0.25, 0.5, 0.75, 1 - 1e-12], right=True)
                nodes = np.bincount(bands, minlength=len(_FULLNESS)).tolist()
                amounts = f"{_about(resource, used)} of {_about(resource, total)}"
                rows.append(
                    (resource, html.meter(used / total), amounts, *(n or "" for n in nodes))
                )
        heads = ("Resource", "Requested", "", f"Nodes: {_FULLNESS[0]}", *_FULLNESS[1:])
        return html.section("Use", heads, rows, "No node offers anything.")

    async def _waiting(self) -> list[html.Html]:
        scheduler = self._context.scheduler
        groups: dict[tuple[bool, str, str, str], list[Pod]] = defaultdict(list)
        for pod in scheduler.pending.values():
            wait = scheduler.wait_of(pod.uid)
            what = f"{pod.namespace}/{pod.gang.name}" if pod.gang else pod.namespace
            reason, message = (wait.reason, wait.message) if wait else ("InLine", "")
            groups[bool(pod.gang), what, reason, message].append(pod)
        rows: dict[bool, list[tuple[object, ...]]] = {False: [], True: []}
        oldest = heapq.nsmallest(2 * _ROWS, groups.items(), key=lambda item: item[1][0].created)
        for rank, ((is_gang, what, reason, message), pods) in enumerate(oldest):
            start = await self._estimate(pods[0]) if rank < _ESTIMATES else None
            name = what if is_gang else pods[0].full_name
            rows[is_gang].append((name, len(pods), reason, message, start or ""))
        heads = ("Pods", "Reason", "Why", "Estimated start")
        rest = f"And {len(groups) - len(oldest)} more groups." if len(groups) > len(oldest) else ""
        return [
            html.section("Waiting pods", ("First of them", *heads), rows[False], "None.", rest),
            html.section("Waiting gangs", ("Gang", *heads), rows[True], "None."),
        ]

    async def _estimate(self, pod: Pod) -> str | None:
        await asyncio.sleep(0)
        scheduler = self._context.scheduler
        scheduler.cluster.now = time.time()
        current = scheduler.pending.get(pod.uid)
        return (
            estimated_start(scheduler, current) if current and scheduler.wait_of(pod.uid) else None
        )

    def _reservation(self) -> html.Html:
        scheduler, rows = self._context.scheduler, []
        if reservation := scheduler.cluster.reservation:
            pods = sorted(
                scheduler.pending[u].full_name for u in reservation.pods & scheduler.pending.keys()
            )
            start = "unknown" if reservation.start is None else as_date(reservation.start)
            rows.append((some(pods), some(sorted(reservation.nodes)), start))
        return html.section("Reservation", ("For", "Nodes", "Start"), rows, "None.")

    async def _queues(self) -> list[html.Html]:
        found = await self._context.store.run(
            inspection.overview, QUEUES, self._context.settings.digest
        )
        queues = [
            (q.name, q.queued, q.running, q.failed, f"{q.oldest_seconds} s" if q.queued else "")
            for q in found.queues
        ]
        workers = [(w.name, w.state, w.running, f"{w.beat_seconds} s") for w in found.workers]
        return [
            html.section("Queues", ("Queue", "Queued", "Running", "Failed", "Oldest"), queues, ""),
            html.section("Workers", ("Worker", "State", "Running", "Last beat"), workers, "None."),
        ]

    async def _failures(self) -> html.Html:
        broker = self._context.store
        uids = [n.uid for n in await broker.run(notices.latest) if n.kind == "badPod" and n.uid]
        recent = list(dict.fromkeys(uids))[:_ROWS]
        rows = [
            (
                each.time,
                f"{each.namespace}/{each.name}",
                each.node or "",
                each.reason or "",
                "" if each.exit_code is None else each.exit_code,
                html.log(each.logs) if each.logs else each.logs_error or "",
            )
            for each in (await broker.run(outcomes.read, recent) if recent else ())
            if each and each.outcome == FAILED
        ]
        heads = ("Time", "Pod", "Node", "Reason", "Exit code", "Log")
        return html.section("Recent failures", heads, rows, "None.")


def _about(resource: str, amount: int) -> str:
    if is_bytes(resource) and amount >= 2**30:
        return f"{amount / 2**30:,.0f}Gi"
    return show_amount(resource, amount)
