"""Exports use and waits to Prometheus, by share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from podyard.history.usage import Slot
from podyard.model.usage import Totals

_OTHER_SHARES = "(others)"
_MOST_UNNAMED = 200  # shares, besides those that the settings name
_WAITS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


class Counters:
    """Adds up what this process has saved, so that a sum over all supervisors counts it once."""

    def __init__(self) -> None:
        self._net: defaultdict[str, Totals] = defaultdict(Totals)
        # The highest so far, since Prometheus would take a refund for a restart.
        self._shown: defaultdict[str, Totals] = defaultdict(Totals)

    def add(self, saved: Mapping[Slot, Totals], named: Collection[str]) -> None:
        """Take in the changes of one write. `named` are the shares that the settings name."""
        for slot, totals in saved.items():
            share = slot.account.share
            has_room = len(self._net) < len(named) + _MOST_UNNAMED
            if not slot.early:
                is_shown = has_room or share in named or share in self._net
                self._net[share if is_shown else _OTHER_SHARES].add(totals)

    def metrics(self) -> Iterable[Metric]:
        """Return the counters, and the histogram of waits."""
        labels = ["share", "resource"]
        text = "Requests times seconds, in cores, GiB or units."
        used = CounterMetricFamily("podyard_usage_seconds", text, labels=labels)
        text = "The part of that use which ended in an eviction."
        lost = CounterMetricFamily("podyard_usage_lost_seconds", text, labels=labels)
        text = "Jobs that failed."
        failed = CounterMetricFamily("podyard_usage_failed_jobs", text, labels=["share"])
        text = "The time from a job's submission to its first bind."
        waits = HistogramMetricFamily("podyard_job_wait_seconds", text, labels=["share"])
        for share, net in self._net.items():
            totals = self._shown[share]
            totals.add(net.beyond(totals))
            for resource, seconds in totals.used.items():
                used.add_metric([share, resource], seconds)
                lost.add_metric([share, resource], totals.lost.get(resource, 0))
            failed.add_metric([share], totals.failed)
            counts = totals.waits.items()
            buckets = [(str(float(b)), sum(n for wait, n in counts if wait <= b)) for b in _WAITS]
            buckets.append(("+Inf", sum(totals.waits.values())))
            waits.add_metric([share], buckets, sum(wait * n for wait, n in counts))
        return used, lost, failed, waits
