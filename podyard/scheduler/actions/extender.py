"""Allocations for extender pods, on the nodes that kube-scheduler has chosen for them."""

from collections.abc import Iterable

from podyard.model.pod import Pod
from podyard.scheduler.actions.preempt import mark_for_eviction
from podyard.scheduler.filters import maintenance, reservations, time_limit
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.values.allocation import Allocation, AllocationKind

_DEADLINES = FilterChain(time_limit.FILTER, maintenance.FILTER, reservations.FILTER)


def allocate(
    backlog: Backlog, pod: Pod, node: str, kind: AllocationKind, victims: tuple[Pod, ...] = ()
) -> Allocation:
    """Allocate the node to the pod, in place of any capacity that was kept for it."""
    cluster, before = backlog.cluster, backlog.cluster.allocations.get(pod.uid)
    kept = before and before.node == node and before.kind is AllocationKind.EXTENDER_OFFER
    grants = before.grants if before and kept else _DEADLINES.assume(cluster, pod, node)
    backlog.free(pod.uid)
    backlog.queue.remove(pod.uid)
    backlog.backed_off.pop(pod.uid, None)
    backlog.drop_nominee(pod.uid)
    if victims:
        cluster.preemptions.evicted_for(pod)
    allocation = cluster.allocate(pod, node, kind, grants, victims)
    backlog.enqueue(pod.uid)  # a nomination is resumed from the queue
    return allocation


def nominate(backlog: Backlog, pod: Pod, victim_uids: Iterable[str]) -> Allocation:
    """Keep for the pod what kube-scheduler's victims will free, so that our pods do not take it."""
    victims = tuple(filter(None, map(backlog.cluster.bound.get, victim_uids)))
    mark_for_eviction(backlog, victims)
    return allocate(backlog, pod, pod.nominated_node, AllocationKind.NOMINATION, victims)
