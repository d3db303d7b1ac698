"""The affinity terms of the pods that are on nodes already, found by the pod that they select."""

from collections import defaultdict
from collections.abc import Container, Sequence

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.domain_counts import DomainCounts
from podyard.scheduler.state.topology.selector_index import Anchor
from podyard.scheduler.state.topology.terms import Term, Terms, terms_of
from podyard.scheduler.values.events import AntiAffinityLeft

# A required affinity also draws the pods that it selects, with kube-scheduler's default weight.
_WEIGHT_OF_REQUIRED = 1


class TermIndex:
    """Occupants' terms, each filed under labels that any pod which it selects must have."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._store = cluster, cluster.store
        self._by_anchor: dict[Anchor, dict[Term, DomainCounts]] = defaultdict(dict)
        self._holders: dict[Term, DomainCounts] = {}

    def selecting(self, pod: Pod) -> list[tuple[Term, DomainCounts]]:
        """Return each term that selects the pod, and where the occupants with that term are."""
        if not self._holders:
            return []
        return [
            (term, holders)
            for anchor in (None, *pod.labels.items())
            for term, holders in self._by_anchor.get(anchor, {}).items()
            if term.pods.matches(pod, self._store)
        ]

    def add(self, term: Term, node: str, sign: int) -> None:
        """Count an occupant with this term that comes or goes."""
        holders = self._holders.get(term)
        if holders is None:
            holders = self._holders[term] = DomainCounts()
            self._cluster.limits_revision += 1
            for anchor in _anchors(term):
                self._by_anchor[anchor][term] = holders
        holders.add(node, sign)
        if not holders.on_node:
            del self._holders[term]
            for anchor in _anchors(term):
                del self._by_anchor[anchor][term]
                if not self._by_anchor[anchor]:
                    del self._by_anchor[anchor]


def _anchors(term: Term) -> tuple[Anchor, ...]:
    if term.pods.labels is None:
        return ()
    return next(iter(term.pods.labels.needs), (None,))


class AffinityTermIndex:
    """An index of occupants' required anti-affinity, and of their terms that affect scores."""

    def __init__(self, cluster: Cluster) -> None:
        self.apart = TermIndex(cluster)
        self.preferred = TermIndex(cluster)
        self.label_keys: set[str] = set()  # that any term in `apart` has read; it only grows
        self.new_keys: set[str] = set()  # those by which the pending pods are yet to be regrouped
        self._events = cluster.events

    def note_keys(self, terms: Terms, in_use: Container[str] | None = None) -> None:
        """Make the labels that a pod's anti-affinity reads a part of every equivalence key.

        If the keys that pending pods have are given, no other leads to a regrouping.
        """
        for key in terms.repelling_keys - self.label_keys:
            self.label_keys.add(key)
            if in_use is None or key in in_use:
                self.new_keys.add(key)

    def count_all(self, pods: Sequence[Pod], node: str) -> None:
        """Count the terms of pods of one shape that come together."""
        for pod in pods if pods[0].shape.affinity.concerns_pods else ():
            self.count(pod, node, +1)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the terms of a pod that comes or goes."""
        if not pod.shape.affinity.concerns_pods:
            return
        terms = terms_of(pod.namespace, pod.shape)
        self.note_keys(terms)
        for term in terms.apart:
            self.apart.add(term, node, sign)
            if sign < 0:
                self._events.emit(AntiAffinityLeft(term))
        for term in terms.near:
            self.preferred.add(replace(term, weight=_WEIGHT_OF_REQUIRED), node, sign)
        for term in terms.preferred:
            self.preferred.add(term, node, sign)
