"""The line of units that need nodes.

Units that are alike form a group. When the first of a group cannot be placed the whole group is
parked, and costs nothing until it is woken, however many wait in it.

Groups that differ may still wait behind one *barrier*. Only the first of them listens for changes,
and the next is woken once that one is no longer stopped by it.

Each namespace has its own order. Between namespaces, the weighted share comes straight after the
first term of that order, the priority.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace

from podyard.scheduler.queue.unit import Rank, Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.unschedulable import Unschedulable

_Entry = tuple[Rank, str]


@dataclass(slots=True)
class Group:
    equivalence_key: Hashable
    units: dict[str, Unit] = field(default_factory=dict)
    heap: list[_Entry] = field(default_factory=list)  # may hold keys that have left, but not on top
    wait: Unschedulable | None = None  # why it was last parked
    untold: set[str] = field(default_factory=set)  # joined since then
    events: tuple[Hashable, ...] = ()  # that it listens for while it is parked
    barrier: Hashable = None  # behind which it was last parked

    @property
    def first(self) -> Unit:
        return self.units[self.heap[0][1]]


@dataclass(slots=True)
class _Queue:
    """The groups behind one barrier."""

    first: Group
    rest: list[_Entry] = field(default_factory=list)  # a heap; some may have been woken or left


class SchedulingQueue:
    def __init__(self, cluster: Cluster) -> None:
        self.parked: dict[Hashable, Group] = {}
        self.news: set[str] = set()  # units whose wait is new in more than its counts
        self._cluster = cluster
        self._awaiting: dict[Hashable, set[Hashable]] = {}  # parked groups, by topic
        self._behind: dict[Hashable, _Queue] = {}  # by barrier
        self._groups: dict[Hashable, Group] = {}
        self._group_of: dict[str, Group] = {}
        # By namespace: the first of each woken group, and outdated entries.
        self._ready: dict[str, list[_Entry]] = {}
        self._turns: dict[str, _Entry] = {}  # the first of each of those, with its share
        self._by_turn: list[tuple[_Entry, str]] = []  # a heap of those, and of outdated ones
        self._stirred: set[str] = set()  # namespaces whose turn is out of date

    def __len__(self) -> int:
        return len(self._group_of)

    def __iter__(self) -> Iterator[Unit]:
        return (group.units[key] for key, group in self._group_of.items())

    def get(self, key: str) -> Unit | None:
        group = self._group_of.get(key)
        return group.units[key] if group else None

    def is_active(self, equivalence_key: Hashable) -> bool:
        return equivalence_key in self._groups and equivalence_key not in self.parked

    def wait_of(self, key: str) -> Unschedulable | None:
        """None if it has not been refused, or is about to be tried again."""
        group = self._group_of.get(key)
        return group.wait if group and key not in group.untold else None

    def ahead_of(self, unit: Unit) -> list[Unit]:
        """The units that rank before it, first first."""
        rank = self._ranking()
        own = rank(unit)
        return sorted((other for other in self if rank(other) < own), key=rank)

    def heads(self) -> list[Unit]:
        """The first of each group, parked or not, first first."""
        return sorted((group.first for group in self._groups.values()), key=self._ranking())

    def add(self, unit: Unit) -> None:
        """Add it, or put it in place of the unit with its key."""
        key, equivalence_key = unit.key, unit.equivalence_key
        if known := self._group_of.get(key):
            if known.units[key].equivalence_key == equivalence_key:
                known.units[key] = unit
                return
            self.remove(key)
        group = self._groups.get(equivalence_key) or self._groups.setdefault(
            equivalence_key, Group(equivalence_key)
        )
        group.units[key] = replace(
            unit, equivalence_key=group.equivalence_key
        )  # so that its own can be freed
        self._group_of[key] = group
        heapq.heappush(group.heap, (unit.rank, key))
        group.untold.add(key)
        if group.wait:
            self._unpark(equivalence_key)  # so that the newcomer's reasons are current
        if group.heap[0][1] == key or len(group.untold) == 1:
            self._offer(group)

    def remove(self, key: str) -> None:
        group = self._group_of.pop(key, None)
        if group is None:
            return
        heap, units = group.heap, group.units
        was_first = heap[0][1] == key
        unit = units.pop(key)
        while heap and heap[0][1] not in units:
            heapq.heappop(heap)
        equivalence_key = unit.equivalence_key
        self._stirred.add(unit.pods[0].namespace)
        group.untold.discard(key)
        self.news.discard(key)
        if group.barrier is not None:
            self._leave_barrier(group)
        if not units:
            del self._groups[equivalence_key]
            self._unpark(equivalence_key)
            return
        if len(heap) > 2 * len(units) + 16:
            heap[:] = sorted({entry for entry in heap if entry[1] in units})
        if was_first and not (group.wait and equivalence_key in self.parked):
            self._offer(group)

    def first(self) -> Unit | None:
        """The unit to try next. It stays in line until it is removed or parked."""
        if len(self._ready) > 1:
            return self._fairest()
        return self._first_in(next(iter(self._ready))) if self._ready else None

    def park(self, unit: Unit, wait: Unschedulable, barrier: Hashable = None) -> None:
        self._unpark(unit.equivalence_key)
        group = self._group_of[unit.key]
        if group.barrier not in (None, barrier):
            self._leave_barrier(group)
        if barrier is None or self._is_first_behind(barrier, group):
            group.events = wait.requeue_on
        for event in group.events:
            self._awaiting.setdefault(event, set()).add(unit.equivalence_key)
        self._stirred.add(unit.pods[0].namespace)
        self.parked[unit.equivalence_key] = group
        same_causes = group.wait is not None and group.wait.gist == wait.gist
        self.news.update(group.untold if same_causes else group.units)
        group.untold.clear()
        group.wait = wait

    def wake(self, could_go: Callable[[Unit], bool] = lambda unit: True) -> None:
        for equivalence_key, group in list(self.parked.items()):
            if could_go(group.first):
                self.requeue_class(equivalence_key)

    def requeue_class(self, equivalence_key: Hashable) -> None:
        if group := self.parked.get(equivalence_key):
            self._unpark(equivalence_key)
            self._offer(group)

    def requeue_for(self, events: Iterable[Hashable]) -> None:
        for event in self._awaiting.keys() & events:
            for equivalence_key in list(self._awaiting.get(event, ())):
                self.requeue_class(equivalence_key)

    def _ranking(self) -> Callable[[Unit], Rank]:
        """By the shares as they stand now."""
        share = cache(self._cluster.index(Shares).weighted)
        return lambda unit: _with_share(unit.rank, share(unit.pods[0].namespace))

    def _fairest(self) -> Unit | None:
        shares = self._cluster.index(Shares)
        moved, turns, heap = shares.take_moved(), self._turns, self._by_turn
        for namespace in list(self._ready) if moved is None else self._stirred | moved:
            if namespace in self._ready and (unit := self._first_in(namespace)):
                rank = _with_share(unit.rank, shares.weighted(namespace))
                turns[namespace] = rank, unit.key
                heapq.heappush(heap, (turns[namespace], namespace))
        self._stirred.clear()
        if len(heap) > 2 * len(turns) + 16:
            heap[:] = sorted((turn, namespace) for namespace, turn in turns.items())
        while heap and turns.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return self.get(heap[0][0][1]) if heap else None

    def _first_in(self, namespace: str) -> Unit | None:
        ready = self._ready[namespace]
        while ready:
            key = ready[0][1]
            group = self._group_of.get(key)
            if group and group.heap[0][1] == key:
                unit = group.units[key]
                if not (group.wait and unit.equivalence_key in self.parked):
                    return unit
            heapq.heappop(ready)
        del self._ready[namespace]
        self._turns.pop(namespace, None)
        return None

    def _is_first_behind(self, barrier: Hashable, group: Group) -> bool:
        """If not, it joins the rest."""
        group.barrier = barrier
        queue = self._behind.setdefault(barrier, _Queue(group))
        own, first = ((g.first.rank, g.first.key) for g in (group, queue.first))
        if own <= first:
            queue.first = group
            return True
        heapq.heappush(queue.rest, own)
        if len(queue.rest) > 2 * len(self._groups) + 16:
            queue.rest = sorted({entry for entry in queue.rest if entry[1] in self._group_of})
        return False

    def _leave_barrier(self, group: Group) -> None:
        """The group has lost a unit, or waits for something else. Those it stood for may now go."""
        barrier, group.barrier = group.barrier, None
        if group.units:
            self.requeue_class(group.equivalence_key)
        queue = self._behind.get(barrier)
        if queue is None or queue.first is not group:
            return
        while queue.rest:
            following = self._group_of.get(heapq.heappop(queue.rest)[1])
            if following and following.barrier == barrier:
                queue.first = following
                self.requeue_class(following.equivalence_key)
                return
        del self._behind[barrier]

    def _unpark(self, equivalence_key: Hashable) -> None:
        group = self.parked.pop(equivalence_key, None)
        if group is None:
            return
        events, group.events = group.events, ()
        for event in set(events):
            self._awaiting[event].remove(equivalence_key)
            if not self._awaiting[event]:
                del self._awaiting[event]

    def _offer(self, group: Group) -> None:
        first = group.first
        namespace = first.pods[0].namespace
        ready = self._ready.setdefault(namespace, [])
        if len(ready) > 2 * len(self._groups) + 16:  # a standby never takes any off
            woken = (g.first for alike, g in self._groups.items() if alike not in self.parked)
            ready[:] = sorted(
                (unit.rank, unit.key) for unit in woken if unit.pods[0].namespace == namespace
            )
        heapq.heappush(ready, (first.rank, first.key))
        self._stirred.add(namespace)


def _with_share(rank: Rank, share: float) -> Rank:
    return rank[0], share, *rank[1:]
