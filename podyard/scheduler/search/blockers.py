"""The pods that stand between a demand and its slot."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import islice

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.search.demand import Demand
from podyard.scheduler.search.slots import ByNode, Slot
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.profile import FAR, AvailabilityProfile
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.state.time_limits import is_permanent, may_end
from podyard.scheduler.values.reservation import Reservation

_NAMED = 5
_NODES_SEARCHED = 200


def are_gone(cluster: Cluster, slot: Slot) -> bool:
    """Return whether the slot's nodes have its amounts free now."""
    free = cluster.index(AvailabilityProfile).free_now
    return all(
        free(node, name) >= amount
        for node, amounts in slot.amounts.items()
        for name, amount in amounts.items()
    )


def can_be_barred(pod: Pod) -> bool:
    """Return whether another pod could keep this one off a node that has room for both."""
    return bool(
        pod.shape.host_ports or pod.shape.devices or pod.shape.affinity.pod_anti_affinity.required
    )


def ending_at(cluster: Cluster, slot: Slot) -> tuple[str, ...]:
    """Return the UIDs of some of the pods whose ends make the slot."""
    profile = cluster.index(AvailabilityProfile)

    def on(nodes: Iterable[str]) -> tuple[str, ...]:
        found: list[str] = []
        for ends in map(profile.ends_on, nodes):
            last = ends.pods[bisect_left(ends.times, slot.at) : bisect_right(ends.times, slot.at)]
            found += [pod.uid for pod in last]
        return tuple(found[:_NAMED])

    if found := on(slot.amounts):
        return found
    rows = (profile.end_times() == slot.at).any(axis=1).nonzero()[0]  # as for a zone's affinity
    return on(cluster.table.nodes[row].name for row in rows[:_NAMED])


def last_to_end(cluster: Cluster, reservation: Reservation) -> list[Pod]:
    """Return some of the pods that a reservation waits for, the last to end first."""
    profile, ends = cluster.index(AvailabilityProfile), []
    for node, amounts in islice(reservation.amounts.items(), _NODES_SEARCHED):
        on_node = profile.ends_on(node)
        if reservation.awaits or not are_gone(cluster, Slot(0, {node: amounts})):
            for at, pod in zip(on_node.times, on_node.pods, strict=True):
                if pod.uid in reservation.awaits or at <= reservation.kept_from:
                    ends.append((at, pod.uid, pod))
    return [pod for _, _, pod in heapq.nlargest(_NAMED, ends)]


def never_ending(cluster: Cluster, demand: Demand) -> tuple[str, ...]:
    """Return the UIDs of some pods that will not leave, from the usable node with the fewest."""
    rows = np.logical_or.reduce([part.nodes for part in demand.parts]).nonzero()[0]
    lasting = (
        [
            uid
            for uid, pod in cluster.occupants.get(cluster.table.nodes[row].name, {}).items()
            if cluster.is_overdue(pod) or not (may_end(pod) or is_permanent(pod))
        ]
        for row in rows[:_NODES_SEARCHED]
    )
    return tuple(min(filter(None, lasting), key=len, default=[])[:_NAMED])


def behind_pods_with_no_limit(
    cluster: Cluster, slot: Slot, held: Reservations
) -> tuple[float, ByNode, frozenset[str]]:
    """Return from when to keep what for a slot of unknown time, and the pods that it awaits.

    Those are as few as will do, so that what is spare beside them stays in use.
    """
    profile, start, kept, awaited = cluster.index(AvailabilityProfile), cluster.now, {}, set()
    for node, amounts in slot.amounts.items():
        ends, earlier = profile.ends_on(node), held.on_node.get(node, ())
        timed = bisect_left(ends.times, FAR)
        start = max(start, ends.times[timed - 1]) if timed else start
        short = {r: n - profile.left_at(node, r, FAR, earlier) for r, n in amounts.items()}
        kept[node] = amounts = dict(amounts)
        for pod in reversed(ends.pods[timed : bisect_right(ends.times, slot.at)]):
            requests = dict(pod.shape.requests)
            if any(short[name] > 0 for name in short.keys() & requests.keys()):
                awaited.add(pod.uid)
                for name in short.keys() & requests.keys():
                    short[name] -= requests[name]
                    amounts[name] = max(amounts[name] - requests[name], 0)
    return start, kept, frozenset(awaited or ending_at(cluster, slot))
