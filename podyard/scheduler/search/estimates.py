"""When waiting work could start, if pods run to their limits and nothing else is placed first."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.reservations import ends_in_time, exempt
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.copies import fitting
from podyard.scheduler.search.forecast import Demand, soonest
from podyard.scheduler.search.gangs import bounds, placement
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Unschedulable


def demand_of(cluster: Cluster, unit: Unit) -> Demand | None:
    """Return the unit's demand, or None if it has capacity already or waits for something else."""
    pods, first = unit.pods, unit.pods[0]
    has_capacity = any(pod.node or pod.uid in cluster.allocations for pod in pods)
    if has_capacity or FILTERS.pre_filter(cluster, first):
        return None
    if not unit.gang:
        return copies_of(cluster, first, 1)
    gang = cluster.index(GangIndex).gangs[unit.gang]
    if (
        len(pods) < unit.need
        or isinstance(gang.placeable_minimum, Unschedulable)
        or (gang.degraded and not gang.expired)
    ):
        return None
    classes = bounds.classes_of(cluster, pods)
    if bounds.over_cap(cluster, classes, unit.need):
        return None
    asked = [dict(requests) for requests in {pod.shape.requests for pod in pods}]
    least = ((name, min(each.get(name, 0) for each in asked)) for name, _ in first.shape.requests)
    return Demand(
        first if len(classes) == 1 else None,
        tuple((name, amount) for name, amount in least if amount),
        unit.need,
        lambda scope: [node for _, node in placement.find(cluster, pods, unit.need, scope).places],
        cluster.index(GangIndex).topology_of(first),
        gang.key if gang.present else "",
    )


def copies_of(cluster: Cluster, pod: Pod, copies: int) -> Demand:
    """Return the demand of so many copies of the pod."""

    def nodes(scope: Scope) -> list[str]:
        if copies > 1 and fitting(cluster, pod, copies, scope=scope) < copies:
            return []
        rows = np.flatnonzero(~FILTERS.rejected_nodes(cluster, pod, scope))[:copies]
        return [cluster.table.nodes[row].name for row in rows]

    return Demand(pod, pod.shape.requests, copies, nodes)


def start_of(cluster: Cluster, pod: Pod, demand: Demand) -> float | None:
    """Return when the demand that `pod` is part of could start, or None unless limits tell."""
    reservation = cluster.reservation
    if FILTERS.pre_filter(cluster, pod):
        return None
    if reservation and pod.uid in reservation.pods:
        return None if reservation.start is None else max(reservation.start, cluster.now)
    free = soonest(cluster, demand, Scope(reservations=False), timed=True)
    if free is None:
        return None
    if (
        reservation is None
        or exempt(cluster, reservation, pod)
        or free.nodes.isdisjoint(reservation.nodes)
    ):
        return free.at
    if ends_in_time(cluster, reservation, pod, free.at):
        return free.at
    elsewhere = soonest(cluster, demand, DEFAULT_SCOPE.without_backfill(), timed=True)
    times = [elsewhere.at] if elsewhere else []
    if reservation.end is not None:
        times.append(max(free.at, reservation.end))
    return min(times, default=None)
