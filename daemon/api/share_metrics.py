"""Exports the metrics of fair share."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.core.context import Component, DaemonContext
from podyard.scheduler.values.share_status import ShareStatus
from podyard.scheduler.values.steps import to_the_end

_MOST_UNNAMED = 200  # shares, besides those that the settings name
_AMOUNTS = {
    "used": "What a share and its children hold.",
    "waiting": "What the waiting pods of a share and its children request.",
    "guarantee": "What a share is guaranteed, after any scaling down.",
    "borrowed": "What a share holds beyond its guarantee.",
}


class ShareMetrics(Component):
    """Reports the shares that the settings name, and the largest of the others."""

    def __init__(self, context: DaemonContext) -> None:
        self._view = context.scheduler.view

    def metrics(self) -> Iterable[Metric]:
        """Return each share's amounts by resource, its standing and the use of its caps."""
        every, named = to_the_end(self._view.shares()), self._view.share_tree.shares
        others = (share for share in every if share.name not in named)
        largest = sorted(others, key=lambda share: (-share.weighted, not share.waiting))
        shares = [*(share for share in every if share.name in named), *largest[:_MOST_UNNAMED]]
        return *_standings(shares), *_amounts(shares)


def _standings(shares: Sequence[ShareStatus]) -> Iterable[Metric]:
    text = "The largest part that a share holds of any one resource."
    dominant = GaugeMetricFamily("podyard_share_dominant", text, labels=["namespace"])
    text = "The dominant share beyond the guarantee, over the weight. The lowest goes next."
    weighted = GaugeMetricFamily("podyard_share_weighted", text, labels=["namespace"])
    text = "The part of a cap that is in use."
    capped = GaugeMetricFamily("podyard_share_cap_used", text, labels=["namespace", "resource"])
    text = "The decayed average of the dominant share."
    past = GaugeMetricFamily("podyard_share_past_use", text, labels=["share"])
    for share in shares:
        dominant.add_metric([share.name], share.dominant)
        weighted.add_metric([share.name], share.weighted)
        past.add_metric([share.name], share.past_use)
        for resource, cap in share.caps.items():
            capped.add_metric(
                [share.name, resource], share.used.get(resource, 0) / cap if cap else 1
            )
    return dominant, weighted, capped, past


def _amounts(shares: Sequence[ShareStatus]) -> Iterator[Metric]:
    for field, text in _AMOUNTS.items():
        family = GaugeMetricFamily(f"podyard_share_{field}", text, labels=["share", "resource"])
        for share in shares:
            for resource in sorted({*share.used, *share.waiting, *share.guarantee}):
                amount = getattr(share, field).get(resource, 0)
                family.add_metric(
                    [share.name, resource], amount / (1000 if resource == "cpu" else 1)
                )
        yield family
