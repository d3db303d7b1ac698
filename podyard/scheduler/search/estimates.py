"""When waiting work could start, if pods run to their limits and no other takes the room first."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.reservations import ends_in_time, exempt
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.copies import fitting
from podyard.scheduler.search.forecast import Want, soonest, with_booking, without_backfill
from podyard.scheduler.search.gangs import bounds, placement
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Roster
from podyard.scheduler.values.unschedulable import Wait
from podyard.text import timestamp

_LAST_DATE = 253_402_300_799  # the end of the year 9999


def want_of(cluster: Cluster, unit: Unit) -> Want | None:
    """None if it waits for something other than room, or has room kept already."""
    pods, first = unit.pods, unit.pods[0]
    if any(pod.node or pod.uid in cluster.allocations for pod in pods) or registry.held(
        cluster, first
    ):
        return None
    if not unit.gang:
        return copies_of(cluster, first, 1)
    gang = cluster.ledger(Roster).gangs[unit.gang]
    if len(pods) < unit.need or isinstance(gang.terms, Wait) or (gang.short and not gang.lapsed):
        return None
    roles = bounds.roles_of(cluster, pods)
    if bounds.over_cap(cluster, roles, unit.need):
        return None
    asked = [dict(requests) for requests in {pod.shape.requests for pod in pods}]
    least = ((name, min(each.get(name, 0) for each in asked)) for name, _ in first.shape.requests)
    return Want(
        first if len(roles) == 1 else None,
        tuple((name, amount) for name, amount in least if amount),
        unit.need,
        lambda: [node for _, node in placement.find(cluster, pods, unit.need).places],
        cluster.ledger(Roster).topology_of(first),
    )


def copies_of(cluster: Cluster, pod: Pod, copies: int) -> Want:
    def nodes() -> list[str]:
        if copies > 1 and fitting(cluster, pod, copies, registry.RULES) < copies:
            return []
        rows = np.flatnonzero(~registry.refused_nodes(cluster, pod))[:copies]
        return [cluster.table.nodes[row].name for row in rows]

    return Want(pod, pod.shape.requests, copies, nodes)


def start_of(cluster: Cluster, pod: Pod, want: Want) -> float | None:
    """For the work that `pod` is part of. None unless time limits tell."""
    booking = cluster.booking
    if registry.held(cluster, pod):
        return None
    if booking and pod.uid in booking.pods:
        return None if booking.start is None else max(booking.start, cluster.now)
    with with_booking(cluster, None):
        free = soonest(cluster, want, timed=True)
    if free is None:
        return None
    if booking is None or exempt(cluster, booking, pod) or free.nodes.isdisjoint(booking.nodes):
        return free.at
    if ends_in_time(cluster, booking, pod, free.at):
        return free.at
    with without_backfill(cluster):
        elsewhere = soonest(cluster, want, timed=True)
    times = [elsewhere.at] if elsewhere else []
    if booking.end is not None:
        times.append(max(free.at, booking.end))
    return min(times, default=None)


def as_date(time: float) -> str:
    return timestamp(min(time, _LAST_DATE))
