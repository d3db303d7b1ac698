"""Place a gang's members one after another, each where it would go alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from podyard.model.gang_spec import ANYWHERE
from podyard.model.pod import Pod
from podyard.scheduler.filters.gang_roles import ROLE_IS_FULL
from podyard.scheduler.search import work
from podyard.scheduler.search.gangs import bulk
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.steering import Steering
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, GangIndex, role_of
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

OUTDATED = Unschedulable(
    WAITING_FOR_GANG, "The cluster changed during the search for its nodes, which starts again."
)

# Without this bound, many classes that each wait for the next would take quadratic time.
_MOST_REJECTIONS = 2000
_MOST_RECHECKS = 4

# It adds the pod to the plan, or returns why it cannot.
Placer = Callable[[Pod, Scope], Steps[Unschedulable | None]]


def fill(
    plan: PartialPlan,
    classes: Sequence[EquivalenceClass],
    need: int,
    steering: Steering,
    place: Placer,
) -> Steps[Unschedulable | None]:
    """Add `need` members to the plan, class by class, or return what stops the next one.

    If the cluster has changed under some places, only their members are placed again.
    """
    start = len(plan)
    for _ in range(_MOST_RECHECKS):
        placed = {pod.uid for pod, _ in plan.places(start)}
        left = [[pod for pod in reversed(each) if pod.uid not in placed] for each in classes]
        if obstacle := (yield from _fill_up(plan, left, start + need, steering, place)):
            return obstacle
        if not (yield from plan.recheck(start, steering.scope)):
            return None
    return OUTDATED


def _fill_up(
    plan: PartialPlan, left: list[list[Pod]], length: int, steering: Steering, place: Placer
) -> Steps[Unschedulable | None]:
    """Give a rejected class another turn after the others, which may have made way for it."""
    rejections = work.WorkBudget((len(left) + _MOST_REJECTIONS) * work.PER_PASS)
    while True:
        before, obstacle = len(plan), None
        for members in left:
            if not (members and len(plan) < length):
                continue
            scopes = list(steering.scopes(members[-1], length - len(plan)))
            bulk.fill(plan, members, length - len(plan), scopes[0])
            while members and len(plan) < length:
                if why := (yield from place(members[-1], scopes[0])):
                    if len(scopes) > 1:
                        del scopes[0]
                        continue
                    obstacle = why if obstacle in (None, ROLE_IS_FULL) else obstacle
                    rejections.spend(work.of_pass(members[-1]))
                    break
                members.pop()
        if len(plan) >= length:
            return None
        if len(plan) == before or rejections.left < 0:
            return obstacle


def orders(
    cluster: Cluster, classes: Sequence[EquivalenceClass], capacities: Sequence[Column], need: int
) -> list[list[EquivalenceClass]]:
    """Return the orders in which to try the classes.

    They are the largest first, those with the least choice first, and, if some members may be left
    out, the smallest first. Roles that ask for a topology of their own go before all of those.
    """
    table = cluster.table

    def size(index: int) -> float:
        requests = classes[index][0].shape.requests
        return max(amount / (largest[resource] or 1) for resource, amount in requests)

    def choice(index: int) -> float:
        return int(capacities[index].sum()) / len(classes[index])

    asked = {resource for each in classes for resource, _ in each[0].shape.requests}
    largest = {resource: int(table.allocatable(resource).max(initial=0)) for resource in asked}
    by_size = sorted(range(len(classes)), key=lambda i: (-classes[i][0].priority, -size(i)))
    found = [tuple(by_size), tuple(sorted(by_size, key=choice))]
    if need < sum(map(len, classes)):
        found.append(tuple(sorted(by_size, key=size)))
    gang = cluster.index(GangIndex).of(classes[0][0])
    if gang and any(role.topology != ANYWHERE for role in gang.spec.roles):
        roles, sizes = [role_of(each[0]) for each in classes], defaultdict[str, float](float)
        for index, role in enumerate(roles):
            sizes[role] += size(index) * len(classes[index]) * (gang.asked(role) != ANYWHERE)
        found.insert(0, tuple(sorted(by_size, key=lambda i: (-sizes[roles[i]], roles[i]))))
    return [[classes[index] for index in order] for order in dict.fromkeys(found)]
