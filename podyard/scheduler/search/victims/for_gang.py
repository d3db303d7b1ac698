"""Find the evictions after which all of a gang would fit, one member after another."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search.gangs import bounds, first_fit, later_members, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.domains import EvictingChoice
from podyard.scheduler.search.gangs.steering import Steering
from podyard.scheduler.search.partial_plan import PartialPlan, Places, first_rejected
from podyard.scheduler.search.progress import Seen
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.for_pod import WORK_FOR_MANY, VictimSearch
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import Level, Request
from podyard.scheduler.state.victim_policy import policy_for
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE, Unschedulable

GIVEN_UP = "The search for victims was given up, because it would take too long."

_DOMAINS_TRIED = 4
_CANDIDATES_IN_ALL = 200  # shared among the members, so a large gang takes the likeliest nodes
# Once the work is spent, each member looks at only a few nodes, until this is spent too.
_OVERDRAFT = 400_000


class Preemption(NamedTuple):
    """Places for a pod or a gang, and the pods that must leave first."""

    places: Places
    victims: list[Pod]


def search(
    plan: PartialPlan, pods: Sequence[Pod], need: int, scope: Scope
) -> Steps[Preemption | str]:
    """Return a preemption for `need` of the pods, or else a remark for the members, if any."""
    cluster = plan.cluster
    classes = yield from placement.classes_in_steps(plan, pods, scope)
    classes, _ = placement.pre_filtered(cluster, classes, need, scope)
    if sum(map(len, classes)) < need or bounds.over_cap(cluster, classes, need, scope):
        return ""
    if bounds.too_complex(pods, need):
        return ""
    request = cluster.index(GangIndex).request_of(pods[0])
    for level in request.widening():
        found = yield from _in_level(plan, classes, need, scope, request, level)
        if found:
            break
    return found


def _in_level(
    plan: PartialPlan,
    classes: Sequence[EquivalenceClass],
    need: int,
    scope: Scope,
    request: Request,
    level: Level,
) -> Steps[Preemption | str]:
    cluster, first = plan.cluster, classes[0][0]
    placed_on = placement.nodes_of(cluster, first)
    choice = EvictingChoice(cluster, classes, need, scope, request, placed_on)
    if not (viable := choice.ranked(level)[:_DOMAINS_TRIED]):
        return ""
    orders = first_fit.orders(cluster, classes, choice.capacities, need)
    attempts = [(domain, order, None) for domain, order in product(viable, orders)]
    fewest = choice.fewest(viable[0]._replace(most=need))
    budget = WorkBudget(WORK_FOR_MANY, part_of=plan.work)
    for domain, order, few in chain([(viable[0], orders[0], fewest)] if fewest else [], attempts):
        inside = scope.in_domain(first, domain.domain)
        steering = Steering(cluster, classes, inside, few, EvictingChoice)
        if found := (yield from Attempt(first, need, steering, budget).run(plan, order, need)):
            return found
        if budget.is_spent:
            return GIVEN_UP if budget.left <= -_OVERDRAFT else ""
    return ""


class Attempt:
    """First fit in one domain and one order, with evictions wherever no capacity is free."""

    def __init__(self, first: Pod, need: int, steering: Steering, budget: WorkBudget) -> None:
        self._first, self._compare = first, max(_CANDIDATES_IN_ALL // need, 1)
        self._steering, self._scope, self._budget = steering, steering.scope, budget
        self._seen: dict[Hashable, Seen] = defaultdict(dict)
        self._search: tuple[int, Scope, VictimSearch] | None = None  # with its step and scope

    def run(
        self, plan: PartialPlan, classes: Sequence[EquivalenceClass], count: int
    ) -> Steps[Preemption | None]:
        """Return places and victims for so many members: all that are needed, or a batch."""
        cluster, scope, self._search = plan.cluster, self._scope, None
        starting, place = later_members.starting(cluster, self._first), partial(self._place, plan)
        obstacle = yield from first_fit.fill(plan, classes, count, self._steering, place)
        places = plan.places()
        if starting and not obstacle:
            obstacle = yield from self._make_room(plan, starting)
        victims = plan.victims()
        plan.rewind()
        if obstacle:
            return None
        if plan.step > 1:  # A victim's gang may have gained or lost members meanwhile.
            policy = policy_for(cluster, self._first, scope)
            gangs = GangVictims(cluster, self._first, policy, victims)
            if not gangs.may_evict(others := gangs.other_members(victims)):
                return None
            if policy.unfairness(victims + others) is None:  # or their share may have shrunk
                return None
            victims += others
        found = Preemption(places, victims)
        standing = StandingNominations(cluster, self._first, scope)
        if _keeps_partners(cluster, classes, found, scope) and not standing.undone_by(*found):
            return found
        return None

    def _make_room(self, plan: PartialPlan, gang: Gang) -> Steps[Unschedulable | None]:
        """Add the victims that stand in the way of the gang's later members."""
        room = later_members.find(plan.cluster, gang, self._first, self._scope, evicting=True)
        if isinstance(room, Unschedulable):
            return room
        for stand_in, _ in room:
            if why := (yield from self._place(plan, stand_in, self._scope)):
                return why
        return None

    def _place(self, plan: PartialPlan, pod: Pod, scope: Scope) -> Steps[Unschedulable | None]:
        if self._budget.left <= -_OVERDRAFT:
            return Unschedulable(UNSCHEDULABLE, GIVEN_UP)
        why = yield from placement.place_alone(plan, self._budget, pod, scope)
        if not (why and pod.may_preempt) or FILTERS.pre_filter(plan.cluster, pod, scope):
            return why
        if pod.shape.spreads and not self._budget.is_spent:  # Others may have opened a node.
            for seen in self._seen.values():
                seen.clear()
        while not (best := (search := self._victim_search(plan, scope)).best(pod, self._compare)):
            if not search.is_unfinished:
                return why
            yield from plan.pause_if_due()
        search.choose(best.victims)
        plan.put(pod, best.node, scope, best.victims)
        return None

    def _victim_search(self, plan: PartialPlan, scope: Scope) -> VictimSearch:
        if not (self._search and self._search[0] == plan.step and self._search[1] is scope):
            seen, chosen = self._seen[scope.domains], plan.victims()
            search = VictimSearch(plan.cluster, self._first, scope, seen, self._budget, chosen)
            self._search = plan.step, scope, search
        return self._search[2]


def _keeps_partners(
    cluster: Cluster, classes: Sequence[EquivalenceClass], found: Preemption, scope: Scope
) -> bool:
    """Return whether the places hold once all the victims, and other leaving pods, have gone.

    One member's victim may be the very pod that an earlier member has to run beside.
    """
    pods = [each[0] for each in classes]
    if not terminating.selections(pods):
        return True
    victims = frozenset(victim.uid for victim in found.victims)
    all_gone = victims.union(
        terminating.counted_by(cluster, pods), terminating.withdrawn_with(cluster, found.victims)
    )
    return not any(
        first_rejected(cluster, found.places, scope, without=gone) for gone in {victims, all_gone}
    )
