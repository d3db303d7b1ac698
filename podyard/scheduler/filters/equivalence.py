"""Which of a pod's labels matter to the hard rules.

Only those keep pods apart in line, so the pods of an Indexed Job wait as one group though each
has a label of its own.
"""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.terms import terms_of

_NO_LABELS: Hashable = frozenset()


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Hashable:
    by_others = cluster.index(AffinityTermIndex).label_keys
    by_itself = terms_of(pod.namespace, pod.shape).label_keys
    if not (by_others or by_itself):
        return _NO_LABELS
    return frozenset(
        label for label in pod.labels.items() if label[0] in by_others or label[0] in by_itself
    )


def revision(cluster: Cluster) -> int:
    """It rises when pods that were alike may no longer be."""
    return len(cluster.index(AffinityTermIndex).label_keys)


FILTER = Filter("equivalence", key=equivalence_key)
