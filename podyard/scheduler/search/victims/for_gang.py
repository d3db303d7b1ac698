"""Find the evictions after which all of a gang would fit, one member after another."""

from collections.abc import Sequence
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search.gangs import bounds, first_fit, later_members, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.partial_plan import PartialPlan, Places, first_rejected
from podyard.scheduler.search.progress import Seen
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.search.victims.for_pod import WORK_FOR_MANY, VictimSearch
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.scope import Scope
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
    classes, _ = placement.pre_filtered(cluster, pods, need, scope)
    if sum(map(len, classes)) < need or bounds.over_cap(cluster, classes, need, scope):
        return ""
    if bounds.too_complex(pods, need):
        return ""
    reach = [bounds.capacity(cluster, each[0], scope, evicting=True) for each in classes]
    domains = bounds.domains(cluster, classes, reach, scope, evicting=True)
    viable = {each.domain for each in domains if each.most >= need}
    if not viable:
        return ""
    free = [bounds.capacity(cluster, each[0], scope) for each in classes]
    domains = [d for d in bounds.domains(cluster, classes, free, scope) if d.domain in viable]
    orders = first_fit.orders(cluster, classes, reach, need)
    budget = WorkBudget(WORK_FOR_MANY, part_of=plan.work)
    for domain in sorted(domains, key=lambda each: -each.most)[:_DOMAINS_TRIED]:
        for order in orders:
            attempt = _Attempt(plan, pods[0], need, scope.in_domain(pods[0], domain.domain), budget)
            if found := (yield from attempt.run(order)):
                return found
            if budget.is_spent:
                return GIVEN_UP if budget.left <= -_OVERDRAFT else ""
    return ""


class _Attempt:
    """First fit in one domain and one order, with evictions wherever no capacity is free."""

    def __init__(
        self, plan: PartialPlan, first: Pod, need: int, scope: Scope, budget: WorkBudget
    ) -> None:
        self._plan, self._first, self._need = plan, first, need
        self._scope, self._budget = scope, budget
        self._seen: Seen = {}
        self._search: tuple[int, VictimSearch] | None = None  # and the step that it is for

    def run(self, classes: Sequence[EquivalenceClass]) -> Steps[Preemption | None]:
        plan, cluster, scope = self._plan, self._plan.cluster, self._scope
        starting = later_members.starting(cluster, self._first)
        obstacle = yield from first_fit.fill(plan, classes, self._need, scope, self._place)
        places = plan.places()
        if starting and not obstacle:
            obstacle = yield from self._make_room(starting)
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

    def _make_room(self, gang: Gang) -> Steps[Unschedulable | None]:
        """Add the victims that stand in the way of the gang's later members."""
        room = later_members.find(self._plan.cluster, gang, self._first, self._scope, evicting=True)
        if isinstance(room, Unschedulable):
            return room
        for stand_in, _ in room:
            if why := (yield from self._place(stand_in)):
                return why
        return None

    def _place(self, pod: Pod) -> Steps[Unschedulable | None]:
        plan, scope = self._plan, self._scope
        if self._budget.left <= -_OVERDRAFT:
            return Unschedulable(UNSCHEDULABLE, GIVEN_UP)
        why = yield from placement.place_alone(plan, scope, self._budget, pod)
        if not (why and pod.may_preempt) or FILTERS.pre_filter(plan.cluster, pod, scope):
            return why
        if pod.shape.spreads and not self._budget.is_spent:  # Others may have opened a node.
            self._seen.clear()
        compare = max(_CANDIDATES_IN_ALL // self._need, 1)
        while not (best := (search := self._victim_search()).best(pod, compare)):
            if not search.is_unfinished:
                return why
            yield from plan.pause_if_due()
        search.choose(best.victims)
        plan.put(pod, best.node, scope, best.victims)
        return None

    def _victim_search(self) -> VictimSearch:
        plan = self._plan
        if not (self._search and self._search[0] == plan.step):
            search = VictimSearch(
                plan.cluster, self._first, self._scope, self._seen, self._budget, plan.victims()
            )
            self._search = plan.step, search
        return self._search[1]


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
