"""The action that places a unit in capacity that is free."""

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import devices, registry
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import placement
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.progress import Progress
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.amounts import as_stated
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import AllocationKind, Decision
from podyard.scheduler.values.unschedulable import Unschedulable

# These wait for capacity that is still in use, so they take none from a pod that is being bound.
_WAITING_KINDS = AllocationKind.NOMINATION, AllocationKind.PLACEHOLDER
# A reservation or a throttle only stops the allocations that come after it.
_ALREADY_ALLOCATED = Scope(reservations=False, headroom=False, rechecking=True, throttling=False)


def attempt(backlog: Backlog, unit: Unit, progress: Progress) -> Decision | Unschedulable | None:
    """Allocate nodes to as many of the unit's pods as it needs, or return why it does not fit."""
    if unit.gang:
        return _attempt_gang(backlog, unit, progress)
    cluster, pod = backlog.cluster, unit.pods[0]
    node = select_node(cluster, pod)  # one pod takes one step, so it needs no transaction
    return node if isinstance(node, Unschedulable) else [registry.allocate(cluster, pod, node)]


def _attempt_gang(
    backlog: Backlog, unit: Unit, progress: Progress
) -> Decision | Unschedulable | None:
    cluster, gang = backlog.cluster, backlog.gangs.of(unit)
    gang.nomination_order = {}
    if unit.impediment:
        return unit.impediment
    found = placement.take_in_steps(cluster, unit, progress)  # in a transaction of its own
    if found is None:
        return None
    if why := found.why_waiting(gang, unit.need):
        return why
    return [cluster.allocations[pod.uid] for pod, _ in found.places]


def still_allowed(cluster: Cluster, pod: Pod, filters: FilterChain) -> bool:
    """Return whether the filters would allow this state of the pod the node that it has."""
    allocation = cluster.allocations[pod.uid]
    if as_stated(pod.shape) != as_stated(allocation.pod.shape):
        return False
    if allocation.pod.shape.devices and pod.uid not in cluster.extender_pods:
        if not devices.within_reach(cluster, allocation):
            return False
        # Its devices are chosen, so they are judged only as the amounts that they count as.
        pod = replace(pod, shape=replace(allocation.pod.shape, devices=None), devices=None)
    elif pod.shape.devices and pod.uid not in cluster.extender_pods:
        return False  # a class has come to back one of its resources
    here = filter(None, map(cluster.allocations.get, cluster.occupants[allocation.node]))
    waiting = [other.pod.uid for other in here if other.kind in _WAITING_KINDS]
    scope = replace(_ALREADY_ALLOCATED, reservations=allocation.backfills)
    with cluster.begin() as tx:
        tx.remove(pod.uid, *waiting)
        if filters.pre_filter(cluster, pod, scope):
            return False
        return filters.allows(cluster, pod, allocation.node, scope)
