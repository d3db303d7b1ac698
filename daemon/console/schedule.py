"""Serves the chart of nodes against time."""

from collections import defaultdict
from collections.abc import Iterable

from aiohttp import web

from podyard import hostlist
from podyard.daemon.console.frame import Frame, Page
from podyard.daemon.console.gantt import SPANS, chart_of
from podyard.daemon.console.plans import Plans, Start
from podyard.daemon.console.survey import Surveyor, matching
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.rights import for_users, principal

_NODES_SHOWN, _STARTS_LISTED = 24, 20


class SchedulePage(Page):
    """Shows running jobs up to their limits, reservations, backfill and maintenance."""

    def __init__(self, context: DaemonContext, model: ReadModel, surveyor: Surveyor) -> None:
        super().__init__(context)
        self._model, self._surveyor = model, surveyor

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the page's route."""
        return [web.get("/schedule", self._page)]

    @for_users
    async def _page(self, request: web.Request) -> web.Response:
        query, view = request.query, self._view
        first = int(queries.matching("after", Frame(request).after or "0", "[0-9]{1,9}", "a row"))
        resource, resources = self._resources(request)
        racks = matching(await self._surveyor.of(resource), query.get("search", "").strip())
        names = [node.name for nodes in racks.values() for node in nodes]
        if job := query.get("job"):
            await principal().require(job.partition("/")[0])
        await self._model.catch_up()
        plans = Plans(view, self._model.index)
        if job:
            own = self._nodes_of(job, plans)
            names = [name for name in names if name in own]
        shown = filter(None, map(view.nodes.get, names[first : first + _NODES_SHOWN]))
        values: dict[str, object] = {
            "resource": resource,
            "resources": resources,
            "span": query.get("span", ""),
            "rows": [plans.of(node, resource) for node in shown],
            "starts": _next_starts(plans),
        }
        following = str(first + _NODES_SHOWN) if first + _NODES_SHOWN < len(names) else None
        paging = {"first": first, "total": len(names), "following": following}
        return await self._show(request, "schedule.html", values, chart_of, spans=SPANS, **paging)

    def _nodes_of(self, name: str, plans: Plans) -> set[str]:
        """Return the nodes that a job, named as namespace/name, runs on or is to run on."""
        namespace, _, name = name.partition("/")
        jobs = self._model.index.named(namespace, name)
        nodes = {pod.node for job in jobs for pod in job.running.values()}
        return nodes.union(*(each.slot.nodes for each in plans.starts if each.job in jobs))


def _next_starts(plans: Plans) -> list[dict[str, object]]:
    """Return a row for each of the first jobs to start, with all the nodes that it is to have."""
    by_job: dict[TrackedJob, list[Start]] = defaultdict(list)
    for each in plans.starts:
        by_job[each.job].append(each)
    return [
        {
            "job": plans.link(job),
            "kind": starts[0].kind,
            "start": starts[0].slot.start,
            "end": starts[0].slot.end,
            "nodes": hostlist.fold({node for each in starts for node in each.slot.nodes}),
        }
        for job, starts in list(by_job.items())[:_STARTS_LISTED]
    ]
