"""Prefer a node that has the pod's images already, by kube-scheduler's measure."""

import numpy as np

from podyard.model.node import SMALLEST_IMAGE
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Scores

_FULL_SCORE = 1000 * 2**20  # bytes for each container
_MOST = 2**63  # a file may state any size, and a float cannot hold them all


def scores(cluster: Cluster, pod: Pod) -> Scores | None:
    """Return each node's score from 0 to 1, or None if no node has any of the pod's images."""
    table, index, names = cluster.table, cluster.images, pod.shape.images
    if not index.revision:
        return None

    def compute() -> Scores | None:
        saved = np.zeros(len(table))
        for name in names:
            sizes = index.sizes_by_node(_with_tag(name))
            # An image that few nodes have counts for little, or those few would draw every pod.
            share = len(sizes) / len(table)
            saved[[table.row_of[node] for node in sizes]] += [
                min(size, _MOST) * share for size in sizes.values()
            ]
        if not saved.any():
            return None
        return ((saved - SMALLEST_IMAGE) / (_FULL_SCORE * len(names) - SMALLEST_IMAGE)).clip(0, 1)

    return table.fixed(("images", names, index.revision), compute)


def _with_tag(name: str) -> str:
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
