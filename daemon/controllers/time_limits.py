"""Follows the permission to write deadlines, and reports maintenance that cannot be read."""

import asyncio
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core import permissions
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import access
from podyard.logs import Log
from podyard.model.maintenance import MAINTENANCE
from podyard.model.node import Node

log = Log(__name__)

_NEED = access.Permission("patch", "pods")
_NO_PERMISSION = "podyard may not patch pods; config/rbac-backfill.yaml grants that"


class DeadlinePermission(Component):
    """Tells the scheduler whether podyard may patch pods.

    Until that is known it is taken to be so, or the first pods would escape their time limits.
    """

    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._context, self._notices = context, notices

    async def run(self) -> None:
        """Follow the permission, and say what is lost without it."""
        scheduler, said = self._context.scheduler, None
        async for allowed in permissions.follow(self._context.api, _NEED):
            scheduler.allow_deadlines(None if allowed else _NO_PERMISSION)
            state = allowed, scheduler.view.share_tree.has_time_limits
            if state == said:
                continue
            if state == (False, True):
                log.warning("timeLimit is not applied", why=_NO_PERMISSION)
                message = f"The setting timeLimit is not applied: {_NO_PERMISSION}."
                self._notices.post("error", "TimeLimitNotApplied", message)
            elif not allowed:
                log.info("time-limit annotations will not backfill", why=_NO_PERMISSION)
            said = state


class MaintenanceReports(Component):
    """Reports each node whose annotation cannot be read, and which so takes no work."""

    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._notices = notices
        self._flawed: dict[str, Node] = {}  # by name
        self._leading = False
        context.nodes.subscribe(self._node_changed, self._forget)

    async def lead(self) -> None:
        """Report the present flaws, and the later ones as they come."""
        self._leading = True
        try:
            for node in self._flawed.values():
                self._report(node)
            await asyncio.Future()
        finally:
            self._leading = False

    def metrics(self) -> Iterable[Metric]:
        """Yield how many nodes are closed by a flaw."""
        text = f"Nodes that take no work because {MAINTENANCE} cannot be read."
        yield GaugeMetricFamily("podyard_bad_maintenance_nodes", text, len(self._flawed))

    def _node_changed(self, node: Node) -> None:
        known = self._flawed.get(node.name)
        if node.maintenance_flaw != (known.maintenance_flaw if known else ""):
            self._forget(node)
            if node.maintenance_flaw:
                self._flawed[node.name] = node
                if self._leading:
                    self._report(node)

    def _forget(self, node: Node) -> None:
        if (known := self._flawed.pop(node.name, None)) and self._leading:
            self._notices.rearm(_key(known))

    def _report(self, node: Node) -> None:
        flaw = node.maintenance_flaw
        log.warning("a node's maintenance cannot be read", node=node.name, why=flaw)
        message = f"Node {node.name} takes no work until {MAINTENANCE} is mended: {flaw}"
        self._notices.post("badNode", "BadMaintenance", message, node=node.name, once=_key(node))


def _key(node: Node) -> str:
    return f"BadMaintenance:{node.uid}"
