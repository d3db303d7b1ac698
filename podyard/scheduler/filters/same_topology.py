"""The members of a gang or a role that requires a topology level agree on that node label."""

from collections.abc import Hashable, Iterable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex, role_of
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.events import GangLeftDomain
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack a required label, or are outside the gang's or role's domain."""
    if not pod.gang:
        return []
    found, index = [], cluster.index(GangIndex)
    if key := index.topology_of(pod):
        found += _outside(cluster, "gang", key, domain_of(cluster, pod, key, scope))
    if (gang := index.of(pod)) and (key := _role_topology(gang, pod)):
        domain = _domain(cluster, gang.role_nodes.get(pod.gang.role, ()), key)
        found += _outside(cluster, "role", key, domain)
    requeue_on = (GangLeftDomain(pod.gang.key),)
    return [no._replace(requeue_on=requeue_on) for no in found]


def _outside(cluster: Cluster, whose: str, key: str, domain: str | None) -> list[Rejection]:
    table = cluster.table

    def compute() -> list[Rejection]:
        unlabelled = table.label(key).among([None])
        found = [Rejection(f"node(s) had no label {key}", unlabelled)]
        if domain is not None:
            elsewhere = ~(table.label(key).among([domain]) | unlabelled)
            found.append(Rejection(f"node(s) were outside the {whose}'s {key}", elsewhere))
        return found

    return table.fixed(("same topology", whose, key, domain), compute)


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the key of the pod's gang, if that or the pod's role must stay within one domain."""
    if not pod.gang:
        return None
    index = cluster.index(GangIndex)
    is_confined = index.topology_of(pod) or ((gang := index.of(pod)) and _role_topology(gang, pod))
    return pod.gang.key if is_confined else None


def domain_of(cluster: Cluster, pod: Pod, key: str, scope: Scope = DEFAULT_SCOPE) -> str | None:
    """Return the domain that the pod's gang must use, or None while it is free to choose."""
    if scope.domain and pod.gang and scope.domain[0] == pod.gang.key:
        return scope.domain[1]
    gang = cluster.index(GangIndex).of(pod)
    return _domain(cluster, gang.nodes, key) if gang else None


def _domain(cluster: Cluster, nodes: Iterable[str], key: str) -> str | None:
    values = (cluster.nodes[name].labels.get(key) for name in nodes if name in cluster.nodes)
    return next((value for value in values if value is not None), None)


def _role_topology(gang: Gang, pod: Pod) -> str:
    own = role_of(pod)
    return next((role.topology.required for role in gang.spec.roles if role.name == own), "")


FILTER = Filter("same_topology", rejections=rejections, key=equivalence_key)
