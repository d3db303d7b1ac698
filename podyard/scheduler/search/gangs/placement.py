"""Finding nodes for `need` of some pods at once, in bounded time.

Arithmetic rules out most gangs that cannot fit. First fit, in a few orders, places most that can,
on the nodes that each pod would have chosen alone. A backtracking search tries the rest.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.scores.ranking import best_row
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.effort import weight
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.backtrack import Backtrack
from podyard.scheduler.search.gangs.bounds import EquivalenceClass, TopologyDomain
from podyard.scheduler.search.gangs.first_fit import Places, orders, trying
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.shares import use_fell
from podyard.scheduler.values.unschedulable import Unschedulable

# The bound is on work and not on a clock, so that one state always has one answer.
_EFFORT, _EFFORT_PER_MEMBER, _MOST_EFFORT = 600, 4, 4000
_WORTH_COUNTING = 64  # with more members than this, a gang that cannot fit gets only the bound


class Found(NamedTuple):
    places: Places  # empty if there is a wait
    wait: Unschedulable | None = None  # what stops the next member, after as many as `fitting`
    fitting: int | None = None  # None if too few are free of holds for it to be worked out
    at_most: bool = False  # `fitting` is a bound, and fewer may fit


Search = Callable[[Cluster, Sequence[Pod], int], Found]


def find(cluster: Cluster, pods: Sequence[Pod], need: int) -> Found:
    """Like `take`, but the cluster is left as it was."""
    with cluster.trial():
        found = take(cluster, pods, need)
        for pod, _ in reversed(found.places):
            cluster.remove(pod.uid)
    return found


def take(cluster: Cluster, pods: Sequence[Pod], need: int) -> Found:
    """Claim room for `need` of the pods, or for none.

    They hold no room yet, come best rank first, and number at least `need`.
    """
    roles, holds = unheld(cluster, pods)
    if sum(map(len, roles)) < need:
        found = Found([], holds[0])
    elif hold := bounds.over_cap(cluster, roles, need) or bounds.too_complex(pods, need):
        found = Found([], hold)
    else:
        found = _search(cluster, roles, need)
    if found.wait is None:
        return found
    requeue_on: set[Hashable] = {
        event for wait in (found.wait, *holds) for event in wait.requeue_on
    }
    requeue_on.update(event for role in roles for event in registry.events(cluster, role[0]))
    if need < len(pods):  # a cap that allows the smallest members may have stopped the larger
        requeue_on.add(use_fell(pods[0].namespace))
    return found._replace(wait=replace(found.wait, requeue_on=tuple(requeue_on)))


def unheld(
    cluster: Cluster, pods: Sequence[Pod]
) -> tuple[list[EquivalenceClass], list[Unschedulable]]:
    """The roles that no hold keeps back, and the holds on the others."""
    judged = [(role, registry.held(cluster, role[0])) for role in bounds.classes_of(cluster, pods)]
    return [role for role, hold in judged if not hold], [hold for _, hold in judged if hold]


def _search(cluster: Cluster, roles: list[EquivalenceClass], need: int) -> Found:
    capacities = [bounds.capacity(cluster, role[0]) for role in roles]
    areas = sorted(bounds.areas(cluster, roles, capacities), key=lambda area: -area.most)
    in_turn = orders(cluster, roles, capacities, need)
    viable = _favourite_first(cluster, in_turn[0][0][0], [a for a in areas if a.most >= need])
    confining, pod = cluster.index(GangIndex).confining, roles[0][0]
    exact = len(roles) == 1 and not entangled(pod)
    if not viable and (exact or areas[0].most > _WORTH_COUNTING):
        with confining(pod, areas[0].domain):
            obstacle = bounds.once_full(cluster, _scarcest(roles, capacities))
        return Found([], obstacle, areas[0].most, at_most=not exact)

    allowance = min(_EFFORT + _EFFORT_PER_MEMBER * need, _MOST_EFFORT)
    allowance //= max(weight(role[0]) for role in roles)
    best, effort = Found([]), allowance
    for area, order in product(viable or areas[:1], in_turn):
        with confining(pod, area.domain), trying(cluster) as trial:
            wait = trial.fill(order, need, registry.select_node)
            if wait is None:
                return Found(trial.keep())
            if best.fitting is None or len(trial.places) > best.fitting:
                best = Found([], wait, len(trial.places))
            effort -= len(trial.places) + trial.rejections
        if effort <= 0:
            break
    effort = allowance
    for area in viable:
        with confining(pod, area.domain), trying(cluster) as trial:
            search = Backtrack(trial, roles, need, effort)
            if search.run():
                return Found(trial.keep())
        if (effort := search.effort) <= 0:
            break
    return best


def _favourite_first(
    cluster: Cluster, pod: Pod, areas: list[TopologyDomain]
) -> list[TopologyDomain]:
    """Of those that hold the most members, that with the node which the pod likes best."""
    if len(areas) < 2:
        return areas
    key = cluster.index(GangIndex).topology_of(pod)
    inside = cluster.table.label(key).among(a.domain for a in areas if a.most == areas[0].most)
    allowed = inside & ~registry.rejected_nodes(cluster, pod)
    if not allowed.any():
        return areas
    favourite = cluster.table.nodes[best_row(cluster, pod, allowed)].labels[key]
    return sorted(areas, key=lambda area: area.domain != favourite)


def _scarcest(roles: list[EquivalenceClass], capacities: list[Column]) -> Pod:
    choice = [int(each.sum()) / len(role) for role, each in zip(roles, capacities, strict=True)]
    return roles[int(np.argmin(choice))][0]
