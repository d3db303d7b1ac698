"""Place hundreds of equivalent members with one pass of the filters for each round.

A round puts at most one member on each node. Such members bear on each other only through the
capacity of the node that they share, and through totals such as a cap. So the filters' verdict on
a node holds for the whole round, and the totals are checked with the round's last member.
"""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.scores import nearness, ranking, replicas
from podyard.scheduler.search import work
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import grouping

_FEWEST_MEMBERS, _WORTH_GOING_ON = 128, 32
_FEWEST_NODES = 4  # a smaller round costs more than placing its members one by one


def fill(plan: PartialPlan, members: list[Pod], count: int, scope: Scope) -> None:
    """Move up to `count` members from the end of the list to the plan, if there are many.

    They fill the best node first, as they would one by one, so neighbours in the list are
    neighbours in the cluster. The caller places those that are left.
    """
    count = min(count, len(members))
    if count < _FEWEST_MEMBERS or not (plan.classes_hold and suits(plan.cluster, members, scope)):
        return
    placed = _FEWEST_MEMBERS
    while count >= _FEWEST_MEMBERS and placed >= _WORTH_GOING_ON:
        uids = _fill_best_nodes(plan, members[: -count - 1 : -1], scope)
        members[:] = [pod for pod in members if pod.uid not in uids]
        count -= (placed := len(uids))


def suits(cluster: Cluster, members: list[Pod], scope: Scope) -> bool:
    """Return whether they are many, and one's place changes no verdict or score elsewhere."""
    pod = members[-1]
    return not (
        len(members) < _FEWEST_MEMBERS
        or cluster.settings.scoring.strategy != "pack"
        or entangled(pod)
        or pod.shape.spreads
        or pod.shape.affinity.concerns_pods
        or replicas.set_of(pod)
        or any(isinstance(scope.planned_nodes(cluster, each), str) for each in members)
    )


def _fill_best_nodes(plan: PartialPlan, pods: list[Pod], scope: Scope) -> set[str]:
    """Place what the most favoured nodes hold of the pods, and return the UIDs of those."""
    cluster, pod, placed = plan.cluster, pods[0], set[str]()
    room = bounds.capacity(cluster, pod, scope).clip(0, len(pods))
    distances = nearness.distances(cluster, pod)
    distances = np.zeros(len(room), np.int64) if distances is None else distances
    near = distances <= np.bincount(distances, room).cumsum().searchsorted(len(pods))
    best = _favoured(cluster, pod, scope, near)
    racks = grouping(cluster.table, cluster.index(GangIndex).request_of(pod).labels).codes
    rows = best.nonzero()[0]
    keys = -ranking.last_scores(cluster, pod), racks, distances
    rows = rows[np.lexsort([key[rows] for key in keys])]
    copies = room[rows]
    firsts = copies.cumsum() - copies
    copies = (len(pods) - firsts).clip(0, copies)
    for turn in range(int(copies.max(initial=0))):
        taking = (copies > turn) & (_favoured(cluster, pod, scope, near) if turn else best)[rows]
        pairs = zip((firsts[taking] + turn).tolist(), rows[taking].tolist(), strict=True)
        places = [(pods[index], cluster.table.nodes[row].name) for index, row in pairs]
        if len(places) < _FEWEST_NODES or not plan.put_round(places, scope):
            break
        plan.work.spend(work.PER_PASS)
        placed.update(each.uid for each, _ in places)
    return placed


def _favoured(cluster: Cluster, pod: Pod, scope: Scope, near: Mask) -> Mask:
    """Return the best of the nodes that are near enough to the gang to be needed."""
    allowed = near & ~FILTERS.rejected_nodes(cluster, pod, scope)
    return ranking.favoured(cluster, pod, allowed, nearness.distances) if allowed.any() else allowed
