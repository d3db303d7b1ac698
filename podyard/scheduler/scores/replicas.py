"""Replicas of one ReplicaSet or StatefulSet prefer different nodes, so that one loss takes few."""

from collections import defaultdict

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.domain_counts import Counts, DomainCounts

_Set = tuple[str, str, str]


class Replicas:
    """An index of where the pods of each ReplicaSet and StatefulSet are."""

    def __init__(self, cluster: Cluster) -> None:
        self.of_set: dict[_Set, DomainCounts] = defaultdict(DomainCounts)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a pod that comes or goes, unless it is terminating."""
        if (key := set_of(pod)) and not pod.terminating:
            self.of_set[key].add(node, sign)
            if not self.of_set[key].on_node:
                del self.of_set[key]


def siblings(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return how many pods of the same set each node has, or None if none has any."""
    key = set_of(pod)
    counts = cluster.index(Replicas).of_set.get(key) if key else None
    return counts.around(cluster.table, None) if counts else None


def set_of(pod: Pod) -> _Set | None:
    """Return the key of the pod's ReplicaSet or StatefulSet, if it has one."""
    owner = pod.controller
    if owner is None or owner.kind not in ("ReplicaSet", "StatefulSet"):
        return None
    return pod.namespace, owner.kind, owner.name
