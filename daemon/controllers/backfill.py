"""Reports on the reservations, and on what stands in their way."""

import asyncio
import time
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import Component, DaemonContext

_LOOK_SECONDS, _LASTING_SECONDS = 30.0, 600.0


class BackfillController(Component):
    """Gives the metrics of backfill, and a notice for each job whose reservation stays blocked."""

    def __init__(self, context: DaemonContext, notices: Notices) -> None:
        self._view, self._notices = context.scheduler.view, notices

    async def lead(self) -> None:
        """Keep looking for reservations that have been prevented or delayed for long."""
        view, since, posted = self._view, dict[str, float](), set[str]()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            blocked = {
                pod.workload.uid: (pod, why)
                for uid, why in view.blocked_reservations().items()
                if (pod := view.pending.get(uid))
            }
            since = {job: since.get(job, now) for job in blocked}
            posted &= blocked.keys()
            for job, (pod, why) in blocked.items():
                if job not in posted and now - since[job] >= _LASTING_SECONDS:
                    posted.add(job)
                    message, once = f"No start can be planned: {why}.", f"reservation:{job}"
                    self._notices.post(
                        "unschedulable", "ReservationBlocked", message, pod, once=once
                    )

    def metrics(self) -> Iterable[Metric]:
        """Yield how many nodes are reserved."""
        nodes = {node for each in self._view.reservations for node in each.nodes}
        text = "Nodes on which capacity is reserved for waiting work."
        yield GaugeMetricFamily("podyard_reserved_nodes", text, len(nodes))
