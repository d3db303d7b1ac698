"""Placing members one after another to see what happens, and then undoing it all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search import effort
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Column
from podyard.scheduler.values.unschedulable import Unschedulable

Places = list[tuple[Pod, str]]  # in an order in which the rules allow each

_MOST_REFUSALS = 2000  # or many roles that each wait for the next would take quadratic time


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.places: Places = []
        self.kept = False
        self.rejections = 0  # in `fill`, weighted by the cost of judging each pod

    def put(self, pod: Pod, node: str) -> None:
        self.cluster.allocate(pod, node, *registry.grants_for(self.cluster, pod, node))
        self.places.append((pod, node))

    def take_back(self) -> None:
        self.cluster.remove(self.places.pop()[0].uid)

    def keep(self) -> Places:
        """Let the claims stand."""
        self.kept = True
        return self.places

    def fill(
        self,
        roles: Sequence[EquivalenceClass],
        need: int,
        choose: Callable[[Cluster, Pod], str | Unschedulable],
    ) -> Unschedulable | None:
        """First fit, role by role, until `need` are placed. Otherwise, what stops the next one.

        A role that is refused gets another turn after the others, which may have made way for it.
        """
        left = [list(reversed(role)) for role in roles]
        while True:
            before, obstacle = len(self.places), None
            for role in left:
                while role and len(self.places) < need:
                    choice = choose(self.cluster, role[-1])
                    if isinstance(choice, Unschedulable):
                        obstacle = obstacle or choice
                        self.rejections += effort.weight(role[-1])
                        break
                    self.put(role.pop(), choice)
            if len(self.places) >= need:
                return None
            if len(self.places) == before or self.rejections > len(roles) + _MOST_REFUSALS:
                return obstacle


@contextmanager
def trying(cluster: Cluster) -> Iterator[Trial]:
    """Unless the trial is kept, it is undone and wakes no pod."""
    trial, changed = Trial(cluster), cluster.changed.copy()
    try:
        yield trial
    finally:
        if not trial.kept:
            while trial.places:
                trial.take_back()
            cluster.changed &= changed


def first_refusing(cluster: Cluster, places: Places) -> str | None:
    """The first of these nodes that would not take its pod. None if all would."""
    with trying(cluster) as trial:
        for pod, node in places:
            if registry.held(cluster, pod) or not registry.allows(cluster, pod, node):
                return node
            trial.put(pod, node)
    return None


def orders(
    cluster: Cluster, roles: Sequence[EquivalenceClass], capacities: Sequence[Column], need: int
) -> list[list[EquivalenceClass]]:
    """The largest first; those with the least choice first; and, if some may be left, smallest."""
    table = cluster.table

    def size(index: int) -> float:
        requests = roles[index][0].shape.requests
        return max(amount / (largest[resource] or 1) for resource, amount in requests)

    def choice(index: int) -> float:
        return int(capacities[index].sum()) / len(roles[index])

    asked = {resource for role in roles for resource, _ in role[0].shape.requests}
    largest = {resource: int(table.allocatable(resource).max(initial=0)) for resource in asked}
    by_size = sorted(range(len(roles)), key=lambda i: (-roles[i][0].priority, -size(i)))
    found = [tuple(by_size), tuple(sorted(by_size, key=choice))]
    if need < sum(map(len, roles)):
        found.append(tuple(sorted(by_size, key=size)))
    return [[roles[index] for index in order] for order in dict.fromkeys(found)]
