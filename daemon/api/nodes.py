"""Serves the state of each node, from the scheduler's own counts."""

import bisect
import time
from collections.abc import Hashable, Iterable

from aiohttp import web

from podyard.daemon.api.stepping import Stepper
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import NotYet, as_json
from podyard.daemon.http.rights import for_users
from podyard.model.meta import Wire
from podyard.scheduler.values.node_status import NodeStatus
from podyard.scheduler.values.steps import Steps

_USUAL_PAGE, _LARGEST_PAGE = 500, 5000
_NODES_IN_A_STEP = 100
_FEW_NODES = 100  # with more than this, a row is used again for a while
_SECONDS_PER_NODE = 0.002


class NodePage(Wire, frozen=True):
    """Some nodes by name, and the value of `after` that gives the next ones, if there are more."""

    nodes: list[NodeStatus]
    next: str | None


class NodePages(Component):
    """Serves /v1/nodes."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._stepper = Stepper(context)
        self._names: list[str] = []
        self._revision: Hashable = None
        self._rows: dict[str, NodeStatus] = {}
        self._rows_until = 0.0

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route that lists nodes."""
        return [web.get("/v1/nodes", self._list)]

    async def page(self, limit: int = _USUAL_PAGE, after: str = "") -> NodePage:
        """Return the nodes whose names come after this one."""
        if not self._context.is_synced:
            raise NotYet("the cluster has not been read yet")
        return await self._stepper.run(self._page(limit, after))

    @for_users
    async def _list(self, request: web.Request) -> web.Response:
        queries.only(request, "limit", "after")
        limit = queries.limit(request, _USUAL_PAGE, _LARGEST_PAGE)
        return as_json(await self.page(limit, request.query.get("after", "")))

    def _page(self, limit: int, after: str) -> Steps[NodePage]:
        view, now = self._view, time.monotonic()
        if self._revision is not view.nodes_revision:
            self._revision, self._names = view.nodes_revision, sorted(view.nodes)
        if now >= self._rows_until:
            lasts = max(len(self._names) - _FEW_NODES, 0) * _SECONDS_PER_NODE
            self._rows, self._rows_until = {}, now + lasts
        first = bisect.bisect(self._names, after)
        names, more = self._names[first : first + limit], first + limit < len(self._names)
        rows = self._rows
        for count, name in enumerate((name for name in names if name not in rows), 1):
            if node := view.nodes.get(name):
                rows[name] = view.node_status(node)
            if count % _NODES_IN_A_STEP == 0:
                yield
        return NodePage([rows[name] for name in names if name in rows], names[-1] if more else None)
