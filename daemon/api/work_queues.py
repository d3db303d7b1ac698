"""Serves the routes under /v1/queues."""

from collections.abc import Iterable

from aiohttp import web

from podyard.broker import inspection
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import Refused, as_json
from podyard.workers.table import QUEUES


class WorkQueueRoutes(Component):
    """Lets operators list the work queues' tasks, and retry or drop the failed ones."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._broker = context, context.broker

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the work queues' routes."""
        return [
            web.get("/v1/queues", self._overview),
            web.get("/v1/queues/jobs", self._list),
            web.get("/v1/queues/jobs/{id}", self._show),
            web.post("/v1/queues/jobs/{id}/retry", self._retry),
            web.delete("/v1/queues/jobs/{id}", self._drop),
        ]

    async def _overview(self, _: web.Request) -> web.Response:
        return as_json(
            await self._broker.run(inspection.overview, QUEUES, self._context.settings.digest)
        )

    async def _list(self, request: web.Request) -> web.Response:
        queries.only(request, "queue", "state", "pod")
        queue, state, pod = (request.query.get(key, "") for key in ("queue", "state", "pod"))
        queue = queue.removeprefix(self._broker.queue_name(""))
        queries.matching("queue", queue, "|".join([*QUEUES, ""]), f"one of {', '.join(QUEUES)}")
        queries.matching("state", state, "queued|running|failed|", "queued, running or failed")
        pod = f"default/{pod}" if pod and "/" not in pod else pod
        tasks = [
            task
            for task in await self._broker.run(inspection.tasks, QUEUES)
            if queue in ("", task.queue) and state in ("", task.state) and pod in ("", *task.pods)
        ]
        return as_json({"jobs": tasks})

    async def _show(self, request: web.Request) -> web.Response:
        return as_json(await self._broker.run(inspection.detail, await self._find(request)))

    async def _retry(self, request: web.Request) -> web.Response:
        task = await self._find_failed(request)
        if not self._context.may_act:
            raise Refused(503, "no job is retried while podyard is paused or not ready")
        await self._broker.run(inspection.retry, task)
        return as_json({"id": task.id, "state": "queued"})

    async def _drop(self, request: web.Request) -> web.Response:
        task = await self._find_failed(request)
        await self._broker.run(self._context.dispatcher.sender.drop, task.id)
        return as_json({"id": task.id, "state": "dropped"})

    async def _find(self, request: web.Request) -> inspection.TaskRow:
        wanted = request.match_info["id"]
        for task in await self._broker.run(inspection.tasks, QUEUES):
            if task.id == wanted:
                return task
        raise Refused(404, f"there is no job {wanted[:100]}; one that succeeds leaves no record")

    async def _find_failed(self, request: web.Request) -> inspection.TaskRow:
        task = await self._find(request)
        if task.state != "failed":
            raise Refused(
                400, f"job {task.id} is {task.state}; only a failed one is retried or dropped"
            )
        return task
