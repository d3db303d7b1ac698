"""Serves the operators' page about the daemon itself."""

import socket
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web

from podyard import __version__
from podyard.broker import inspection
from podyard.broker.connection import RedisDown
from podyard.daemon.console.frame import Page
from podyard.history import notices, outcomes
from podyard.model.outcome import FAILED, PodOutcome
from podyard.workers.table import QUEUES

_ROWS = 20


class SystemPage(Page):
    """Shows the leader, the workers, the work queues and the latest failures."""

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the page's route."""
        return [web.get("/system", self._page)]

    async def _page(self, request: web.Request) -> web.Response:
        context, view = self._context, self._view
        values: dict[str, object] = {
            "leader": socket.gethostname(),
            "version": __version__,
            "problems": context.unready,
            "watched": {"nodes": len(view.nodes), "bound": len(view.bound)},
            "pending": len(view.pending),
            "work": None,
        }
        if not context.dispatcher.problem:
            with suppress(RedisDown):  # the page says so
                values |= await self._from_redis()
        return await self._show(request, "system.html", values)

    async def _from_redis(self) -> dict[str, object]:
        broker = self._context.broker
        work = await broker.run(inspection.overview, QUEUES, self._context.settings.digest)
        any_failed = any(queue.failed for queue in work.queues)
        tasks = await broker.run(inspection.tasks, QUEUES) if any_failed else []
        latest = await broker.run(notices.latest)
        return {
            "work": work,
            "tasks": [task for task in tasks if task.state == "failed"][:_ROWS],
            "failures": await self._failures(latest),
            "notices": [each for each in latest if each.kind != "badPod"][:_ROWS],
        }

    async def _failures(self, latest: list[notices.Notice]) -> list[PodOutcome]:
        uids = dict.fromkeys(each.uid for each in latest if each.kind == "badPod" and each.uid)
        found = await self._context.broker.run(outcomes.read, list(uids)[:_ROWS]) if uids else []
        return [each for each in found if each and each.outcome == FAILED]
