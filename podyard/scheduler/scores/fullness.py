"""`pack` prefers the fullest node, which keeps others whole for large pods; `spread` the emptiest.

A node's score does not depend on the size of the pod, so pods of every size share one column.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.scores import accelerators
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable, Rows, Scores

# One free accelerator outweighs CPU, memory and images together, which span less than this.
_ACCELERATOR = 4


def scores(cluster: Cluster, pod: Pod) -> Scores:
    """Return each node's score under the strategy. Higher is better."""
    key = "fullness", *accelerators.wanted(cluster, pod)
    return cluster.table.by_use(key, scorer(cluster, pod))


def scorer(cluster: Cluster, pod: Pod) -> Callable[[Rows], Any]:
    """Return a function that gives the present scores of some rows of the present table."""
    table, wanted = cluster.table, accelerators.wanted(cluster, pod)
    packing = cluster.settings.scoring.strategy == "pack"
    cpu, memory = table.divisor("cpu"), table.divisor("memory")

    def compute(rows: Rows) -> Any:
        free = (table.free("cpu")[rows] / cpu[rows] + table.free("memory")[rows] / memory[rows]) / 2
        for name in wanted:
            free = free + _ACCELERATOR * table.free(name)[rows].astype(np.float64)
        if not packing:
            return free
        for name in wanted:  # a node that is still whole comes after every one that is not
            whole = table.free(name)[rows] == table.allocatable(name)[rows]
            free = free + whole * (_ACCELERATOR * float(_most(table, name)))
        return -free

    return compute


def _most(table: NodeTable, resource: str) -> int:
    return table.fixed(("most", resource), lambda: int(table.allocatable(resource).max()))
