"""Which of the nodes that can take a pod is best.

Each tier of scores decides only among the nodes that the tiers before it left level. So what a
pod's author asked for comes before what the scheduler would like. Only a node that has been
failing pods or refusing binds is put last whatever the author prefers.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.scores import (
    accelerators,
    alternatives,
    avoided,
    fullness,
    images,
    nearness,
    plugins,
    preferences,
    replicas,
    reserved,
)
from podyard.scheduler.state.by_kind import ByKind
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask, Scores
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.domain_counts import Counts

Preference = Callable[[Cluster, Pod, Mask], Scores | None]
Penalty = Callable[[Cluster, Pod], Counts | Mask | None]

# With kube-scheduler's weights. Each is between 0 and 1 on the nodes that are allowed.
PREFERENCES: tuple[tuple[float, Preference], ...] = (
    (3, preferences.fewest_soft_taints),
    (2, preferences.node_affinity),
    (2, preferences.pod_affinity),
    (2, preferences.spread),
    (1, plugins.weighted),  # these have weights of their own
)
# A tier each, and fewer is better.
PENALTIES: tuple[Penalty, ...] = (
    nearness.distances,
    reserved.delays,
    alternatives.passed_over,
    avoided.shuffled,
    accelerators.unwanted,
    replicas.siblings,
    accelerators.starved,
)
_CACHED = accelerators.unwanted, accelerators.starved
_LEVEL = 1e-4  # sums that differ by less differ only by rounding


class _Tiers(NamedTuple):
    preferences: list[tuple[float, Preference]]
    penalties: list[Penalty]
    uncached: list[Penalty]  # those that search/candidates.py does not keep in its scores
    has_preferences: bool  # whatever the occupants prefer


class _Applicable(ByKind[_Tiers]):
    """The scores that could tell one node from another, for each kind of pod."""

    def work_out(self, cluster: Cluster, pod: Pod) -> _Tiers:
        shape, has_accelerators = pod.shape, accelerators.offered(cluster)
        applies: dict[object, object] = {  # one that is not listed always does
            preferences.fewest_soft_taints: preferences.soft_taints(cluster, pod) is not None,
            preferences.node_affinity: shape.affinity.node_affinity.preferred,
            preferences.spread: not all(spread.is_hard for spread in shape.spreads),
            plugins.weighted: cluster.settings.plugins,
            nearness.distances: pod.gang,
            alternatives.passed_over: shape.devices,
            accelerators.unwanted: accelerators.present(cluster) is not None,
            accelerators.starved: has_accelerators,
        }
        stated = [(weight, each) for weight, each in PREFERENCES if applies.get(each, True)]
        against = [each for each in PENALTIES if applies.get(each, True)]
        of_pods = shape.affinity.pod_affinity.preferred + shape.affinity.pod_anti_affinity.preferred
        return _Tiers(
            stated,
            against,
            [avoided.times, *(each for each in against if each not in _CACHED)],
            bool(of_pods) or any(each is not preferences.pod_affinity for _, each in stated),
        )


def best_row(cluster: Cluster, pod: Pod, allowed: Mask) -> int:
    """Return the row of the best of the allowed nodes, of which there must be one."""
    return _highest(last_scores(cluster, pod), favoured(cluster, pod, allowed))


def favoured(cluster: Cluster, pod: Pod, allowed: Mask, but_for: Penalty | None = None) -> Mask:
    """Return the allowed nodes that every tier but the last leaves level in first place."""
    if (times := avoided.times(cluster, pod)) is not None:
        allowed = _fewest(times, allowed)
    if (stated := stated_scores(cluster, pod, allowed)) is not None:
        allowed = allowed & (stated >= stated[allowed].max() - _LEVEL)
    for penalty in cluster.index(_Applicable).of(pod).penalties:
        if penalty is not but_for and (counts := penalty(cluster, pod)) is not None:
            allowed = _fewest(counts, allowed)
    return allowed


def penalties(cluster: Cluster, pod: Pod) -> list[Mask] | None:
    """Return the nodes that each penalty falls on, but for those about accelerators.

    Return None if a preference applies, since that goes before them and has no best value.
    """
    applicable = cluster.index(_Applicable).of(pod)
    if applicable.has_preferences or cluster.index(AffinityTermIndex).preferred.selecting(pod):
        return None
    masks = []
    for penalty in applicable.uncached:
        if (counts := penalty(cluster, pod)) is not None:
            masks.append(counts != 0)
    return masks


def last_scores(cluster: Cluster, pod: Pod) -> Scores:
    """Return the last tier, which is how full each node is and which images it has."""
    scores, cached = fullness.scores(cluster, pod), images.scores(cluster, pod)
    return scores if cached is None else scores + cached


def tiers(cluster: Cluster, pod: Pod, allowed: Mask) -> list[Scores]:
    """Return the scores that `best_row` goes by, except images, in order. Higher is better."""
    stated = stated_scores(cluster, pod, allowed)
    against = (penalty(cluster, pod) for penalty in PENALTIES)
    times = avoided.times(cluster, pod)
    return [
        *([] if times is None else [-times.astype(np.float64)]),
        *([] if stated is None else [np.round(stated / _LEVEL)]),
        *(-counts.astype(np.float64) for counts in against if counts is not None),
        fullness.scores(cluster, pod),
    ]


def stated_scores(cluster: Cluster, pod: Pod, allowed: Mask) -> Scores | None:
    """Return the weighted sum of the preferences, or None if none applies to the pod."""
    total = None
    for weight, preference in cluster.index(_Applicable).of(pod).preferences:
        if (scores := preference(cluster, pod, allowed)) is not None:
            total = weight * scores if total is None else total + weight * scores
    return total


def _highest(scores: Scores, allowed: Mask) -> int:
    """Return the first row with the highest score."""
    return int(np.where(allowed, scores, -np.inf).argmax())


def _fewest(counts: Counts | Mask, allowed: Mask) -> Mask:
    with_none: Mask = allowed & (counts == 0)
    return with_none if with_none.any() else allowed & (counts == counts[allowed].min())
