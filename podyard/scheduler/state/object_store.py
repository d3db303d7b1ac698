"""The objects besides pods and nodes that filters read, by type and name."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from podyard.model.job import Job
from podyard.scheduler.state.event_log import EventLog
from podyard.scheduler.values.events import KindChanged, ObjectChanged


class Stored(Protocol):
    """A frozen msgspec struct. If it has no `namespace` field, it belongs to the whole cluster."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> int: ...


T = TypeVar("T", bound=Stored)
Index = TypeVar("Index")


class ObjectStore:
    """The latest state of each object. A change emits events and calls the type's followers."""

    def __init__(self, events: EventLog) -> None:
        self.changes = 0  # the revision of all types but Jobs, whose counts change all the time
        self._events = events
        self._objects: dict[type, dict[tuple[str, str], Any]] = defaultdict(dict)
        self._revisions: dict[type, int] = defaultdict(int)
        self._followers: dict[type, list[Callable[[Any, Any], None]]] = defaultdict(list)
        self._indexes: dict[Callable[..., Any], Any] = {}

    def index(self, kind: Callable[["ObjectStore"], Index]) -> Index:
        """Return the store's one instance of this class, which is built on first use."""
        if kind not in self._indexes:
            self._indexes[kind] = kind(self)
        index: Index = self._indexes[kind]
        return index

    def __iter__(self) -> Iterator[Stored]:
        return (item for objects in self._objects.values() for item in objects.values())

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        """Return the object, or None if there is none."""
        return self._objects[kind].get((namespace, name))

    def all(self, kind: type[T]) -> Mapping[tuple[str, str], T]:
        """Return the objects of this type, by namespace and name."""
        return self._objects[kind]

    def revision(self, *kinds: type) -> int:
        """Return a number that rises when such an object changes in more than its version."""
        return sum(map(self._revisions.__getitem__, kinds))

    def follow(self, kind: type[T], call: Callable[[T | None, T | None], None]) -> None:
        """Call `call(old, new)` for each object of this type now, and then for each change."""
        self._followers[kind].append(call)
        for item in self._objects[kind].values():
            call(None, item)

    def put(self, item: Stored) -> None:
        """Add or update the object."""
        objects, key = self._objects[type(item)], _key(item)
        known, objects[key] = objects.get(key), item
        if known is None or replace(known, version=item.version) != item:
            self._announce(item, known, item)

    def remove(self, item: Stored) -> None:
        """Remove the object, if it is there."""
        if known := self._objects[type(item)].pop(_key(item), None):
            self._announce(item, known, None)

    def _announce(self, item: Stored, old: Stored | None, new: Stored | None) -> None:
        kind, (namespace, name) = type(item), _key(item)
        self._revisions[kind] += 1
        self.changes += kind is not Job
        self._events.emit(KindChanged(kind))
        self._events.emit(ObjectChanged(kind, name, namespace))
        for call in self._followers[kind]:
            call(old, new)


def _key(item: Stored) -> tuple[str, str]:
    return getattr(item, "namespace", ""), item.name
