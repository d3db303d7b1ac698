"""Choose the node for one pod, or say why there is none. The cluster is left as it was found."""

from collections.abc import Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import (
    device_classes,
    node_affinity,
    planned_nodes,
    registry,
    volume_reasons,
)
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.last_node_cache import LastNodeCache
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Unschedulable,
    count_causes,
    first_rejections,
    no_node_message,
)


def select_node(cluster: Cluster, pod: Pod) -> str | Unschedulable:
    """Return the name of the best node that passes every filter, or why there is none."""
    if unschedulable := registry.held(cluster, pod):
        return unschedulable
    advised = cluster.planned_node_of.get(pod.uid)
    if isinstance(advised, str) and registry.allows(cluster, pod, advised):
        return advised
    cache = cluster.index(LastNodeCache)
    node = cache.node_for(pod)
    if node is None or not registry.allows(cluster, pod, node, registry._DURING_STREAK):
        allowed = ~registry.rejected_nodes(cluster, pod)
        if not np.count_nonzero(allowed):
            return why_no_node(cluster, pod)
        node = cluster.table.nodes[best_row(cluster, pod, allowed)].name
    cache.chose(pod, node)
    return node


def why_no_node(
    cluster: Cluster, pod: Pod, filters: Sequence[registry.Rule] = registry.RULES
) -> Unschedulable:
    """Return the reason, message and events for a pod that the filters reject everywhere."""
    node_count = len(cluster.table)
    rejections = list(first_rejections((each(cluster, pod) for each in filters), node_count))
    requeue_on = tuple({event for rejection in rejections for event in rejection.requeue_on})
    requeue_on += device_classes.events(pod)
    reason = (
        planned_nodes.reason(rejections)
        or volume_reasons.reason(cluster, pod)
        or device_classes.reason(cluster, pod)
        or (WAITING_FOR_NAMED_NODE if node_affinity.names_its_nodes(pod) else UNSCHEDULABLE)
    )
    return Unschedulable(reason, no_node_message(count_causes(rejections), node_count), requeue_on)
