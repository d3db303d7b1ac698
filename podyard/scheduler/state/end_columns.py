"""When each node's pods end, and what they free: for one node as lists, and for all as arrays."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, islice

import numpy as np
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, NodeTable
from podyard.scheduler.state.reservations import FEW_NODES
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.steps import Steps

Floats = NDArray[np.float64]

_PODS_PER_STEP = 250  # that are put in the columns
_MOST_SIZES = 64  # of pods, for which it is remembered when each node frees room
_NODES_PER_PATCH = 50  # a pass over so many costs about as much as a look at one


class Ends:
    """The pods of one node that can be counted on to end, in the order in which they will."""

    __slots__ = ("_freed", "expires", "pods", "times")

    def __init__(self, ends: Iterable[tuple[float, str, Pod]]) -> None:
        """Take each pod with its end and its UID."""
        in_order = sorted(ends)
        self.times, self.pods = [each[0] for each in in_order], [each[2] for each in in_order]
        self.expires = self.times[0] if in_order else math.inf  # after this, a pod has overrun
        self._freed: dict[str, list[int]] | None = None

    def freed(self, resource: str) -> list[int]:
        """Return how much of the resource is freed by the first 0, 1, 2... pods."""
        if self._freed is None:
            self._freed = self.freed_by_resource()
        return self._freed[resource]

    def freed_by_resource(self) -> dict[str, list[int]]:
        """Return `freed` for any resource, without keeping it."""
        length = len(self.pods) + 1
        freed: dict[str, list[int]] = defaultdict(lambda: [0] * length)
        for count, pod in enumerate(self.pods, 1):
            for resource, amount in pod.shape.requests:
                freed[resource][count] = amount
        for amounts in freed.values():
            amounts[:] = accumulate(amounts)
        return freed


def as_float(amount: float) -> float:
    """Return an amount as the columns hold it."""
    return float(max(-MOST, min(amount, MOST)))


class EndColumns:
    """Every node's ends as rows of arrays. The rows outlast the node table, which changes often."""

    def __init__(self, cluster: Cluster, ends_on: Callable[[str], Ends]) -> None:
        self.stale: set[str] = set()
        self.rows = np.zeros(0, dtype=np.intp)  # ours, for each row of the node table
        self.times: Floats = np.full((0, 1), math.inf)  # the last of a row is always infinite
        self.freed: dict[str, Floats] = {}  # by resource: what the pods before each time free
        self._cluster, self._ends_on = cluster, ends_on
        self._row_of: dict[str, int] = {}
        self._table: NodeTable | None = None
        self._now = cluster.now
        self._kept: dict[str, tuple[object, NDArray[np.intp], dict[str, Floats]]] = {}
        # By requests: the last answer of `frees_at`, and the nodes that have changed since.
        self._frees: dict[Amounts, tuple[Floats, set[str]]] = {}

    def copy_for(self, cluster: Cluster, ends_on: Callable[[str], Ends]) -> "EndColumns":
        """Return the same columns for another cluster that has the same occupants."""
        copy = EndColumns(cluster, ends_on)
        copy.stale, copy._row_of, copy._now = self.stale.copy(), self._row_of.copy(), self._now
        copy.times = self.times.copy()
        copy.freed = {resource: freed.copy() for resource, freed in self.freed.items()}
        return copy

    @property
    def is_wasteful(self) -> bool:
        """Return whether most rows are those of nodes that have gone."""
        return len(self._row_of) > 2 * len(self._cluster.nodes) + FEW_NODES

    def refresh(self, resources: Iterable[str]) -> Steps[None]:
        """Write the rows that are out of date, and keep a column for each of these resources."""
        for resource in resources:
            if resource not in self.freed:
                self.freed[resource] = np.zeros_like(self.times)
                self.stale.update(self._row_of)
        while True:
            self._follow_cluster()
            work, written = 0, []
            while self.stale and work < _PODS_PER_STEP:
                written.append(node := self.stale.pop())
                work += self._write(node) + 1
            for _, changed in self._frees.values() if written else ():
                changed.update(written)
            if not self.stale:
                return
            yield

    def _follow_cluster(self) -> None:
        cluster, row_of = self._cluster, self._row_of
        if self._table is not cluster.table:
            self._table, self._kept, self._frees, known = cluster.table, {}, {}, len(row_of)
            rows = [row_of.setdefault(node.name, len(row_of)) for node in cluster.table.nodes]
            self.rows = np.array(rows, dtype=np.intp)
            self.stale.update(islice(row_of, known, None))
            self._grow(len(row_of) - known, 0)
        if self._now != cluster.now:
            if cluster.now < self._now:  # the clock has been set back
                self._frees = {}
            self._now = cluster.now
            if len(overrun := np.flatnonzero(self.times[:, 0] < cluster.now)):
                self.stale.update(map(list(row_of).__getitem__, overrun))

    def _grow(self, rows: int, width: int) -> None:
        if rows or width:
            self.times = np.pad(self.times, ((0, rows), (0, width)), constant_values=math.inf)
            for resource, freed in self.freed.items():
                wider = np.pad(freed, ((0, 0), (0, width)), "edge") if width else freed
                self.freed[resource] = np.pad(wider, ((0, rows), (0, 0)))

    def _write(self, node: str) -> int:
        if (row := self._row_of.get(node)) is None:
            return 0
        ends = self._ends_on(node)
        count = len(ends.times)
        if count >= self.times.shape[1]:
            self._grow(0, count + count // 4 + 1 - self.times.shape[1])
        self.times[row] = ends.times + [math.inf] * (self.times.shape[1] - count)
        by_resource = ends.freed_by_resource()
        for resource, column in self.freed.items():
            freed = by_resource[resource]
            column[row, :count] = (
                freed[:-1] if freed[-1] < MOST else list(map(as_float, freed[:-1]))
            )
            column[row, count:] = min(freed[-1], MOST)
        return count

    def frees_at(self, requests: Amounts, on_node: Callable[[str, Amounts], float]) -> Floats:
        """Return when each node first has the requests free, as `on_node` would for one."""
        table = self._cluster.table
        at, changed = self._frees.pop(requests, (None, set()))
        if at is None or len(changed) * _NODES_PER_PATCH > len(table):
            at = np.full(len(table), -math.inf)
            for resource, amount in requests:
                short = as_float(amount) - table.free(resource)
                lacking = np.flatnonzero(short > 0)
                rows = self.rows[lacking]
                count = (self.freed[resource][rows] < short[lacking, None]).sum(axis=1)
                at[lacking] = np.maximum(at[lacking], self.times[rows, count - 1])
        else:
            for node in filter(table.row_of.__contains__, changed):
                at[table.row_of[node]] = on_node(node, requests)
        if len(self._frees) >= _MOST_SIZES:
            del self._frees[next(iter(self._frees))]
        self._frees[requests] = at, set()
        return np.maximum(at, self._cluster.now)

    def kept(self, reservation: Reservation) -> tuple[NDArray[np.intp], dict[str, Floats]]:
        """Return the node table's rows of a reservation, and its amounts there by resource."""
        known = self._kept.get(reservation.key)
        if known is None or known[0] is not reservation.amounts:
            row_of = self._cluster.table.row_of
            amounts = {row_of[n]: each for n, each in reservation.amounts.items() if n in row_of}
            by_resource = {
                name: np.array([each.get(name, 0) for each in amounts.values()], dtype=np.float64)
                for name in set().union(*amounts.values())
            }
            if len(self._kept) > 4 * len(self._cluster.reservations) + FEW_NODES**2:
                self._kept.clear()
            known = reservation.amounts, np.array(list(amounts), dtype=np.intp), by_resource
            self._kept[reservation.key] = known
        return known[1:]
