"""The action that follows up a nomination, which keeps capacity while its victims terminate."""

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import nominations
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import Decision
from podyard.scheduler.values.unschedulable import Unschedulable


def nominated_pods(backlog: Backlog, unit: Unit) -> list[Pod]:
    """Return the unit's nominated pods, in the order in which they were planned."""
    if not unit.gang:  # a nomination is the only allocation with which a pod stays queued
        return [*unit.pods] if unit.key in backlog.cluster.allocations else []
    order = backlog.gangs.of(unit).nomination_order
    nominated = (pod for pod in unit.pods if backlog.cluster.nomination(pod.uid))
    return sorted(nominated, key=lambda pod: order.get(pod.uid, 0))


def attempt(backlog: Backlog, unit: Unit, nominated: list[Pod]) -> Decision | Unschedulable:
    """Allocate nodes if the unit fits now, or return why it waits while its victims terminate.

    If it would not fit even once they have gone, end its nominations and return no allocations.
    """
    cluster = backlog.cluster
    scope = scope_for(cluster, nominated)
    places = [] if unit.impediment else nominations.recheck(cluster, unit, nominated, scope)
    if isinstance(places, Unschedulable):
        return places
    with cluster.begin() as tx:
        for pod in nominated:
            backlog.free(pod.uid)
        allocations = [registry.allocate(cluster, pod, node) for pod, node in places]
        tx.commit()
    end_nominations(backlog, unit, nominated, is_placed=bool(allocations))
    return allocations


def scope_for(cluster: Cluster, nominated: list[Pod]) -> Scope:
    """Return the scope for a recheck. A throttle must not waste evictions that have happened."""
    victims = (victim for pod in nominated for victim in cluster.allocations[pod.uid].victims)
    places = (cluster.place_of(victim.uid) for victim in victims)
    return Scope(throttling=not any(place is None or place[0].terminating for place in places))


def end_nominations(backlog: Backlog, unit: Unit, nominated: list[Pod], *, is_placed: bool) -> None:
    """Bring the records up to date once the unit's pods have lost their nominations."""
    if is_placed:
        backlog.cluster.preemptions.evicted_for(nominated[0])
    backlog.cluster.pending_eviction.difference_update(pod.uid for pod in nominated)
    if unit.gang:
        backlog.gangs.of(unit).nomination_order = {}
