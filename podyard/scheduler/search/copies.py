"""How many copies of a pod fit together. The cluster is left as it was found."""

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry, reservations, resources
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope


def entangled(pod: Pod) -> bool:
    """Return whether one copy of the pod affects another by more than the capacity it takes."""
    shape, affinity = pod.shape, pod.shape.affinity
    return bool(
        shape.host_ports
        or shape.volumes
        or shape.devices
        or affinity.pod_affinity.required
        or affinity.pod_anti_affinity.required
        or any(spread.is_hard for spread in shape.spreads)
    )


def fitting(
    cluster: Cluster,
    pod: Pod,
    wanted: int,
    filters: FilterChain = registry.FILTERS,
    scope: Scope = DEFAULT_SCOPE,
) -> int:
    """Return how many copies of the pod fit together, up to `wanted`."""
    rejected = filters.rejected_nodes(cluster, pod, scope)
    if rejected.all():
        return 0
    if wanted == 1:
        return 1
    if entangled(pod):
        return _by_placing(cluster, pod, wanted, filters, scope)
    spare = (
        reservations.spare_copies(cluster, pod, scope) if reservations.FILTER in filters else None
    )
    most = wanted if spare is None else spare.clip(0, wanted).astype(np.int64)
    return _by_division(cluster, pod, wanted, ~rejected * most)


def _by_division(cluster: Cluster, pod: Pod, wanted: int, each: Column) -> int:
    feasible = each > 0
    for resource, amount in pod.shape.requests:
        np.minimum(each, resources.free(cluster, pod, resource) // amount, out=each, where=feasible)
    return min(int(each.sum()), wanted)


def _by_placing(cluster: Cluster, pod: Pod, wanted: int, filters: FilterChain, scope: Scope) -> int:
    """Count by putting each copy where the scheduler would."""
    with cluster.begin():
        for placed in range(wanted):
            copy = replace(pod, uid=f"{pod.uid}/copy-{placed}")
            rejected = filters.rejected_nodes(cluster, copy, scope)
            if rejected.all():
                return placed
            node = cluster.table.nodes[best_row(cluster, copy, ~rejected)].name
            registry.allocate(cluster, copy, node, scope)
    return wanted
