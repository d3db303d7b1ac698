"""Which resource a job lacks most, in numbers for the job as a whole."""

from collections import Counter

import numpy as np

from podyard.scheduler.filters import registry, resources
from podyard.scheduler.queries.explain.demand import Start
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.amounts import figure, in_words, rounded_down
from podyard.text import counted


def usable_nodes(cluster: Cluster, start: Start) -> Mask:
    """Return the nodes that any of its pods would take if they were empty."""
    usable = np.zeros(len(cluster.table), dtype=np.bool_)
    for pod in {pod.shape: pod for pod in start.pods}.values():
        usable |= ~registry.NODE_SELECTION.rejected_nodes(cluster, pod)
    return usable


def scarcest(cluster: Cluster, start: Start, usable: Mask) -> tuple[str, str | None]:
    """Return the resource that it most lacks, and a sentence on that if it lacks room."""
    first, needs = start.pods[0], Counter[str]()
    for pod in start.pods[: start.need]:
        needs.update(dict(pod.shape.requests))
    free = {r: np.maximum(resources.free(cluster, first, r), 0)[usable] for r in needs}
    again = {resource: cluster.table.counted_again(resource, usable) for resource in needs}
    total = {r: max(int(column.sum(dtype=object)) - again[r], 0) for r, column in free.items()}
    each = dict(first.shape.requests)

    def supply(resource: str) -> tuple[float, bool]:
        """Return the part of the need that is free in pieces of a pod's size."""
        piece = min(each.get(resource, 1), MOST)
        pieces = int((free[resource] // piece).sum(dtype=object))
        return min(min(pieces * piece, total[resource]) / needs[resource], 1), "/" not in resource

    scarce = min((r for r in needs if r != "pods" or supply(r)[0] < 1), key=supply, default="pods")
    if not usable.any():
        return scarce, None
    subject = "It needs" if start.has_gang or not first.controller else "Its next pod needs"
    verb = "is" if total[scarce] == 1 or scarce == "memory" else "are"
    shown = figure(scarce, rounded_down(scarce, total[scarce]))
    said = f"{subject} {in_words(scarce, needs[scarce])}, and {shown} {verb} free"
    if not usable.all():
        said += f" on the {counted(int(usable.sum()), 'node')} that it may use"
    if total[scarce] < needs[scarce]:
        whole = int(cluster.table.allocatable(scarce)[usable].sum(dtype=object)) - again[scarce]
        never = (
            f" There {verb} only {figure(scarce, whole)} in all." if whole < needs[scarce] else ""
        )
        return scarce, f"{said}.{never}"
    if supply(scarce)[0] < 1:
        where = "too few nodes have" if start.need > 1 else "no one node has"
        return scarce, f"{said}, but {where} {figure(scarce, each.get(scarce, 0))} free."
    if start.fits(cluster, Scope(reservations=False)):
        return scarce, f"{said}, but that room is reserved for other work, or for maintenance."
    return scarce, None
