"""Where one pod may go, where it goes best, and why it goes nowhere. Nothing here changes state."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import (
    caps,
    cordon,
    device_classes,
    gates,
    host_ports,
    node_affinity,
    node_features,
    nominated,
    planned_nodes,
    plugins,
    pod_affinity,
    pod_anti_affinity,
    pool,
    reservations,
    resources,
    same_topology,
    spread,
    stuck_binds,
    taints,
    unsupported,
    volume_affinity,
    volume_binding,
    volume_claims,
    volume_limits,
    volume_sharing,
    volume_zone,
    withdrawn,
)
from podyard.scheduler.filters import volume_reasons as storage_reasons
from podyard.scheduler.filters.equivalence import labels_read
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.last_node_cache import Streak
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Refusal,
    Wait,
    count_causes,
    first_refusals,
    no_node_message,
)

Hold = Callable[[Cluster, Pod], Wait | None]
Rule = Callable[[Cluster, Pod], Sequence[Refusal]]
Trait = Callable[[Cluster, Pod], Hashable]
Reserver = Callable[[Cluster, Pod, str], tuple[AllocationKind, tuple[Hashable, ...]] | None]

HOLDS: tuple[Hold, ...] = (
    withdrawn.hold,
    gates.hold,
    unsupported.hold,
    pool.hold,
    volume_claims.hold,
    plugins.hold,
    planned_nodes.hold,
    caps.hold,
    stuck_binds.hold,
)
# In the order that a node's refusal is put down to them.
RULES: tuple[Rule, ...] = (
    pool.refusals,
    cordon.refusals,
    taints.refusals,
    node_affinity.refusals,
    device_classes.refusals,
    plugins.refusals,
    same_topology.refusals,
    node_features.refusals,
    host_ports.refusals,
    resources.refusals,
    stuck_binds.refusals,
    volume_sharing.refusals,
    volume_limits.refusals,
    volume_affinity.refusals,
    volume_binding.refusals,
    volume_zone.refusals,
    spread.refusals,
    pod_affinity.refusals,
    pod_anti_affinity.refusals,
    pod_anti_affinity.refusals_by_occupants,
    nominated.refusals,
    reservations.refusals,
    planned_nodes.refusals,
)
BESIDES_RESOURCES = tuple(rule for rule in RULES if rule is not resources.refusals)
BESIDES_BOOKING = tuple(rule for rule in RULES if rule is not reservations.refusals)
# While a streak lasts, these cannot turn against its node, and the streak sees to resources.
_SETTLED_BY_STREAK = (
    *(pool.refusals, cordon.refusals, taints.refusals, node_affinity.refusals, resources.refusals),
    *(device_classes.refusals, node_features.refusals, nominated.refusals),
    *(volume_sharing.refusals, volume_limits.refusals, volume_affinity.refusals),
    *(volume_binding.refusals, volume_zone.refusals, spread.refusals, pod_affinity.refusals),
    *(pod_anti_affinity.refusals, pod_anti_affinity.refusals_by_occupants, planned_nodes.refusals),
)
_DURING_STREAK = tuple(rule for rule in RULES if rule not in _SETTLED_BY_STREAK)
# What rules read of a pod besides its namespace and shape. Pods that differ in one are not alike.
TRAITS: tuple[Trait, ...] = (
    labels_read,
    volume_claims.trait,
    planned_nodes.trait,
    reservations.trait,
    withdrawn.trait,
    same_topology.trait,
    plugins.trait,
    stuck_binds.trait,
)
# What a pod needs set aside on its node besides room, and the kind of claim that this makes.
RESERVERS: tuple[Reserver, ...] = (volume_binding.reserve,)
_ROOM_ONLY = AllocationKind.BIND, ()


def choose(cluster: Cluster, pod: Pod) -> str | Wait:
    """The name of the best node, or why there is none."""
    if wait := held(cluster, pod):
        return wait
    if isinstance(advised := cluster.steering.get(pod.uid), str) and allows(cluster, pod, advised):
        return advised
    streak = cluster.ledger(Streak)
    node = streak.node_for(pod)
    if node is None or not allows(cluster, pod, node, _DURING_STREAK):
        allowed = ~refused_nodes(cluster, pod)
        if not np.count_nonzero(allowed):
            return no_node(cluster, pod)
        node = cluster.table.nodes[best_row(cluster, pod, allowed)].name
    streak.chose(pod, node)
    return node


def likeness(cluster: Cluster, pod: Pod) -> Hashable:
    """Pods that are equal in this are refused by the same nodes, for the same causes."""
    traits = [trait(cluster, pod) for trait in TRAITS]
    rights = pod.scheduler, pod.priority, pod.may_preempt
    return pod.namespace, pod.shape, rights, pod.gates, *traits


def grants_for(
    cluster: Cluster, pod: Pod, node: str
) -> tuple[AllocationKind, tuple[Hashable, ...]]:
    deadline = reservations.deadline(cluster, pod, node)
    for reserver in RESERVERS:
        if needed := reserver(cluster, pod, node):
            break
    kind, reserved = needed or _ROOM_ONLY
    return AllocationKind.HOLD if pod.uid in cluster.guests else kind, reserved + deadline


def held(cluster: Cluster, pod: Pod) -> Wait | None:
    for hold in HOLDS:
        if wait := hold(cluster, pod):
            return wait
    return None


def refused_nodes(cluster: Cluster, pod: Pod, rules: Sequence[Rule] = RULES) -> Mask:
    refused = np.zeros(len(cluster.table), dtype=np.bool_)
    for rule in rules:
        for refusal in rule(cluster, pod):
            refused |= refusal.nodes
    return refused


def allows(cluster: Cluster, pod: Pod, node: str, rules: Sequence[Rule] = RULES) -> bool:
    row = cluster.table.row_of.get(node)
    if row is None:
        return False
    for rule in rules:
        for refusal in rule(cluster, pod):
            if refusal.nodes[row]:
                return False
    return True


def topics(cluster: Cluster, pod: Pod) -> tuple[Hashable, ...]:
    """Of every change that could lift any refusal of any node."""
    return tuple({topic for rule in RULES for no in rule(cluster, pod) for topic in no.until})


def no_node(cluster: Cluster, pod: Pod, rules: Sequence[Rule] = RULES) -> Wait:
    """Why it goes nowhere, given that the rules refuse every node."""
    node_count = len(cluster.table)
    refusals = list(first_refusals((rule(cluster, pod) for rule in rules), node_count))
    until = tuple({topic for refusal in refusals for topic in refusal.until})
    until += device_classes.topics(pod)
    reason = WAITING_FOR_NAMED_NODE if node_affinity.names_its_nodes(pod) else UNSCHEDULABLE
    reason = device_classes.reason(cluster, pod) or reason
    reason = planned_nodes.reason(refusals) or storage_reasons.reason(cluster, pod) or reason
    return Wait(reason, no_node_message(count_causes(refusals), node_count), until)
