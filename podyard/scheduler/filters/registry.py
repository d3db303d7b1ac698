"""The one list of filters. To add a filter, write its file and add a line here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import (
    caps,
    cordon,
    device_classes,
    equivalence,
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
from podyard.scheduler.filters.filter import Filter, FilterChain, Flags
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.last_node_cache import LastNodeCache
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Allocation, Grant, VolumeGrant
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Rejection,
    Unschedulable,
    count_causes,
    first_rejections,
    no_node_message,
)


def _beside_nominees(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Run the filter that itself runs some of the others, and so cannot import the list."""
    return nominated.rejections(_CONFLICTING, cluster, pod, scope) if cluster.nominees.pods else []


# A pod's reason is the first pre-filter's, and a node is put down to the first that rejects it.
FILTERS = FilterChain(
    withdrawn.FILTER,
    gates.FILTER,
    unsupported.FILTER,
    pool.FILTER,
    volume_claims.FILTER,
    cordon.FILTER,
    taints.FILTER,
    node_affinity.FILTER,
    device_classes.FILTER,
    plugins.FILTER,
    same_topology.FILTER,
    node_features.FILTER,
    host_ports.FILTER,
    resources.FILTER,
    stuck_binds.UNFENCED,
    volume_sharing.FILTER,
    volume_limits.FILTER,
    volume_affinity.FILTER,
    volume_binding.FILTER,
    volume_zone.FILTER,
    spread.FILTER,
    pod_affinity.FILTER,
    pod_anti_affinity.FILTER,
    pod_anti_affinity.OF_OCCUPANTS,
    Filter("nominated", Flags.CACHEABLE, rejections=_beside_nominees),
    reservations.FILTER,
    planned_nodes.FILTER,
    caps.FILTER,
    stuck_binds.THROTTLE,
    equivalence.FILTER,
)
EXCEPT_RESOURCES = FILTERS.without(resources.FILTER)
NODE_SELECTION = FILTERS.having(Flags.SELECTS_NODES)
_CONFLICTING = FILTERS.having(Flags.CONFLICTS_WITH_PEERS)


def allocate(cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE) -> Allocation:
    """Give the pod capacity on a node that the filters allow, with the grants that they need."""
    kind = AllocationKind.HOLD if pod.uid in cluster.extender_pods else AllocationKind.BIND
    grants = FILTERS.assume(cluster, pod, node, scope)
    if grants and kind is AllocationKind.BIND and isinstance(grants[0], VolumeGrant):  # TRANSITION
        kind = AllocationKind.VOLUMES  # TRANSITION
    return cluster.allocate(pod, node, kind, grants)


# TRANSITION from here
Rule = Callable[[Cluster, Pod], Sequence[Rejection]]
HOLDS: tuple[Any, ...] = tuple(f.pre_filter for f in FILTERS if f.pre_filter)
RULES: tuple[Any, ...] = tuple(f.rejections for f in FILTERS if f.rejections)
BESIDES_RESOURCES = tuple(rule for rule in RULES if rule is not resources.rejections)
BESIDES_RESERVATIONS = tuple(rule for rule in RULES if rule is not reservations.rejections)
_DURING_STREAK: tuple[Any, ...] = tuple(
    f.rejections for f in FILTERS.lacking(Flags.CACHEABLE) if f.rejections
)
equivalence_key, held, events = FILTERS.equivalence_key, FILTERS.pre_filter, FILTERS.events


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


def grants_for(cluster: Cluster, pod: Pod, node: str) -> tuple[AllocationKind, tuple[Grant, ...]]:
    grants = FILTERS.assume(cluster, pod, node)
    volumes = grants and isinstance(grants[0], VolumeGrant)
    kind = AllocationKind.VOLUMES if volumes else AllocationKind.BIND
    return AllocationKind.HOLD if pod.uid in cluster.extender_pods else kind, grants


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
