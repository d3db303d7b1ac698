"""Nodes and their occupants, which are bound pods and allocations, and the way to undo changes.

A pod takes capacity in at most one place. Use is kept by node name in exact integers, so a pod may
be seen before its node, and a node may go and come back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.state.event_log import EventLog
from podyard.scheduler.state.image_index import ImageIndex
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.nominees import Nominees
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.preemption_history import PreemptionHistory
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Grant
from podyard.scheduler.values.events import GrantsChanged, NominationEnded
from podyard.scheduler.values.reservation import Forecast
from podyard.scheduler.values.share_tree import ShareTree
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings

# The only nodes that a pod may use; or one that it takes if it can; or why it may use none.
PlannedNodes = tuple[str, ...] | str | Unschedulable
# How a pod takes capacity: by an allocation, as a bound pod, or not at all.
Entry = Allocation | Pod | None
_Counter = Callable[[Pod, str, int], None]

T = TypeVar("T")

_MAX_DEPARTED = 5000
_MOST_PATCHES = 16  # with more changed nodes than this, a table is quicker built afresh
_OVERDUE_SECONDS = 60.0  # past the end of a grace period


def counts_alike(one: Pod, other: Pod) -> bool:
    """Return whether two states of one pod are the same to every index.

    A pod's names never change, so they are not compared.
    """
    return (
        one.shape == other.shape
        and one.labels == other.labels
        and one.controller == other.controller
        and one.gang == other.gang
        and one.priority == other.priority
        and one.workload == other.workload
        and one.lifetime == other.lifetime
        and one.terminating == other.terminating
    )


class Cluster:
    """All the state that filters and scores read."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.nodes: dict[str, Node] = {}
        self.bound: dict[str, Pod] = {}  # by UID; only those that take capacity
        self.allocations: dict[str, Allocation] = {}  # by the pod's UID
        self.occupants: dict[str, dict[str, Pod]] = defaultdict(dict)  # by node and UID
        self.used: dict[str, dict[str, int]] = defaultdict(dict)  # by node and resource
        # Nodes that have gone and may come back, by the resources that they offer and by name.
        self.departed: dict[frozenset[str], dict[str, Node]] = defaultdict(dict)
        self.images = ImageIndex()
        self.nominees = Nominees()
        self.pending_eviction: set[str] = set()  # victims' UIDs, until they are gone or spared
        self.preemptions = PreemptionHistory()
        self.extender_pods: set[str] = set()  # the UIDs of kube-scheduler's pods that we manage
        self.planned_node_of: dict[str, PlannedNodes] = {}  # by UID, for pods of planned sets
        self.now = 0.0  # seconds since 1970
        self.reservations = Reservations()
        self.forecast = Forecast()  # the latest, which may be a few seconds old
        self.no_deadlines: str | None = None  # why activeDeadlineSeconds cannot be written
        self.no_preemption: str | None = None  # why it is off
        if settings.preemption.victims == "none":
            self.no_preemption = "preemption.victims is none"
        self.emptied = False  # it stands for the cluster with all work ended, so no claim counts
        self.unbuilt = False  # an autoscaler could add its nodes, so no slice has their devices
        self.add_devices: Callable[[Node], Node] = lambda node: node  # to what a node offers
        self.limits_revision = 0  # it rises when a pod's topology limits must be looked up again
        self.events = EventLog()
        self.store = ObjectStore(self.events)
        self._grants: dict[type, Counter[Any]] = defaultdict(Counter)
        self._indexes: dict[Callable[[Cluster], Any], Any] = {}
        self._counters: list[_Counter] = []
        self._bulk_counters: dict[_Counter, Callable[[Sequence[Pod], str], None]] = {}
        self._subscribers: list[Callable[[str, Entry], None]] = []
        self._table: NodeTable | None = None
        self._unpatched: set[str] = set()  # the nodes that have changed since it was last read
        self._undo: list[tuple[str, Entry]] = []  # each pod's UID and its entry before a step
        self._depth = 0  # how many transactions are open

    @property
    def table(self) -> NodeTable:
        """Return the nodes as columns. There is a new table after any node changes."""
        if self._table is None:
            self._table = NodeTable(self.nodes.values(), self.used)
        while self._unpatched:
            name = self._unpatched.pop()
            self._table = self._table.patched(name, self.nodes.get(name))
        return self._table

    @cached_property
    def share_tree(self) -> ShareTree:
        """Return the shares that the settings describe. A reload replaces it."""
        return ShareTree(self.settings)

    def reload(self, settings: Settings) -> None:
        """Go by other settings, which differ only in those that can be reloaded."""
        self.settings, self.share_tree = settings, ShareTree(settings)

    def with_bounded_priority(self, pod: Pod) -> Pod:
        """Return the pod with no higher a priority than its share allows, if it is ours."""
        if not (self.share_tree.has_max_priority and self.looks_after(pod)):
            return pod
        most = self.share_tree.share_of(pod).max_priority
        return pod if most is None or pod.priority <= most else replace(pod, priority=most)

    def index(self, kind: Callable[["Cluster"], T]) -> T:
        """Return the cluster's one instance of this class, which is built on first use.

        If it has a method `count(pod, node, sign)`, that is called with +1 for each occupant that
        comes and -1 for each that goes, in transactions too. It may read only those fields of the
        pod that `counts_alike` compares. In `put_all`, a method `count_all` may stand in for it.
        """
        try:
            index: T = self._indexes[kind]
        except KeyError:
            index = kind(self)
            if count := getattr(index, "count", None):
                for node, pods in self.occupants.items():
                    for pod in pods.values():
                        count(pod, node, +1)
                self._counters.append(count)
                if count_all := getattr(index, "count_all", None):
                    self._bulk_counters[count] = count_all
            self._indexes[kind] = index
        return index

    def copy_occupants(
        self, other: "Cluster", is_wanted: Callable[[Pod], bool]
    ) -> Steps[list[Pod]]:
        """Fill this empty cluster with the wanted ones of the pods that another has bound now.

        An index that has a method `copy_from(index)` is copied at once. The others count the pods
        in the steps that are returned, before the last of which nothing else may be done. The
        steps return the bound pods that were not wanted.
        """
        allocated = set(other.allocations)
        occupants = {node: pods.copy() for node, pods in other.occupants.items()}
        counting = []
        for kind, theirs in list(other._indexes.items()):
            if hasattr(theirs, "copy_from"):
                self.index(kind).copy_from(theirs)
            elif hasattr(theirs, "count"):
                counting.append(self.index(kind).count)
        self.occupants.update(occupants)
        self.used.update((node, used.copy()) for node, used in other.used.items())
        self._table, self._counters = None, [c for c in self._counters if c not in counting]

        def count_pods() -> Steps[list[Pod]]:
            unwanted = []
            for node, pods in occupants.items():
                for uid, pod in list(pods.items()):
                    if uid not in allocated and is_wanted(pod):
                        self.bound[uid] = pod
                        for count in counting:
                            count(pod, node, +1)
                    else:
                        self._count(pod, node, -1)
                        unwanted += [] if uid in allocated else [pod]
                yield
            self._counters += counting
            return unwanted

        return count_pods()

    def subscribe(self, call: Callable[[str, Entry], None]) -> None:
        """Call `call(uid, entry before)` after each lasting change to how a pod takes capacity.

        Steps that are rolled back are never reported. The callback must not change the cluster.
        """
        self._subscribers.append(call)

    def begin(self) -> "Transaction":
        """Return a transaction, for use in a `with` statement."""
        return Transaction(self)

    def looks_after(self, pod: Pod) -> bool:
        """Return whether podyard manages the pod, as its scheduler or as the extender."""
        return pod.scheduler == self.settings.scheduler_name or pod.uid in self.extender_pods

    def grants(self, kind: type[T]) -> Mapping[T, int]:
        """Return the grants of this type, each with how many allocations have it."""
        return self._grants[kind]

    def entry(self, uid: str) -> Entry:
        """Return the pod's allocation, or the pod if it is bound, or None."""
        return self.allocations.get(uid) or self.bound.get(uid)

    def place_of(self, uid: str) -> tuple[Pod, str] | None:
        """Return the pod as it is counted, and the node that it is counted on."""
        if allocation := self.allocations.get(uid):
            return allocation.pod, allocation.node
        if pod := self.bound.get(uid):
            return pod, pod.node
        return None

    def nomination(self, uid: str) -> Allocation | None:
        """Return the pod's allocation if it is a nomination."""
        allocation = self.allocations.get(uid)
        return allocation if allocation and allocation.kind is AllocationKind.NOMINATION else None

    def nominations(self) -> list[Allocation]:
        """Return all the allocations that are nominations."""
        return [a for a in self.allocations.values() if a.kind is AllocationKind.NOMINATION]

    def is_revocable(self, uid: str) -> bool:
        """Return whether the pod has an allocation with no Binding out."""
        allocation = self.allocations.get(uid)
        return allocation is not None and allocation.is_revocable

    def is_overdue(self, pod: Pod) -> bool:
        """Return whether the pod has outstayed its grace period, and may never leave."""
        return pod.deletion_due is not None and self.now >= pod.deletion_due + _OVERDUE_SECONDS

    def is_leaving(self, pod: Pod) -> bool:
        """Return whether an occupant can be counted on to leave soon."""
        return (pod.terminating or pod.uid in self.pending_eviction) and not self.is_overdue(pod)

    def set_node(self, node: Node) -> bool:
        """Add or update the node, and return whether anything that a filter reads has changed."""
        self.images.set(node.name, node.images)
        node, known = self.add_devices(node), self.nodes.get(node.name)
        if known is not None and known.same_as(node):
            return False
        self.nodes[node.name] = node
        self._node_changed(node.name)
        return True

    def _node_changed(self, name: str) -> None:
        self._unpatched.add(name)
        if self._table is None or len(self._unpatched) > _MOST_PATCHES:
            self._table = None
            self._unpatched.clear()

    def remove_node(self, name: str) -> None:
        """Take the node out of use. Its occupants stay until they are removed too."""
        self.images.set(name, ())
        if node := self.nodes.pop(name, None):
            self._node_changed(name)
            alike = self.departed[frozenset(node.allocatable)]
            alike.pop(name, None)  # so that it is entered last
            alike[name] = replace(node, images=())
            if sum(map(len, self.departed.values())) > _MAX_DEPARTED:
                commonest = max(self.departed.values(), key=len)  # so churn spares a rare kind
                del commonest[next(iter(commonest))]

    def add_bound(self, pod: Pod) -> None:
        """Count a bound pod, in place of its earlier state or its allocation."""
        before = self.place_of(pod.uid)
        if self._depth or not (before and before[1] == pod.node and counts_alike(before[0], pod)):
            self._change(pod.uid, pod)
            return
        self.bound[pod.uid] = self.occupants[pod.node][pod.uid] = pod
        if allocation := self.allocations.pop(pod.uid, None):
            self._end(allocation)
            for call in self._subscribers:
                call(pod.uid, allocation)

    def allocate(
        self,
        pod: Pod,
        node: str,
        kind: AllocationKind = AllocationKind.BIND,
        grants: tuple[Grant, ...] = (),
        victims: tuple[Pod, ...] = (),
        backfills: bool = False,
    ) -> Allocation:
        """Give the pod capacity on the node, in place of any that it has. No filter is asked."""
        # kube-scheduler binds an extender pod's volumes itself, before it asks us to bind the pod.
        volumes_bound = pod.uid in self.extender_pods
        allocation = Allocation(pod, node, kind, grants, victims, volumes_bound, False, backfills)
        self._change(pod.uid, allocation)
        return allocation

    def put(self, allocation: Allocation) -> Allocation:
        """Make this its pod's allocation, and return it."""
        self._change(allocation.pod.uid, allocation)
        return allocation

    def set_awaits_gang(self, uid: str, awaits: bool) -> Allocation:
        """Mark an allocation that is to be bound. No index or copy reads that, so none hears."""
        self.allocations[uid] = replace(self.allocations[uid], awaits_gang=awaits)
        return self.allocations[uid]

    def put_all(self, allocations: Sequence[Allocation]) -> None:
        """Do as `put` does for new allocations of equivalent pods on one node, with no grants.

        No transaction may be open.
        """
        pods, node = [each.pod for each in allocations], allocations[0].node
        occupants, used, requests = self.occupants[node], self.used[node], pods[0].shape.requests
        for pod, allocation in zip(pods, allocations, strict=True):
            occupants[pod.uid], self.allocations[pod.uid] = pod, allocation
        for resource, amount in requests:
            used[resource] = used.get(resource, 0) + len(pods) * amount
        self.table.use_changed(node, requests)
        for count in self._counters:
            if count_all := self._bulk_counters.get(count):
                count_all(pods, node)
            else:
                for pod in pods:
                    count(pod, node, +1)
        for call in self._subscribers:
            for pod in pods:
                call(pod.uid, None)

    def remove(self, uid: str) -> None:
        """Free the capacity of the pod's allocation, or of the bound pod, if it takes any."""
        if uid in self.allocations or uid in self.bound:
            self._change(uid, None)

    def _change(self, uid: str, entry: Entry) -> None:
        before = self._swap(uid, entry)
        if self._depth:
            self._undo.append((uid, before))
        else:
            for call in self._subscribers:
                call(uid, before)

    def _swap(self, uid: str, entry: Entry) -> Entry:
        """Make this the pod's entry, and return the one that it had."""
        before: Entry
        if before := self.allocations.pop(uid, None):
            self._count(before.pod, before.node, -1)
            self._end(before)
        elif before := self.bound.pop(uid, None):
            self._count(before, before.node, -1)
        if type(entry) is Allocation:
            self.allocations[uid] = entry
            self._count(entry.pod, entry.node, +1)
            if entry.grants:
                self._count_grants(entry, +1)
        elif isinstance(entry, Pod):
            self._count(entry, entry.node, +1)
            self.bound[uid] = entry
        return before

    def _end(self, allocation: Allocation) -> None:
        if allocation.grants:
            self._count_grants(allocation, -1)
        if allocation.kind is AllocationKind.NOMINATION:
            self.events.emit(NominationEnded())

    def _count_grants(self, allocation: Allocation, sign: int) -> None:
        for grant in allocation.grants:
            counts = self._grants[type(grant)]
            counts[grant] += sign
            if not counts[grant]:
                del counts[grant]
            self.events.emit(GrantsChanged(type(grant)))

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
        for count in self._counters:
            count(pod, node, sign)


class Savepoint(NamedTuple):
    """A point in a transaction to which it can be rolled back."""

    steps: int
    events: int


class Transaction:
    """Changes to the cluster's occupants that are rolled back unless they are committed.

    Indexes follow every step, so the filters see it at once. Events and subscribers hear only of
    what is committed. Every step belongs to the innermost open transaction, even if it is made
    directly on the cluster, and what an inner one commits is still undone with the outer one.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.allocate = cluster.allocate
        self._removed: dict[str, Entry] = {}

    def __enter__(self) -> Self:
        self.cluster._depth += 1
        self._committed = self.savepoint()
        return self

    def __exit__(self, *_: object) -> None:
        cluster = self.cluster
        try:
            self.rollback()
        finally:
            cluster._depth -= 1
        if not cluster._depth and cluster._undo:
            steps, cluster._undo = cluster._undo, []
            for uid, before in dict(reversed(steps)).items():  # each pod's earliest entry
                if cluster.entry(uid) is not before:
                    for call in cluster._subscribers:
                        call(uid, before)

    def remove(self, *uids: str) -> None:
        """Take these pods off their nodes, whether they are bound or allocated."""
        for uid in uids:
            if entry := self.cluster.entry(uid):
                self._removed[uid] = entry
                self.cluster._change(uid, None)

    def restore(self, *uids: str) -> None:
        """Put back pods that `remove` took, in any order. This is a step like any other."""
        for uid in uids:
            if entry := self._removed.get(uid):
                self.cluster._change(uid, entry)

    def savepoint(self) -> Savepoint:
        """Return the present point, for `rollback`."""
        return Savepoint(len(self.cluster._undo), len(self.cluster.events))

    def rollback(self, to: Savepoint | None = None) -> None:
        """Undo the steps and the events since the savepoint, or else all that are uncommitted."""
        cluster, (steps, events) = self.cluster, to or self._committed
        while len(cluster._undo) > steps:
            cluster._swap(*cluster._undo.pop())
        cluster.events.truncate(events)

    def commit(self) -> None:
        """Keep the steps so far. Subscribers hear of them when the outermost transaction ends."""
        self._committed = self.savepoint()
