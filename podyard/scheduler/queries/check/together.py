"""Upper bounds on how many pods an empty cluster could hold at once. None is ever too low."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.model.storage import VolumeClaim
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.node_affinity import HOSTNAME
from podyard.scheduler.queries.check.effort import steps_for
from podyard.scheduler.queries.check.empty_cluster import Site
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.backtrack import proves_no_fit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.topology.domain_counts import domains_of
from podyard.scheduler.state.topology.levels import Domains
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.question import Batch

_SEARCH_PASSES = 300  # of the filters over the nodes, for plain pods
_SEARCH_STEPS = 4000


def most_together(
    sites: Sequence[Site], batches: Sequence[Batch], need: int, filters: FilterChain
) -> int:
    """Return a number below `need` only if it is proven that no more than that would fit."""
    own, gang = sites[0].cluster, batches[0].pod.gang
    capacities = [copies_per_node(own, batch.pod, filters) for batch in batches]
    classes = [
        [_without_volumes(batch.pod)] * max(_at_most(own, batch, capacity), 1)
        for batch, capacity in zip(batches, capacities, strict=True)
    ]
    domains = bounds.domains(own, classes, capacities)
    most = max(each.most for each in domains)
    one_node = gang is not None and gang.spec.topology.required == HOSTNAME
    added = [_on_new_nodes(site, batches, 1 if one_node else need, filters) for site in sites[1:]]
    if any(added):
        return max(most, *added) if one_node else most + sum(added)
    viable = [each.domain for each in domains if each.most >= need]
    return need - 1 if viable and _search_fails(own, batches, need, viable) else most


def copies_per_node(cluster: Cluster, pod: Pod, filters: FilterChain) -> Column:
    """Return how many pods like this one each node could hold."""
    allowed = ~filters.rejected_nodes(cluster, pod)
    return bounds.capacity(cluster, _without_volumes(pod)) * allowed


def _at_most(cluster: Cluster, batch: Batch, capacity: Column) -> int:
    """Return how many of the batch could run beside each other, whatever their requests."""
    pod, most = batch.pod, batch.copies
    for volume in pod.shape.volumes:
        claim = cluster.store.get(VolumeClaim, volume.claim_name(pod.name) or "", pod.namespace)
        if claim and "ReadWriteOncePod" in claim.access_modes:
            return 1
    for term in terms_of(pod.namespace, pod.shape).apart:
        if term.pods.matches(pod, cluster.store):
            domains = domains_of(cluster.table, term.topology_key)
            usable = np.unique(domains.codes[(capacity > 0) & ~domains.unlabelled])
            most = min(most, len(usable) + int(capacity[domains.unlabelled].sum()))
    return most


def _on_new_nodes(site: Site, batches: Sequence[Batch], wanted: int, filters: FilterChain) -> int:
    """Return how many would fit on `wanted` nodes of a shape, or on as many as there could be."""
    each = [
        copies_per_node(site.cluster, replace(batch.pod, gang=None), filters) for batch in batches
    ]
    nodes = min(site.max_nodes or wanted, wanted)
    return sum(min(int(n.sum()) * nodes, b.copies) for n, b in zip(each, batches, strict=True))


def _search_fails(
    cluster: Cluster, batches: Sequence[Batch], need: int, domains: Sequence[Domains | None]
) -> bool:
    """Return whether a short search tried every arrangement, and found none."""
    batches = [replace(batch, pod=_without_volumes(batch.pod)) for batch in batches]
    passes = min(_SEARCH_PASSES, _SEARCH_STEPS // max(steps_for(batch.pod) for batch in batches))
    if need > passes or (len(batches) == 1 and not entangled(batches[0].pod)):
        return False
    classes = [[batch.copy(n) for n in range(min(batch.copies, need))] for batch in batches]
    return proves_no_fit(cluster, classes, need, domains, passes)


def _without_volumes(pod: Pod) -> Pod:
    """Return the pod free of limits on attachments, which stale ones may be using up."""
    return replace(pod, shape=replace(pod.shape, volumes=()))
