"""Required anti-affinity keeps two pods in different domains, whichever of them states it."""

from functools import partial

from podyard.model.namespace import Namespace
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.domain_counts import DomainCounts
from podyard.scheduler.state.topology.limits import Limit
from podyard.scheduler.state.topology.selector_index import Selection, SelectorIndex
from podyard.scheduler.state.topology.terms import Term, terms_of
from podyard.scheduler.values.events import AntiAffinityLeft, KindChanged
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the domains that hold a pod which one of this pod's terms selects."""
    if not pod.shape.affinity.pod_anti_affinity.required:
        return []
    cause, found = "node(s) didn't match pod anti-affinity rules", []
    for term in terms_of(pod.namespace, pod.shape).apart:
        selected = cluster.index(SelectorIndex).of(Selection((term.pods,)))
        if selected.counts.on_node:
            limit = _limit(cluster, term, selected.counts)
            near, excess = limit.closed(), limit.excess(term.pods)
            found.append(Rejection(cause, near, selected.events, selected.matches, excess))
    return found


def rejections_by_occupants(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the domains that hold a pod with a term which selects this one."""
    cause, found = "node(s) didn't satisfy existing pods anti-affinity rules", []
    for term, holders in cluster.index(AffinityTermIndex).apart.selecting(pod):
        limit = _limit(cluster, term, holders)
        near, excess = limit.closed(), limit.excess(term)
        requeue_on = AntiAffinityLeft(term), KindChanged(Namespace)
        found.append(Rejection(cause, near, requeue_on, partial(_has_term, term), excess))
    return found


def limits(cluster: Cluster, pod: Pod) -> list[Limit]:
    """Return the limits that the pod's own terms set."""
    index, terms = cluster.index(SelectorIndex), terms_of(pod.namespace, pod.shape).apart
    return [_limit(cluster, term, index.of(Selection((term.pods,))).counts) for term in terms]


def limits_by_occupants(cluster: Cluster, pod: Pod) -> list[Limit]:
    """Return the limits that the occupants' terms set on the pod."""
    selecting = cluster.index(AffinityTermIndex).apart.selecting(pod)
    return [_limit(cluster, term, holders) for term, holders in selecting]


def _limit(cluster: Cluster, term: Term, pods: DomainCounts) -> Limit:
    return Limit(pods.by_label(cluster.table, term.topology_key))


def _has_term(term: Term, pod: Pod) -> bool:
    return term in terms_of(pod.namespace, pod.shape).apart


FILTER = Filter(
    "pod_anti_affinity",
    Flags.CONFLICTS_WITH_PEERS,
    rejections=rejections,
    limits=limits,
    applies=lambda cluster, pod: pod.shape.affinity.pod_anti_affinity.required,
)
OF_OCCUPANTS = Filter(
    "occupants_anti_affinity",
    Flags.CONFLICTS_WITH_PEERS,
    rejections=rejections_by_occupants,
    limits=limits_by_occupants,
)
