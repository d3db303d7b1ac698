"""Exports the metrics of fair share."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core.context import Component, DaemonContext

_MAX_NAMESPACES = 200  # besides those that the settings name


class ShareMetrics(Component):
    """Reports the largest namespaces' shares, and those of all that the settings name."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context

    def metrics(self) -> Iterable[Metric]:
        """Return each namespace's dominant share, weighted share and use of its caps."""
        shares = self._context.scheduler.view.shares()
        largest = sorted(shares, key=lambda name: -shares[name].weighted)[:_MAX_NAMESPACES]
        text = "The largest part that a namespace holds of any one resource."
        dominant = GaugeMetricFamily("podyard_share_dominant", text, labels=["namespace"])
        text = "The dominant share over the weight. The lowest goes next."
        weighted = GaugeMetricFamily("podyard_share_weighted", text, labels=["namespace"])
        for namespace in sorted({*largest, *self._context.settings.shares}):
            dominant.add_metric([namespace], shares[namespace].dominant)
            weighted.add_metric([namespace], shares[namespace].weighted)
        text = "The part of a cap that is in use."
        capped = GaugeMetricFamily("podyard_share_cap_used", text, labels=["namespace", "resource"])
        for namespace, share in shares.items():
            for resource, cap in share.caps.items():
                used = share.used.get(resource, 0)
                capped.add_metric([namespace, resource], used / cap if cap else 1)
        return dominant, weighted, capped
