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
from podyard.scheduler.search.last_node_cache import LastNodeCache
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Rejection,
    Unschedulable,
    count_causes,
    first_rejections,
    no_node_message,
)

Hold = Callable[[Cluster, Pod], Unschedulable | None]
Rule = Callable[[Cluster, Pod], Sequence[Rejection]]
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
    pool.rejections,
    cordon.rejections,
    taints.rejections,
    node_affinity.rejections,
    device_classes.rejections,
    plugins.rejections,
    same_topology.rejections,
    node_features.rejections,
    host_ports.rejections,
    resources.rejections,
    stuck_binds.rejections,
    volume_sharing.rejections,
    volume_limits.rejections,
    volume_affinity.rejections,
    volume_binding.rejections,
    volume_zone.rejections,
    spread.rejections,
    pod_affinity.rejections,
    pod_anti_affinity.rejections,
    pod_anti_affinity.rejections_by_occupants,
    nominated.rejections,
    reservations.rejections,
    planned_nodes.rejections,
)
BESIDES_RESOURCES = tuple(rule for rule in RULES if rule is not resources.rejections)
BESIDES_RESERVATIONS = tuple(rule for rule in RULES if rule is not reservations.rejections)
# While a streak lasts, these cannot turn against its node, and the streak sees to resources.
_SETTLED_BY_STREAK = (
    *(
        pool.rejections,
        cordon.rejections,
        taints.rejections,
        node_affinity.rejections,
        resources.rejections,
    ),
    *(device_classes.rejections, node_features.rejections, nominated.rejections),
    *(volume_sharing.rejections, volume_limits.rejections, volume_affinity.rejections),
    *(
        volume_binding.rejections,
        volume_zone.rejections,
        spread.rejections,
        pod_affinity.rejections,
    ),
    *(
        pod_anti_affinity.rejections,
        pod_anti_affinity.rejections_by_occupants,
        planned_nodes.rejections,
    ),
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


def select_node(cluster: Cluster, pod: Pod) -> str | Unschedulable:
    """The name of the best node, or why there is none."""
    if wait := held(cluster, pod):
        return wait
    if isinstance(advised := cluster.planned_node_of.get(pod.uid), str) and allows(
        cluster, pod, advised
    ):
        return advised
    cache = cluster.index(LastNodeCache)
    node = cache.node_for(pod)
    if node is None or not allows(cluster, pod, node, _DURING_STREAK):
        allowed = ~rejected_nodes(cluster, pod)
        if not np.count_nonzero(allowed):
            return no_node(cluster, pod)
        node = cluster.table.nodes[best_row(cluster, pod, allowed)].name
    cache.chose(pod, node)
    return node


def equivalence_key(cluster: Cluster, pod: Pod) -> Hashable:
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
    return AllocationKind.HOLD if pod.uid in cluster.extender_pods else kind, reserved + deadline


def held(cluster: Cluster, pod: Pod) -> Unschedulable | None:
    for hold in HOLDS:
        if wait := hold(cluster, pod):
            return wait
    return None


def rejected_nodes(cluster: Cluster, pod: Pod, rules: Sequence[Rule] = RULES) -> Mask:
    refused = np.zeros(len(cluster.table), dtype=np.bool_)
    for rule in rules:
        for rejection in rule(cluster, pod):
            refused |= rejection.nodes
    return refused


def allows(cluster: Cluster, pod: Pod, node: str, rules: Sequence[Rule] = RULES) -> bool:
    row = cluster.table.row_of.get(node)
    if row is None:
        return False
    for rule in rules:
        for rejection in rule(cluster, pod):
            if rejection.nodes[row]:
                return False
    return True


def events(cluster: Cluster, pod: Pod) -> tuple[Hashable, ...]:
    """Of every change that could lift any refusal of any node."""
    return tuple({event for rule in RULES for no in rule(cluster, pod) for event in no.requeue_on})


def no_node(cluster: Cluster, pod: Pod, rules: Sequence[Rule] = RULES) -> Unschedulable:
    """Why it goes nowhere, given that the rules refuse every node."""
    node_count = len(cluster.table)
    rejections = list(first_rejections((rule(cluster, pod) for rule in rules), node_count))
    requeue_on = tuple({event for rejection in rejections for event in rejection.requeue_on})
    requeue_on += device_classes.events(pod)
    reason = WAITING_FOR_NAMED_NODE if node_affinity.names_its_nodes(pod) else UNSCHEDULABLE
    reason = device_classes.reason(cluster, pod) or reason
    reason = planned_nodes.reason(rejections) or storage_reasons.reason(cluster, pod) or reason
    return Unschedulable(reason, no_node_message(count_causes(rejections), node_count), requeue_on)
