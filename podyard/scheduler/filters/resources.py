"""A node must have every requested resource free. An exact fit passes."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import Rejection

_NOMINATED = "node(s) had their room kept for a pod that another scheduler nominated"


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes that have too little free of any resource that the pod requests."""
    table, requests = cluster.table, pod.shape.requests
    found = [Rejection(cause(r), table.free(r) < min(n, MOST + 1)) for r, n in requests]
    if cluster.nominees.pods:
        short = np.any([free(cluster, pod, r) < min(n, MOST + 1) for r, n in requests], axis=0)
        found.append(Rejection(_NOMINATED, short & ~np.any([no.nodes for no in found], axis=0)))
    return found


def free(cluster: Cluster, pod: Pod, resource: str) -> Column:
    """Return what the pod may use on each node: what is free, less what nominees keep from it."""
    column = cluster.table.free(resource)
    if not cluster.nominees.pods:
        return column
    kept = cluster.nominees.kept_from(pod, resource, cluster.table)
    return np.maximum(column, kept - MOST) - kept  # the clamp prevents an overflow


def cause(resource: str) -> str:
    """Return how kube-scheduler words a shortage of the resource."""
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


FILTER = Filter("resources", Flags.CAPACITY, rejections=rejections)
