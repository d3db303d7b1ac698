"""What a filter is, and how several are run together. Nothing here changes state."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from itertools import compress

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.limits import Limit
from podyard.scheduler.values.allocation import Grant
from podyard.scheduler.values.events import Event
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable


class Flags(Flag):
    """Properties of a filter, from which callers derive the subsets that they need."""

    NONE = 0
    # It says which nodes are meant for the pod, by their labels and taints alone.
    SELECTS_NODES = auto()
    # Its rejections depend only on the nodes, the settings and the pod's kind, and are cached.
    STATIC = auto()
    # It is the test of what is free, which search/candidates.py keeps up to date by rows.
    CAPACITY = auto()
    # Placing one pod may lift its rejection of a node for another.
    LIFTED_BY_PEERS = auto()
    # One more pod on a node may make it reject that node, by more than the capacity taken.
    CONFLICTS_WITH_PEERS = auto()
    # It may reject a node even in an empty cluster, and later accept it.
    TRANSIENT = auto()
    # The extender does not apply it. kube-scheduler binds volumes, allocates devices and knows the
    # feature gates, and spread and affinity turn on its choices that we have yet to hear of.
    LEFT_TO_KUBE_SCHEDULER = auto()


@dataclass(frozen=True, eq=False)
class Filter:
    """One hard constraint on where a pod may go. Each of its functions is optional."""

    name: str
    flags: Flags = Flags.NONE
    # Return why the pod can go to no node at all, or None.
    pre_filter: Callable[[Cluster, Pod, Scope], Unschedulable | None] | None = None
    # Return the nodes that cannot take the pod, by cause.
    rejections: Callable[[Cluster, Pod, Scope], Sequence[Rejection]] | None = None
    # Return the same as limits on topology domains, which a run can follow from pod to pod.
    limits: Callable[[Cluster, Pod], list[Limit]] | None = None
    # Return what it reads of the pod besides its namespace, shape, priority and gates.
    key: Callable[[Cluster, Pod, Scope], Hashable] | None = None
    # Return what the pod needs on this node besides capacity.
    assume: Callable[[Cluster, Pod, str, Scope], tuple[Grant, ...]] | None = None
    # Return something false if it has nothing to say of the pod, and so can be skipped. This may
    # depend on the settings, the nodes and the pod's kind, as state/by_kind.py defines it.
    applies: Callable[[Cluster, Pod], object] | None = None


class FilterChain:
    """Filters in the order in which they are run. Derive a subset once, not for each pod."""

    def __init__(self, *filters: Filter) -> None:
        self._filters = filters
        self._pre_filters = [each.pre_filter for each in filters if each.pre_filter]
        self._rejections = [each.rejections for each in filters if each.rejections]
        self._keys = [each.key for each in filters if each.key]
        self._assumes = [each.assume for each in filters if each.assume]
        self._narrowed: dict[tuple[bool, ...], FilterChain] = {}

    def __iter__(self) -> Iterator[Filter]:
        return iter(self._filters)

    def having(self, flags: Flags) -> "FilterChain":
        """Return the filters that have any of the flags."""
        return FilterChain(*(each for each in self if each.flags & flags))

    def lacking(self, flags: Flags) -> "FilterChain":
        """Return the filters that have none of the flags."""
        return FilterChain(*(each for each in self if not each.flags & flags))

    def applying_to(self, cluster: Cluster, pod: Pod) -> "FilterChain":
        """Return the filters that apply to the pod. They judge it as all of them would."""
        kept = tuple([not each.applies or bool(each.applies(cluster, pod)) for each in self])
        if kept not in self._narrowed:
            self._narrowed[kept] = FilterChain(*compress(self, kept))
        return self._narrowed[kept]

    @cached_property
    def static(self) -> "FilterChain":
        """Return the filters whose rejections are cached for each kind of pod."""
        return self.having(Flags.STATIC)

    @cached_property
    def dynamic(self) -> "FilterChain":
        """Return the filters that are run for every pod."""
        return self.lacking(Flags.STATIC | Flags.CAPACITY)

    def without(self, *filters: Filter) -> "FilterChain":
        """Return all the filters but these."""
        return FilterChain(*(each for each in self if each not in filters))

    def replacing(self, old: Filter, new: Filter) -> "FilterChain":
        """Return the same filters, with `new` in the place of `old`."""
        return FilterChain(*(new if each is old else each for each in self))

    def pre_filter(
        self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE
    ) -> Unschedulable | None:
        """Return the first pre-filter's reason why the pod can go nowhere, or None."""
        for pre_filter in self._pre_filters:
            if unschedulable := pre_filter(cluster, pod, scope):
                return unschedulable
        return None

    def by_filter(
        self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE
    ) -> Iterator[Sequence[Rejection]]:
        """Yield each filter's rejections, in order."""
        return (rejections(cluster, pod, scope) for rejections in self._rejections)

    def rejections(
        self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE
    ) -> list[Rejection]:
        """Return every filter's rejections. A node may be in several."""
        found: list[Rejection] = []
        for rejections in self._rejections:
            found += rejections(cluster, pod, scope)
        return found

    def rejected_nodes(self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Mask:
        """Return the nodes that any filter rejects. Pre-filters are not run."""
        rejected = np.zeros(len(cluster.table), dtype=np.bool_)
        for rejections in self._rejections:
            for rejection in rejections(cluster, pod, scope):
                rejected |= rejection.nodes
        return rejected

    def limits(self, cluster: Cluster, pod: Pod) -> list[Limit] | None:
        """Return the dynamic filters' limits, or None if one rejects nodes in another way."""
        found = []
        for each in self.dynamic:
            if each.limits:
                found += each.limits(cluster, pod)
            elif each.rejections and each.rejections(cluster, pod, DEFAULT_SCOPE):
                return None
        return found

    def allows(self, cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE) -> bool:
        """Return whether the node exists and no filter rejects it. Pre-filters are not run."""
        row = cluster.table.row_of.get(node)
        if row is None:
            return False
        for rejections in self._rejections:
            for rejection in rejections(cluster, pod, scope):
                if rejection.nodes[row]:
                    return False
        return True

    def events(self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> tuple[Event, ...]:
        """Return the events that could lift any rejection of any node."""
        rejections = self.rejections(cluster, pod, scope)
        return tuple({event for rejection in rejections for event in rejection.requeue_on})

    def equivalence_key(self, cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Hashable:
        """Return a key that is equal for pods that the same nodes reject, for the same causes."""
        keys = [key(cluster, pod, scope) for key in self._keys]
        rights = pod.scheduler, pod.priority, pod.may_preempt
        return pod.namespace, pod.shape, rights, pod.gates, *keys

    def assume(
        self, cluster: Cluster, pod: Pod, node: str, scope: Scope = DEFAULT_SCOPE
    ) -> tuple[Grant, ...]:
        """Return the grants that all the filters need for the pod on this node."""
        grants: tuple[Grant, ...] = ()
        for assume in self._assumes:
            grants += assume(cluster, pod, node, scope)
        return grants
