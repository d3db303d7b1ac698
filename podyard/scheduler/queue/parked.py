"""The parked classes as rows of columns, so that one pass finds those that freed capacity helps.

They are requeued one at a time, the next only if capacity is still left for it. So a pod's end
costs about the same however many unlike pods wait.

They go in the queue's order, except past a reservation whose holder has to wait. There each user's
shortest time limit goes first, which fills the gap with the most work.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.queue.ordering import Ordering
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.sifting import FEW_ROWS, Accounts, Rows, among_first, least_of_each
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import ByPriority, VictimPolicy
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import MOST, Mask, NodeTable
from podyard.scheduler.state.profile import AvailabilityProfile, Floats
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.state.time_limits import job_deadline, stated_end
from podyard.scheduler.values.events import CapacityFreed, Event
from podyard.scheduler.values.reservation import Obstacle
from podyard.scheduler.values.share_tree import Cap
from podyard.scheduler.values.unschedulable import GATED, HELD, THROTTLED, WAITING_FOR_JOB

_MOST_NODES, _MOST_KINDS = 128, 16  # with more freed nodes, or kinds of them, the test is rougher
_AGE_TERMS = 3  # the last terms of a rank, before which a time limit counts
_EXEMPT = -1  # as a position: no reservation is known to bind the class
_ROUNDING = 1 + 1e-9
_NOT_FOR_CAPACITY = {GATED, HELD, THROTTLED, WAITING_FOR_JOB}  # reasons that no pod's end can lift


@dataclass(eq=False)
class Pool:
    """The nodes that some parked classes could use once other pods had ended."""

    nodes: Mask
    table: NodeTable
    code: int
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
    """Follows the classes that the queue has parked, and requeues them as capacity is freed."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, ordering: Ordering) -> None:
        self.pools: dict[Hashable, Pool] = {}
        self.by_key: dict[Hashable, ParkedClass] = {}
        self.revision = 0  # it rises when a class loses a unit, or has a new first one
        self._cluster, self._queue, self._ordering = cluster, queue, ordering
        self.offered: set[str] = set()  # the freed nodes that may have something left
        self._holders: list[ParkedClass] = []
        self._clear()

    def _clear(self) -> None:
        self._classes: dict[int, ParkedClass] = {}  # by row
        self._unused: list[int] = list(range(FEW_ROWS))
        self._size = FEW_ROWS
        self.columns: dict[Hashable, Floats] = defaultdict(lambda: np.zeros(self._size))
        self._requests: dict[str, Floats] = {}
        self._untried = np.zeros(self._size, dtype=np.bool_)  # since the nodes were offered
        self._tenants: dict[Hashable, int] = {}
        self._leaves: dict[str, int] = {}  # the accounts that users take turns within
        self._accounts = Accounts(self._cluster, self._ordering)
        self._capped: dict[str, set[int]] = defaultdict(set)  # tenants' codes, by a cap's account
        self._priorities: set[int] = set()
        self._pool_codes = itertools.count()
        self._rank_terms = 0

    # Following the queue

    def add(self, unit: Unit, lacks_nodes: bool, nodes: Mask | None = None) -> ParkedClass:
        """Record that the unit's class has just been parked. `nodes` is its pool, if known."""
        self.follow_queue()
        cluster, pods = self._cluster, list({pod.shape: pod for pod in unit.pods[::-1]}.values())
        gang = cluster.index(GangIndex).gangs[unit.gang] if unit.gang else None
        # Any capacity may be what its later members lack.
        is_open = gang is not None and gang.spec.has_later_members
        if nodes is None:
            nodes = usable_nodes(cluster, unit.pods, by_size_alone=is_open or not lacks_nodes)
        pool = self._pool(nodes | is_open)
        known = self.by_key.get(unit.equivalence_key)
        is_same = known and (known.pool, known.lacks_nodes) == (pool, lacks_nodes)
        self.revision += not is_same or known in self._holders
        if known:
            self._leave_pool(known, pool)
        else:
            known = ParkedClass(unit.equivalence_key, self._new_row(), unit, pool)
            self.by_key[known.key] = self._classes[known.row] = known
        known.pool, known.lacks_nodes, known.parks = pool, lacks_nodes, known.parks + 1
        known.obstacle = known.obstacle if lacks_nodes else None
        pool.rows.add(row := known.row)
        self._set_first(known, unit)
        self._untried[row] = False
        columns, now = self.columns, cluster.now
        columns["parked"][row], columns["pool"][row] = not unit.impediment, pool.code
        why = class_.why if (class_ := self._queue.parked.get(known.key)) else None
        columns["wants capacity"][row] = not (why and why.reason in _NOT_FOR_CAPACITY)
        columns["need"][row] = unit.need if lacks_nodes else 1  # or it may hold some room already
        columns["lacks nodes"][row] = lacks_nodes and bool(pool.nodes.any())
        columns["limit"][row] = min(stated_end(cluster, pod, now) for pod in unit.pods) - now
        columns["deadline"][row] = min(job_deadline(cluster, pod) or math.inf for pod in unit.pods)
        # A nominated pod has its victims already, so only capacity that is free can help it.
        preempts = (pod.may_preempt and not cluster.nomination(pod.uid) for pod in pods)
        columns["preempts"][row] = any(preempts)
        self._priorities.add(unit.pods[0].priority)
        for cap in cluster.share_tree.payer(unit.pods[0]).caps:
            self._capped[cap.account].add(int(columns["tenant"][row]))
        special = (gang and (gang.degraded or gang.keeps_room)) or any(
            pod.owner_pods for pod in unit.pods
        )
        guaranteed = cluster.share_tree.share_of(pods[0]).path[-1].guarantee
        columns["exempt"][row] = bool(special or is_open or guaranteed or not lacks_nodes)
        for column in self._requests.values():
            column[row] = 0
        if nodes.any() and not is_open:
            asked = [dict(pod.shape.requests) for pod in pods]
            for name in asked[0]:
                if name not in self._requests:
                    self._requests[name] = np.zeros(self._size)
                self._requests[name][row] = min(MOST, *(each.get(name, 0) for each in asked))
        return known

    def follow_queue(self) -> None:
        """Take in the units that have joined or left the classes."""
        changed = self._queue.changed
        while changed:
            key = changed.popitem()[0]
            if (known := self.by_key.get(key)) is None:
                continue
            self.revision += 1
            if first := next(self._queue.units_of(key), None):
                self._set_first(known, first)
                continue
            self._leave_pool(known)
            del self.by_key[key], self._classes[known.row]
            self.columns["parked"][known.row] = self._untried[known.row] = False
            self._unused.append(known.row)
            if not self.by_key and self._size > FEW_ROWS**2:
                self._holders = []
                self._clear()

    def follow_reservations(self) -> None:
        """Note which classes hold the reservations that are now in force."""
        positions = self.columns["position"]
        for holder in self._holders:
            positions[holder.row] = math.inf
        self._holders = []
        for position, each in enumerate(self._cluster.reservations):
            if known := self.of(each.key):
                self._holders.append(known)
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

    def has_many_tenants(self) -> bool:
        """Return whether classes of more than one tenant may be parked."""
        return len(self._tenants) > 1

    def is_resting(self, known: ParkedClass) -> bool:
        """Return whether the class is parked, and no freed capacity is waiting to be tried."""
        return not (self._untried[known.row] or self._queue.is_active(known.key))

    def _new_row(self) -> int:
        if not self._unused:
            size, self._size = self._size, 2 * self._size
            self._unused = list(range(size, self._size))
            self._untried = np.pad(self._untried, (0, size))
            self.columns.update({k: np.pad(each, (0, size)) for k, each in self.columns.items()})
            self._requests = {k: np.pad(each, (0, size)) for k, each in self._requests.items()}
        row = self._unused.pop()
        self.columns["position"][row], self.columns["look at"][row] = math.inf, 0
        return row

    def _set_first(self, known: ParkedClass, unit: Unit) -> None:
        known.first, columns, rank = unit, self.columns, self._ordering.rank(unit)
        tenant = self._ordering.tenant(unit)
        columns["tenant"][known.row] = self._tenants.setdefault(tenant, len(self._tenants))
        columns["share"][known.row] = self._accounts.code(tenant[0])  # at the top of the tree
        columns["leaf"][known.row] = self._leaves.setdefault(tenant[-2], len(self._leaves))
        columns["user"][known.row] = self._accounts.code(tenant[-1])
        columns["since"][known.row] = waits_since(unit)
        self._rank_terms = len(rank)
        for term, value in enumerate(rank):
            columns[term][known.row] = value

    def _pool(self, nodes: Mask) -> Pool:
        table = self._cluster.table
        key = table, nodes.tobytes()
        if key not in self.pools:
            self.pools[key] = Pool(nodes, table, next(self._pool_codes))
        return self.pools[key]

    def _leave_pool(self, known: ParkedClass, for_pool: Pool | None = None) -> None:
        pool = known.pool
        pool.rows.remove(known.row)
        if not pool.rows and pool is not for_pool:
            del self.pools[pool.table, pool.nodes.tobytes()]

    # Order

    def first_of(self, rows: Rows, count: int, *, shortest: bool = False) -> list[ParkedClass]:
        """Return some of these classes, in no order, among which are the first so many."""
        columns = self.columns
        if len(rows) > FEW_ROWS:
            terms: list[Hashable] = list(range(self._rank_terms))
            terms[-_AGE_TERMS:-_AGE_TERMS] = ["limit"] if shortest else []
            rows = least_of_each(rows, columns["tenant"], [columns[t] for t in terms], count)
        many = 2 * max(count, FEW_ROWS)
        if len(rows) > many and len(self._tenants) > len(self._leaves):
            rows = self._of_first_accounts(rows, "user", "leaf", count)
        if len(rows) > many and not self._cluster.share_tree.has_guarantees:
            rows = self._of_first_accounts(rows, "share", "cluster", count)
        return [self._classes[row] for row in rows.tolist()]

    def _of_first_accounts(self, rows: Rows, level: str, above: str, count: int) -> Rows:
        """Return the rows of the so many accounts whose turns come first, in each one above."""
        columns = self.columns
        accounts = columns[level][rows].astype(np.intp)
        age = [columns[term][rows] for term in range(self._rank_terms)[-_AGE_TERMS:]]
        terms = [columns[0][rows], *self._accounts.standings(accounts), *age]
        return rows[among_first(accounts, columns[above][rows], terms, count)]

    def _next_of(self, rows: Rows) -> ParkedClass:
        if len(rows) == 1:
            return self._classes[int(rows[0])]
        firsts = [each.first for each in self.first_of(rows, 1)]
        best = self.by_key[next(self._queue.in_order(firsts)).equivalence_key]
        if best in self._holders or not any(each.pool is best.pool for each in self._holders):
            return best
        columns, rank = self.columns, self._ordering.rank
        own = rows[columns["tenant"][rows] == columns["tenant"][best.row]]

        def by_limit(each: ParkedClass) -> tuple[object, ...]:
            terms = rank(each.first)
            return terms[:-_AGE_TERMS], columns["limit"][each.row], terms[-_AGE_TERMS:]

        return min(self.first_of(own, 1, shortest=True), key=by_limit)

    # Freed capacity

    @property
    def has_offers(self) -> bool:
        """Return whether freed capacity is yet to be offered to some class."""
        return bool(self.offered)

    def offer(self, nodes: Iterable[str]) -> None:
        """Have the classes that these nodes could now take requeued, each in its turn."""
        self.follow_queue()
        if self.by_key:
            self.offered.update(nodes)
            self._untried = (self.columns["parked"] > 0) & (self.columns["wants capacity"] > 0)

    def requeue_all(self) -> None:
        """Requeue every class, which leaves none to offer capacity to."""
        self.offered.clear()
        self._untried[:] = False
        self._queue.requeue_all()

    def requeue_over(self, cap: Cap) -> None:
        """Requeue the classes that wait for nodes and would now pass the cap."""
        columns, used = self.columns, self._cluster.index(Shares).used.get(cap.account, NOTHING)
        over = np.zeros(self._size, dtype=np.bool_)
        for name in cap.amounts.keys() & self._requests.keys():
            left = max(cap.amounts[name] - used.get(name, 0), 0)
            over |= columns["need"] * self._requests[name] > min(left, MOST)
        rows = (over * columns["parked"] * columns["lacks nodes"]).nonzero()[0]
        for row in rows[np.isin(columns["tenant"][rows], list(self._capped[cap.account]))].tolist():
            self._queue.requeue_class(self._classes[row].key)

    def requeue_next(self) -> None:
        """Requeue the next class that the freed capacity could help, if its turn has come."""
        self.follow_queue()
        rows = self._helped(self._untried.nonzero()[0])
        self._untried[:] = False
        self._untried[rows] = True
        if not len(rows):
            self.offered.clear()
            return
        best, active = self._next_of(rows), self._queue.first()
        is_contested = active and not self._queue.is_active(best.key)
        if active and is_contested and next(self._queue.in_order([active, best.first])) is active:
            return
        self._untried[best.row] = False
        self._queue.requeue_class(best.key)

    def _helped(self, rows: Rows) -> Rows:
        """Return the rows that might use an offered node. None that could is left out."""
        cluster = self._cluster
        nodes = [name for name in self.offered if name in cluster.nodes]
        if not (nodes and len(rows)):
            return rows[:0]
        free = self._free(nodes)
        helped = np.ones(len(rows), dtype=np.bool_)
        for name, asked in self._requests.items():
            helped &= asked[rows] <= max(0, *free[name])
        if helped.any():
            helped[helped] = self._fit(rows[helped], nodes, free)
        if not cluster.no_preemption:
            for priority in self._priorities:
                if (policy := ByPriority(cluster, priority)).tiers():
                    theirs = (self.columns[0][rows] == -priority) & (
                        self.columns["preempts"][rows] > 0
                    )
                    helped |= theirs & self._could_preempt(rows, policy, nodes, free)
        return rows[helped]

    def _free(self, nodes: Sequence[str]) -> dict[str, list[float]]:
        table = self._cluster.table
        rows = [table.row_of[name] for name in nodes]
        return {name: table.free(name)[rows].astype(np.float64).tolist() for name in self._requests}

    def _could_preempt(
        self, rows: Rows, policy: VictimPolicy, nodes: Sequence[str], free: dict[str, list[float]]
    ) -> Mask:
        helped, tiers = np.ones(len(rows), dtype=np.bool_), policy.tiers()
        for name, asked in self._requests.items() if len(nodes) <= _MOST_NODES else ():
            held = (sum(policy.held_on(tier, name, node) for tier in tiers) for node in nodes)
            most = max(left + min(more, MOST) for left, more in zip(free[name], held, strict=True))
            helped &= asked[rows] <= max(most, 0) * _ROUNDING
        return helped

    def _fit(self, rows: Rows, nodes: Sequence[str], free: dict[str, list[float]]) -> Mask:
        """Return which rows could use one of the nodes, by their pools and the reservations."""
        cluster, columns, table = self._cluster, self.columns, self._cluster.table
        asked = {name: column[rows] for name, column in self._requests.items()}
        fit, need = np.ones(len(rows), dtype=np.bool_), columns["need"][rows]
        if need.max() > 1:
            for name, amounts in asked.items():
                fit &= need * amounts <= table.free(name).clip(0).sum(dtype=float) * _ROUNDING
        kinds = self._kinds(nodes, free) if len(nodes) <= _MOST_NODES else None
        if kinds is None or len(kinds) > _MOST_KINDS:
            return fit
        on_any = np.zeros(len(rows), dtype=np.bool_)
        for left, outside, gaps in kinds:
            here = ~np.isin(columns["pool"][rows], outside) if outside else fit.copy()
            for amounts, most in zip(asked.values(), left, strict=True) if len(kinds) > 1 else ():
                here &= amounts <= most
            if gaps:
                ends = np.minimum(cluster.now + columns["limit"][rows], columns["deadline"][rows])
                positions = np.where(columns["exempt"][rows], _EXEMPT, columns["position"][rows])
            for position, priority, start, spare in gaps:
                fits_spare = np.all([a <= n for a, n in zip(asked.values(), spare, strict=True)], 0)
                outranks = (positions <= position) | (columns[0][rows] < -priority)
                here &= fits_spare | (ends <= start) | outranks
            on_any |= here
        return fit & on_any

    def _kinds(self, nodes: Sequence[str], free: dict[str, list[float]]) -> set["_Kind"]:
        """Return what sets the nodes apart, once for those that are alike."""
        cluster, table, held = self._cluster, self._cluster.table, self._cluster.reservations
        pools = [pool for pool in self.pools.values() if pool.table is table]
        kinds = set()
        for index, node in enumerate(nodes):
            row, on_node, gaps = table.row_of[node], held.on_node.get(node, ()), []
            for count, each in enumerate(on_node, 1):
                profile, at = cluster.index(AvailabilityProfile), max(each.kept_from, cluster.now)
                spare = (profile.left_at(node, name, at, on_node[:count]) for name in free)
                position, priority = held.position[next(iter(each.pods))], each.precedence[1]
                gaps.append((position, priority, at, tuple(max(0, min(n, MOST)) for n in spare)))
            left = tuple(max(amounts[index], 0) for amounts in free.values())
            outside = tuple(pool.code for pool in pools if not pool.nodes[row])
            kinds.add((left, outside, tuple(gaps)))
            if len(kinds) > _MOST_KINDS:
                break
        return kinds


# What a node has free, the pools that it is not in, and for each of its reservations the position,
# the priority, the start and what is spare then.
_Kind = tuple[
    tuple[float, ...], tuple[int, ...], tuple[tuple[int, int, float, tuple[int, ...]], ...]
]


def freed_nodes(events: Iterable[Event]) -> list[str]:
    """Return the nodes on which these events say that capacity was freed."""
    return [event.node for event in events if isinstance(event, CapacityFreed)]


def waits_since(unit: Unit) -> float:
    """Return when the unit's job was submitted. A pod that replaces another keeps that age."""
    return unit.pods[0].workload.submitted
