"""Upper bounds on how many members fit, by arithmetic on whole columns. They change nothing."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import caps, headroom, reservations, resources
from podyard.scheduler.filters.filter import Filter, FilterChain, Flags
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.search import work
from podyard.scheduler.search.pod import why_no_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Amounts, VictimPolicy
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import MOST, Codes, Column, Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.domain_counts import domains_of
from podyard.scheduler.state.topology.levels import Domains, Level, grouping
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.state.victim_policy import policy_for
from podyard.scheduler.values.unschedulable import INVALID_GANG, Rejection, Unschedulable

EquivalenceClass = Sequence[Pod]  # equivalent members, best rank first

# No member's placement can lift the rejections of these filters for another member.
_NEVER_LIFTED = EXCEPT_RESOURCES.lacking(Flags.LIFTED_BY_PEERS)
_MOST_CONSTRAINTS = 20_000
_PLENTY = 2**31
_ROUNDING = 1 + 1e-9


class TopologyDomain(NamedTuple):
    """One rack or block, and the most members that its nodes could take."""

    domain: Domains | None  # None if the gang has no domain to choose
    most: int


def classes_of(
    cluster: Cluster, pods: Iterable[Pod], scope: Scope = DEFAULT_SCOPE
) -> list[EquivalenceClass]:
    """Return the pods by equivalence class, in their order."""
    classes: dict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        classes[FILTERS.equivalence_key(cluster, pod, scope)].append(pod)
    return list(classes.values())


def over_cap(
    cluster: Cluster, classes: Sequence[EquivalenceClass], need: int, scope: Scope = DEFAULT_SCOPE
) -> Unschedulable | None:
    """Return why not, if even the smallest `need` members would pass a cap or take the headroom."""
    if not (least := least_total(cluster, classes, need)):
        return None
    why = caps.pre_filter(cluster, least, scope)
    return why or (headroom.excess(cluster, least) if scope.headroom else None)


def least_total(cluster: Cluster, classes: Sequence[EquivalenceClass], need: int) -> Pod | None:
    """Return one pod that asks for the least that `need` members could, if they have one payer."""
    firsts = [members[0] for members in classes]
    if len({caps.equivalence_key(cluster, pod, DEFAULT_SCOPE) for pod in firsts}) != 1:
        return None
    asked = [dict(members[0].shape.requests) for members in classes]
    totals = {}
    for resource in sorted({name for requests in asked for name in requests}):
        sizes = (
            a.get(resource, 0) for a, members in zip(asked, classes, strict=True) for _ in members
        )
        totals[resource] = sum(sorted(sizes)[:need])
    least = Shape(tuple((resource, amount) for resource, amount in totals.items() if amount))
    return replace(max(firsts, key=lambda pod: pod.priority), shape=least)


def too_complex(pods: Sequence[Pod], need: int) -> Unschedulable | None:
    """Return why `need` of the pods cannot be placed together within one decision, if so."""
    if sum(heapq.nlargest(need, map(work.constraints, pods))) <= _MOST_CONSTRAINTS:
        return None
    what = "pod affinity terms, spread constraints, host ports and volumes"
    return Unschedulable(
        INVALID_GANG, f"Together they have more than {_MOST_CONSTRAINTS:,} {what}."
    )


def capacity(
    cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE, *, evicting: bool = False
) -> Column:
    """Return the most copies of the pod that each node could take, with or without evictions."""
    each = np.where(one_to_a_node(cluster, pod), 1, _PLENTY)
    for rejection in _NEVER_LIFTED.rejections(cluster, pod, scope):
        if not (evicting and rejection.blocker):
            each[rejection.nodes] = 0
    if not evicting and (spare := reservations.spare_copies(cluster, pod, scope)) is not None:
        each = np.minimum(each, spare.clip(0, _PLENTY).astype(np.int64))
    policy = policy_for(cluster, pod, scope) if evicting else None
    for resource, amount in pod.shape.requests:
        if policy:
            reach = available(cluster, resource, policy)
            copies = reach * _ROUNDING / min(amount, MOST)
            np.minimum(each, copies.clip(0, _PLENTY).astype(np.int64), out=each)
        else:
            np.minimum(each, _copies(cluster, pod, resource, amount), out=each)
    return np.maximum(each, 0, out=each)


def domains(
    cluster: Cluster,
    classes: Sequence[EquivalenceClass],
    capacities: Sequence[Column],
    scope: Scope = DEFAULT_SCOPE,
) -> list[TopologyDomain]:
    """Return the domains of the level that the gang requires, given each class's `capacity`."""
    pod = classes[0][0]
    level = () if scope.domains_for(pod) else cluster.index(GangIndex).request_of(pod).required
    found = grouping(cluster.table, level)
    most = most_by(cluster, classes, capacities, found.codes, scope)
    labelled = [code for path, code in found.code_of.items() if path is not None]
    return numbered(cluster, level, most, labelled) or [TopologyDomain(None, 0)]


def numbered(
    cluster: Cluster, level: Level, most: Column, codes: Iterable[int]
) -> list[TopologyDomain]:
    """Return the level's domains that have these numbers."""
    paths = list(grouping(cluster.table, level).code_of)
    return [
        TopologyDomain(Domains(level, frozenset([paths[code]])) if level else None, int(most[code]))
        for code in codes
    ]


def most_by(
    cluster: Cluster,
    classes: Sequence[EquivalenceClass],
    capacities: Sequence[Column],
    codes: Codes,
    scope: Scope = DEFAULT_SCOPE,
    *,
    evicting: bool = False,
) -> Column:
    """Return the most members that each group of nodes could take."""

    def totals(column: Column | Amounts) -> Amounts:
        return np.asarray(np.bincount(codes, column), dtype=np.float64)

    pairs = zip(classes, capacities, strict=True)
    most = np.sum([np.minimum(totals(each), len(members)) for members, each in pairs], axis=0)
    if len(classes) > 1:  # they draw on the same capacity
        usable = np.any(capacities, axis=0)
        asked = [dict(members[0].shape.requests) for members in classes]
        strongest = max((members[0] for members in classes), key=lambda pod: pod.priority)
        policy = policy_for(cluster, strongest, scope) if evicting else None
        for resource in {name for requests in asked for name in requests}:
            sizes = [float(min(requests.get(resource, 0), MOST)) for requests in asked]
            smallest_first = np.sort(np.repeat(sizes, list(map(len, classes)))).cumsum()
            amounts = totals(available(cluster, resource, policy).clip(0) * usable) * _ROUNDING
            most = np.minimum(most, smallest_first.searchsorted(amounts, "right"))
    return np.asarray(most, dtype=np.int64)


def once_full(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable:
    """Return why no node would take one more copy of the pod, once each has all that it could."""
    each = capacity(cluster, pod, scope)

    def used_up(*_: object) -> list[Rejection]:
        return [
            Rejection(resources.cause(resource), _copies(cluster, pod, resource, amount) <= each)
            for resource, amount in pod.shape.requests
        ]

    def taken(*_: object) -> list[Rejection]:
        cause = "node(s) would have a member that it may not share a node with"
        spare = reservations.spare_copies(cluster, pod, scope)
        kept = np.zeros(len(each), np.bool_) if spare is None else (each > 0) & (spare <= each)
        return [Rejection(reservations.RESERVED, kept), Rejection(cause, (each > 0) & ~kept)]

    when_full = Filter("used up", rejections=used_up), Filter("taken", rejections=taken)
    return why_no_node(cluster, pod, FilterChain(*_NEVER_LIFTED, *when_full), scope)


def _copies(cluster: Cluster, pod: Pod, resource: str, amount: int) -> Column:
    return resources.free(cluster, pod, resource) // min(amount, MOST + 1)


def one_to_a_node(cluster: Cluster, pod: Pod) -> Mask:
    """Return the nodes that would take only one copy of the pod."""
    table = cluster.table
    alone = np.full(len(table), bool(pod.shape.host_ports))
    if pod.shape.affinity.pod_anti_affinity.required:
        for term in terms_of(pod.namespace, pod.shape).apart:
            if term.pods.matches(pod, cluster.store):
                alone |= ~domains_of(table, term.topology_key).unlabelled
    return alone


def available(cluster: Cluster, resource: str, policy: VictimPolicy | None) -> Amounts:
    """Return what is free on each node, plus what the policy's victims could free."""
    amounts = cluster.table.free(resource).astype(np.float64)
    if policy:
        for tier in policy.tiers():
            amounts += policy.held(tier, resource)
    return amounts
