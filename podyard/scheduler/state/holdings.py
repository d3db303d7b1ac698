"""The pods that podyard may evict, as rows of NumPy columns.

Who may be reclaimed depends on the time and on what every share holds, so it cannot be counted
ahead. These columns let it be worked out for all pods at once.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Amounts, Evictable
from podyard.scheduler.state.time_limits import is_permanent

Slots = NDArray[np.intp]

_SYSTEM_PRIORITY = 2_000_000_000  # that of system-cluster-critical
_FIELDS = np.dtype(
    [
        *((name, np.int32) for name in ("group", "shape", "node")),
        ("priority", np.int64),
        ("started", np.float64),  # infinite if it has not
        *((name, np.bool_) for name in ("terminating", "in_gang", "reclaimable")),
    ],
    align=True,
)
_EMPTY = tuple(np.zeros(1, _FIELDS).item())  # the row of a slot that holds no pod


def may_be_reclaimed(pod: Pod) -> bool:
    """Return False for the pods that the cluster itself runs on."""
    return pod.priority < _SYSTEM_PRIORITY and not is_permanent(pod)


@dataclass(slots=True)
class _Code:
    number: int
    example: Pod
    pods: int = 0


class _Codes:
    """Small numbers for the values that pods have in common. 0 stands for an empty slot."""

    def __init__(self) -> None:
        self.by_value: dict[Hashable, _Code] = {}
        self.size = 1
        self._free: list[int] = []

    def take(self, value: Hashable, pod: Pod) -> int:
        if (code := self.by_value.get(value)) is None:
            self.size += not self._free
            number = self._free.pop() if self._free else self.size - 1
            code = self.by_value[value] = _Code(number, pod)
        code.pods += 1
        return code.number

    def give_back(self, value: Hashable) -> None:
        self.by_value[value].pods -= 1
        if not self.by_value[value].pods:
            self._free.append(self.by_value.pop(value).number)


class Holdings:
    """An index with one slot for each evictable occupant. Call `update` before reading it."""

    def __init__(self, cluster: Cluster) -> None:
        self.columns = np.zeros(0, _FIELDS)
        self.pods: list[Pod | None] = []  # by slot
        self._cluster, self._evictable = cluster, cluster.index(Evictable)
        self._groups, self._shapes, self._nodes = _Codes(), _Codes(), _Codes()
        self._slots: dict[str, tuple[int, Pod, str]] = {}  # by UID, with the pod and its node
        self._free: list[int] = []
        self._changed: set[str] = set()
        self._unstarted: set[str] = set()  # no index is told when a pod starts
        self._by_code: dict[Hashable, NDArray[np.float64]] = {}

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Note an occupant that comes or goes."""
        if sign > 0 or pod.uid in self._slots:
            self._changed.add(pod.uid)
        else:
            self._changed.discard(pod.uid)

    def update(self) -> None:
        """Bring the columns up to date."""
        rows: dict[int, tuple[object, ...]] = {}
        for uid in sorted(self._changed | self._unstarted):
            place, known = self._cluster.place_of(uid), self._slots.get(uid)
            if known and place and known[1] is place[0] and known[2] == place[1]:
                continue
            if known:
                rows[self._remove(uid)] = _EMPTY
            if place and self._evictable.includes(place[0]):
                slot, rows[slot] = self._add(*place)
        self._changed.clear()
        if len(self.pods) > len(self.columns):
            self.columns = np.append(self.columns, np.zeros(len(self.pods), _FIELDS))
        if rows:
            self.columns[list(rows)] = np.array(list(rows.values()), _FIELDS)
            self._by_code.clear()

    def groups(self) -> Iterator[tuple[int, Pod]]:
        """Yield the number and one pod of each group with one share and the same resources."""
        return ((code.number, code.example) for code in self._groups.by_value.values())

    @property
    def group_count(self) -> int:
        """Return a number above that of every group."""
        return self._groups.size

    def amounts(self, slots: Slots, resource: str) -> Amounts:
        """Return how much of the resource each of these slots holds."""
        if resource not in self._by_code:
            amounts = self._by_code[resource] = np.zeros(self._shapes.size)
            for code in self._shapes.by_value.values():
                amounts[code.number] = dict(code.example.shape.requests).get(resource, 0)
        held: Amounts = self._by_code[resource][self.columns["shape"][slots]]
        return held

    def by_node(self, slots: Slots, resource: str) -> Amounts:
        """Return how much of the resource these slots hold on each row of the node table."""
        table = self._cluster.table
        if table not in self._by_code:
            codes = (self._nodes.by_value.get(node.name) for node in table.nodes)
            self._by_code[table] = np.array([code.number if code else 0 for code in codes], float)
        nodes, amounts = self.columns["node"][slots], self.amounts(slots, resource)
        held = np.bincount(nodes, amounts, minlength=self._nodes.size)
        return held[self._by_code[table].astype(np.intp)].astype(np.float64)

    def _add(self, pod: Pod, node: str) -> tuple[int, tuple[object, ...]]:
        if not self._free:
            self._free.append(len(self.pods))
            self.pods.append(None)
        slot = self._free.pop()
        self.pods[slot], self._slots[pod.uid] = pod, (slot, pod, node)
        if pod.started is None:
            self._unstarted.add(pod.uid)
        return slot, (
            self._groups.take(_group_of(pod), pod),
            self._shapes.take(pod.shape.requests, pod),
            self._nodes.take(node, pod),
            pod.priority,
            math.inf if pod.started is None else pod.started,
            pod.terminating,
            pod.gang is not None,
            may_be_reclaimed(pod),
        )

    def _remove(self, uid: str) -> int:
        slot, pod, node = self._slots.pop(uid)
        self._groups.give_back(_group_of(pod))
        self._shapes.give_back(pod.shape.requests)
        self._nodes.give_back(node)
        self._unstarted.discard(uid)
        self._free.append(slot)
        self.pods[slot] = None
        return slot


def _group_of(pod: Pod) -> Hashable:
    job = pod.workload
    return pod.namespace, job.share, job.queue, *[resource for resource, _ in pod.shape.requests]
