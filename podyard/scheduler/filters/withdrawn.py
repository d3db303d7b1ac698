"""A pod whose Job is being handed to another cluster is not placed."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Unschedulable

_WAIT = Unschedulable("Delegating", "Its Job is being offered to another cluster.")


def hold(cluster: Cluster, pod: Pod) -> Unschedulable | None:
    return _WAIT if pod.withdrawn else None


def trait(cluster: Cluster, pod: Pod) -> Hashable:
    return pod.withdrawn
