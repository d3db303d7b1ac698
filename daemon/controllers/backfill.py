"""Reports on the reservations."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core.context import Component, DaemonContext


class BackfillController(Component):
    """Gives the metrics of backfill."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context

    def metrics(self) -> Iterable[Metric]:
        """Yield how many nodes are reserved."""
        reservation = self._context.scheduler.view.reservation
        text = "Nodes that are reserved for the first in line."
        yield GaugeMetricFamily(
            "podyard_reserved_nodes", text, len(reservation.nodes) if reservation else 0
        )
