"""Upper bounds on how many members fit, by arithmetic on whole columns. They change nothing."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import caps, pod_affinity, registry, resources, same_topology, spread
from podyard.scheduler.search import effort
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Amounts, Evictable
from podyard.scheduler.state.gangs import INVALID_GANG, GangIndex
from podyard.scheduler.state.node_table import MOST, Column, Mask
from podyard.scheduler.state.topology.domain_counts import domains_of
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

EquivalenceClass = Sequence[Pod]  # members that are alike, best rank first

# Placing one member can lift these refusals for another. No other refusal is ever lifted so.
LIFTABLE = (spread.rejections, pod_affinity.rejections)
_LASTING = tuple(rule for rule in registry.BESIDES_RESOURCES if rule not in LIFTABLE)
_MOST_CONSTRAINTS = 20_000
_PLENTY = 2**31
_ROUNDING = 1 + 1e-9


class TopologyDomain(NamedTuple):
    domain: str | None  # None if the gang has no domain to choose
    most: int


def classes_of(cluster: Cluster, pods: Iterable[Pod]) -> list[EquivalenceClass]:
    alike: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        alike[registry.equivalence_key(cluster, pod)].append(pod)
    return list(alike.values())


def over_cap(
    cluster: Cluster, roles: Sequence[EquivalenceClass], need: int
) -> Unschedulable | None:
    """The hold on one pod that asks for the least that any `need` of the members would."""
    asked = [dict(role[0].shape.requests) for role in roles]
    totals = {}
    for resource in sorted({name for requests in asked for name in requests}):
        sizes = (a.get(resource, 0) for a, role in zip(asked, roles, strict=True) for _ in role)
        totals[resource] = sum(sorted(sizes)[:need])
    least = Shape(tuple((resource, amount) for resource, amount in totals.items() if amount))
    return caps.hold(cluster, replace(roles[0][0], shape=least))


def too_complex(pods: Sequence[Pod], need: int) -> Unschedulable | None:
    """Return why `need` of the pods cannot be placed together within one decision, if so."""
    if sum(heapq.nlargest(need, map(effort.constraints, pods))) <= _MOST_CONSTRAINTS:
        return None
    what = "pod affinity terms, spread constraints, host ports and volumes"
    return Unschedulable(
        INVALID_GANG, f"Together they have more than {_MOST_CONSTRAINTS:,} {what}."
    )


def capacity(cluster: Cluster, pod: Pod, evicting: bool = False) -> Column:
    """The most pods like this one that each node could take."""
    each = np.where(_one_to_a_node(cluster, pod), 1, _PLENTY)
    for rule in _LASTING:
        for rejection in rule(cluster, pod):
            if not (evicting and rejection.blocker):
                each[rejection.nodes] = 0
    for resource, amount in pod.shape.requests:
        if evicting:
            room = _within_reach(cluster, resource, pod.priority) * _ROUNDING / min(amount, MOST)
            np.minimum(each, room.clip(0, _PLENTY).astype(np.int64), out=each)
        else:
            np.minimum(each, _copies(cluster, pod, resource, amount), out=each)
    return np.maximum(each, 0, out=each)


def areas(
    cluster: Cluster,
    roles: Sequence[EquivalenceClass],
    capacities: Sequence[Column],
    evicting: bool = False,
) -> list[TopologyDomain]:
    """Where the gang might go, and the most members that each place could take."""
    table, pod = cluster.table, roles[0][0]
    key = cluster.index(GangIndex).topology_of(pod) if pod.gang else ""
    grouping = None
    if key and len(table) and same_topology.domain_of(cluster, pod, key) is None:
        grouping = table.label(key)

    def totals(column: Column | Amounts) -> Amounts:
        if grouping is None:
            return np.array([column.sum(dtype=np.float64)])
        return np.asarray(np.bincount(grouping.codes, column), dtype=np.float64)

    pairs = zip(roles, capacities, strict=True)
    most = np.sum([np.minimum(totals(each), len(role)) for role, each in pairs], axis=0)
    if len(roles) > 1:  # they draw on the same room
        usable = np.any(capacities, axis=0)
        asked = [dict(role[0].shape.requests) for role in roles]
        priority = max(role[0].priority for role in roles) if evicting else None
        for resource in {name for requests in asked for name in requests}:
            sizes = [float(min(requests.get(resource, 0), MOST)) for requests in asked]
            smallest_first = np.sort(np.repeat(sizes, list(map(len, roles)))).cumsum()
            room = totals(_within_reach(cluster, resource, priority).clip(0) * usable) * _ROUNDING
            most = np.minimum(most, smallest_first.searchsorted(room, "right"))
    if grouping is None:
        return [TopologyDomain(None, int(most[0]))]
    found = zip(grouping.code_of, most.tolist(), strict=True)
    return [TopologyDomain(value, int(n)) for value, n in found if value is not None] or [
        TopologyDomain(None, 0)
    ]


def once_full(cluster: Cluster, pod: Pod) -> Unschedulable:
    """Why no node would take one more, once each has as many like this pod as it could."""
    each = capacity(cluster, pod)

    def used_up(cluster: Cluster, pod: Pod) -> list[Rejection]:
        return [
            Rejection(resources.cause(resource), _copies(cluster, pod, resource, amount) <= each)
            for resource, amount in pod.shape.requests
        ]

    def taken(cluster: Cluster, pod: Pod) -> list[Rejection]:
        cause = "node(s) would have a member that it may not share a node with"
        return [Rejection(cause, each > 0)]

    return registry.no_node(cluster, pod, [*_LASTING, used_up, taken])


def _copies(cluster: Cluster, pod: Pod, resource: str, amount: int) -> Column:
    return resources.free(cluster, pod, resource) // min(amount, MOST + 1)


def _one_to_a_node(cluster: Cluster, pod: Pod) -> Mask:
    table = cluster.table
    alone = np.full(len(table), bool(pod.shape.host_ports))
    if pod.shape.affinity.pod_anti_affinity.required:
        for term in terms_of(pod.namespace, pod.shape).apart:
            if term.pods.matches(pod, cluster.store):
                alone |= ~domains_of(table, term.topology_key).unlabelled
    return alone


def _within_reach(cluster: Cluster, resource: str, priority: int | None) -> Amounts:
    """What is free, with what pods below that priority hold."""
    room = cluster.table.free(resource).astype(np.float64)
    if priority is not None:
        evictable = cluster.index(Evictable)
        for level in evictable.levels_below(priority):
            room += evictable.held(level, resource)
    return room
