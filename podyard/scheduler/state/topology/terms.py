"""A pod's affinity terms, made independent of the pod so that equal ones are counted once."""

from functools import lru_cache

from podyard.model.constraints import PodAffinityTerm
from podyard.model.meta import Labels, Value
from podyard.model.namespace import NAME_LABEL, Namespace
from podyard.model.pod import Pod
from podyard.model.selectors import LabelSelector
from podyard.model.shape import Shape
from podyard.scheduler.state.object_store import ObjectStore


class PodFilter(Value, frozen=True, cache_hash=True):
    """The pods that an affinity term or a spread constraint selects."""

    labels: LabelSelector | None  # None matches no pod
    namespaces: tuple[str, ...]
    namespace_labels: LabelSelector | None = None  # more namespaces, besides those named

    def matches(self, pod: Pod, store: ObjectStore) -> bool:
        """Return whether the pod has the labels and is in one of the namespaces."""
        if self.labels is None or not self.labels.matches(pod.labels):
            return False
        return pod.namespace in self.namespaces or (
            self.namespace_labels is not None
            and self.namespace_labels.matches(_labels_of(pod.namespace, store))
        )


def _labels_of(namespace: str, store: ObjectStore) -> Labels:
    known = store.get(Namespace, namespace)
    return known.labels if known else {NAME_LABEL: namespace}


class Term(Value, frozen=True, cache_hash=True):
    """A pod affinity or anti-affinity term, with its namespaces resolved."""

    pods: PodFilter
    topology_key: str
    weight: int = 0  # of a preference; negative to keep apart


class Terms(Value, frozen=True):
    """A pod's required affinity (`near`), required anti-affinity (`apart`) and preferences."""

    near: tuple[Term, ...]
    apart: tuple[Term, ...]  # each once, so that counts of a term are counts of pods
    preferred: tuple[Term, ...]
    label_keys: tuple[str, ...]  # those of its own labels that its required constraints read
    repelling_keys: frozenset[str]  # those of other pods' labels that `apart` reads


@lru_cache(maxsize=512)
def terms_of(namespace: str, shape: Shape) -> Terms:
    """Return the terms of a pod with this namespace and shape.

    The API server has already merged matchLabelKeys into their selectors.
    """

    def resolve(term: PodAffinityTerm, weight: int = 0) -> Term:
        own = () if term.namespace_selector is not None else (namespace,)
        pods = PodFilter(term.label_selector, term.namespaces or own, term.namespace_selector)
        return Term(pods, term.topology_key, weight)

    near, apart = shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity
    spreads = [spread for spread in shape.spreads if spread.is_hard]
    selectors = [t.label_selector for t in near.required] + [s.label_selector for s in spreads]
    keys = {key for selector in selectors if selector for key in selector.keys}
    keys.update(key for spread in spreads for key in spread.match_label_keys)
    return Terms(
        near=tuple(map(resolve, near.required)),
        apart=tuple(dict.fromkeys(map(resolve, apart.required))),
        preferred=(
            *(resolve(p.pod_affinity_term, p.weight) for p in near.preferred),
            *(resolve(p.pod_affinity_term, -p.weight) for p in apart.preferred),
        ),
        label_keys=tuple(sorted(keys)),
        repelling_keys=frozenset(
            key for t in apart.required if t.label_selector for key in t.label_selector.keys
        ),
    )
