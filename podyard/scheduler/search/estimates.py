"""When work that is not in the queue could start, if it joined the end of the line."""

from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.reservations import honoured
from podyard.scheduler.search.demand import Demand
from podyard.scheduler.search.slots import earliest
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.profile import FAR
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.steps import Steps


def start_of(cluster: Cluster, demand: Demand) -> Steps[float | None]:
    """Return the first start that delays none of the work ahead, or None unless limits tell."""
    pod, forecast, table = demand.pods[0], cluster.forecast, cluster.table
    if FILTERS.pre_filter(cluster, pod):
        return None
    ahead = [each for each in forecast.slots if not any(map(cluster.entry, each.pods))]
    known = {uid for each in ahead for uid in each.pods}
    ahead += [each for each in cluster.reservations if known.isdisjoint(each.pods)]
    ahead.sort(key=lambda each: each.precedence, reverse=True)
    steps = earliest(cluster, demand, honoured(cluster, pod, Reservations(ahead)))
    while cluster.table is table:
        try:
            next(steps)
        except StopIteration as end:
            reach = FAR if forecast.reach is None else forecast.reach
            return float(end.value.at) if end.value and end.value.at < reach else None
        yield
    return None
