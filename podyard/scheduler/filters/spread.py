"""A pod must not take a domain more than maxSkew above the emptiest one."""

from collections.abc import Hashable
from typing import NamedTuple

from podyard.model.constraints import Spread
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.filters.spread_domains import eligible_domains, peers_of, selector_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.domain_counts import Domains
from podyard.scheduler.state.topology.limits import Limit, SkewLimit
from podyard.scheduler.state.topology.selector_index import Counted, Selection, SelectorIndex
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.unschedulable import Rejection, Unschedulable

_CAUSE = "node(s) didn't match pod topology spread constraints"


class _Test(NamedTuple):
    """One constraint's test. Pods with equal tests are rejected by the same domains."""

    peers: Selection
    slack: int  # how far above the emptiest a domain may be before the pod comes
    min_domains: int


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack a topology key, or whose domain would become too full."""
    found = []
    for test, domains in _tests(cluster, pod):
        if not domains.all_labelled:
            found.append(Rejection(f"{_CAUSE} (missing required label)", domains.unlabelled))
        found.append(_too_full(cluster, test, domains))
    return found


def barrier(cluster: Cluster, pod: Pod, unschedulable: Unschedulable) -> Hashable:
    """Return the full domain that keeps a pod from its one planned node, or None.

    None of the pods behind one barrier can go while the first cannot, by preemption or otherwise.
    """
    planned = cluster.planned_node_of.get(pod.uid)
    if not (isinstance(planned, tuple) and len(planned) == 1 and planned[0] in cluster.nodes):
        return None
    row, there = cluster.table.row_of[planned[0]], cluster.occupants.get(planned[0], {}).values()
    for test, domains in _tests(cluster, pod):
        rejection = _too_full(cluster, test, domains)
        if rejection.nodes[row] and set(rejection.requeue_on) <= set(unschedulable.requeue_on):
            lower = (other for other in there if other.priority < pod.priority)
            if not (rejection.blocker and any(map(rejection.blocker, lower))):
                return pod.namespace, test, domains, int(domains.codes[row])
    return None


def limits(cluster: Cluster, pod: Pod) -> list[Limit]:
    """Return the limits that the pod's hard constraints set."""
    found = []
    for test, domains in _tests(cluster, pod):
        if not domains.all_labelled:
            found.append(Limit.outside(domains))
        found.append(_limit(cluster, test, domains)[0])
    return found


def _limit(cluster: Cluster, test: _Test, domains: Domains) -> tuple[Limit, Counted]:
    peers = cluster.index(SelectorIndex).of(test.peers)
    totals = peers.counts.totals(cluster.table, domains)
    return SkewLimit(totals, test.slack, test.min_domains), peers


def _too_full(cluster: Cluster, test: _Test, domains: Domains) -> Rejection:
    limit, peers = _limit(cluster, test, domains)
    return Rejection(_CAUSE, limit.closed(), peers.events, peers.matches, limit.excess(test.peers))


def _tests(cluster: Cluster, pod: Pod) -> list[tuple[_Test, Domains]]:
    if not pod.shape.spreads:
        return []
    values = map(pod.labels.get, terms_of(pod.namespace, pod.shape).label_keys)
    key = "spreads", pod.namespace, pod.shape, *values
    return cluster.table.fixed(key, lambda: _work_out_tests(cluster, pod))


def _work_out_tests(cluster: Cluster, pod: Pod) -> list[tuple[_Test, Domains]]:
    def test(spread: Spread) -> _Test:
        selector = selector_of(spread, pod)
        itself = selector is not None and selector.matches(pod.labels)
        return _Test(peers_of(spread, pod), spread.max_skew - itself, spread.min_domains)

    spreads = [spread for spread in pod.shape.spreads if spread.is_hard]
    return list(zip(map(test, spreads), eligible_domains(cluster, pod, spreads), strict=True))


FILTER = Filter(
    "spread",
    Flags.LIFTED_BY_PEERS | Flags.CONFLICTS_WITH_PEERS | Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    limits=limits,
    applies=lambda cluster, pod: pod.shape.spreads,
)
