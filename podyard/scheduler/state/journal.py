"""A cluster's state as a series of changes, from which another process keeps a copy of it.

The copy judges a pod as the original would. While nobody reads the journal it costs one set entry
for each pod that comes or goes, and past a limit nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

import msgspec
from msgspec.structs import replace

from podyard.model.gang import PodGroup
from podyard.model.kinds import DEVICE_CLASSES, JOBS, NODES, PLACEMENT_KINDS, PODS
from podyard.model.meta import Value
from podyard.model.node import Node, NodeAnnotations
from podyard.model.pod import Pod
from podyard.model.shape import shared
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster
from podyard.scheduler.state.volumes.plan import VolumeGrant
from podyard.scheduler.values.reservation import Reservation

STORED: dict[str, type] = {
    kind.name: get_type_hints(kind.decode)["return"]
    for kind in (*PLACEMENT_KINDS, JOBS, DEVICE_CLASSES)
    if kind not in (NODES, PODS)
} | {"NodeAnnotations": NodeAnnotations, "PodGroup": PodGroup}
_PER_PAGE = 2000
_SLACK = 20_000  # changes that a journal may hold beyond twice the size of the state


class Held(Value, frozen=True):
    pod: Pod
    node: str
    kind: AllocationKind
    steps: tuple[VolumeGrant, ...]


class Page(Value, frozen=True, omit_defaults=True):
    nodes: tuple[Node, ...] = ()
    nodes_gone: tuple[str, ...] = ()
    bound: tuple[Pod, ...] = ()
    allocations: tuple[Held, ...] = ()
    left: tuple[str, ...] = ()  # UIDs
    nominees: tuple[Pod, ...] = ()  # other schedulers'
    nominees_gone: tuple[str, ...] = ()
    stored: tuple[tuple[str, Any], ...] = ()  # each with its kind's name
    stored_gone: tuple[tuple[str, Any], ...] = ()
    reservations: tuple[Reservation | None, ...] = ()  # one, if the reservation has changed


class Journal:
    """A ledger of the original."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._room = 0  # for more changes, before it is cheaper to begin again
        self._moved: set[str] = set()
        self._nodes: dict[str, Node] = {}  # this and the next four: as they were last written
        self._claims: dict[str, Allocation] = {}
        self._nominees: dict[str, Pod] = {}
        self._reservation: Reservation | None = None
        self._stored: dict[str, tuple[int, Mapping[Any, Any]]] = {}

    @property
    def open(self) -> bool:
        """If not, `begin` must come before `changes`."""
        return len(self._moved) < self._room

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if self.open:
            self._moved.add(pod.uid)

    def begin(self) -> list[Page]:
        """The whole state, for a copy that starts empty."""
        cluster = self._cluster
        self._nodes, self._claims, self._reservation, self._stored = {}, {}, None, {}
        self._nominees = {}
        self._moved = {*cluster.bound, *cluster.allocations}
        self._room = 3 * (len(self._moved) + len(cluster.nodes)) + _SLACK
        pages = self.changes()
        self._room = max(self._room, _SLACK)
        return pages or [Page()]

    def changes(self) -> list[Page]:
        """Since the last call. The pages are immutable, so another thread may encode them."""
        cluster, moved = self._cluster, self._moved
        # A claim can become a bound pod, or another kind of claim, without being counted again.
        moved.update(
            uid for uid, old in self._claims.items() if cluster.allocations.get(uid) is not old
        )
        fields: dict[str, list[Any]] = {
            "nodes": [replace(n, images=()) for n in _new(cluster.nodes, self._nodes)],
            "nodes_gone": list(self._nodes.keys() - cluster.nodes.keys()),
            "bound": [cluster.bound[uid] for uid in moved if uid in cluster.bound],
            "allocations": [
                _held(cluster.allocations[uid]) for uid in moved if uid in cluster.allocations
            ],
            "left": [u for u in moved if u not in cluster.bound and u not in cluster.allocations],
            "nominees": list(_new(cluster.nominees.pods, self._nominees)),
            "nominees_gone": list(self._nominees.keys() - cluster.nominees.pods.keys()),
            "reservations": [cluster.reservation]
            if cluster.reservation is not self._reservation
            else [],
            **self._stored_changes(),
        }
        self._reservation, self._nominees = cluster.reservation, cluster.nominees.pods.copy()
        self._nodes, self._claims, self._moved = (
            cluster.nodes.copy(),
            cluster.allocations.copy(),
            set(),
        )
        self._room -= sum(map(len, fields.values()))
        return [
            Page(**{name: tuple(items[at : at + _PER_PAGE]) for name, items in fields.items()})
            for at in range(0, max(map(len, fields.values())), _PER_PAGE)
        ]

    def _stored_changes(self) -> dict[str, list[Any]]:
        store, stored, gone = self._cluster.store, [], []
        for name, kind in STORED.items():
            revision, before = self._stored.get(name, (0, {}))
            if revision != store.revision(kind):
                now: Mapping[Any, Any] = store.all(kind)
                stored += [(name, item) for item in _new(now, before)]
                gone += [(name, before[key]) for key in before.keys() - now.keys()]
                self._stored[name] = store.revision(kind), dict(now)
        return {"stored": stored, "stored_gone": gone}


def replay(copy: Cluster, page: Page) -> None:
    for node in page.nodes:
        copy.set_node(node)
    for name in page.nodes_gone:
        copy.remove_node(name)
    for pod in page.bound:
        copy.add_bound(replace(pod, shape=shared(pod.shape)))
    for held in page.allocations:
        copy.allocate(held.pod, held.node, held.kind, held.steps)
    for uid in page.left:
        copy.remove(uid)
    for pod in page.nominees:
        copy.nominees.put(pod)
    for uid in page.nominees_gone:
        copy.nominees.remove(uid)
    for name, item in page.stored:
        copy.store.put(msgspec.convert(item, STORED[name]))
    for name, item in page.stored_gone:
        copy.store.remove(msgspec.convert(item, STORED[name]))
    for reservation in page.reservations:
        copy.reservation = reservation
    copy.changed.clear()  # nothing waits in a copy


def _new(now: Mapping[Any, Any], before: Mapping[Any, Any]) -> Iterator[Any]:
    return (item for key, item in now.items() if before.get(key) is not item)


def _held(allocation: Allocation) -> Held:
    steps = tuple(thing for thing in allocation.grants if isinstance(thing, VolumeGrant))
    return Held(allocation.pod, allocation.node, allocation.kind, steps)
