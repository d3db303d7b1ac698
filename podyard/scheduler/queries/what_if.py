"""Where pods would go if they were placed now. Nothing is allocated."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import pool
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.explain import explain
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.explanation import Advice
from podyard.scheduler.values.steps import to_the_end
from podyard.scheduler.values.unschedulable import Unschedulable

_ANY_POOL = FILTERS.without(pool.FILTER)


class WhatIfQueries:
    """The part of the view that judges pods as if it were their turn, and evicts nobody."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def equivalence_key(self, pod: Pod) -> Hashable:
        """Return a key that is equal for pods that the same nodes reject, for the same causes."""
        return FILTERS.equivalence_key(self._cluster, pod)

    def best_node(self, pod: Pod) -> str | Unschedulable:
        """Return the node that the pod would get, or why it would get none."""
        return select_node(self._cluster, pod)

    def feasible_nodes(self, pod: Pod) -> tuple[str, ...]:
        """Return the nodes that no filter rejects for the pod. Pre-filters are not run."""
        rows = np.flatnonzero(~FILTERS.rejected_nodes(self._cluster, pod))
        return tuple(self._cluster.table.nodes[row].name for row in rows)

    def remedies(self, pod: Pod) -> tuple[tuple[str, ...], tuple[Advice, ...]]:
        """Return what the pod lacks, and the smallest changes that would let it fit."""
        return explain.shortages(self._cluster, pod), to_the_end(explain.advice(self._cluster, pod))

    def admission(self, pods: Iterable[Pod], after: Iterable[Pod] = ()) -> list[str] | None:
        """Return a node for each of any scheduler's pods, or None unless they all fit together.

        The pods of `after` are placed first, as far as they fit. No pod may be in a gang.
        """
        with self._cluster.begin():
            for pod in after:
                self._place(pod)
            nodes = []
            for pod in pods:
                if (node := self._place(pod)) is None:
                    return None
                nodes.append(node)
        return nodes

    def plan(self, pods: Sequence[Pod], only: Mapping[str, tuple[str, ...]]) -> Mapping[str, str]:
        """Return nodes, by UID, for as many as fit together. `only` confines some, by UID."""
        ready = [pod for pod in pods if not FILTERS.pre_filter(self._cluster, pod)]
        return to_the_end(drafts.complete(self._cluster, ready, {}, only)).nodes

    def _place(self, pod: Pod) -> str | None:
        cluster = self._cluster
        ours = pod.scheduler == cluster.settings.scheduler_name  # the pool confines only ours
        rejected = (FILTERS if ours else _ANY_POOL).rejected_nodes(cluster, pod)
        if rejected.all() or (ours and FILTERS.pre_filter(cluster, pod)):
            return None
        node = cluster.table.nodes[best_row(cluster, pod, ~rejected)].name
        return cluster.allocate(pod, node, AllocationKind.ADMISSION).node
