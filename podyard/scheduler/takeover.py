"""The part of the facade that serves a new leader while the last one's Bindings may still land.

A pod for which that is so is *unfenced*. Its capacity is held back wherever it might land.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.shape import Shape
from podyard.scheduler.filters import node_affinity, pool, taints
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.state.node_table import MOST, Mask, Scores

_FOR_ANY_POD = FilterChain(taints.FILTER, node_affinity.FILTER)
_FOR_OUR_PODS = FilterChain(taints.FILTER, node_affinity.FILTER, pool.FILTER)


class TakeoverFence:
    """Finds the pods that the last leader may have been binding, and holds capacity for them."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._cluster = backlog, backlog.cluster
        self._stuck = backlog.cluster.index(StuckBinds)

    @property
    def unfenced(self) -> list[Pod]:
        """Return the pods for which capacity is held back."""
        return [each.pod for each in self._stuck.unfenced.values()]

    def that_fit(self, pods: Iterable[Pod], ignoring_other_schedulers: bool = False) -> list[Pod]:
        """Return the pods that fit some node's free resources. No other can have a Binding out."""
        extra = self._used_by_other_schedulers() if ignoring_other_schedulers else {}
        fits = cache(lambda requests: bool(self._nodes_with(requests, extra).any()))
        return [pod for pod in pods if fits(pod.shape.requests)]

    def hold_back(self, pods: Sequence[tuple[Pod, Sequence[str] | None]]) -> None:
        """Hold each pod's capacity on the named nodes; with None, on all that it could have had."""
        named = cache(self._cluster.table.names().among)
        possible: dict[tuple[Shape, str], Mask] = {}
        places = []
        for pod, nodes in pods:
            kind = pod.shape, pod.scheduler
            if nodes is None and kind not in possible:
                possible[kind] = self._possible_nodes(pod)
            places.append((pod, possible[kind] if nodes is None else named(tuple(nodes))))
        self._stuck.hold_back(places)
        for pod, _ in pods:
            if pod.uid in self._backlog.pending:
                self._backlog.enqueue(pod.uid)  # it has left its equivalence class

    def nodes_held_for(self, uids: Iterable[str]) -> set[str]:
        """Return the nodes that hold back capacity for any of these pods."""
        return self._stuck.nodes_held_for(uids)

    def fence(self, uid: str) -> None:
        """Free the capacity that is held back for a pod whose old Bindings can no longer land."""
        self._stuck.fence(uid)

    def _possible_nodes(self, pod: Pod) -> Mask:
        ours = pod.scheduler == self._cluster.settings.scheduler_name
        rejected = (_FOR_OUR_PODS if ours else _FOR_ANY_POD).rejected_nodes(self._cluster, pod)
        return self._nodes_with(pod.shape.requests, {}) & ~rejected

    def _nodes_with(self, requests: Amounts, extra: Mapping[str, Scores]) -> Mask:
        table = self._cluster.table
        enough = np.ones(len(table), dtype=np.bool_)
        for resource, amount in requests:
            enough &= table.free(resource) + extra.get(resource, 0) >= min(amount, MOST + 1)
        return enough

    def _used_by_other_schedulers(self) -> dict[str, Scores]:
        cluster, table = self._cluster, self._cluster.table
        used: dict[str, Scores] = defaultdict(lambda: np.zeros(len(table)))
        for pod in cluster.bound.values():
            if pod.scheduler != cluster.settings.scheduler_name and pod.node in table.row_of:
                for resource, amount in pod.shape.requests:
                    used[resource][table.row_of[pod.node]] += min(amount, MOST)
        return used
