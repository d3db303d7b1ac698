"""Filters for stuck binds: throttled namespaces, and pods that cannot be reset after a crash.

The daemon reports both. Until it does, neither filter rejects anything.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.scheduler.filters import clashes, volume_sharing
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask, NodeTable, Scores
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.domain_counts import domains_of
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.events import PodFenced, ThrottleLifted
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable, throttled

HELD_BACK = "node(s) had room held back for a pod that could not be reset after a crash"


@dataclass(frozen=True)
class _Unfenced:
    pod: Pod
    nodes: Mask  # of the table at the takeover


class StuckBinds:
    """The throttled namespaces, and what is held back for pods that are not fenced yet."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.throttled: set[str] = set()  # namespaces
        # By UID: the pods for which an earlier leader's Binding may still land.
        self.unfenced: dict[str, _Unfenced] = {}
        self._repelling: dict[str, _Unfenced] = {}  # those of them with required anti-affinity
        self._table = NodeTable((), {})  # as it was at the takeover, like the next two
        self._free: dict[str, Scores] = {}
        self._asked: dict[str, Scores] = {}

    def throttle(self, namespace: str, on: bool) -> None:
        """Stop or resume giving capacity to the namespace's pods."""
        if on:
            self.throttled.add(namespace)
        else:
            self.throttled.discard(namespace)
            self._cluster.events.emit(ThrottleLifted(namespace))

    def hold_back(self, places: list[tuple[Pod, Mask]]) -> None:
        """Keep each pod's requests free on all of its nodes, out of what is free now."""
        self._table = table = self._cluster.table
        self.unfenced = {pod.uid: _Unfenced(pod, nodes) for pod, nodes in places}
        self._repelling = {}
        for pod, _ in places:
            if (terms := terms_of(pod.namespace, pod.shape)).apart:
                self._repelling[pod.uid] = self.unfenced[pod.uid]
                self._cluster.index(AffinityTermIndex).note_keys(terms)
        resources = {resource for pod, _ in places for resource, _ in pod.shape.requests}
        self._free = {name: table.free(name).clip(0).astype(np.float64) for name in resources}
        self._asked = {name: np.zeros(len(table)) for name in resources}
        for pod, nodes in places:
            for resource, amount in pod.shape.requests:
                self._asked[resource][nodes] += min(amount, MOST)

    def fence(self, uid: str) -> None:
        """Free the capacity that is held back for the pod."""
        self._repelling.pop(uid, None)
        if ended := self.unfenced.pop(uid, None):
            for resource, amount in ended.pod.shape.requests:
                self._asked[resource][ended.nodes] -= min(amount, MOST)
            self._cluster.events.emit(PodFenced())

    def nodes_held_for(self, uids: Iterable[str]) -> set[str]:
        """Return the nodes that hold back capacity for any of these pods."""
        held = np.zeros(len(self._table), dtype=np.bool_)
        for unfenced in filter(None, map(self.unfenced.get, uids)):
            held |= unfenced.nodes
        return {self._table.nodes[row].name for row in np.flatnonzero(held)}

    def held_from(self, pod: Pod) -> Mapping[str, Scores]:
        """Return, for each resource that the pod asks for, what each node keeps for other pods."""
        own = self.unfenced.get(pod.uid)
        own_requests = dict(own.pod.shape.requests) if own else {}
        held = {}
        for resource, _ in pod.shape.requests:
            if (asked := self._asked.get(resource)) is not None:
                if own:
                    asked = asked - own.nodes * float(min(own_requests.get(resource, 0), MOST))
                held[resource] = self._by_present_rows(np.minimum(asked, self._free[resource]))
        return held

    def clashing_nodes(self, pod: Pod) -> Mask:
        """Return the nodes where a late Binding would clash with the pod by more than capacity.

        An unfenced pod's own anti-affinity counts only within its namespace. Otherwise one tenant's
        pod that cannot be reset could keep every other tenant off all of its nodes.
        """
        cluster, shape = self._cluster, pod.shape
        constrained = shape.host_ports or shape.volumes or shape.affinity.pod_anti_affinity.required
        near: dict[str | None, Mask] = {}  # by topology key; None stands for the node itself
        for each in (self.unfenced if constrained else self._repelling).values():
            other = each.pod
            if other.uid == pod.uid or not each.nodes.any():
                continue
            if volume_sharing.share_exclusive_claim(cluster, pod, other):
                return np.ones(len(cluster.table), dtype=np.bool_)
            keys: list[str | None] = [*clashes.repelling_keys(cluster, pod, other)]
            if other.namespace == pod.namespace:
                keys += clashes.repelling_keys(cluster, other, pod)
            if clashes.on_one_node(pod, other):
                keys.append(None)
            for key in keys:
                near[key] = each.nodes | near.get(key, False)
        clashing = np.zeros(len(cluster.table), dtype=np.bool_)
        for key, nodes in near.items():
            domains = domains_of(cluster.table, key)
            reached = domains.codes[self._by_present_rows(nodes) & domains.counted]
            clashing |= np.isin(domains.codes, reached)
        return clashing

    def _by_present_rows(self, column: NDArray[Any]) -> NDArray[Any]:
        """Reorder a column from the takeover. Nodes that have joined since get a zero."""
        table, then = self._cluster.table, self._table
        rows = table.fixed(
            ("rows at the takeover", then),
            lambda: np.array([then.row_of.get(node.name, -1) for node in table.nodes], np.intp),
        )
        return np.append(column, np.zeros(1, column.dtype))[rows]


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep a pod waiting while its namespace is throttled."""
    waits = scope.throttling and pod.namespace in cluster.index(StuckBinds).throttled
    return throttled(pod.namespace) if waits else None


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes where the pod would be in the way of an old Binding that may still land."""
    stuck = cluster.index(StuckBinds)
    if not stuck.unfenced:
        return []
    table, requests = cluster.table, dict(pod.shape.requests)
    short = stuck.clashing_nodes(pod)
    for resource, held in stuck.held_from(pod).items():
        short |= (held > 0) & (table.free(resource) - held < min(requests[resource], MOST))
    return [Rejection(HELD_BACK, short, (PodFenced(),), blocker=lambda _: True)]


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Put an unfenced pod in a class of its own, since it alone may use what is kept for it."""
    return pod.uid in cluster.index(StuckBinds).unfenced and pod.uid


UNFENCED = Filter("unfenced", rejections=rejections, key=equivalence_key)
THROTTLE = Filter("throttle", pre_filter=pre_filter)
