"""Serves the map of the nodes, and the page of one node."""

import itertools
import time
from collections.abc import Iterable

from aiohttp import web

from podyard.daemon.console.frame import Page
from podyard.daemon.console.gantt import chart_of
from podyard.daemon.console.plans import Plans
from podyard.daemon.console.rendering import fill
from podyard.daemon.console.survey import Survey, Surveyor, matching
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.replies import Refused
from podyard.daemon.http.rights import for_users, principal

_MOST_TILES = 160  # more nodes than this are drawn as small squares
_JOBS_SHOWN = 100


class NodesPage(Page):
    """Shows how full each node is, rack by rack."""

    def __init__(self, context: DaemonContext, model: ReadModel, surveyor: Surveyor) -> None:
        super().__init__(context)
        self._model, self._surveyor = model, surveyor
        self._drawn: dict[str, tuple[Survey, str]] = {}  # by resource: the map of all nodes

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the two pages' routes."""
        return [web.get("/nodes", self._map), web.get("/nodes/{node}", self._one)]

    @for_users
    async def _map(self, request: web.Request) -> web.Response:
        resource, resources = self._resources(request)
        survey = await self._surveyor.of(resource)
        drawn = await self._draw(survey, request.query.get("search", "").strip())
        values: dict[str, object] = {"resource": resource, "resources": resources}
        return await self._show(request, "nodes.html", values, amounts=survey.amounts, map=drawn)

    async def _draw(self, survey: Survey, search: str) -> str:
        known, drawn = self._drawn.get(survey.resource, (None, ""))
        if known is survey and not search:
            return drawn
        racks = matching(survey, search)
        as_tiles = sum(map(len, racks.values())) <= _MOST_TILES
        values = {"racks": racks, "resource": survey.resource, "as_tiles": as_tiles}
        drawn = await fill("node_map.html", lambda: values)
        if not search:
            self._drawn[survey.resource] = survey, drawn
        return drawn

    @for_users
    async def _one(self, request: web.Request) -> web.Response:
        may_see, listing = await principal().namespace_filter(), await self._model.listing()
        resource, resources = self._resources(request)
        name = request.match_info["node"]
        if not (node := self._view.nodes.get(name)):
            raise Refused(404, f"there is no node {name[:253]}")
        holders = map(self._model.index.holding, self._view.occupants(name))
        jobs = [job for job in dict.fromkeys(holders) if job]
        seen = (job for job in jobs if may_see(job.workload.namespace))
        rows = [listing.row(job, time.time()) for job in itertools.islice(seen, _JOBS_SHOWN)]
        plans = Plans(self._view, self._model.index)
        values = {
            "node": self._view.node_status(node),
            "rack": self._view.capacity.rack_of(node),
            "resources": resources,
            "jobs": rows,
            "others": len(jobs) - len(rows),
            "rows": [plans.of(node, resource if node.allocatable.get(resource) else "cpu")],
        }
        return await self._show(request, "node.html", values, chart_of)
