"""Ask the filters whether a unit fits once some pods have gone, and whether those fit elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import later_members, placement
from podyard.scheduler.search.moves.movable import SCOPE, Movable, is_on_its_way_out, stand_in_for
from podyard.scheduler.search.partial_plan import PartialPlan, Places, first_rejected
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.state.cluster import Cluster, Transaction
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable


class Rearrangement(NamedTuple):
    """Places for a unit, and the pods that must leave them first."""

    places: Places
    moves: list[tuple[Pod, Allocation]]  # each pod, and the placeholder for its replacement
    leaving: list[Pod]  # those that are terminating already


def try_without(
    cluster: Cluster, unit: Unit, pods: Sequence[Pod], *, unmarked_too: bool
) -> Steps[Rearrangement | Pod | None]:
    """Return a rearrangement that moves only some of these pods, or else one that must stay.

    None means that the unit does not fit even without them. The cluster is left as it was found.
    """
    places = yield from _places(cluster, unit, [pod.uid for pod in pods])
    if not places:
        return None
    movable = Movable(cluster, unit.pods[0], unmarked_too=unmarked_too)
    pods = [cluster.bound[pod.uid] for pod in pods if pod.uid in cluster.bound]
    for pod in pods:  # an earlier step chose it
        if not (is_on_its_way_out(cluster, pod) or movable.allows(pod)):
            return pod
    pods = _in_the_way(cluster, places, pods)
    movers = sorted((p for p in pods if not p.terminating), key=lambda p: -_size(cluster, p))
    if breaking := DisruptionBudgets(cluster, strict=True).broken_by(movers):
        return next(pod for pod in movers if pod.uid in breaking)
    if StandingNominations(cluster, unit.pods[0], SCOPE).undone_by(places, pods):
        return next(iter(movers), None)
    with cluster.begin() as tx:
        tx.remove(*(pod.uid for pod in pods))
        moves = _new_places(tx, places, movers)
    if not isinstance(moves, list):
        return moves
    with cluster.begin() as tx:  # a replacement may upset the unit's spread
        for _, placeholder in moves:
            cluster.put(placeholder)
        if first_rejected(cluster, places, SCOPE, without=[pod.uid for pod in pods]):
            return next(iter(movers), None)
    return Rearrangement(places, moves, [pod for pod in pods if pod.terminating])


def _places(cluster: Cluster, unit: Unit, absent: list[str]) -> Steps[Places]:
    if unit.gang:
        plan = PartialPlan(cluster, absent)
        found = yield from plan.run_in_steps(placement.search(plan, unit.pods, unit.need, SCOPE))
        return found.places
    with cluster.begin() as tx:
        tx.remove(*absent)
        node = select_node(cluster, unit.pods[0], SCOPE)
    return [(unit.pods[0], node)] if isinstance(node, str) else []


def _in_the_way(cluster: Cluster, places: Places, pods: list[Pod]) -> list[Pod]:
    """Return the pods that cannot stay. Those that are leaving anyway are the last to be spared."""
    if later_members.starting(cluster, places[0][0]):
        return pods  # the places do not show which room those will need
    on_node: dict[str, Places] = defaultdict(list)
    for pod, node in places:
        on_node[node].append((pod, node))
    needed = []
    with cluster.begin() as tx:
        tx.remove(*(pod.uid for pod in pods))
        for pod in sorted(pods, key=lambda pod: (pod.terminating, -_size(cluster, pod))):
            tx.restore(pod.uid)
            if first_rejected(cluster, on_node[pod.node], SCOPE):
                tx.remove(pod.uid)
                needed.append(pod)
    # A pod may also be in the way from another node, as by anti-affinity within a zone.
    return pods if first_rejected(cluster, places, SCOPE, [p.uid for p in needed]) else needed


def _new_places(
    tx: Transaction, places: Places, movers: list[Pod]
) -> list[tuple[Pod, Allocation]] | Pod | None:
    """Place the unit and then each replacement, or return the first pod that has no place."""
    cluster, first = tx.cluster, places[0][0]
    gang = later_members.starting(cluster, first)
    for pod, node in places:
        registry.allocate(cluster, pod, node, SCOPE)
    room = later_members.find(cluster, gang, first, SCOPE) if gang else []
    if isinstance(room, Unschedulable):
        return None
    for pod, node in room:
        tx.allocate(pod, node, AllocationKind.PLACEHOLDER)
    moves = []
    for pod in movers:
        stand_in = stand_in_for(cluster, pod)
        choice = select_node(cluster, stand_in, SCOPE)
        if isinstance(choice, Unschedulable) or choice == pod.node:
            return pod
        allocation = registry.allocate(cluster, stand_in, choice, SCOPE)
        moves.append((pod, replace(allocation, kind=AllocationKind.PLACEHOLDER)))
    return moves


def _size(cluster: Cluster, pod: Pod) -> float:
    """Return the largest part of its node that the pod takes."""
    node = cluster.nodes.get(pod.node)
    offered = node.allocatable if node else {}
    return max(amount / max(offered.get(name, 0), amount) for name, amount in pod.shape.requests)
