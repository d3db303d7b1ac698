"""The members of a gang or a role that requires a topology level stay in one domain of it.

A search may also confine them to domains of its own choice, through the scope.
"""

from collections.abc import Hashable, Iterable

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import Mask, NodeTable
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import Domains, Level, path_of
from podyard.scheduler.values.events import GangLeftDomain
from podyard.scheduler.values.unschedulable import Rejection

_NO_LABEL = frozenset([None])


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack a required label, or are outside the gang's or role's domain."""
    if not pod.gang:
        return []
    found, index, role = [], cluster.index(GangIndex), pod.gang.role
    gang = index.of(pod)
    if required := index.request_of(pod).required:
        found += _required(cluster, "gang", required, gang.nodes if gang else ())
    if gang and (level := gang.request(role).required):
        found += _required(cluster, "role", level, gang.role_nodes.get(role, ()))
    found += [_outside(cluster.table, "gang", each, required) for each in scope.domains_for(pod)]
    requeue_on = (GangLeftDomain(pod.gang.key),)
    return [Rejection(no.cause, no.nodes, requeue_on) for no in found]


def _required(cluster: Cluster, whose: str, level: Level, nodes: Iterable[str]) -> list[Rejection]:
    table, key = cluster.table, level[-1]
    unlabelled = Domains(level, _NO_LABEL).nodes(table)
    found = [Rejection(f"node(s) had no label {key}", unlabelled)]
    if domain := domain_of(cluster, nodes, level):
        found.append(_outside(table, whose, domain, level))
    return found


def _outside(table: NodeTable, whose: str, domains: Domains, required: Level) -> Rejection:
    """Reject the other nodes, but for those that are rejected for lacking the required label."""

    def compute() -> Mask:
        return ~(domains.nodes(table) | Domains(required, _NO_LABEL).nodes(table))

    cause = f"node(s) were outside the {whose}'s {domains.level[-1]}"
    return Rejection(cause, table.fixed(("outside", domains, required), compute))


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return the key of the pod's gang, if that or the pod's role must stay within one domain."""
    if not pod.gang:
        return None
    index = cluster.index(GangIndex)
    if index.request_of(pod).required or scope.domains_for(pod):
        return pod.gang.key
    gang = index.of(pod)
    return pod.gang.key if gang and gang.request(pod.gang.role).required else None


def domain_of(cluster: Cluster, nodes: Iterable[str], level: Level) -> Domains | None:
    """Return the domain that members on these nodes have settled, or None while there is none."""
    paths = (path_of(cluster.nodes[name], level) for name in nodes if name in cluster.nodes)
    path = next(filter(None, paths), None)
    return Domains(level, frozenset([path])) if path else None


FILTER = Filter(
    "same_topology",
    rejections=rejections,
    key=equivalence_key,
    applies=lambda cluster, pod: pod.gang,
)
