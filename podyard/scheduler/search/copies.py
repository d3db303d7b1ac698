"""How many copies of a pod fit together. The cluster is left as it was found."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry, resources
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask


def entangled(pod: Pod) -> bool:
    """Whether one copy can bar another by more than the room that it takes."""
    shape, affinity = pod.shape, pod.shape.affinity
    return bool(
        shape.host_ports
        or shape.volumes
        or affinity.pod_affinity.required
        or affinity.pod_anti_affinity.required
        or any(spread.is_hard for spread in shape.spreads)
    )


def fitting(cluster: Cluster, pod: Pod, wanted: int, rules: Sequence[registry.Rule]) -> int:
    """At most `wanted`."""
    refused = registry.rejected_nodes(cluster, pod, rules)
    if refused.all():
        return 0
    if wanted == 1:
        return 1
    if entangled(pod):
        return _placed_in_turn(cluster, pod, wanted, rules)
    return _by_division(cluster, pod, wanted, ~refused)


def _by_division(cluster: Cluster, pod: Pod, wanted: int, feasible: Mask) -> int:
    each = feasible * wanted
    for resource, amount in pod.shape.requests:
        np.minimum(each, resources.free(cluster, pod, resource) // amount, out=each, where=feasible)
    return min(int(each.sum()), wanted)


def _placed_in_turn(cluster: Cluster, pod: Pod, wanted: int, rules: Sequence[registry.Rule]) -> int:
    """Each goes where the scheduler would put it."""
    placed: list[str] = []
    with cluster.trial():
        try:
            while len(placed) < wanted:
                copy = replace(pod, uid=f"{pod.uid}/copy-{len(placed)}")
                refused = registry.rejected_nodes(cluster, copy, rules)
                if refused.all():
                    break
                node = cluster.table.nodes[best_row(cluster, copy, ~refused)].name
                cluster.allocate(copy, node, *registry.grants_for(cluster, copy, node))
                placed.append(copy.uid)
        finally:
            for uid in placed:
                cluster.remove(uid)
    return len(placed)
