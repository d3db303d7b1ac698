"""Find nodes for `need` of some pods at once, with bounded work.

Arithmetic rules out most gangs that cannot fit. First fit, in a few orders, places most that can,
on the nodes that each pod would have chosen alone. A backtracking search tries the rest.
A gang that prefers a topology level gets all of this at each level, from that one outwards.

The pods are given best rank first, have no allocations, and number at least `need`.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import caps
from podyard.scheduler.filters.gang_roles import ROLE_IS_FULL
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import work
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import backtrack, bounds, first_fit, later_members
from podyard.scheduler.search.gangs.bounds import EquivalenceClass, TopologyDomain
from podyard.scheduler.search.gangs.domains import DomainChoice
from podyard.scheduler.search.gangs.steering import Steering
from podyard.scheduler.search.partial_plan import PartialPlan, Places
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.progress import Goal, Progress
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, Gang, GangIndex, role_of
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.levels import Level, Request
from podyard.scheduler.values.events import Event
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

# First fit and backtracking each get this much.
_WORK, _WORK_PER_MEMBER, _MOST_WORK = 6000, 40, 40_000
_WORK_FOR_LATER = 5 * work.PER_PASS  # to see whether a domain has room for later members
_NODES_FOR_A_DRIVER = 3
_SORTED_IN_A_STEP = 1024
_WORTH_COUNTING = 64  # With more members than this, a gang that cannot fit gets only the bound.


class Found(NamedTuple):
    """The places for a gang, or else what stops it and how far it got."""

    places: Places
    obstacle: Unschedulable | None = None  # what stops the next member, after `fitting` of them
    fitting: int | None = None  # None if too few pass the pre-filters for it to be worked out
    at_most: bool = False  # `fitting` is a bound, and fewer may fit
    is_for_later: bool = False  # the members fit, but not those that they will create

    def why_waiting(self, gang: Gang, need: int) -> Unschedulable | None:
        """Return why the gang does not fit, or None if it does.

        The reason is the obstacle's, for autoscalers to act on. No message names a pod, so that
        equivalent gangs can share one.
        """
        obstacle, minimum = self.obstacle, gang.minimum
        if obstacle is None or obstacle.reason == WAITING_FOR_GANG:  # outdated, so with no count
            return obstacle
        assert isinstance(minimum, int), "no nodes are sought for a gang with no minimum"
        if self.is_for_later or not gang.missing(minimum):
            return obstacle
        if self.fitting is None:
            message = f"Its gang needs {minimum}, and some members must wait. {obstacle.message}"
            return replace(obstacle, message=message)
        fitting = f"{'at most ' if self.at_most else ''}{minimum - need + self.fitting} would fit"
        if gang.topology:
            fitting += f" in one {gang.topology}"
        message = f"Its gang needs {minimum}, {fitting}. For the next member: {obstacle.message}"
        return replace(obstacle, message=message)


def find(cluster: Cluster, pods: Sequence[Pod], need: int, scope: Scope = DEFAULT_SCOPE) -> Found:
    """Return places for `need` of the pods, in one step. The cluster is left as it was found."""
    plan = PartialPlan(cluster)
    return plan.run(search(plan, pods, need, scope))


def take(cluster: Cluster, pods: Sequence[Pod], need: int) -> Found:
    """Allocate `need` of the pods, or none, in one step."""
    plan = PartialPlan(cluster)
    return plan.run(_allocating(plan, pods, need))


def take_in_steps(cluster: Cluster, unit: Unit, progress: Progress) -> Found | None:
    """Allocate as many of a gang's members as it needs, or none. None asks for another step."""
    start = partial(_allocating, pods=unit.pods, need=unit.need)
    outdated = Found([], first_fit.OUTDATED)
    found: Found | None = progress.result_so_far(unit)
    return found or progress.advance(cluster, unit, Goal.PLACES, start, outdated)


def search(plan: PartialPlan, pods: Sequence[Pod], need: int, scope: Scope) -> Steps[Found]:
    """Add `need` of the pods to the plan, or none."""
    cluster = plan.cluster
    classes = yield from classes_in_steps(plan, pods, scope)
    classes, kept_back = pre_filtered(cluster, classes, need, scope)
    if sum(map(len, classes)) < need:
        found = Found([], kept_back[0] if kept_back else ROLE_IS_FULL)
    elif why := bounds.over_cap(cluster, classes, need) or bounds.too_complex(pods, need):
        found = Found([], why)
    else:
        found = yield from _arrange(plan, classes, need, scope)
    if found.obstacle is None:
        return found
    events = {event for why in (found.obstacle, *kept_back) for event in why.requeue_on}
    events.update(filter_events(cluster, classes, scope))
    if need < len(pods):  # A cap that allows the smallest members may have stopped the larger.
        events.update(caps.events(cluster, pods[0]))
    return found._replace(obstacle=replace(found.obstacle, requeue_on=tuple(events)))


def classes_in_steps(
    plan: PartialPlan, pods: Sequence[Pod], scope: Scope
) -> Steps[list[EquivalenceClass]]:
    """Return the pods by equivalence class. Thousands of them take steps of their own."""
    if len(pods) <= _SORTED_IN_A_STEP:
        return bounds.classes_of(plan.cluster, pods, scope)
    classes: dict[Hashable, list[Pod]] = defaultdict(list)
    for start in range(0, len(pods), _SORTED_IN_A_STEP):
        yield from plan.end_step()
        for pod in pods[start : start + _SORTED_IN_A_STEP]:
            classes[FILTERS.equivalence_key(plan.cluster, pod, scope)].append(pod)
    yield from plan.end_step()
    return list(classes.values())


def pre_filtered(
    cluster: Cluster, classes: list[EquivalenceClass], need: int, scope: Scope
) -> tuple[list[EquivalenceClass], list[Unschedulable]]:
    """Return the equivalence classes that pass the pre-filters, and why the others do not.

    A class is cut to the places that the minimum has for its role, which sharpens the bounds.
    """
    gang = cluster.index(GangIndex).of(classes[0][0])
    judged = [(each, FILTERS.pre_filter(cluster, each[0], scope)) for each in classes]
    classes = [each for each, why in judged if not why]
    if gang and gang.role_minimums and need <= gang.missing(gang.spec.min_members):
        classes = [each[: gang.places_for(role_of(each[0]))] for each in classes]
    return classes, [why for _, why in judged if why and why is not ROLE_IS_FULL]


def filter_events(
    cluster: Cluster, classes: Sequence[EquivalenceClass], scope: Scope
) -> set[Event]:
    """Return the events that could lift any rejection of any of the classes."""
    return {event for each in classes for event in FILTERS.events(cluster, each[0], scope)}


def place_alone(
    plan: PartialPlan, budget: WorkBudget, pod: Pod, scope: Scope
) -> Steps[Unschedulable | None]:
    """Add the pod to the plan on its best node that has free capacity, or return why not."""
    yield from plan.pause_if_due()
    budget.spend(work.of_pass(pod))
    choice = select_node(plan.cluster, pod, scope)
    if isinstance(choice, Unschedulable):
        return choice
    plan.put(pod, choice, scope)
    return None


def _allocating(plan: PartialPlan, pods: Sequence[Pod], need: int) -> Steps[Found]:
    found = yield from search(plan, pods, need, DEFAULT_SCOPE)
    if found.places:
        plan.commit()
    return found


def _arrange(
    plan: PartialPlan, classes: list[EquivalenceClass], need: int, scope: Scope
) -> Steps[Found]:
    """Try each level, the narrowest first. Only the widest says why the gang does not fit."""
    cluster, pod = plan.cluster, classes[0][0]
    request = cluster.index(GangIndex).request_of(pod)
    for level in request.widening():
        found = yield from _in_level(plan, classes, need, scope, request, level)
        if found.places:
            break
    return found


def _in_level(
    plan: PartialPlan,
    classes: list[EquivalenceClass],
    need: int,
    scope: Scope,
    request: Request,
    level: Level,
) -> Steps[Found]:
    cluster, pod, start = plan.cluster, classes[0][0], len(plan)
    starting = later_members.starting(cluster, pod)
    choice = DomainChoice(cluster, classes, need, scope, request, nodes_of(cluster, pod))
    viable = choice.ranked(level)
    if not viable and level != request.required:
        return Found([])
    tried = viable or [choice.roomiest(level)]
    exact = len(classes) == 1 and not entangled(pod)
    if not viable and (exact or tried[0].most > _WORTH_COUNTING):
        inside = scope.in_domain(pod, tried[0].domain)
        obstacle = bounds.once_full(cluster, _scarcest(classes, choice.capacities), inside)
        return Found([], obstacle, tried[0].most, at_most=not exact)

    orders = first_fit.orders(cluster, classes, choice.capacities, need)
    attempts = ((domain, order, None) for domain, order in product(tried, orders))
    fewest = choice.fewest(viable[0]) if viable else None
    allowance = min(_WORK + _WORK_PER_MEMBER * need, _MOST_WORK)
    if fewest and not (exact or starting) and need <= _WORTH_COUNTING:
        sets = choice.alternatives([each for each in viable if each.most == viable[0].most])
        if (yield from _in_first_of(plan, sets, orders[0], need, scope)):
            return Found(plan.places(start))
    best, budget = Found([]), WorkBudget(allowance, part_of=plan.work)
    for domain, order, first in chain([(tried[0], orders[0], fewest)] if fewest else [], attempts):
        inside = scope.in_domain(pod, domain.domain)
        place = partial(place_alone, plan, budget)
        steering = Steering(cluster, classes, inside, first)
        why = yield from first_fit.fill(plan, order, need, steering, place)
        if why is None and not (why := later_members.lacking(cluster, starting, pod, inside)):
            return Found(plan.places(start))
        if best.fitting is None or len(plan) - start > best.fitting:
            best = Found([], why, len(plan) - start, is_for_later=len(plan) - start >= need)
        plan.rewind(start)
        budget.spend(_WORK_FOR_LATER if starting else 0)
        if first:  # The try in the fewest domains must not use up the work of the others.
            budget.left = allowance
        elif budget.is_spent:
            break
    if starting and best.is_for_later and need == 1:
        inside = scope.in_domain(pod, tried[0].domain)
        if _place_after_later_members(plan, starting, pod, inside):
            return Found(plan.places(start))
    domains, budget = [each.domain for each in viable], WorkBudget(allowance, part_of=plan.work)
    if not best.is_for_later and (
        yield from backtrack.search(plan, classes, need, domains, budget, scope)
    ):
        if not (why := later_members.lacking(cluster, starting, pod, scope)):
            return Found(plan.places(start))
        plan.rewind(start)
        return Found([], why, need, is_for_later=True)
    return best


def _in_first_of(
    plan: PartialPlan,
    sets: list[TopologyDomain],
    classes: list[EquivalenceClass],
    need: int,
    scope: Scope,
) -> Steps[bool]:
    """Add the members to the plan in the first of these sets of domains that holds them."""
    start, budget = len(plan), WorkBudget(2 * _WORK, part_of=plan.work)
    place = partial(place_alone, plan, budget)
    for position, each in enumerate(sets):
        if budget.is_spent:
            break
        steering = Steering(plan.cluster, classes, scope.in_domain(classes[0][0], each.domain))
        if not (yield from first_fit.fill(plan, classes, need, steering, place)):
            return True
        plan.rewind(start)
        share = WorkBudget(budget.left // min(len(sets) - position, 3), part_of=budget)
        if (yield from backtrack.search(plan, classes, need, [each.domain], share, scope)):
            return True
    return False


def _place_after_later_members(plan: PartialPlan, gang: Gang, driver: Pod, scope: Scope) -> bool:
    """Add a driver to the plan where its larger members leave room, as its best node may not."""
    cluster, start = plan.cluster, len(plan)
    room = later_members.find(cluster, gang, driver, scope)  # with its own, the largest first
    for _, node in [] if isinstance(room, Unschedulable) else room[::-1][:_NODES_FOR_A_DRIVER]:
        if FILTERS.allows(cluster, driver, node, scope):
            plan.put(driver, node, scope)
            if not later_members.lacking(cluster, gang, driver, scope):
                return True
            plan.rewind(start)
    return False


def nodes_of(cluster: Cluster, pod: Pod) -> Collection[str]:
    """Return the nodes on which the pod's gang has members."""
    gang = cluster.index(GangIndex).of(pod)
    return gang.nodes if gang else ()


def _scarcest(classes: list[EquivalenceClass], capacities: list[Column]) -> Pod:
    pairs = zip(classes, capacities, strict=True)
    return classes[int(np.argmin([int(each.sum()) / len(members) for members, each in pairs]))][0]
