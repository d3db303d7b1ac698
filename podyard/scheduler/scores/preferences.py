"""What pods say that they prefer, scaled over the allowed nodes as kube-scheduler scales it."""

import math

import numpy as np

from podyard.model.constraints import Taint
from podyard.model.pod import Pod
from podyard.scheduler.filters.spread_domains import eligible_domains, peers_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import matching_term
from podyard.scheduler.state.node_table import Mask, Scores
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.selector_index import Selection, SelectorIndex
from podyard.scheduler.state.topology.terms import terms_of


def fewest_soft_taints(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Score nodes higher for fewer PreferNoSchedule taints that the pod does not tolerate."""
    counts = soft_taints(cluster, pod)
    return None if counts is None else 1 - _share_of_most(counts, allowed)


def soft_taints(cluster: Cluster, pod: Pod) -> Scores | None:
    """Return how many such taints each node has, or None if none has any."""
    table, tolerations = cluster.table, pod.shape.tolerations

    def minded(taint: Taint) -> bool:
        soft = taint.effect == "PreferNoSchedule"
        return soft and not any(toleration.tolerates(taint) for toleration in tolerations)

    def compute() -> Scores | None:
        grouping = table.grouped("taints", lambda node: node.taints)
        counts = [sum(map(minded, taints)) for taints in grouping.code_of]
        return np.array(counts, dtype=np.float32)[grouping.codes] if any(counts) else None

    return table.fixed(("soft taints", tolerations), compute)


def node_affinity(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Score nodes by the weights of the pod's preferred node affinity terms that they match."""
    preferred = pod.shape.affinity.node_affinity.preferred
    if not preferred:
        return None
    table = cluster.table

    def compute() -> Scores:
        weights = np.zeros(len(table), dtype=np.float32)
        for term in preferred:
            weights[matching_term(table, term.preference)] += term.weight
        return weights

    return _share_of_most(table.fixed(("preferred nodes", preferred), compute), allowed)


def pod_affinity(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Score nodes by the pod's preferred terms, and those of the occupants that select it."""
    counted = cluster.index(AffinityTermIndex).preferred.selecting(pod)
    if pod.shape.affinity.concerns_pods:
        for term in terms_of(pod.namespace, pod.shape).preferred:
            counted.append((term, cluster.index(SelectorIndex).of(Selection((term.pods,))).counts))
    if not counted:
        return None
    weights = np.zeros(len(cluster.table), dtype=np.float32)
    for term, counts in counted:
        weights += term.weight * counts.around(cluster.table, term.topology_key)
    return _share_of_most(weights - weights[allowed].min(), allowed)


def spread(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Score nodes higher for fewer peers under the pod's ScheduleAnyway constraints."""
    spreads = pod.shape.spreads and [spread for spread in pod.shape.spreads if not spread.is_hard]
    if not spreads:
        return None
    all_domains = eligible_domains(cluster, pod, spreads)
    scored = allowed & ~np.logical_or.reduce([domains.unlabelled for domains in all_domains])
    if not scored.any():
        return None
    crowding = np.zeros(len(cluster.table), dtype=np.float32)
    for spread, domains in zip(spreads, all_domains, strict=True):
        peers = cluster.index(SelectorIndex).of(peers_of(spread, pod)).counts
        # A pod weighs more where there are many domains, since each then holds few.
        weight = math.log(np.count_nonzero(np.bincount(domains.codes[scored])) + 2)
        counts = domains.by_node(peers.totals(cluster.table, domains).counts)
        crowding += counts * weight + (spread.max_skew - 1)
    excess = crowding - crowding[scored].min()
    scores: Scores = scored * (1 - excess / (crowding[scored].max() or 1))
    return scores


def _share_of_most(values: Scores, allowed: Mask) -> Scores:
    share: Scores = values / (values[allowed].max() or 1)
    return share
