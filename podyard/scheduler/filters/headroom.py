"""Work of a low priority leaves some room free, so that interactive work starts at once."""

from collections import Counter

import numpy as np

from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.maintenance import calendar_of
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.events import Event, HeadroomFreed
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE, Rejection, Unschedulable


class _Departures:
    """An index that announces when a pod gives back a resource that has headroom."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def count(self, pod: Pod, node: str, sign: int) -> None:
        for _, amounts in self._cluster.share_tree.headroom if sign < 0 else ():
            if any(resource in amounts for resource, _ in pod.shape.requests):
                self._cluster.events.emit(HeadroomFreed())


def kept_from(cluster: Cluster, pod: Pod) -> dict[str, int]:
    """Return how much the pod must leave free of the resources that it requests."""
    kept: Counter[str] = Counter()
    for min_priority, amounts in cluster.share_tree.headroom:
        if pod.priority < min_priority:
            kept.update(amounts)
    return {resource: kept[resource] for resource, _ in pod.shape.requests if kept[resource]}


def events(cluster: Cluster, pod: Pod) -> list[Event]:
    """Return the events after which the headroom may no longer stop the pod."""
    return [HeadroomFreed()] if kept_from(cluster, pod) else []


def free(cluster: Cluster, resource: str) -> int:
    """Return how much of the resource is free on the nodes that are in service."""
    cluster.index(_Departures)
    return int(cluster.table.free(resource).clip(0).sum(where=in_service(cluster), dtype=float))


def in_service(cluster: Cluster, at: float | None = None) -> Mask:
    """Return the pool's nodes that are ready, not cordoned, and not in maintenance now or then."""
    table, pool = cluster.table, cluster.settings.node_selector.items()

    def compute() -> Mask:
        usable = (n.ready and not n.cordoned and pool <= n.labels.items() for n in table.nodes)
        return np.fromiter(usable, np.bool_)

    usable = table.fixed("in service", compute)
    if calendar := calendar_of(cluster):
        at = cluster.now if at is None else at
        usable = usable & (calendar.next_starts(at) > at) & ~calendar.unreadable
    return usable


def excess(cluster: Cluster, pod: Pod, copies: int = 1) -> Unschedulable | None:
    """Return why not, if there is room for so many copies only in the headroom."""
    requests = dict(pod.shape.requests)
    for resource, kept in kept_from(cluster, pod).items():
        if 0 <= free(cluster, resource) - copies * requests[resource] < kept:
            return Unschedulable(UNSCHEDULABLE, f"{_kept(resource, kept)}.", (HeadroomFreed(),))
    return None


def never(cluster: Cluster, pod: Pod, copies: int = 1) -> str | None:
    """Return why so many copies would not fit beside the headroom even in an empty cluster."""
    capacity, requests = cluster.index(Shares).capacity(), dict(pod.shape.requests)
    for resource, kept in {} if cluster.settings.node_shapes else kept_from(cluster, pod).items():
        if 0 <= capacity.get(resource, 0) - copies * requests[resource] < kept:
            return f"{_kept(resource, kept)}, and the rest is less than this asks for."
    return None


def _kept(resource: str, amount: int) -> str:
    return f"A headroom of {show_amount(resource, amount)} {resource} is kept for higher priorities"


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject every node if the pod would leave less than the headroom free."""
    if not (cluster.share_tree.headroom and scope.headroom):
        return []
    requests = dict(pod.shape.requests)
    return [
        Rejection(
            f"node(s) had their free {resource} kept as headroom for higher priorities",
            np.ones(len(cluster.table), np.bool_),
            (HeadroomFreed(),),
        )
        for resource, kept in kept_from(cluster, pod).items()
        if free(cluster, resource) - requests[resource] < kept
    ]


FILTER = Filter(
    "headroom",
    Flags.TRANSIENT,
    rejections=rejections,
    applies=lambda cluster, pod: cluster.share_tree.headroom,
)
