"""Why no node takes a pod, in words that begin with what its author can act on."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.scheduler.filters import resources
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.values.unschedulable import count_causes, first_rejections


class Miss(NamedTuple):
    """A node that is too small for a pod."""

    nearness: float  # higher for a node that comes nearer
    lacks: str
    node: Node


def causes_of(cluster: Cluster, pod: Pod) -> tuple[str, ...]:
    """Return each cause with its count of nodes. Those of nodes that are large enough go first."""
    counts = counted_causes(cluster, pod, FILTERS)
    telling = counted_causes(cluster, pod, FILTERS, large_enough(cluster, pod))
    causes = sorted(counts, key=lambda cause: (cause not in telling, cause))
    return tuple(f"{counts[cause]} {cause}" for cause in causes) or ("the cluster has no nodes",)


def counted_causes(
    cluster: Cluster, pod: Pod, filters: FilterChain, among: Mask | None = None
) -> dict[str, int]:
    """Return how many nodes each cause is the first to reject, of all nodes or of some."""
    rejections = first_rejections(filters.by_filter(cluster, pod), len(cluster.table))
    if among is not None:
        rejections = (replace(rejection, nodes=rejection.nodes & among) for rejection in rejections)
    return {cause: count for cause, count in count_causes(rejections).items() if count}


def large_enough(cluster: Cluster, pod: Pod) -> Mask:
    """Return the nodes that could hold the pod's requests if they were empty."""
    enough = np.ones(len(cluster.table), dtype=np.bool_)
    for resource, amount in pod.shape.requests:
        enough &= cluster.table.allocatable(resource) >= min(amount, MOST + 1)
    return enough


def nearest_miss(cluster: Cluster, pod: Pod, filters: FilterChain) -> Miss | None:
    """Return the node that comes nearest of those that the pod may use, or None if it has none."""
    table, requests = cluster.table, pod.shape.requests
    barred = filters.without(resources.FILTER).rejected_nodes(cluster, pod)
    if barred.all():
        return None
    # Each resource that is short costs between 1 and 2, by the part of it that is missing.
    nearness = np.where(barred, -np.inf, 0.0)
    for resource, amount in requests:
        free = table.free(resource)
        if (short := free < amount).any():
            nearness += short * (free * (1 / amount) - 2)
    row = int(nearness.argmax())
    lacks = (
        f"{resource} is short ({show_amount(resource, amount)} asked, and the largest that "
        f"would fit is {show_amount(resource, max(left, 0))})"
        for resource, amount in requests
        if (left := int(table.free(resource)[row])) < amount
    )
    return Miss(float(nearness[row]), "; ".join(lacks), table.nodes[row])
