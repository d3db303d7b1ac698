"""The scheduling queue holds the units that need nodes, and says which to try next.

Units with one equivalence key form a class. When the first of a class cannot be placed, the whole
class is parked, and costs nothing until it is requeued, however many units wait in it.

Different classes may still wait behind one *barrier*, such as a spread constraint. Only the first
of them listens for events, and the next is requeued once the barrier no longer stops that one.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.queue.ordering import Ordering, Standings
from podyard.scheduler.queue.turns import Entry, Head, Turns, replay_turns
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.values.events import Event
from podyard.scheduler.values.share_tree import Tenant
from podyard.scheduler.values.unschedulable import Unschedulable

# Outdated entries stay in a heap until it is twice as large as it need be, and this much more.
_SLACK = 16


@dataclass(slots=True)
class _Class:
    """The units of one equivalence class."""

    key: Hashable
    tenant: Tenant
    units: dict[str, Unit] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)  # by key
    heap: list[Entry] = field(default_factory=list)  # may hold outdated entries, but not on top
    why: Unschedulable | None = None  # it was last parked with this
    newcomers: set[str] = field(default_factory=set)  # the units that have joined since then
    events: tuple[Event, ...] = ()  # it listens for these while it is parked
    barrier: Hashable = None  # it was last parked behind this

    @property
    def first(self) -> Unit:
        return self.units[self.heap[0][-1]]

    def drop_outdated(self) -> None:
        heap, entries = self.heap, self.entries
        while heap and entries.get(heap[0][-1]) is not heap[0]:
            heapq.heappop(heap)
        if len(heap) > 2 * len(entries) + _SLACK:
            heap[:] = sorted(entries.values())


@dataclass(slots=True)
class _Barrier:
    """The classes that are parked behind one barrier."""

    first: _Class
    rest: list[Entry] = field(default_factory=list)  # a heap; some may be requeued or gone


class SchedulingQueue:
    """Units by equivalence class. Each class is either active or parked."""

    def __init__(self, ordering: Ordering) -> None:
        self.parked: dict[Hashable, _Class] = {}
        self.news: set[str] = set()  # the units whose reason has changed in more than its counts
        # The keys of the classes that have been parked, and have since gained or lost a unit.
        self.changed: dict[Hashable, None] = {}
        self._ordering = ordering
        self._classes: dict[Hashable, _Class] = {}
        self._class_of: dict[str, _Class] = {}  # by a unit's key
        self._listening: dict[Event, set[Hashable]] = {}  # parked classes, by event
        self._barriers: dict[Hashable, _Barrier] = {}
        # By tenant: a heap of the first unit of each active class, and of outdated entries.
        self._active: dict[Tenant, list[Entry]] = {}
        self._turns = Turns(self._head_of)
        self._standings: Standings | None = None
        self._stale_turns: set[Tenant] = set()

    def __len__(self) -> int:
        return len(self._class_of)

    def __iter__(self) -> Iterator[Unit]:
        return (class_.units[key] for key, class_ in self._class_of.items())

    def get(self, key: str) -> Unit | None:
        """Return the unit with this key, if it is in the queue."""
        class_ = self._class_of.get(key)
        return class_.units[key] if class_ else None

    def is_active(self, equivalence_key: Hashable) -> bool:
        """Return whether the class has units that are waiting to be tried."""
        return equivalence_key in self._classes and equivalence_key not in self.parked

    @property
    def active_classes(self) -> int:
        """Return how many classes are waiting to be tried."""
        return len(self._classes) - len(self.parked)

    def has_active(self) -> bool:
        """Return whether any class is waiting to be tried."""
        return len(self._classes) > len(self.parked)

    @property
    def has_one_tenant(self) -> bool:
        """Return whether the active units are all one tenant's, so that use changes no turn."""
        return len(self._active) == 1

    @property
    def has_listeners(self) -> bool:
        """Return whether any parked class waits for an event."""
        return bool(self._listening)

    def is_fresh_with_peers(self, key: str) -> bool:
        """Return whether the unit's class has other units, and has never been parked."""
        class_ = self._class_of[key]
        return len(class_.units) > 1 and not class_.why

    def why_parked(self, key: str) -> Unschedulable | None:
        """Return why the unit was last parked, or None if it has not been."""
        class_ = self._class_of.get(key)
        return class_.why if class_ and key not in class_.newcomers else None

    def firsts(self) -> list[Unit]:
        """Return the first unit of each class, parked or not, in no order."""
        return [class_.first for class_ in self._classes.values()]

    def units_of(self, equivalence_key: Hashable) -> Iterator[Unit]:
        """Yield the units of a class that has been parked, in order. The queue must not change."""
        class_ = self._classes.get(equivalence_key)
        if not (class_ and class_.why):
            return
        heap, frontier = class_.heap, [(class_.heap[0], 0)]
        while frontier:
            entry, at = heapq.heappop(frontier)
            if class_.entries.get(entry[-1]) is entry:
                yield class_.units[entry[-1]]
            for child in range(2 * at + 1, min(2 * at + 3, len(heap))):
                heapq.heappush(frontier, (heap[child], child))

    def in_order(self, units: Iterable[Unit] | None = None) -> Iterator[Unit]:
        """Yield the units in the order in which they would be tried, if each in its turn started.

        They are all that are queued now, unless some are given. It is safe to go on with this
        after the queue or the cluster has changed.
        """
        waiting: dict[Tenant, list[Entry]] = defaultdict(list)
        by_key: dict[str, Unit] = {}
        if units is None:
            for class_ in self._classes.values():
                waiting[class_.tenant] += class_.entries.values()
                by_key |= class_.units
        for unit in units or ():
            by_key[unit.key] = unit
            if known := self._class_of.get(unit.key):
                waiting[known.tenant].append(known.entries[unit.key])
            else:
                waiting[self._ordering.tenant(unit)].append((*self._ordering.rank(unit), unit.key))
        return replay_turns(self._ordering, waiting, by_key)

    def first(self) -> Unit | None:
        """Return the unit to try next. It stays first until it is removed, parked or passed."""
        if len(self._active) > 1 or len(self._stale_turns) > 1:
            return self._first_of_all_tenants()
        head = self._head_of(next(iter(self._active))) if self._active else None
        return head[1] if head else None

    def listeners(self, event: Event) -> int:
        """Return how many parked classes wait for the event."""
        return len(self._listening.get(event, ()))

    def add(self, unit: Unit) -> None:
        """Add the unit, in place of any that has its key."""
        key, equivalence_key = unit.key, unit.equivalence_key
        entry = *self._ordering.rank(unit), key
        if known := self._class_of.get(key):
            if known.key == equivalence_key and known.entries[key] == entry:
                known.units[key] = unit
                if known.heap[0][-1] == key:
                    self._stale_turns.add(known.tenant)
                    if known.why:
                        self.changed[known.key] = None
                return
            self.remove(key)
        class_ = self._classes.get(equivalence_key)
        if class_ is None:
            class_ = _Class(equivalence_key, self._ordering.tenant(unit))
            self._classes[equivalence_key] = class_
        # The units of a class share one copy of its key, which can be large.
        class_.units[key] = replace(unit, equivalence_key=class_.key)
        self._class_of[key] = class_
        class_.entries[key] = entry
        heapq.heappush(class_.heap, entry)
        if class_.why:
            class_.newcomers.add(key)
            self.changed[class_.key] = None
            self._unpark(equivalence_key)  # so that the newcomer's reasons are current
        if class_.heap[0] is entry or len(class_.newcomers) == 1:
            self._activate(class_)

    def remove(self, key: str) -> None:
        """Take the unit out of the queue, if it is there."""
        class_ = self._class_of.pop(key, None)
        if class_ is None:
            return
        was_first = class_.heap[0] is class_.entries.pop(key)
        del class_.units[key]
        class_.drop_outdated()
        self._stale_turns.add(class_.tenant)
        if class_.why:
            self.changed[class_.key] = None
            class_.newcomers.discard(key)
            self.news.discard(key)
            if class_.barrier is not None:
                self._leave_barrier(class_)
        if not class_.units:
            del self._classes[class_.key]
            self._unpark(class_.key)
            return
        if was_first and not (class_.why and class_.key in self.parked):
            self._activate(class_)

    def take_alike(self, key: str, most: int, is_alike: Callable[[Pod], bool]) -> list[Pod]:
        """Remove the first unit, and the lone pods of its class that follow it and pass the test.

        The queue must have one active tenant, and the class must never have been parked.
        """
        class_ = self._class_of[key]
        heap, units, entries = class_.heap, class_.units, class_.entries
        pods: list[Pod] = []
        active = self._active[class_.tenant]
        while active and active[0] is heap[0]:
            heapq.heappop(active)
        rival = self._head_of(class_.tenant)
        while heap and len(pods) < most and not (rival and rival[0] < heap[0]):
            key = heap[0][-1]
            if entries.get(key) is heap[0]:
                if not is_alike(pod := units[key].pods[0]):
                    break
                pods.append(pod)
                del units[key], entries[key], self._class_of[key]
            heapq.heappop(heap)
        class_.drop_outdated()
        if units:
            self._activate(class_)
        else:
            self._stale_turns.add(class_.tenant)
            del self._classes[class_.key]
        return pods

    def park(self, unit: Unit, why: Unschedulable, barrier: Hashable = None) -> None:
        """Park the unit's whole class until one of the events that `why` names."""
        class_ = self._class_of[unit.key]
        self._unpark(class_.key)
        if class_.barrier not in (None, barrier):
            self._leave_barrier(class_)
        if barrier is None or self._join_barrier(barrier, class_):
            class_.events = why.requeue_on
        for event in class_.events:
            self._listening.setdefault(event, set()).add(class_.key)
        self._stale_turns.add(class_.tenant)
        self.parked[class_.key] = class_
        same_causes = class_.why is not None and class_.why.gist == why.gist
        self.news.update(class_.newcomers if same_causes else class_.units)
        class_.newcomers.clear()
        class_.why = why

    def requeue_class(self, equivalence_key: Hashable) -> None:
        """Make the class active, if it is parked."""
        if class_ := self.parked.get(equivalence_key):
            self._unpark(equivalence_key)
            self._activate(class_)

    def requeue_for(self, events: Iterable[Event]) -> None:
        """Requeue the classes that listen for any of these events."""
        for event in self._listening.keys() & events:
            for equivalence_key in list(self._listening.get(event, ())):
                self.requeue_class(equivalence_key)

    def requeue_all(self) -> None:
        """Requeue every parked class."""
        for equivalence_key in list(self.parked):
            self.requeue_class(equivalence_key)

    def _first_of_all_tenants(self) -> Unit | None:
        moved = self._ordering.take_moved()
        if moved is None or self._standings is None:
            self._turns, self._standings = Turns(self._head_of), None
            self._standings = self._ordering.standings()
            moved = set(self._active)
        moved |= self._stale_turns
        for tenant in moved:
            self._turns.touch(tenant, waits=tenant in self._active)
        self._stale_turns.clear()
        return self._turns.first(self._standings)

    def _head_of(self, tenant: Tenant) -> Head | None:
        active = self._active.get(tenant)
        while active:
            entry = active[0]
            class_ = self._class_of.get(entry[-1])
            # A key is slow to hash, and a class with no `why` has never been parked.
            if (
                class_
                and class_.heap[0] is entry
                and not (class_.why and class_.key in self.parked)
            ):
                return entry, class_.units[entry[-1]]
            heapq.heappop(active)
        self._active.pop(tenant, None)
        return None

    def _activate(self, class_: _Class) -> None:
        tenant = class_.tenant
        active = self._active.setdefault(tenant, [])
        if len(active) > 2 * len(self._classes) + _SLACK:  # a standby never takes any off
            own = (each for each in self._classes.values() if each.tenant == tenant)
            active[:] = sorted(each.heap[0] for each in own if each.key not in self.parked)
        heapq.heappush(active, class_.heap[0])
        self._stale_turns.add(tenant)

    def _unpark(self, equivalence_key: Hashable) -> None:
        class_ = self.parked.pop(equivalence_key, None)
        if class_ is None:
            return
        events, class_.events = class_.events, ()
        for event in set(events):
            self._listening[event].remove(equivalence_key)
            if not self._listening[event]:
                del self._listening[event]

    def _join_barrier(self, barrier: Hashable, class_: _Class) -> bool:
        """Put the class behind the barrier, and return whether it is the first there."""
        class_.barrier = barrier
        behind = self._barriers.setdefault(barrier, _Barrier(class_))
        own = class_.heap[0]
        if own <= behind.first.heap[0]:
            behind.first = class_
            return True
        heapq.heappush(behind.rest, own)
        if len(behind.rest) > 2 * len(self._classes) + _SLACK:
            behind.rest = sorted({entry for entry in behind.rest if entry[-1] in self._class_of})
        return False

    def _leave_barrier(self, class_: _Class) -> None:
        """Requeue a class that has lost a unit or waits for something else, and the next one."""
        barrier, class_.barrier = class_.barrier, None
        if class_.units:
            self.requeue_class(class_.key)
        behind = self._barriers.get(barrier)
        if behind is None or behind.first is not class_:
            return
        while behind.rest:
            following = self._class_of.get(heapq.heappop(behind.rest)[-1])
            if following and following.barrier == barrier:
                behind.first = following
                self.requeue_class(following.key)
                return
        del self._barriers[barrier]
