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
        nodes = {node for each in self._context.scheduler.view.reservations for node in each.nodes}
        text = "Nodes on which capacity is reserved for waiting work."
        yield GaugeMetricFamily("podyard_reserved_nodes", text, len(nodes))
