"""Pending pods that another scheduler has nominated for a node.

They are not occupants, because they keep capacity only from pods of no higher priority.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.node_table import MOST, Column, NodeTable


class Nominees:
    """The nominated pods, and the capacity that they keep from others."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # by UID
        self.revision = 0
        self._gangs: Counter[str] = Counter()

    def put(self, pod: Pod) -> None:
        """Add or update a nominee."""
        self.remove(pod.uid)
        self.pods[pod.uid] = pod
        self.revision += 1
        if pod.gang:
            self._gangs[pod.gang.key] += 1

    def remove(self, uid: str) -> None:
        """Remove the nominee, if it is one."""
        if pod := self.pods.pop(uid, None):
            self.revision += 1
            if pod.gang:
                self._gangs -= Counter([pod.gang.key])

    def own_key(self, pod: Pod) -> str | None:
        """Return the key of the pod or its gang, if that has nominations of its own."""
        if pod.gang:
            return pod.gang.key if pod.gang.key in self._gangs else None
        return pod.uid if pod.uid in self.pods else None

    def ahead_of(self, pod: Pod) -> Iterator[Pod]:
        """Yield the nominees whose capacity the pod may not take."""
        own = self.own_key(pod)
        for other in self.pods.values():
            if other.priority >= pod.priority and (own is None or self.own_key(other) != own):
                yield other

    def kept_from(self, pod: Pod, resource: str, table: NodeTable) -> Column:
        """Return how much of the resource each node keeps from the pod."""

        def compute() -> Column:
            totals: dict[int, int] = defaultdict(int)
            for other in self.ahead_of(pod):
                if (row := table.row_of.get(other.nominated_node)) is not None:
                    totals[row] += dict(other.shape.requests).get(resource, 0)
            column = np.zeros(len(table), dtype=np.int64)
            column[list(totals)] = [min(total, MOST) for total in totals.values()]
            return column

        key = "nominees", self.revision, resource, pod.priority, self.own_key(pod)
        return table.fixed(key, compute)
