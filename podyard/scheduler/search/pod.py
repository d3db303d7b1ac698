"""Choose the node for one pod, or say why there is none. The cluster is left as it was found."""

from functools import reduce
from operator import or_

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import devices, node_affinity, planned_nodes, volume_reasons
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import FILTERS, Applicable
from podyard.scheduler.scores.ranking import best_row, penalties
from podyard.scheduler.search.candidates import CandidateCache, Candidates
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.unschedulable import (
    UNSCHEDULABLE,
    WAITING_FOR_NAMED_NODE,
    Unschedulable,
    count_causes,
    first_rejections,
    no_node_message,
)


def select_node(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> str | Unschedulable:
    """Return the name of the best node that passes every filter, or why there is none."""
    filters = cluster.index(Applicable).of(pod)
    if unschedulable := filters.pre_filter(cluster, pod, scope):
        return unschedulable
    planned = scope.planned_nodes(cluster, pod)
    if isinstance(planned, str) and filters.allows(cluster, pod, planned, scope):
        return planned
    # What is kept for another scheduler's nominee is not the same for all pods of one size.
    if not cluster.nominees.pods and (candidates := cluster.index(CandidateCache).of(pod)):
        rejected = [each.nodes for each in filters.dynamic.rejections(cluster, pod, scope)]
        row = _best_candidate(cluster, pod, candidates, rejected)
    else:
        row = _best_of(cluster, pod, ~filters.rejected_nodes(cluster, pod, scope))
    if row is None:
        return why_no_node(cluster, pod, filters, scope)
    return cluster.table.nodes[row].name


def _best_candidate(
    cluster: Cluster, pod: Pod, candidates: Candidates, rejected: list[Mask]
) -> int | None:
    """Return the row that `best_row` gives among the candidates that are in none of the masks."""
    if (against := penalties(cluster, pod)) is not None and len(scores := candidates.scores):
        # Where some node has no penalty, the last tier alone decides among those that have none.
        if masks := rejected + against:
            scores = np.where(reduce(or_, masks), -np.inf, scores)
        if scores[row := int(scores.argmax())] > -np.inf:
            return row
    allowed = candidates.fits & ~reduce(or_, rejected) if rejected else candidates.fits
    return _best_of(cluster, pod, allowed)


def _best_of(cluster: Cluster, pod: Pod, allowed: Mask) -> int | None:
    return best_row(cluster, pod, allowed) if np.count_nonzero(allowed) else None


def why_no_node(
    cluster: Cluster, pod: Pod, filters: FilterChain = FILTERS, scope: Scope = DEFAULT_SCOPE
) -> Unschedulable:
    """Return the reason, message and events for a pod that the filters reject everywhere."""
    node_count = len(cluster.table)
    rejections = list(first_rejections(filters.by_filter(cluster, pod, scope), node_count))
    requeue_on = tuple({event for rejection in rejections for event in rejection.requeue_on})
    reason = (
        planned_nodes.reason(rejections)
        or volume_reasons.reason(cluster, pod)
        or devices.reason(rejections)
        or (WAITING_FOR_NAMED_NODE if node_affinity.names_its_nodes(pod) else UNSCHEDULABLE)
    )
    return Unschedulable(reason, no_node_message(count_causes(rejections), node_count), requeue_on)
