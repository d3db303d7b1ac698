"""Builds the replies by which OSCAR ranks the clusters that it may send a job to."""

from collections.abc import Iterable
from typing import Any

from podyard.model.pod import Pod
from podyard.scheduler.view import SchedulerView
from podyard.settings.delegation import Service
from podyard.workers.tasks.delegate.job import SERVICE


def status_info(view: SchedulerView, pods: Iterable[Pod]) -> dict[str, Any]:
    """Return OSCAR's StatusInfo for the nodes that any of these pods may use.

    What OSCAR calls cores are millicores.
    """
    eligible = view.capacity.eligible(pods)
    rows = [row for row, node in eligible.items() if node.ready]
    nodes: list[dict[str, Any]] = [{"name": eligible[row].name} for row in rows]
    metrics = {}
    for resource, unit in (("cpu", "cores"), ("memory", "bytes")):
        capacities = view.capacity.allocatable(resource)[rows].tolist()
        free = view.capacity.free(resource)[rows].clip(0).tolist()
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
