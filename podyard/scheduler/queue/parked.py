"""The parked classes as rows of columns, so that one pass judges them all.

offers.py finds those that freed capacity helps, and sifting.py those that come first in line.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.queue.ordering import Ordering
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.sifting import Rows, Sifter
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.state.guarantees import total_of
from podyard.scheduler.state.node_table import MOST, Mask, NodeTable
from podyard.scheduler.state.profile import Floats
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.state.time_limits import job_deadline, stated_end
from podyard.scheduler.values.reservation import Obstacle
from podyard.scheduler.values.share_tree import Cap

_FIRST_SIZE, _LARGE_SIZE = 16, 128  # rows; large columns are dropped once they are empty


@dataclass(eq=False)
class Pool:
    """The nodes that some parked classes could use once other pods had ended."""

    nodes: Mask
    table: NodeTable
    code: int
    size: int  # how many nodes
    rows: set[int] = field(default_factory=set)


@dataclass(eq=False)
class ParkedClass:
    """A class that has been parked. It keeps its row if it is requeued, until it has no units."""

    key: Hashable
    row: int
    first: Unit
    pool: Pool
    lacks_nodes: bool = False  # as opposed to waiting for a gate, a cap or its victims
    obstacle: Obstacle | None = None  # what was last found to prevent a reservation
    parks: int = 0  # how often it has been parked
    constraints: object = None  # see node_changes.py


class ParkedClasses:
    """Follows the classes that the queue has parked."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, ordering: Ordering) -> None:
        self.pools: dict[Hashable, Pool] = {}
        self.by_key: dict[Hashable, ParkedClass] = {}
        self.holders: list[ParkedClass] = []  # of the reservations that are in force
        self.revision = 0  # it rises when a class loses a unit, or has a new first one
        self.holders_revision = 0  # likewise for the holders alone
        self._cluster, self._queue, self._ordering = cluster, queue, ordering
        self._clear()

    def _clear(self) -> None:
        self._size: int = _FIRST_SIZE
        self.columns: dict[Hashable, Floats] = defaultdict(lambda: np.zeros(self._size))
        self.resources: dict[str, int] = {}  # the index of each in `requests`
        self.requests: Floats = np.zeros((0, _FIRST_SIZE))  # by resource and row
        self.wants_capacity = np.zeros(_FIRST_SIZE, dtype=np.bool_)
        self.untried = np.zeros(_FIRST_SIZE, dtype=np.bool_)  # since capacity was offered
        self.priorities: set[int] = set()
        self.sifter = Sifter(self._cluster, self._ordering, self.columns)
        self._classes: dict[int, ParkedClass] = {}  # by row
        self._unused: list[int] = list(range(_FIRST_SIZE))
        self._capped: dict[str, set[int]] = defaultdict(set)  # tenants' codes, by a cap's account
        self._pool_codes = itertools.count()

    def add(self, unit: Unit, lacks_nodes: bool, nodes: Mask | None = None) -> ParkedClass:
        """Record that the unit's class has just been parked. `nodes` is its pool, if known."""
        self.follow_queue()
        cluster, pods = self._cluster, list({pod.shape: pod for pod in unit.pods[::-1]}.values())
        gang = cluster.index(GangIndex).gangs[unit.gang] if unit.gang else None
        # Any capacity may be what its later members lack.
        is_open = gang is not None and gang.spec.has_later_members
        if nodes is None:
            nodes = usable_nodes(cluster, unit.pods, by_size_alone=is_open or not lacks_nodes)
        pool = self._pool(nodes | is_open if is_open else nodes)
        known = self.by_key.get(unit.equivalence_key)
        is_same = known and (known.pool, known.lacks_nodes) == (pool, lacks_nodes)
        if known:
            self._leave_pool(known, pool)
        else:
            known = ParkedClass(unit.equivalence_key, self._new_row(), unit, pool)
            self.by_key[known.key] = self._classes[known.row] = known
        if not is_same or known in self.holders:
            self._revise(known)
        known.pool, known.lacks_nodes, known.parks = pool, lacks_nodes, known.parks + 1
        known.obstacle = known.obstacle if lacks_nodes else None
        pool.rows.add(known.row)
        self._describe(known, unit, pods, gang)
        self._set_requests(known.row, pods if pool.size and not is_open else ())
        return known

    def _describe(self, known: ParkedClass, unit: Unit, pods: list[Pod], gang: Gang | None) -> None:
        """Fill in the class's row. `pods` are one of each shape."""
        cluster, columns, row, now = self._cluster, self.columns, known.row, self._cluster.now
        class_ = self._queue.parked.get(known.key)
        awaits_capacity = class_.why.awaits_capacity if class_ and class_.why else True
        self.wants_capacity[row], self.untried[row] = awaits_capacity and not unit.impediment, False
        columns["pool"][row] = known.pool.code
        columns["need"][row] = unit.need if known.lacks_nodes else 1  # or it may hold some room
        columns["lacks nodes"][row] = known.lacks_nodes and known.pool.size > 0
        columns["limit"][row] = min([stated_end(cluster, pod, now) for pod in unit.pods]) - now
        asked = dict(total_of(unit.pods[: unit.need]) if gang else pods[0].shape.requests)
        columns["size"][row] = Shares.part(asked, NOTHING, cluster.index(Shares).capacity()) or 1
        deadlines = [job_deadline(cluster, pod) or math.inf for pod in unit.pods]
        columns["deadline"][row] = min(deadlines)
        # A nominated pod has its victims already, so only capacity that is free can help it.
        preempts = [pod.may_preempt and not cluster.nomination(pod.uid) for pod in pods]
        columns["preempts"][row] = any(preempts)
        payer = cluster.share_tree.payer(unit.pods[0])
        columns["exempt"][row] = bool(  # from reservations, for all that a column can tell
            (gang and (gang.degraded or gang.keeps_room or gang.spec.has_later_members))
            or any(pod.owner_pods for pod in unit.pods)
            or payer.share.path[-1].guarantee
            or not known.lacks_nodes
        )
        self._set_first(known, unit)
        self.priorities.add(unit.pods[0].priority)
        for cap in payer.caps:
            self._capped[cap.account].add(int(columns["tenant"][row]))

    def _set_requests(self, row: int, pods: Sequence[Pod]) -> None:
        """Record the least that any of the pods asks for."""
        self.requests[:, row] = 0
        others = [dict(pod.shape.requests) for pod in pods[1:]]
        for name, amount in pods[0].shape.requests if pods else ():
            if name not in self.resources:
                self.resources[name] = len(self.resources)
                self.requests = np.pad(self.requests, ((0, 1), (0, 0)))
            least = min(MOST, amount, *[each.get(name, 0) for each in others])
            self.requests[self.resources[name], row] = least

    def _revise(self, known: ParkedClass) -> None:
        self.revision += 1
        self.holders_revision += known in self.holders

    def follow_queue(self) -> None:
        """Take in the units that have joined or left the classes."""
        changed = self._queue.changed
        while changed:
            key = changed.popitem()[0]
            if (known := self.by_key.get(key)) is None:
                continue
            self._revise(known)
            if first := next(self._queue.units_of(key), None):
                self._set_first(known, first)
                continue
            self._leave_pool(known)
            del self.by_key[key], self._classes[known.row]
            self.wants_capacity[known.row] = self.untried[known.row] = False
            self.columns["lacks nodes"][known.row] = False
            self.sifter.remove(known.row)
            self._unused.append(known.row)
            if not self.by_key and self._size > _LARGE_SIZE:
                self.holders = []
                self._clear()

    def follow_reservations(self) -> None:
        """Note which classes hold the reservations that are now in force."""
        positions = self.columns["position"]
        for holder in self.holders:
            positions[holder.row] = math.inf
        self.holders = []
        for position, each in enumerate(self._cluster.reservations):
            if known := self.of(each.key):
                self.holders.append(known)
                positions[known.row] = min(positions[known.row], position)

    def of(self, key: str) -> ParkedClass | None:
        """Return the class of the unit with this key, if it has been parked."""
        unit = self._queue.get(key)
        return self.by_key.get(unit.equivalence_key) if unit else None

    def at(self, row: int) -> ParkedClass:
        """Return the class in this row."""
        return self._classes[row]

    def move(self, rows: Rows, nodes: Mask) -> None:
        """Put some classes of one pool in the pool of these nodes of the present table."""
        moved, new = rows.tolist(), self._pool(nodes)
        old = self._classes[moved[0]].pool
        old.rows.difference_update(moved)
        if not old.rows and old is not new:
            del self.pools[old.table, old.nodes.tobytes()]
        new.rows.update(moved)
        self.columns["pool"][rows] = new.code
        for row in moved:
            self._classes[row].pool = new

    def is_resting(self, known: ParkedClass) -> bool:
        """Return whether the class is parked, and no freed capacity is waiting to be tried."""
        return not (self.untried[known.row] or self._queue.is_active(known.key))

    def first_of(self, chosen: Mask, count: int) -> list[ParkedClass]:
        """Return some of the chosen rows' classes, among which are the first so many in line."""
        return [self._classes[row] for row in self.sifter.first_of(chosen, count).tolist()]

    def requeue_over(self, cap: Cap) -> None:
        """Requeue the classes that wait for nodes and would now pass the cap."""
        columns, used = self.columns, self._cluster.index(Shares).used.get(cap.account, NOTHING)
        over = np.zeros(self._size, dtype=np.bool_)
        for name in cap.amounts.keys() & self.resources.keys():
            left = max(cap.amounts[name] - used.get(name, 0), 0)
            over |= columns["need"] * self.requests[self.resources[name]] > min(left, MOST)
        rows = (over * columns["lacks nodes"]).nonzero()[0]
        for row in rows[np.isin(columns["tenant"][rows], list(self._capped[cap.account]))].tolist():
            self._queue.requeue_class(self._classes[row].key)

    def _new_row(self) -> int:
        if not self._unused:
            size, self._size = self._size, 2 * self._size
            self._unused = list(range(size, self._size))
            self.wants_capacity = np.pad(self.wants_capacity, (0, size))
            self.untried = np.pad(self.untried, (0, size))
            self.columns.update({k: np.pad(each, (0, size)) for k, each in self.columns.items()})
            self.requests = np.pad(self.requests, ((0, 0), (0, size)))
        row = self._unused.pop()
        self.columns["position"][row], self.columns["look at"][row] = math.inf, 0
        return row

    def _set_first(self, known: ParkedClass, unit: Unit) -> None:
        known.first, self.columns["since"][known.row] = unit, waits_since(unit)
        self.sifter.put(known.row, unit)

    def _pool(self, nodes: Mask) -> Pool:
        table = self._cluster.table
        key = table, nodes.tobytes()
        if key not in self.pools:
            self.pools[key] = Pool(
                nodes, table, next(self._pool_codes), int(np.count_nonzero(nodes))
            )
        return self.pools[key]

    def _leave_pool(self, known: ParkedClass, for_pool: Pool | None = None) -> None:
        pool = known.pool
        pool.rows.remove(known.row)
        if not pool.rows and pool is not for_pool:
            del self.pools[pool.table, pool.nodes.tobytes()]


def waits_since(unit: Unit) -> float:
    """Return when the unit's job was submitted. A pod that replaces another keeps that age."""
    return unit.pods[0].workload.submitted
