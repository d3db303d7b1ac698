"""What the engine's backfill needs from the cluster: Jobs' deadlines, and leave to set pods'."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core import permissions
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import access
from podyard.logs import Log
from podyard.model.kinds import JOBS
from podyard.model.lifetime import Job

log = Log(__name__)

_NEED = access.Need("patch", "pods")
_NO_PERMISSION = "podyard may not patch pods; config/rbac-backfill.yaml grants that"


class BackfillController(Component):
    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        context.scheduler.backfill.no_deadlines = (
            "the permission to enforce it is not confirmed yet"
        )
        context.watch_optional(JOBS).subscribe(self._job_changed, context.scheduler.forget)

    async def run(self) -> None:
        backfill = self._context.scheduler.backfill
        if not self._context.settings.backfill.max_share:
            return
        async for allowed in permissions.follow(self._context.api, _NEED):
            why = None if allowed else _NO_PERMISSION
            if why and why != backfill.no_deadlines:
                log.info("time-limit annotations will not backfill", why=why)
            backfill.no_deadlines = why

    def metrics(self) -> Iterable[Metric]:
        reservation = self._context.scheduler.cluster.reservation
        text = "Nodes that are reserved for the first in line."
        yield GaugeMetricFamily(
            "podyard_reserved_nodes", text, len(reservation.nodes) if reservation else 0
        )

    def _job_changed(self, job: Job) -> None:
        scheduler = self._context.scheduler
        (scheduler.forget if job.deadline is None else scheduler.observe)(job)
