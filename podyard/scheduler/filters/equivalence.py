"""The labels of a pod that matter to the filters.

Only those put pods in different equivalence classes, so the pods of an Indexed Job wait as one
class though each has a label of its own.
"""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.terms import terms_of

_NO_LABELS: Hashable = frozenset()


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the pod's labels that its own constraints or an occupant's anti-affinity read."""
    by_others, shape = cluster.index(AffinityTermIndex).label_keys, pod.shape
    reads_own = shape.spreads or shape.affinity.pod_affinity.required
    by_itself = terms_of(pod.namespace, shape).label_keys if reads_own else ()
    if not (by_others or by_itself):
        return _NO_LABELS
    return frozenset([(k, v) for k, v in pod.labels.items() if k in by_others or k in by_itself])


FILTER = Filter("equivalence", key=equivalence_key)
