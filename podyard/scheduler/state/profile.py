"""The availability profile: what each node will have free over time, as its pods end.

A pod that can end but has no limit is put beyond `FAR`, the youngest first, since what has run long
is likely to run on. So one search finds the soonest known start, or failing that the likeliest one.

A few nodes are judged one by one and many as columns, with the same result. The columns are floats,
which hold any real node's amounts exactly and which no sum overflows.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice

import numpy as np
from numpy.typing import NDArray

from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, NodeTable
from podyard.scheduler.state.reservations import FEW_NODES, Reservations
from podyard.scheduler.state.time_limits import UNKNOWN, expected_end, may_end
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.steps import Steps, to_the_end

Floats = NDArray[np.float64]

FAR = 2.0**45
_PODS_PER_STEP = 1000  # that are put in the columns


def started_at(end: float) -> float:
    """Return when the pod with no limit began that the profile has ending at this time."""
    return 2 * FAR - end


class _Ends:
    """The pods of one node that can be counted on to end, in the order in which they will."""

    __slots__ = ("_freed", "expires", "pods", "times")

    def __init__(self, ends: list[tuple[float, str, Pod, dict[str, int]]]) -> None:
        self.times = [each[0] for each in ends]
        self.pods = [(each[2], each[3]) for each in ends]  # each with its requests
        self.expires = self.times[0] if ends else math.inf  # after this, a pod has overrun
        self._freed: dict[str, list[int]] = {}

    def freed(self, resource: str) -> list[int]:
        """Return how much of the resource is freed by the first 0, 1, 2... pods."""
        if (freed := self._freed.get(resource)) is None:
            amounts = [requests.get(resource, 0) for _, requests in self.pods]
            freed = self._freed[resource] = list(accumulate(amounts, initial=0))
        return freed


class AvailabilityProfile:
    """An index of when occupants end. A node's part is worked out when it is next asked for."""

    def __init__(self, cluster: Cluster) -> None:
        self.revision = 0  # it rises when an end changes though no pod comes or goes
        self._cluster = cluster
        self._of_pod: dict[str, tuple[float, str, Pod, dict[str, int]]] = {}
        self._of_node: dict[str, _Ends] = {}
        self._of_job: dict[str, dict[str, str]] = defaultdict(dict)  # nodes, by the UIDs of both
        self._columns: _Columns | None = None
        self._last: tuple[object, Floats] | None = None  # the last column of `spare_copies`
        self._changed: set[str] = set()  # the nodes that have changed since then
        cluster.store.follow(Job, self._job_changed)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        known = self._of_pod.pop(pod.uid, None) if sign < 0 else None
        if known and (owner := known[2].controller):
            pods = self._of_job[owner.uid]
            del pods[pod.uid]
            if not pods:
                del self._of_job[owner.uid]
        self._forget(node)

    def _forget(self, node: str) -> None:
        self._of_node.pop(node, None)
        if self._columns:
            self._columns.stale.add(node)
        if self._last:
            self._changed.add(node)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if (old and old.deadline) == (new and new.deadline):
            return
        self.revision += 1
        for job in filter(None, (old, new)):
            for uid, node in self._of_job.pop(job.uid, {}).items():
                del self._of_pod[uid]
                self._forget(node)

    # One node

    def ends_on(self, node: str) -> _Ends:
        """Return the ends of the node's pods."""
        now, ends = self._cluster.now, self._of_node.get(node)
        if ends is None or ends.expires < now:
            entries = []
            for uid, pod in self._cluster.occupants.get(node, {}).items():
                entry = self._of_pod.get(uid)
                if entry is None or entry[0] < now:
                    entry = self._of_pod[uid] = (
                        self._end_of(pod),
                        uid,
                        pod,
                        dict(pod.shape.requests),
                    )
                    if pod.controller:
                        self._of_job[pod.controller.uid][uid] = node
                if entry[0] < math.inf:
                    entries.append(entry)
            ends = self._of_node[node] = _Ends(sorted(entries))
        return ends

    def _end_of(self, pod: Pod) -> float:
        cluster = self._cluster
        if not may_end(pod) or cluster.is_overdue(pod):
            return math.inf
        end = expected_end(cluster, pod)
        if end == UNKNOWN:
            return 2 * FAR - (cluster.now if pod.started is None else pod.started)
        return end

    def free_now(self, node: str, resource: str) -> int:
        """Return what the node's occupants leave of the resource."""
        cluster = self._cluster
        used = cluster.used.get(node)
        whole = cluster.nodes[node].allocatable.get(resource, 0)
        return whole - used.get(resource, 0) if used else whole

    def left_at(self, node: str, resource: str, at: float, held: Sequence[Reservation]) -> int:
        """Return what the node has free at that time, less what these reservations keep then."""
        ends = self.ends_on(node)
        left = self.free_now(node, resource) + ends.freed(resource)[bisect_right(ends.times, at)]
        for each in held:
            if each.kept_from <= at < each.until:
                left -= each.amounts[node].get(resource, 0)
        return left

    def spare_copies_on(
        self, node: str, requests: Amounts, start: float, end: float, held: Sequence[Reservation]
    ) -> float:
        """Return how many such pods could run from `start` to `end` and delay no reservation.

        It is infinite if no reservation falls within that time.
        """
        most = math.inf
        for at in _tightest_times(held, start, end):
            for resource, amount in requests:
                most = min(most, self.left_at(node, resource, at, held) // amount)
        return most

    def fits_on(
        self, node: str, requests: Amounts, start: float, end: float, held: Sequence[Reservation]
    ) -> bool:
        """Return whether the node has the requests free from `start` to `end`."""
        times = start, *_tightest_times(held, start, end)
        return all(self.left_at(node, r, at, held) >= n for at in times for r, n in requests)

    def frees_at(self, node: str, requests: Amounts) -> float:
        """Return when the node first has the requests free, whatever is reserved."""
        ends, at = self.ends_on(node), self._cluster.now
        for resource, amount in requests:
            if (short := amount - self.free_now(node, resource)) > 0:
                count = bisect_left(ends.freed(resource), short)
                if count > len(ends.times):
                    return math.inf
                at = max(at, ends.times[count - 1])
        return at

    # All nodes, in the order of the node table

    def refresh(self, resources: Iterable[str] = ()) -> Steps[None]:
        """Bring the columns up to date in steps, which a question would otherwise do in one."""
        if self._columns is None or self._columns.is_wasteful:
            self._columns = _Columns(self._cluster, self)
        return self._columns.refresh(resources)

    def _current(self, resources: Iterable[str] = ()) -> "_Columns":
        to_the_end(self.refresh(resources))
        assert self._columns is not None
        return self._columns

    def end_times(self) -> Floats:
        """Return a row for each node, of the times at which its pods end, padded with infinity."""
        columns = self._current()
        return columns.times[columns.rows]

    def frees_at_each(self, requests: Amounts) -> Floats:
        """Return `frees_at` for every node."""
        columns, table = self._current(name for name, _ in requests), self._cluster.table
        at = np.full(len(table), self._cluster.now, dtype=np.float64)
        for resource, amount in requests:
            short = float(min(amount, MOST)) - table.free(resource)
            lacking = np.flatnonzero(short > 0)
            rows = columns.rows[lacking]
            count = (columns.freed[resource][rows] < short[lacking, None]).sum(axis=1)
            at[lacking] = np.maximum(at[lacking], columns.times[rows, count - 1])
        return at

    def left(self, resources: Sequence[str], at: float, held: Reservations) -> Floats:
        """Return `left_at` for each resource and node."""
        left = self._left_by_wide(resources, at, held)
        for row, node in self._narrow(held):
            on_node = held.on_node[node]
            left[:, row] = [_float(self.left_at(node, name, at, on_node)) for name in resources]
        return left

    def spare(
        self, resources: Sequence[str], start: float, end: float, held: Reservations
    ) -> Floats:
        """Return, for each resource and node, the most that work from `start` to `end` may take.

        It is infinite on a node where no reservation falls within that time.
        """
        spare = np.full((len(resources), len(self._cluster.table)), math.inf)
        for each in held.wide:
            for at in _tightest_times([each], start, end):
                rows = self._current().kept(each)[0]
                left = self._left_by_wide(resources, at, held)[:, rows]
                spare[:, rows] = np.minimum(spare[:, rows], left)
        for row, node in self._narrow(held):
            on_node = held.on_node[node]
            if times := _tightest_times(on_node, start, end):
                spare[:, row] = [
                    _float(min(self.left_at(node, name, at, on_node) for at in times))
                    for name in resources
                ]
        return spare

    def spare_copies(self, requests: Amounts, end: float, held: Reservations) -> Floats:
        """Return `spare_copies_on` for every node, for pods that start now. Never write to it."""
        table, now = self._cluster.table, self._cluster.now
        nodes: Iterable[str] = held.on_node
        key = requests, now, end, held, table, self.revision
        if len(held.on_node) <= FEW_NODES:
            copies = np.full(len(table), math.inf)
        elif self._last and self._last[0] == key and len(self._changed) <= FEW_NODES:
            copies, nodes = self._last[1].copy(), self._changed & held.on_node.keys()
        else:
            asked = np.array([[_float(amount)] for _, amount in requests])
            spare = self.spare([name for name, _ in requests], now, end, held)
            copies, nodes = np.floor(spare / asked).min(axis=0), ()
        for node in nodes:
            if (row := table.row_of.get(node)) is not None:
                most = self.spare_copies_on(node, requests, now, end, held.on_node[node])
                copies[row] = most if most == math.inf else _float(most)
        self._last = (key, copies) if len(held.on_node) > FEW_NODES else None
        self._changed = set()
        return copies

    def _narrow(self, held: Reservations) -> list[tuple[int, str]]:
        row_of = self._cluster.table.row_of
        return [(row_of[node], node) for node in held.narrow_nodes if node in row_of]

    def _left_by_wide(self, resources: Sequence[str], at: float, held: Reservations) -> Floats:
        columns, table = self._current(resources), self._cluster.table
        rows = columns.rows
        ended = (columns.times <= at).sum(axis=1)[rows]
        left = np.array([table.free(r) + columns.freed[r][rows, ended] for r in resources])
        for each in held.wide:
            if each.kept_from <= at < each.until:
                kept_rows, kept = columns.kept(each)
                for index, resource in enumerate(resources):
                    left[index, kept_rows] -= kept.get(resource, 0)
        return left


def _tightest_times(held: Sequence[Reservation], start: float, end: float) -> list[float]:
    """Return when each reservation begins to compete with work that runs from `start` to `end`."""
    return [
        max(each.kept_from, start)
        for each in held
        if (each.kept_from < end or each.kept_from <= start) and start < each.until
    ]


def _float(amount: float) -> float:
    return float(max(-MOST, min(amount, MOST)))


class _Columns:
    """Every node's ends as rows of arrays. The rows outlast the node table, which changes often."""

    def __init__(self, cluster: Cluster, profile: AvailabilityProfile) -> None:
        self.stale: set[str] = set()
        self.rows = np.zeros(0, dtype=np.intp)  # ours, for each row of the node table
        self.times: Floats = np.full((0, 1), math.inf)  # the last of a row is always infinite
        self.freed: dict[str, Floats] = {}  # by resource: what the pods before each time free
        self._cluster, self._profile = cluster, profile
        self._row_of: dict[str, int] = {}
        self._table: NodeTable | None = None
        self._now = cluster.now
        self._kept: dict[str, tuple[object, NDArray[np.intp], dict[str, Floats]]] = {}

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
            work = 0
            while self.stale and work < _PODS_PER_STEP:
                work += self._write(self.stale.pop()) + 1
            if not self.stale:
                return
            yield

    def _follow_cluster(self) -> None:
        cluster, row_of = self._cluster, self._row_of
        if self._table is not cluster.table:
            self._table, self._kept, known = cluster.table, {}, len(row_of)
            rows = [row_of.setdefault(node.name, len(row_of)) for node in cluster.table.nodes]
            self.rows = np.array(rows, dtype=np.intp)
            self.stale.update(islice(row_of, known, None))
            self._grow(len(row_of) - known, 0)
        if self._now != cluster.now:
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
        ends = self._profile.ends_on(node)
        count = len(ends.times)
        if count >= self.times.shape[1]:
            self._grow(0, count + count // 4 + 1 - self.times.shape[1])
        self.times[row] = ends.times + [math.inf] * (self.times.shape[1] - count)
        for resource, column in self.freed.items():
            freed = ends.freed(resource)
            column[row, :count] = freed[:-1] if freed[-1] < MOST else list(map(_float, freed[:-1]))
            column[row, count:] = min(freed[-1], MOST)
        return count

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
