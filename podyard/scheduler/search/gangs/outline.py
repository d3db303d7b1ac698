"""Choose, by arithmetic alone, where a large gang goes and in which order its members do."""

from collections.abc import Iterator, Set
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from podyard.model.gang_spec import ANYWHERE
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import bounds, first_fit, later_members, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.domains import DomainChoice
from podyard.scheduler.search.gangs.steering import Steering
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.steps import Steps, in_batches


class Outline(NamedTuple):
    """The first attempt that a search for the whole gang would make."""

    classes: list[EquivalenceClass]
    steering: Steering

    def batches(self, size: int) -> Iterator[list[EquivalenceClass]]:
        """Yield the classes, cut into lists of so many members."""
        members = [(number, pod) for number, each in enumerate(self.classes) for pod in each]
        for batch in in_batches(members, size):
            yield [[pod for _, pod in alike] for _, alike in groupby(batch, itemgetter(0))]


def outline(
    cluster: Cluster, unit: Unit, chosen: Set[str], scope: Scope, choose: type[DomainChoice]
) -> Steps[Outline | None]:
    """Return the outline for the members with these UIDs.

    None means that they cannot fit, or that the gang has to be searched for as a whole.
    """
    first, need, plan = unit.pods[0], unit.need, PartialPlan(cluster)
    gang = cluster.index(GangIndex).gangs[unit.gang]
    has_role_levels = any(role.topology != ANYWHERE for role in gang.spec.roles)
    if has_role_levels or later_members.starting(cluster, first):
        return None
    classes = yield from plan.run_in_steps(placement.classes_in_steps(plan, unit.pods, scope))
    classes, _ = placement.pre_filtered(cluster, classes, need, scope)
    if sum(pod.uid in chosen for each in classes for pod in each) < need:
        return None
    if bounds.over_cap(cluster, classes, need, scope) or bounds.too_complex(unit.pods, need):
        return None
    request = gang.request()
    for level in request.widening():
        yield
        choice = choose(cluster, classes, need, scope, request, gang.nodes)
        if viable := choice.ranked(level):
            order = first_fit.orders(cluster, classes, choice.capacities, need)[0]
            fewest = choice.fewest(viable[0])
            steering = Steering(cluster, classes, scope.in_domain(first, viable[0].domain), fewest)
            return Outline([[p for p in each if p.uid in chosen] for each in order], steering)
    return None
