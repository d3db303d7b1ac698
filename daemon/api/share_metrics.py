"""Exports the metrics of fair share."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core.context import Component, DaemonContext
from podyard.scheduler.state.shares import Shares

_MAX_NAMESPACES = 200  # besides those that the settings name


class ShareMetrics(Component):
    """Reports the largest namespaces' shares, and those of all that the settings name."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context

    def metrics(self) -> Iterable[Metric]:
        """Return each namespace's dominant share, weighted share and use of its caps."""
        shares = self._context.scheduler.cluster.index(Shares)
        largest = sorted(shares.used, key=shares.weighted, reverse=True)[:_MAX_NAMESPACES]
        text = "The largest part that a namespace holds of any one resource."
        dominant = GaugeMetricFamily("podyard_share_dominant", text, labels=["namespace"])
        text = "The dominant share over the weight. The lowest goes next."
        weighted = GaugeMetricFamily("podyard_share_weighted", text, labels=["namespace"])
        for namespace in sorted({*largest, *self._context.settings.shares}):
            dominant.add_metric([namespace], shares.dominant(namespace)[0])
            weighted.add_metric([namespace], shares.weighted(namespace))
        text = "The part of a cap that is in use."
        capped = GaugeMetricFamily("podyard_share_cap_used", text, labels=["namespace", "resource"])
        for namespace, caps in shares.caps.items():
            for resource, cap in caps.items():
                used = shares.used.get(namespace, {}).get(resource, 0)
                capped.add_metric([namespace, resource], used / cap if cap else 1)
        return dominant, weighted, capped
