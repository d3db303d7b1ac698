"""When work that is not in the queue could start, if it joined the end of the line."""

from collections.abc import Iterator
from contextlib import contextmanager

from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.reservations import honoured
from podyard.scheduler.search.demand import Demand
from podyard.scheduler.search.slots import earliest
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.profile import FAR
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.steps import Steps


@contextmanager
def behind_the_line(cluster: Cluster) -> Iterator[None]:
    """Have the work in line hold reservations meanwhile, and moved pods leave when they will."""
    in_force = cluster.reservations
    with cluster.begin() as tx:
        tx.remove(*(each.key for each in cluster.forecast.moved))
        cluster.reservations = _ahead(cluster)
        try:
            yield
        finally:
            cluster.reservations = in_force


def start_of(cluster: Cluster, demand: Demand) -> Steps[float | None]:
    """Return the first start that delays none of the work ahead, or None unless limits tell."""
    pod, forecast, table = demand.pods[0], cluster.forecast, cluster.table
    if FILTERS.pre_filter(cluster, pod):
        return None
    steps = earliest(cluster, demand, honoured(cluster, pod, _ahead(cluster)))
    while cluster.table is table:
        try:
            next(steps)
        except StopIteration as end:
            reach = FAR if forecast.reach is None else forecast.reach
            at = float(end.value.at) if end.value else FAR
            return at if at < reach and not demand.is_over_by(cluster, at) else None
        yield
    return None


def _ahead(cluster: Cluster) -> Reservations:
    slots = *cluster.forecast.moved, *cluster.forecast.slots
    ahead = [each for each in slots if not any(map(cluster.entry, each.pods))]
    known = {uid for each in ahead for uid in each.pods}
    ahead += [each for each in cluster.reservations if known.isdisjoint(each.pods)]
    return Reservations(sorted(ahead, key=lambda each: each.precedence, reverse=True))
