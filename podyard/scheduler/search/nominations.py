"""Recheck the nominations of a pod or a gang while its victims terminate.

A nomination counts on its node beside the victims, so no other pod can take what they free. The
unit stays in the scheduling queue, and goes to any nodes that have capacity for it sooner.
"""

from collections.abc import Iterable, Sequence
from itertools import product

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import caps, headroom, volume_binding
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import later_members, placement
from podyard.scheduler.search.gangs.bounds import classes_of
from podyard.scheduler.search.partial_plan import PartialPlan, Places, first_rejected
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.work import BATCH
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.events import CapacityFreed, Event
from podyard.scheduler.values.steps import Steps, in_batches
from podyard.scheduler.values.unschedulable import Unschedulable

WAITING_FOR_PREEMPTION = "WaitingForPreemption"

_VOLUMES = FilterChain(volume_binding.FILTER)


def recheck(
    cluster: Cluster, unit: Unit, nominated: Sequence[Pod], scope: Scope = DEFAULT_SCOPE
) -> Places | Unschedulable:
    """Return places if the unit fits now, or `Unschedulable` while its victims terminate.

    Return no places if it would not fit even then. If its victims are overdue, that is recorded.
    """
    if min(len(nominated), len(unit.pods)) < unit.need:
        return []
    nominations = [cluster.allocations[pod.uid] for pod in nominated]
    places = [(pod, each.node) for pod, each in zip(nominated, nominations, strict=True)]
    with cluster.begin() as tx:
        tx.remove(*(pod.uid for pod in nominated))
        rivals = [] if unit.gang else _rivals(cluster, *places[0])
        if rivals and not _VOLUMES.allows(cluster, *places[0], scope):
            return []  # it may overtake a rival, but not take its volume
        # Its victims were chosen to make up for its part of the headroom, whoever takes that now.
        paid = replace(scope, headroom=False)
        has_paid = not any(cluster.entry(v.uid) for each in nominations for v in each.victims)
        unready = _first_unready(cluster, places, paid if has_paid else scope, without=rivals)
        if unready is None:
            return places
        elsewhere, events = _elsewhere(cluster, unit, scope)
        if elsewhere:
            return elsewhere
        # A rival may be the very pod that this one has to run beside, so it is also tried in place.
        awaited = dict.fromkeys(map(frozenset, terminating.awaited_by(cluster, nominations)))
        if _limits(cluster, nominated[0]):
            # Other nominations count against those too, until their own victims have gone.
            awaited[frozenset(terminating.leaving(cluster))] = None
        for aside, gone in product([rivals, []] if rivals else [rivals], awaited):
            if _first_unready(cluster, places, paid, without=[*gone, *aside]) is None:
                return waiting(cluster, unit, nominations, unready, events)
    evicted = (victim for each in nominations for victim in each.victims if not victim.terminating)
    if any(cluster.is_overdue(cluster.bound.get(victim.uid, victim)) for victim in evicted):
        cluster.preemptions.victims_stayed(nominated[0], cluster.now)
    return []


def unready_nodes(
    cluster: Cluster, nominations: Sequence[Allocation], scope: Scope
) -> Steps[list[str] | None]:
    """Recheck a large gang in batches, and return a node of each that still waits for a victim.

    None means that a batch would not fit even once the pods that leave its nodes had gone.
    """
    unready = []
    for batch in in_batches(nominations, BATCH):
        yield
        places = [(each.pod, each.node) for each in batch]
        with cluster.begin() as tx:
            tx.remove(*(pod.uid for pod, _ in places))
            if node := first_rejected(cluster, places, scope):
                there = (p for _, at in places for p in cluster.occupants.get(at, {}).values())
                leaving = {pod.uid for pod in there if cluster.is_leaving(pod)}
                if first_rejected(cluster, places, scope, without=leaving):
                    return None
                unready.append(node)
    return unready


def waiting(
    cluster: Cluster,
    unit: Unit,
    nominations: Sequence[Allocation],
    node: str,
    events: Iterable[Event],
) -> Unschedulable:
    """Return why a unit waits whose victims have yet to leave this node, and perhaps others."""
    first, victims = nominations[0].pod, (pod for each in nominations for pod in each.victims)
    reclaims = any(victim.priority >= first.priority for victim in victims)
    whom = "borrowing pods" if reclaims else "pods of lower priority"
    if cluster.index(Moves).make_way_for(first):
        whom = "moved pods"
    message = f"Waiting for {whom} to leave node {node}."
    if unit.gang:
        message = f"Its gang waits for {whom} to leave."
    # A gang needs every node, so watching one spares it a recheck for each victim.
    requeue_on = CapacityFreed(node), *events, *_limits(cluster, first)
    return Unschedulable(WAITING_FOR_PREEMPTION, message, requeue_on)


def _limits(cluster: Cluster, pod: Pod) -> list[Event]:
    return [*caps.events(cluster, pod), *headroom.events(cluster, pod)]


def overdue(cluster: Cluster) -> set[str]:
    """Return the UIDs of the pods on nominated nodes that are no longer counted on to leave."""
    nodes = {each.node for each in cluster.nominations()}
    occupants = (pod for node in nodes for pod in cluster.occupants[node].values())
    return {pod.uid for pod in occupants if cluster.is_overdue(pod)}


def _first_unready(
    cluster: Cluster, places: Places, scope: Scope, without: Sequence[str]
) -> str | None:
    """Return a node that would lack room once those UIDs had gone, for later members too."""
    first, node = places[0]
    unready = first_rejected(cluster, places, scope, without)
    if unready or not (gang := later_members.starting(cluster, first)):
        return unready
    with cluster.begin() as tx:
        tx.remove(*without)
        for place in places:
            tx.allocate(*place)
        return node if later_members.lacking(cluster, gang, first, scope) else None


def _rivals(cluster: Cluster, pod: Pod, node: str) -> list[str]:
    """Return the UIDs of the nominations on the node that the pod may overtake.

    Each of them has victims of its own, so whichever is ready first may go first.
    """
    others = cluster.occupants.get(node, {}).values()
    return [o.uid for o in others if cluster.nomination(o.uid) and o.priority <= pod.priority]


def _elsewhere(cluster: Cluster, unit: Unit, scope: Scope) -> tuple[Places, Iterable[Event]]:
    """Return places for the unit on free capacity, or else the events that could bring some."""
    if unit.gang:
        plan = PartialPlan(cluster)
        try:
            next(plan.run_in_steps(placement.search(plan, unit.pods, unit.need, scope)))
        except StopIteration as end:
            found: placement.Found = end.value
            return found.places, found.obstacle.requeue_on if found.obstacle else ()
        # It has nodes to wait for, so other places are not worth a search of several steps.
        return [], placement.filter_events(cluster, classes_of(cluster, unit.pods, scope), scope)
    (pod,) = unit.pods
    node = select_node(cluster, pod, scope)
    if isinstance(node, str):
        return [(pod, node)], ()
    return [], FILTERS.events(cluster, pod, scope)
