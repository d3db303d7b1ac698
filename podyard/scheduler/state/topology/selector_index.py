"""How many occupants match a selector, and where.

Occupants are indexed by the label keys that selectors ask for, so a new selector visits only the
pods with one of its labels, and a pod that comes or goes visits only the selectors for its own.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from podyard.model.meta import Pairs, Value
from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.label_keys import LabelKeys
from podyard.scheduler.state.object_store import ObjectStore
from podyard.scheduler.state.topology.domain_counts import DomainCounts
from podyard.scheduler.state.topology.terms import PodFilter
from podyard.scheduler.values.events import Event, KindChanged, PodMoved

# A label that pods may have, or None for any pod.
Anchor = tuple[str, str] | None

_ANY_POD_MOVED = PodMoved(None)
_MAX_SELECTIONS = 20_000  # above what one pod or gang uses, or each pass would evict its own
_MAX_PER_ANCHOR = 512  # each is tested whenever a pod with that label comes or goes


class Selection(Value, frozen=True, cache_hash=True):
    """A set of pods to be counted."""

    filters: tuple[PodFilter, ...]  # a pod must match them all
    terminating: bool = True  # whether such pods count

    def matches(self, pod: Pod, store: ObjectStore) -> bool:
        """Return whether the pod is in the set."""
        for pods in self.filters:
            if not pods.matches(pod, store):
                return False
        return self.terminating or not pod.terminating


class Counted(NamedTuple):
    """Where the occupants of a selection are, and the events that could change that."""

    counts: DomainCounts
    anchors: tuple[Anchor, ...]  # every pod that matches has one of these
    events: tuple[Event, ...]  # of the changes that could alter the counts
    matches: Callable[[Pod], bool]


class SelectorIndex:
    """An index of the selections that were asked for lately."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._holders: dict[str, dict[str, dict[str, str]]] = {}  # key, value, UID: node
        self._counted: OrderedDict[Selection, Counted] = OrderedDict()
        self._listeners: dict[Anchor, dict[Selection, DomainCounts]] = defaultdict(dict)
        self._label_keys = LabelKeys(lambda: (pod for pod, _ in self._pods_with(None)))
        cluster.store.follow(Namespace, self._namespace_changed)

    def of(self, selection: Selection) -> Counted:
        """Return the selection's counts, which are kept up to date from now on."""
        if counted := self._counted.get(selection):
            self._counted.move_to_end(selection)
            return counted
        if len(self._counted) >= _MAX_SELECTIONS:
            self._drop(next(iter(self._counted)))
        anchors, counts = self._rarest_anchors(selection), DomainCounts()
        for anchor in anchors:
            if len(self._listeners[anchor]) >= _MAX_PER_ANCHOR:
                self._drop(next(iter(self._listeners[anchor])))
            self._listeners[anchor][selection] = counts
            for pod, node in self._pods_with(anchor):
                if selection.matches(pod, self._cluster.store):
                    counts.add(node, +1)
        events: list[Event] = [PodMoved(anchor) for anchor in anchors]
        if _reads_namespaces(selection):
            events.append(KindChanged(Namespace))
        matches = partial(selection.matches, store=self._cluster.store)
        counted = self._counted[selection] = Counted(counts, anchors, tuple(events), matches)
        return counted

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a pod that comes or goes in each selection that it matches."""
        if sign > 0:
            self._label_keys.add(pod)
        self._cluster.events.emit(_ANY_POD_MOVED)
        if None in self._listeners:
            self._count_under(None, pod, node, sign)
        for key, value in pod.labels.items():
            holders = self._holders.get(key)
            if holders is None:
                continue
            if sign > 0:
                holders.setdefault(value, {})[pod.uid] = node
            else:
                del holders[value][pod.uid]
                if not holders[value]:
                    del holders[value]
            self._cluster.events.emit(PodMoved((key, value)))
            self._count_under((key, value), pod, node, sign)

    def _count_under(self, anchor: Anchor, pod: Pod, node: str, sign: int) -> None:
        if listeners := self._listeners.get(anchor):
            for selection, counts in listeners.items():
                if selection.matches(pod, self._cluster.store):
                    counts.add(node, sign)

    def _rarest_anchors(self, selection: Selection) -> tuple[Anchor, ...]:
        choices: list[Pairs] = []
        for pods in selection.filters:
            if pods.labels is None:
                return ()
            choices += pods.labels.needs
        rarest = min(choices, key=self._holder_count, default=None)
        return (None,) if rarest is None else rarest

    def _holder_count(self, labels: Iterable[tuple[str, str]]) -> int:
        return sum(len(self._holders_of(key).get(value, ())) for key, value in labels)

    def _holders_of(self, key: str) -> dict[str, dict[str, str]]:
        if key not in self._holders:
            holders = self._holders[key] = {}
            for pod, node in self._pods_with(None) if key in self._label_keys else ():
                if key in pod.labels:
                    holders.setdefault(pod.labels[key], {})[pod.uid] = node
        return self._holders[key]

    def _pods_with(self, anchor: Anchor) -> Iterable[tuple[Pod, str]]:
        occupants = self._cluster.occupants
        if anchor is None:
            return ((pod, node) for node, pods in occupants.items() for pod in pods.values())
        holders = self._holders[anchor[0]].get(anchor[1], {})
        return ((occupants[node][uid], node) for uid, node in holders.items())

    def _namespace_changed(self, *_: Namespace | None) -> None:
        for selection in list(filter(_reads_namespaces, self._counted)):
            self._drop(selection)

    def _drop(self, selection: Selection) -> None:
        self._cluster.limits_revision += 1
        for anchor in self._counted.pop(selection).anchors:
            del self._listeners[anchor][selection]
            if not self._listeners[anchor]:
                del self._listeners[anchor]


def _reads_namespaces(selection: Selection) -> bool:
    return any(pods.namespace_labels is not None for pods in selection.filters)
