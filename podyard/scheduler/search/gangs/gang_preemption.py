"""The evictions after which all of a gang would fit, if there are any. It changes nothing."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.gangs import bounds, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.first_fit import Places, first_refusing, orders, trying
from podyard.scheduler.search.victims import preemption, terminating
from podyard.scheduler.search.victims.budgets import Budgets
from podyard.scheduler.search.victims.nominations import WAITING_FOR_PREEMPTION, capacity_freed
from podyard.scheduler.search.victims.standing import Standing
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE, Unschedulable

GIVEN_UP = "The search for victims was given up, because it would take too long."

_DOMAINS_TRIED = 4
_PLANS_IN_ALL = 200  # shared among the members, so a large gang takes the likeliest nodes
# Once the work is spent, each member looks at only a few nodes, until this is spent too.
_OVERDRAFT = 400_000


class Plan(NamedTuple):
    places: Places
    victims: list[Pod]


def plan(
    cluster: Cluster, pods: Sequence[Pod], need: int, progress: preemption.Progress
) -> Plan | None:
    roles, _ = placement.unheld(cluster, pods)
    if sum(map(len, roles)) < need or bounds.over_cap(cluster, roles, need):
        return None
    if bounds.too_complex(pods, need):
        return None
    reach = [bounds.capacity(cluster, role[0], evicting=True) for role in roles]
    viable = {
        a.domain for a in bounds.areas(cluster, roles, reach, evicting=True) if a.most >= need
    }
    if not viable:
        return None
    now = bounds.areas(cluster, roles, [bounds.capacity(cluster, role[0]) for role in roles])
    nearest_first = sorted((a for a in now if a.domain in viable), key=lambda area: -area.most)
    standing = Standing(cluster, pods[0])
    for area in nearest_first[:_DOMAINS_TRIED]:
        with cluster.index(GangIndex).confining(pods[0], area.domain):
            for order in orders(cluster, roles, reach, need):
                found = _in_turn(cluster, order, need, progress, standing)
                if found and not standing.undone_by(*found):
                    return found
                if progress.work_left <= 0:
                    return None
    return None


def is_given_up(progress: preemption.Progress) -> bool:
    return progress.work_left <= -_OVERDRAFT


def review(
    cluster: Cluster, nominated: Sequence[Pod], pods: Sequence[Pod], need: int
) -> Places | Unschedulable:
    """Places that the gang can take now, or the wait for its own, or none if that is in vain."""
    if min(len(nominated), len(pods)) < need:
        return []
    allocations = [cluster.allocations[pod.uid] for pod in nominated]
    places = [
        (pod, allocation.node) for pod, allocation in zip(nominated, allocations, strict=True)
    ]
    with cluster.without(*(pod.uid for pod in nominated)):
        if (unready := first_refusing(cluster, places)) is None:
            return places
        found = placement.find(cluster, pods, need)
        if found.wait is None:
            return found.places
        for gone in terminating.awaited_by(cluster, allocations):
            with cluster.without(*gone):
                if first_refusing(cluster, places) is None:
                    message = "Its gang waits for pods of lower priority to leave."
                    # It needs every node, so watching one spares it a review for each victim.
                    requeue_on = capacity_freed(unready), *found.wait.requeue_on
                    return Unschedulable(WAITING_FOR_PREEMPTION, message, requeue_on)
    return []


def _in_turn(
    cluster: Cluster,
    roles: Sequence[EquivalenceClass],
    need: int,
    progress: preemption.Progress,
    standing: Standing,
) -> Plan | None:
    progress.seen.clear()
    victims: list[Pod] = []
    leaving = set(terminating.counted_by(cluster, (role[0] for role in roles)))
    budgets = Budgets(cluster)

    def make_room(cluster: Cluster, pod: Pod) -> str | Unschedulable:
        if is_given_up(progress):
            return Unschedulable(UNSCHEDULABLE, GIVEN_UP)
        progress.charge_for_rules(pod)
        choice = registry.select_node(cluster, pod)
        if isinstance(choice, str) or not pod.may_preempt or registry.held(cluster, pod):
            return choice
        compare = max(_PLANS_IN_ALL // need, 1)
        if pod.shape.spreads and progress.work_left > 0:  # other members may have opened a node
            progress.seen.clear()
        best = preemption.best_plan(cluster, pod, progress, standing, budgets, compare)
        if best is None:
            return choice
        victims.extend(best.victims)
        leaving.update(terminating.withdrawn_with(cluster, best.victims))
        budgets.charge(
            victim for victim in best.victims if victim.uid not in cluster.pending_eviction
        )
        absences.enter_context(cluster.without(*(victim.uid for victim in best.victims)))
        return best.node

    with cluster.trial(), ExitStack() as absences:
        with trying(cluster) as trial:
            if trial.fill(roles, need, make_room):
                return None
            places = trial.places.copy()
        # One member's victim may be the very pod that an earlier member has to run beside.
        if first_refusing(cluster, places):
            return None
        with cluster.without(*leaving):
            return None if leaving and first_refusing(cluster, places) else Plan(places, victims)
