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

import numpy as np

from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.end_columns import EndColumns, Ends, as_float
from podyard.scheduler.state.end_columns import Floats as Floats
from podyard.scheduler.state.reservations import FEW_NODES, Reservations
from podyard.scheduler.state.time_limits import UNKNOWN, expected_end, may_end
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.steps import Steps, to_the_end

FAR = 2.0**45


def started_at(end: float) -> float:
    """Return when the pod with no limit began that the profile has ending at this time."""
    return 2 * FAR - end


class AvailabilityProfile:
    """An index of when occupants end. A node's part is worked out when it is next asked for."""

    def __init__(self, cluster: Cluster) -> None:
        self.revision = 0  # it rises when an end changes though no pod comes or goes
        self._cluster = cluster
        self._of_node: dict[str, Ends] = {}
        self._outdated: dict[str, set[str]] = defaultdict(set)  # UIDs, by a node of `_of_node`
        self._of_job: dict[str, dict[str, str]] = defaultdict(dict)  # nodes, by the UIDs of both
        self._columns: EndColumns | None = None
        self._last: tuple[object, Floats] | None = None  # the last column of `spare_copies`
        self._changed: set[str] = set()  # the nodes that have changed since then
        cluster.store.follow(Job, self._job_changed)

    def copy_from(self, other: "AvailabilityProfile") -> None:
        """Take over the ends of another cluster's occupants, whose Jobs must not change here."""
        self._of_node = other._of_node.copy()
        self._outdated.update((node, uids.copy()) for node, uids in other._outdated.items())
        self._columns = other._columns and other._columns.copy_for(self._cluster, self.ends_on)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        if sign < 0 and pod.controller and (pods := self._of_job.get(pod.controller.uid)):
            pods.pop(pod.uid, None)
            if not pods:
                del self._of_job[pod.controller.uid]
        self._forget(pod.uid, node)

    def _forget(self, uid: str, node: str) -> None:
        if node in self._of_node:
            self._outdated[node].add(uid)
            if len(self._outdated[node]) > len(self._cluster.occupants.get(node, ())):
                del self._of_node[node], self._outdated[node]  # nothing may ever ask for it again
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
                self._forget(uid, node)

    # One node

    def ends_on(self, node: str) -> Ends:
        """Return the ends of the node's pods."""
        now, ends = self._cluster.now, self._of_node.get(node)
        if ends and ends.expires >= now and node not in self._outdated:
            return ends
        known = dict(zip([pod.uid for pod in ends.pods], ends.times, strict=True)) if ends else {}
        for uid in self._outdated.pop(node, ()):
            known.pop(uid, None)
        entries = []
        for uid, pod in self._cluster.occupants.get(node, {}).items():
            if (end := known.get(uid, -math.inf)) < now:
                end = self._end_of(pod)
                if pod.controller and pod.controller.kind == "Job":
                    self._of_job[pod.controller.uid][uid] = node
            if end < math.inf:
                entries.append((end, uid, pod))
        ends = self._of_node[node] = Ends(entries)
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

    @property
    def is_behind(self) -> bool:
        """Return whether `refresh` has more than a few steps left."""
        return self._columns is not None and len(self._columns.stale) > FEW_NODES**2

    def refresh(self, resources: Iterable[str] = ()) -> Steps[None]:
        """Bring the columns up to date in steps, which a question would otherwise do in one."""
        if self._columns is None or self._columns.is_wasteful:
            self._columns = EndColumns(self._cluster, self.ends_on)
        return self._columns.refresh(resources)

    def _current(self, resources: Iterable[str] = ()) -> EndColumns:
        to_the_end(self.refresh(resources))
        assert self._columns is not None
        return self._columns

    def end_times(self) -> Floats:
        """Return a row for each node, of the times at which its pods end, padded with infinity."""
        columns = self._current()
        return columns.times[columns.rows]

    def frees_at_each(self, requests: Amounts) -> Floats:
        """Return `frees_at` for every node."""
        return self._current(name for name, _ in requests).frees_at(requests, self.frees_at)

    def left(self, resources: Sequence[str], at: float, held: Reservations) -> Floats:
        """Return `left_at` for each resource and node."""
        left = self._left_by_wide(resources, at, held)
        for row, node in self._narrow(held):
            on_node = held.on_node[node]
            left[:, row] = [as_float(self.left_at(node, name, at, on_node)) for name in resources]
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
                    as_float(min(self.left_at(node, name, at, on_node) for at in times))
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
            asked = np.array([[as_float(amount)] for _, amount in requests])
            spare = self.spare([name for name, _ in requests], now, end, held)
            copies, nodes = np.floor(spare / asked).min(axis=0), ()
        for node in nodes:
            if (row := table.row_of.get(node)) is not None:
                most = self.spare_copies_on(node, requests, now, end, held.on_node[node])
                copies[row] = most if most == math.inf else as_float(most)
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
