"""When packing, keep a pod off accelerators for which it has no use, and let it starve none."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import reduce

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask, Rows, Scores
from podyard.scheduler.state.topology.domain_counts import Counts

# An accelerator is of little use with less than this much of its even share of CPU or memory.
_LEAN = 0.25


def offered(cluster: Cluster) -> frozenset[str]:
    """Return the resources of the cluster's nodes that are accelerators."""
    table = cluster.table

    def compute() -> frozenset[str]:
        names = {name for amounts in table.sizes().code_of for name, some in amounts if some}
        return _among(cluster, names)

    return table.fixed("accelerators", compute)


def present(cluster: Cluster) -> Counts | None:
    """Return 1 for each node that has accelerators of its own, or None if no node has."""
    table = cluster.table

    def compute() -> Counts | None:
        kinds = table.grouped("uncounted", lambda node: node.uncounted)
        found = kinds.where(lambda names: bool(_among(cluster, names)))
        for name in offered(cluster):
            found |= table.own(name) > 0
        return found.astype(np.int32) if found.any() else None

    return table.fixed("with accelerators", compute)


def _among(cluster: Cluster, names: Iterable[str]) -> frozenset[str]:
    patterns = cluster.settings.scoring.accelerators
    return frozenset(n for n in names if any(fnmatchcase(n, pattern) for pattern in patterns))


def wanted(cluster: Cluster, pod: Pod) -> list[str]:
    """Return the accelerators that the pod requests."""
    names = offered(cluster)
    return [name for name, _ in pod.shape.requests if name in names] if names else []


def unwanted(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return 1 for each node that has accelerators, if the pod requests none."""
    if cluster.settings.scoring.strategy != "pack" or wanted(cluster, pod):
        return None
    return present(cluster)


def starved(cluster: Cluster, pod: Pod, rows: Rows = slice(None), copies: int = 1) -> Mask | None:
    """Return the nodes where the pod would leave accelerators with too little CPU or memory."""
    table, names = cluster.table, offered(cluster)
    if not names or cluster.settings.scoring.strategy != "pack":
        return None
    asked = dict(pod.shape.requests)

    def share_left(resource: str) -> Scores:
        left = table.free(resource)[rows] - float(min(copies * asked.get(resource, 0), MOST))
        return left / table.divisor(resource)[rows]

    idle = reduce(np.maximum, map(share_left, names))
    return np.minimum(share_left("cpu"), share_left("memory")) < _LEAN * idle
