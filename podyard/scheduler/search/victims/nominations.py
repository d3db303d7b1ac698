"""Room that is kept for a pod while its victims leave.

A nomination counts on its node beside the victims, so no other pod can take what they free. The
pod stays in line, and goes to any node that has room for it sooner.
"""

from collections.abc import Hashable
from itertools import product

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.node_victims import fits_without
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster
from podyard.scheduler.values.unschedulable import Unschedulable

WAITING_FOR_PREEMPTION = "WaitingForPreemption"


def capacity_freed(node: str) -> Hashable:
    """The topic of a pod leaving this node."""
    return Allocation, node


def overdue(cluster: Cluster) -> set[str]:
    """Return the UIDs of the pods on nominated nodes that are no longer counted on to leave."""
    nodes = {
        allocation.node
        for allocation in cluster.allocations.values()
        if allocation.kind is AllocationKind.NOMINATION
    }
    occupants = (pod for node in nodes for pod in cluster.occupants[node].values())
    return {pod.uid for pod in occupants if cluster.is_overdue(pod)}


def review(cluster: Cluster, allocation: Allocation, pod: Pod) -> str | Unschedulable | None:
    """A node that can take the pod now, or the wait for its own, or None if that is in vain."""
    with cluster.without(pod.uid):
        if registry.held(cluster, pod):
            return None
        others = list(cluster.occupants.get(allocation.node, {}).values())
        # Each of these has victims of its own, so whichever is ready first may go first.
        rivals = [o.uid for o in others if cluster.nomination(o.uid) and o.priority <= pod.priority]
        if fits_without(cluster, pod, allocation.node, rivals):
            return allocation.node
        choice = registry.select_node(cluster, pod)
        if isinstance(choice, str):
            return choice
        # A rival may be the very pod that this one has to run beside.
        for aside, gone in product((rivals, ()), terminating.awaited_by(cluster, [allocation])):
            if fits_without(cluster, pod, allocation.node, [*gone, *aside]):
                message = f"Waiting for pods of lower priority to leave node {allocation.node}."
                requeue_on = capacity_freed(allocation.node), *registry.events(cluster, pod)
                return Unschedulable(WAITING_FOR_PREEMPTION, message, requeue_on)
        return None
