"""Serves the first page: how busy the cluster is, and whether anything is wrong."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Iterable
from typing import Any

from aiohttp import web

from podyard.daemon.api.jobs import JobPages, JobQuery
from podyard.daemon.api.shares import SharePages
from podyard.daemon.console.alerts import Alerts
from podyard.daemon.console.frame import Page
from podyard.daemon.console.rendering import compile_templates
from podyard.daemon.console.shares import in_one_resource
from podyard.daemon.console.survey import Surveyor
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.rights import for_users, principal

_RESOURCES_SHOWN, _SHARES_SHOWN, _JOBS_SHOWN = 3, 12, 8
_MANY_NODES, _SETTLING_SECONDS = 500, 20.0


class OverviewPage(Page):
    """Shows the use of the main resources, the alerts, the shares and the head of the line."""

    def __init__(
        self,
        context: DaemonContext,
        model: ReadModel,
        surveyor: Surveyor,
        jobs: JobPages,
        shares: SharePages,
    ) -> None:
        super().__init__(context)
        self._model, self._surveyor, self._jobs, self._shares = model, surveyor, jobs, shares
        self._alerts = Alerts(context, model.index)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the page's route."""
        return [web.get("/", self._page)]

    async def lead(self) -> None:
        """In a large cluster, prepare for the first reader, who would otherwise wait a second."""
        await asyncio.sleep(_SETTLING_SECONDS)
        if len(self._view.nodes) >= _MANY_NODES:
            await compile_templates()
            await self._surveyor.of("cpu")  # which sorts the nodes into their racks

    @for_users
    async def _page(self, request: web.Request) -> web.Response:
        resource, resources = self._resources(request)
        use = (each for each in map(self._use, resources) if each["size"])
        tiles = list(itertools.islice(use, _RESOURCES_SHOWN))
        may_see, listing = await principal().namespace_filter(), await self._model.listing()
        line = (j for j in listing.line if may_see(j.workload.namespace) and listing.position(j))
        head = [listing.row(job, time.time()) for job in itertools.islice(line, _JOBS_SHOWN)]
        values = {
            "resource": resource,
            "resources": resources,
            "use": tiles,
            "nodes": int(self._view.capacity.in_pool().sum()),
            "counts": await self._jobs.counts(JobQuery()),
            "line": head,
            "alerts": await self._alerts.now(await self._surveyor.of([*resources, resource][0])),
            **in_one_resource(await self._shares.tree(), resource),
        }
        return await self._show(request, "overview.html", values, _busiest)

    def _use(self, resource: str) -> dict[str, object]:
        capacity = self._view.capacity
        pool = capacity.in_pool()
        size = sum(capacity.allocatable(resource)[pool].tolist())
        used = size - sum(capacity.free(resource)[pool].tolist())
        return {"resource": resource, "size": size, "used": used}


def _busiest(shown: Any) -> dict[str, object]:
    """Return the whole tree if it is small, and otherwise the busiest shares, side by side."""
    shares = shown["shares"]
    if len(shares) <= _SHARES_SHOWN:
        return {"more_shares": 0}
    busiest = heapq.nlargest(_SHARES_SHOWN, shares, key=lambda row: (row["used"], row["waiting"]))
    flat = [row | {"depth": 0} for row in busiest]
    return {"shares": flat, "more_shares": len(shares) - len(flat)}
