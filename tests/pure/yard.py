"""Driving the engine in tests."""

from podyard.scheduler.filters import registry
from podyard.scheduler.scheduler import Engine
from podyard.settings.schema import Settings

HOST = "kubernetes.io/hostname"


def engine_with(nodes, pods=(), **settings):
    engine = Engine(Settings(**settings))
    for node in nodes:
        engine.observe(node)
    for pod in pods:
        engine.observe(pod)
    return engine


def settle(engine):
    """Decide until nothing is left to try: {pod name: node}, in the order placed."""
    placed = {}
    while (allocations := engine.decide()) is not None:
        placed |= {allocation.pod.name: allocation.node for allocation in allocations}
    return placed


def feasible(engine, pod):
    if registry.held(engine.cluster, pod):
        return set()
    refused = registry.refused_nodes(engine.cluster, pod)
    return {
        node.name for node, no in zip(engine.cluster.table.nodes, refused, strict=True) if not no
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
