"""Builds the replies by which OSCAR ranks the clusters that it may send a job to."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import cordon, node_affinity, pool, registry, taints
from podyard.scheduler.state.cluster import Cluster
from podyard.settings.delegation import Service
from podyard.workers.tasks.delegate.job import SERVICE

_NODE_RULES = pool.rejections, cordon.rejections, taints.rejections, node_affinity.rejections


def status_info(cluster: Cluster, pods: Iterable[Pod]) -> dict[str, Any]:
    """Return OSCAR's StatusInfo for the nodes that any of these pods may use.

    What OSCAR calls cores are millicores.
    """
    table = cluster.table
    usable = np.zeros(len(table), dtype=np.bool_)
    for pod in pods:
        usable |= ~registry.rejected_nodes(cluster, pod, _NODE_RULES)
    rows = [row for row in np.flatnonzero(usable).tolist() if table.nodes[row].ready]
    nodes: list[dict[str, Any]] = [{"name": table.nodes[row].name} for row in rows]
    metrics = {}
    for resource, unit in (("cpu", "cores"), ("memory", "bytes")):
        capacities = table.allocatable(resource)[rows].tolist()
        free = table.free(resource)[rows].clip(0).tolist()
        for node, capacity, left in zip(nodes, capacities, free, strict=True):
            node[resource] = {f"capacity_{unit}": capacity, f"request_{unit}": capacity - left}
        metrics[resource] = {
            f"total_free_{unit}": sum(free),
            f"max_free_on_node_{unit}": max(free, default=0),
        }
    return {"cluster": {"nodes_count": len(nodes), "metrics": metrics, "nodes": nodes}}


def unfinished_jobs(pods: Iterable[Pod], service: Service) -> dict[str, dict[str, str]]:
    """Return the phase of each Job of the service that has a pod waiting or running."""
    return {
        pod.controller.name: {"status": pod.phase}
        for pod in pods
        if pod.labels.get(SERVICE) == service.name
        and pod.namespace == service.namespace
        and pod.controller
        and not (pod.finished or pod.terminating)
    }
