"""Helpers for driving the scheduler in tests."""

import math

from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings

HOST = "kubernetes.io/hostname"
BATCH = 64  # the daemon decides up to so many pods at once
LASTING_FAILURE = Failure(Unschedulable("SchedulerError", "refused"), at_least=math.inf)


def scheduler_with(nodes, pods=(), **settings):
    scheduler = Scheduler(Settings(**settings))
    for node in nodes:
        scheduler.observe(node)
    for pod in pods:
        scheduler.observe(pod)
    return scheduler


def settle(scheduler, most=BATCH):
    """Schedule until nothing is left to try, and return {pod name: node} in the order placed."""
    placed = {}
    while (allocations := scheduler.schedule_one(most)) is not None:
        placed |= {allocation.pod.name: allocation.node for allocation in allocations}
    return placed


def feasible(scheduler, pod):
    """Return the names of the nodes that the filters allow the pod."""
    if FILTERS.pre_filter(scheduler._cluster, pod):
        return set()
    rejected = FILTERS.rejected_nodes(scheduler._cluster, pod)
    return {
        node.name
        for node, no in zip(scheduler._cluster.table.nodes, rejected, strict=True)
        if not no
    }


def selecting(labels, key, **fields):
    """Return a pod affinity term."""
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key, **fields}


def affinity(near=(), apart=(), when="required"):
    key = f"{when}DuringSchedulingIgnoredDuringExecution"
    return {"affinity": {"podAffinity": {key: near}, "podAntiAffinity": {key: apart}}}


def spread(labels, key, **fields):
    constraint = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **selecting(labels, key)}
    return {"topologySpreadConstraints": [constraint | fields]}


def member_of(gang, minimum, topology=None, **labels):
    """Return the metadata of a member of this gang."""
    annotations = {"podyard/min-members": str(minimum)}
    if topology:
        annotations["podyard/same-topology"] = topology
    return {"labels": {"podyard/gang": gang, **labels}, "annotations": annotations}
