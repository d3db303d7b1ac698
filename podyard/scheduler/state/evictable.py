"""The room that preemption could free on each node, by the priority of those who would lose it."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np
from numpy.typing import NDArray

from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column

# In floating point, which no sum overflows. It is for sifting nodes, never for the last word.
Room = NDArray[np.float64]

# A priority, and whether its pods are terminating.
Level = tuple[int, bool]


class Evictable:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._anyone = cluster.settings.preemption.victims == "any"
        self._held: dict[Level, dict[str, dict[str, int]]] = defaultdict(dict)  # node, resource

    def includes(self, pod: Pod) -> bool:
        """Deleting a mirror pod frees nothing, because its static pod runs on."""
        ours = pod.scheduler == self._cluster.settings.scheduler_name
        return (ours or self._anyone) and not pod.mirror

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if not self.includes(pod):
            return
        level = pod.priority, pod.terminating
        held = self._held[level].setdefault(node, {})
        for resource, amount in pod.shape.requests:
            held[resource] = held.get(resource, 0) + sign * amount
        if not held["pods"]:
            del self._held[level][node]
            if not self._held[level]:
                del self._held[level]

    def levels_below(self, priority: int) -> list[Level]:
        """The cheapest to evict first: those that are leaving anyway, then by priority."""
        lower = (level for level in self._held if level[0] < priority)
        return sorted(lower, key=lambda level: (not level[1], level[0]))

    def below(self, priority: int, node: str) -> list[Pod]:
        occupants = self._cluster.occupants.get(node, {}).values()
        lower = (pod for pod in occupants if pod.priority < priority and self.includes(pod))
        return [pod for pod in lower if not self._cluster.is_overdue(pod)]

    def matching(self, key: Hashable, test: Callable[[Pod], bool], preemptor: Pod) -> Column:
        """For each node, how many of its possible victims pass the test that `key` names."""
        priority, namespaces = preemptor.priority, self._cluster.store.revision(Namespace)
        return self._cluster.table.by_node(
            ("evictable blockers", key, priority, namespaces),
            lambda node: sum(map(test, self.below(priority, node))),
        )

    def held_on(self, level: Level, node: str, resource: str) -> int:
        return self._held.get(level, {}).get(node, {}).get(resource, 0)

    def held(self, level: Level, resource: str) -> Room:
        return self._cluster.table.by_node(
            ("evictable", level, resource),
            lambda node: min(self.held_on(level, node, resource), MOST),
        ).astype(np.float64)
