"""`podyard pause` and `resume`. The state is kept with the leadership, so it outlasts a leader."""

import asyncio
from collections.abc import Iterable

from aiohttp import web

from podyard.daemon.binding.binder import Binder
from podyard.daemon.core.context import Component, DaemonContext
from podyard.logs import Log
from podyard.tasks import until

log = Log(__name__)


class PauseController(Component):
    """Serves the two routes. A pause answers once what was under way has settled."""

    def __init__(self, context: DaemonContext, binder: Binder) -> None:
        self._context, self._binder = context, binder

    async def lead(self) -> None:
        """Say so if the term begins paused."""
        if self._context.leadership.paused:
            log.warning("paused: nothing is bound until `podyard resume`")

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the routes that pause and resume."""
        return [web.post("/v1/pause", self._pause), web.post("/v1/resume", self._resume)]

    async def _pause(self, _: web.Request) -> web.Response:
        await self._context.leadership.set_paused(True)
        log.warning("paused")
        ended = await asyncio.gather(
            self._binder.settle("paused"),
            self._context.dispatcher.cancel_for_pause(),
            until(lambda: self._context.fenced, 2.5),  # or the last leader's binds may yet land
        )
        return web.json_response({"paused": True, "settled": all(ended)})

    async def _resume(self, _: web.Request) -> web.Response:
        await self._context.leadership.set_paused(False)
        log.info("resumed")
        return web.json_response({"paused": False})
