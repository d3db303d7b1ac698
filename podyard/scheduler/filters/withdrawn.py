"""A pod whose Job is being handed to another cluster is not placed."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.unschedulable import Unschedulable

_DELEGATING = Unschedulable(
    "Delegating", "Its Job is being offered to another cluster.", awaits_capacity=False
)


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting while its Job is offered to another cluster."""
    return _DELEGATING if pod.withdrawn else None


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return whether the pod is withdrawn."""
    return pod.withdrawn


FILTER = Filter("withdrawn", pre_filter=pre_filter, key=equivalence_key)
