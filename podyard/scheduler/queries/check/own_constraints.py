"""Limits that pods put on each other, by an affinity or a spread that selects the pods themselves.

Any other pod that such a term selects might lift the limit. So most of them hold only while there
is no such pod, and none is certain.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.node_affinity import HOSTNAME
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.spread_domains import eligible_domains, peers_of
from podyard.scheduler.queries.check.effort import spend
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.topology.selector_index import Selection, SelectorIndex
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.question import Batch


def constrained_parts(cluster: Cluster, batches: Iterable[Batch]) -> list[list[Batch]]:
    """Return the batches that share their required affinity, or that are alike and spread."""
    parts: dict[Hashable, list[Batch]] = defaultdict(list)
    for batch in batches:
        pod = batch.pod
        if near := terms_of(pod.namespace, pod.shape).near:
            parts[near].append(batch)
        elif any(spread.is_hard for spread in pod.shape.spreads):
            parts[FILTERS.equivalence_key(cluster, pod)].append(batch)
    return list(parts.values())


def shared_topology(live: Cluster, part: Sequence[Pod], others: Sequence[Pod]) -> str:
    """Return the node label on whose value the pods' affinity makes them all agree, if any."""
    near = terms_of(part[0].namespace, part[0].shape).near
    partners = Selection(tuple(term.pods for term in near))
    if not (near and all(partners.matches(pod, live.store) for pod in part)):
        return ""
    if _selects_another(live, partners, others):
        return ""
    keys = [term.topology_key for term in near]
    return HOSTNAME if HOSTNAME in keys else keys[0]


def most_spread(
    live: Cluster, empty: Cluster, pod: Pod, capacity: Column, others: Sequence[Pod]
) -> int:
    """Return how many copies the pod's spread allows, given how many each empty node could hold."""
    most = int(capacity.sum())
    spreads = [spread for spread in pod.shape.spreads if spread.is_hard]
    for spread, domains in zip(spreads, eligible_domains(empty, pod, spreads), strict=True):
        peers = peers_of(spread, pod)
        if not peers.matches(pod, live.store) or capacity[~domains.counted].any():
            continue
        held = np.bincount(domains.codes, capacity, domains.size)[domains.in_use]
        if len(held) < max(spread.min_domains, 1):
            fewest = 0  # as the filter counts it
        elif _selects_another(live, peers, others):
            continue
        else:
            fewest = held.min()
        most = min(most, int(held.clip(max=fewest + spread.max_skew).sum()))
    return most


def _selects_another(live: Cluster, selection: Selection, others: Sequence[Pod]) -> bool:
    spend(live, len(others) // 8)
    on_nodes = live.index(SelectorIndex).of(selection).counts.on_node
    return bool(on_nodes) or any(selection.matches(pod, live.store) for pod in others)
