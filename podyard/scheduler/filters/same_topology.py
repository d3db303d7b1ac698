"""The members of a gang with `podyard/same-topology` agree on the value of that node label."""

from collections.abc import Hashable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.events import GangLeftDomain
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack the gang's topology label, or are outside its domain."""
    if not (pod.gang and (key := cluster.index(GangIndex).topology_of(pod))):
        return []
    table, domain = cluster.table, domain_of(cluster, pod, key, scope)

    def compute() -> list[Rejection]:
        unlabelled = table.label(key).among([None])
        found = [Rejection(f"node(s) had no label {key}", unlabelled)]
        if domain is not None:
            elsewhere = ~(table.label(key).among([domain]) | unlabelled)
            found.append(Rejection(f"node(s) were outside the gang's {key}", elsewhere))
        return found

    requeue_on = (GangLeftDomain(pod.gang.key),)
    return [
        no._replace(requeue_on=requeue_on)
        for no in table.fixed(("same topology", key, domain), compute)
    ]


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the key of the pod's gang, if that must stay within one domain."""
    return pod.gang.key if pod.gang and cluster.index(GangIndex).topology_of(pod) else None


def domain_of(cluster: Cluster, pod: Pod, key: str, scope: Scope = DEFAULT_SCOPE) -> str | None:
    """Return the domain that the pod's gang must use, or None while it is free to choose."""
    if scope.domain and pod.gang and scope.domain[0] == pod.gang.key:
        return scope.domain[1]
    gang = cluster.index(GangIndex).of(pod)
    if gang is None:
        return None
    values = (cluster.nodes[name].labels.get(key) for name in gang.nodes if name in cluster.nodes)
    return next((value for value in values if value is not None), None)


FILTER = Filter("same_topology", rejections=rejections, key=equivalence_key)
