"""Driving the engine in tests."""

from podyard.scheduler.filters import registry
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings

HOST = "kubernetes.io/hostname"


def scheduler_with(nodes, pods=(), **settings):
    scheduler = Scheduler(Settings(**settings))
    for node in nodes:
        scheduler.observe(node)
    for pod in pods:
        scheduler.observe(pod)
    return scheduler


def settle(scheduler):
    """Decide until nothing is left to try: {pod name: node}, in the order placed."""
    placed = {}
    while (allocations := scheduler.schedule_one()) is not None:
        placed |= {allocation.pod.name: allocation.node for allocation in allocations}
    return placed


def feasible(scheduler, pod):
    if registry.held(scheduler.cluster, pod):
        return set()
    refused = registry.rejected_nodes(scheduler.cluster, pod)
    return {
        node.name for node, no in zip(scheduler.cluster.table.nodes, refused, strict=True) if not no
    }


def selecting(labels, key, **fields):
    """A pod affinity term."""
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key, **fields}


def affinity(near=(), apart=(), when="required"):
    key = f"{when}DuringSchedulingIgnoredDuringExecution"
    return {"affinity": {"podAffinity": {key: near}, "podAntiAffinity": {key: apart}}}


def spread(labels, key, **fields):
    constraint = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **selecting(labels, key)}
    return {"topologySpreadConstraints": [constraint | fields]}


def member_of(gang, minimum, topology=None, **labels):
    """A pod's metadata."""
    annotations = {"podyard/min-members": str(minimum)}
    if topology:
        annotations["podyard/same-topology"] = topology
    return {"labels": {"podyard/gang": gang, **labels}, "annotations": annotations}
