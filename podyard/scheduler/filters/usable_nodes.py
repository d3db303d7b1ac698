"""The nodes that some pods could use once others had ended."""

from collections.abc import Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.scope import Scope

AT_ANY_TIME = Scope(reservations=False, headroom=False)


def usable_nodes(cluster: Cluster, pods: Sequence[Pod], *, by_size_alone: bool = False) -> Mask:
    """Return the nodes that any of the pods could use, whatever changed but the nodes."""
    if len(pods) > 1:
        pods = list({FILTERS.equivalence_key(cluster, pod): pod for pod in pods}.values())
    usable = np.zeros(len(cluster.table), dtype=np.bool_)
    for pod in pods:
        nodes = large_enough(cluster, pod)
        if not (by_size_alone or (len(pods) > 1 and FILTERS.pre_filter(cluster, pod))):
            for rejection in EXCEPT_RESOURCES.rejections(cluster, pod, AT_ANY_TIME):
                if not (rejection.blocker or rejection.requeue_on):
                    nodes &= ~rejection.nodes
        usable |= nodes
    return usable


def large_enough(cluster: Cluster, pod: Pod) -> Mask:
    """Return the nodes that would hold the pod if they were empty."""
    table = cluster.table
    nodes = np.ones(len(table), dtype=np.bool_)
    for resource, amount in pod.shape.requests:
        nodes &= table.allocatable(resource) >= min(amount, MOST + 1)
    return nodes
