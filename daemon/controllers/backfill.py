"""Follows the permission to set the deadlines of pods, which backfill needs."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core import permissions
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import access
from podyard.logs import Log

log = Log(__name__)

_NEED = access.Permission("patch", "pods")
_NO_PERMISSION = "podyard may not patch pods; config/rbac-backfill.yaml grants that"


class BackfillController(Component):
    """Tells the scheduler whether podyard may patch pods."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        context.scheduler.allow_deadlines("the permission to enforce it is not confirmed yet")

    async def run(self) -> None:
        """Follow the permission to write deadlines."""
        if not self._context.settings.backfill.max_share:
            return
        was_allowed = None
        async for allowed in permissions.follow(self._context.api, _NEED):
            if not allowed and allowed != was_allowed:
                log.info("time-limit annotations will not backfill", why=_NO_PERMISSION)
            self._context.scheduler.allow_deadlines(None if allowed else _NO_PERMISSION)
            was_allowed = allowed

    def metrics(self) -> Iterable[Metric]:
        """Yield how many nodes are reserved."""
        reservation = self._context.scheduler.view.reservation
        text = "Nodes that are reserved for the first in line."
        yield GaugeMetricFamily(
            "podyard_reserved_nodes", text, len(reservation.nodes) if reservation else 0
        )
