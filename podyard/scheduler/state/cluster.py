"""Nodes, and who takes room on them: bound pods, and claims for pods that are not bound yet.

A pod takes room in at most one place. Use is kept by node name in exact integers, so a pod may be
seen before its node, and a node may go and come back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, Protocol, TypeVar

from podyard.model.meta import Value
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.state.image_index import ImageIndex
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.nominees import Nominees
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.preemption_history import History
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings

# The only nodes that a pod may use; or one that it takes if it can; or why it may use none.
PlannedNodes = tuple[str, ...] | str | Unschedulable

_OVERDUE_SECONDS = 60.0  # past the end of a grace period


class AllocationKind(StrEnum):
    BIND = "bind"
    VOLUMES = "volumes"  # to be bound once its volumes are
    NOMINATION = "nomination"  # to be bound once its victims have left
    PLACEHOLDER = "seat"  # kept for a missing member of a gang; its pod is a stand-in
    HOLD = "hold"  # for a guest, until kube-scheduler asks us to bind it
    ADMISSION = "admission"  # for a pod that a submitted Job is about to make


_UNSENT = AllocationKind.NOMINATION, AllocationKind.HOLD, AllocationKind.VOLUMES


class Allocation(Value, frozen=True):
    pod: Pod
    node: str
    kind: AllocationKind
    grants: tuple[Hashable, ...] = ()  # what rules have set aside for it besides room
    victims: tuple[Pod, ...] = ()  # of a nomination; some may be leaving already


class Index(Protocol):
    """A rule's own running count of occupants, bound or claiming."""

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """+1 as a pod comes and -1 as it goes. Read only what `counts_alike` compares."""


L = TypeVar("L", bound=Index)
T = TypeVar("T", bound=Hashable)


def counts_alike(one: Pod, other: Pod) -> bool:
    """Of two states of one pod, whose names and priority never change."""
    return (
        one.shape == other.shape
        and one.labels == other.labels
        and one.controller == other.controller
        and one.gang == other.gang
        and one.lifetime == other.lifetime
        and one.terminating == other.terminating
    )


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, Node] = {}
        self.bound: dict[str, Pod] = {}  # by UID; only those that hold room
        self.allocations: dict[str, Allocation] = {}  # by the pod's UID
        self.occupants: dict[str, dict[str, Pod]] = defaultdict(dict)  # bound or claiming, by node
        self.used: dict[str, dict[str, int]] = defaultdict(dict)
        self.images = ImageIndex()
        self.nominees = Nominees()
        # Whether a BIND claim is still kept from the binder. Whoever keeps such claims sets it.
        self.held_back: Callable[[Allocation], bool] = lambda allocation: False
        self.pending_eviction: set[str] = (
            set()
        )  # the UIDs of victims, until they are gone or spared
        self.preemptions = History()
        self.extender_pods: set[str] = set()  # the UIDs of kube-scheduler's pods that we look after
        self.planned_node_of: dict[str, PlannedNodes] = {}  # by UID, for pods of planned sets
        self.now = 0.0  # seconds since 1970, set by whoever drives the engine
        self.reservation: Reservation | None = None
        self.no_preemption: str | None = None  # why it is off
        if settings.preemption.victims == "none":
            self.no_preemption = "preemption.victims is none"
        # Topics: what has changed since the engine last woke the pods that wait for them.
        self.changed: set[Hashable] = set()
        self.store = ObjectStore(self.changed)
        self._grants: dict[type, Counter[Any]] = defaultdict(Counter)
        self._indexes: dict[Hashable, Any] = {}
        self._table: NodeTable | None = None

    @property
    def table(self) -> NodeTable:
        if self._table is None:
            self._table = NodeTable(self.nodes.values(), self.used)
        return self._table

    def looks_after(self, pod: Pod) -> bool:
        return pod.scheduler == self.settings.scheduler_name or pod.uid in self.extender_pods

    def index(self, kind: Callable[["Cluster"], L]) -> L:
        """The one ledger of this class. It costs nothing until it is first asked for."""
        index: L | None = self._indexes.get(kind)
        if index is None:
            index = kind(self)
            for node, pods in self.occupants.items():
                for pod in pods.values():
                    index.count(pod, node, +1)
            self._indexes[kind] = index
        return index

    def grants(self, kind: type[T]) -> Mapping[T, int]:
        """The things of this type that claims hold, and how many hold each. Its topic is `kind`."""
        return self._grants[kind]

    @contextmanager
    def trial(self) -> Iterator[None]:
        """For changes that are all undone before it ends, and so should wake no pod."""
        before = self.changed.copy()
        try:
            yield
        finally:
            self.changed &= before

    def set_node(self, node: Node) -> bool:
        """Whether anything that a rule reads has changed."""
        self.images.set(node.name, node.images)
        known = self.nodes.get(node.name)
        if known is not None and known.same_as(node):
            return False
        self.nodes[node.name] = node
        self._table = None
        return True

    def remove_node(self, name: str) -> None:
        self.images.set(name, ())
        if self.nodes.pop(name, None):
            self._table = None

    def add_bound(self, pod: Pod) -> None:
        """Count a bound pod, in place of its earlier state or its claim."""
        before = self.place_of(pod.uid)
        if before and before[1] == pod.node and counts_alike(before[0], pod):
            if allocation := self.allocations.pop(pod.uid, None):
                self._end(allocation)
            self.occupants[pod.node][pod.uid] = pod
        else:
            self.remove(pod.uid)
            self._count(pod, pod.node, +1)
        self.bound[pod.uid] = pod

    def allocate(
        self,
        pod: Pod,
        node: str,
        kind: AllocationKind,
        grants: tuple[Hashable, ...] = (),
        victims: tuple[Pod, ...] = (),
    ) -> Allocation:
        self.remove(pod.uid)
        return self._enter(Allocation(pod, node, kind, grants, victims))

    def nomination(self, uid: str) -> Allocation | None:
        allocation = self.allocations.get(uid)
        return allocation if allocation and allocation.kind is AllocationKind.NOMINATION else None

    def is_revocable(self, uid: str) -> bool:
        """Return whether the pod has a claim with no Binding out, which can simply be ended."""
        allocation = self.allocations.get(uid)
        return allocation is not None and (allocation.kind in _UNSENT or self.held_back(allocation))

    def is_overdue(self, pod: Pod) -> bool:
        """Return whether the pod has outstayed its grace period, and may never leave."""
        return pod.deletion_due is not None and self.now >= pod.deletion_due + _OVERDUE_SECONDS

    def is_leaving(self, pod: Pod) -> bool:
        """Return whether an occupant can be counted on to leave soon."""
        return (pod.terminating or pod.uid in self.pending_eviction) and not self.is_overdue(pod)

    @contextmanager
    def without(self, *uids: str) -> Iterator[None]:
        """Look at the cluster as it would be with these occupants gone."""
        allocations = [self.allocations[uid] for uid in set(uids) if uid in self.allocations]
        pods = [self.bound[uid] for uid in set(uids) if uid in self.bound]
        with self.trial():
            for uid in uids:
                self.remove(uid)
            try:
                yield
            finally:
                for allocation in allocations:
                    self._enter(allocation)
                for pod in pods:
                    self.add_bound(pod)

    @contextmanager
    def supposing(self, places: Iterable[tuple[Pod, str]]) -> Iterator[None]:
        """Look at the cluster as it would be with these pods, which take no room yet, on nodes."""
        with self.trial():
            allocations = [
                self._enter(Allocation(pod, node, AllocationKind.NOMINATION))
                for pod, node in places
            ]
            try:
                yield
            finally:
                for allocation in allocations:
                    self.remove(allocation.pod.uid)

    def remove(self, uid: str) -> None:
        """The one way that room is given back, a claim's or a bound pod's. Safe to repeat."""
        if allocation := self.allocations.pop(uid, None):
            self._count(allocation.pod, allocation.node, -1)
            self._end(allocation)
        elif pod := self.bound.pop(uid, None):
            self._count(pod, pod.node, -1)

    def place_of(self, uid: str) -> tuple[Pod, str] | None:
        """The pod as it is counted, and the node that it is counted on."""
        if allocation := self.allocations.get(uid):
            return allocation.pod, allocation.node
        if pod := self.bound.get(uid):
            return pod, pod.node
        return None

    def _enter(self, allocation: Allocation) -> Allocation:
        self.allocations[allocation.pod.uid] = allocation
        self._count(allocation.pod, allocation.node, +1)
        self._count_grants(allocation, +1)
        return allocation

    def _end(self, allocation: Allocation) -> None:
        if allocation.grants:
            self._count_grants(allocation, -1)
        if allocation.kind is AllocationKind.NOMINATION:
            self.changed.add(allocation.kind)

    def _count_grants(self, allocation: Allocation, sign: int) -> None:
        for thing in allocation.grants:
            held = self._grants[type(thing)]
            held[thing] += sign
            if not held[thing]:
                del held[thing]
            self.changed.add(type(thing))

    def _count(self, pod: Pod, node: str, sign: int) -> None:
        used, occupants = self.used[node], self.occupants[node]
        for resource, amount in pod.shape.requests:
            used[resource] = used.get(resource, 0) + sign * amount
        if sign > 0:
            occupants[pod.uid] = pod
        else:
            del occupants[pod.uid]
            if not occupants:
                del self.used[node], self.occupants[node]
        if self._table is not None:
            self._table.use_changed(node, pod.shape.requests)
        for index in self._indexes.values():
            index.count(pod, node, sign)
