"""Choose the node for one pod, or say why there is none. The cluster is left as it was found."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import devices, node_affinity, planned_nodes, volume_reasons
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import FILTERS, Applicable
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.last_node_cache import LastNodeCache
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Unschedulable,
    count_causes,
    first_rejections,
    no_node_message,
)


def select_node(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> str | Unschedulable:
    """Return the name of the best node that passes every filter, or why there is none."""
    filters = cluster.index(Applicable).of(pod)
    if unschedulable := filters.pre_filter(cluster, pod, scope):
        return unschedulable
    planned = scope.planned_nodes(cluster, pod)
    if isinstance(planned, str) and filters.allows(cluster, pod, planned, scope):
        return planned
    cache = cluster.index(LastNodeCache)
    node = cache.node_for(pod, is_planned=planned is not None)
    if node is None or not filters.not_cacheable.allows(cluster, pod, node, scope):
        allowed = ~filters.rejected_nodes(cluster, pod, scope)
        if not np.count_nonzero(allowed):
            return why_no_node(cluster, pod, filters, scope)
        node = cluster.table.nodes[best_row(cluster, pod, allowed)].name
    cache.chose(pod, node)
    return node


def why_no_node(
    cluster: Cluster, pod: Pod, filters: FilterChain = FILTERS, scope: Scope = DEFAULT_SCOPE
) -> Unschedulable:
    """Return the reason, message and events for a pod that the filters reject everywhere."""
    node_count = len(cluster.table)
    rejections = list(first_rejections(filters.by_filter(cluster, pod, scope), node_count))
    requeue_on = tuple({event for rejection in rejections for event in rejection.requeue_on})
    reason = (
        planned_nodes.reason(rejections)
        or volume_reasons.reason(cluster, pod)
        or devices.reason(rejections)
        or (WAITING_FOR_NAMED_NODE if node_affinity.names_its_nodes(pod) else UNSCHEDULABLE)
    )
    return Unschedulable(reason, no_node_message(count_causes(rejections), node_count), requeue_on)
