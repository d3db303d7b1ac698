"""A depth-first search for a gang that first fit cannot place. Given the work, it misses none."""

from collections.abc import Hashable, Iterator, Sequence
from operator import itemgetter

import numpy as np

from podyard.scheduler.filters.filter import Flags
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search import work
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.node_table import Column, Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.levels import Domains
from podyard.scheduler.values.steps import Steps

_LIFTED_BY_PEERS = FILTERS.having(Flags.LIFTED_BY_PEERS)
_SKIP = -1  # in place of a row: the rest of the class is left out


def search(
    plan: PartialPlan,
    classes: Sequence[EquivalenceClass],
    need: int,
    domains: Sequence[Domains | None],
    budget: WorkBudget,
    scope: Scope,
) -> Steps[bool | None]:
    """Add `need` members to the plan, in one of the domains, within the budget.

    Return True on success, False if there is no way, and None if the search was cut short.
    """
    for domain in domains:
        attempt = _Backtrack(plan, classes, need, budget, scope.in_domain(classes[0][0], domain))
        if (found := (yield from attempt.run())) is not False:
            return found
    return False


def proves_no_fit(
    cluster: Cluster,
    classes: Sequence[EquivalenceClass],
    need: int,
    domains: Sequence[Domains | None],
    passes: int,
) -> bool:
    """Return whether so many passes suffice to try every arrangement, and none fits."""
    plan, budget = PartialPlan(cluster), WorkBudget(passes * _pass_of(classes))
    return plan.run(search(plan, classes, need, domains, budget, DEFAULT_SCOPE)) is False


def _pass_of(classes: Sequence[EquivalenceClass]) -> int:
    return max(work.of_pass(members[0]) for members in classes)


class _Backtrack:
    def __init__(
        self,
        plan: PartialPlan,
        classes: Sequence[EquivalenceClass],
        need: int,
        budget: WorkBudget,
        scope: Scope,
    ) -> None:
        self._plan, self._cluster, self._scope = plan, plan.cluster, scope
        self._budget, self._pass = budget, _pass_of(classes)
        self._length = len(plan) + need  # of the plan when it is complete
        self._left = [list(reversed(members)) for members in classes]
        self._moves: list[tuple[int, int]] = []  # the index of a class, and a row
        self._seen: set[Hashable] = set()
        shapes = [members[0].shape for members in classes]
        self._resources = sorted({name for shape in shapes for name, _ in shape.requests})
        self._order_matters = any(s.spreads or s.affinity.pod_affinity.required for s in shapes)
        # The first on a node may take a device for which a later one could use no other.
        self._claims_differ = len({s.devices.claims for s in shapes if s.devices}) > 1
        self._order_matters |= self._claims_differ
        nominees = bool(self._cluster.nominees.pods)
        gang = self._cluster.index(GangIndex).of(classes[0][0])
        by_role = gang and any(gang.request(role.name).required for role in gang.spec.roles)
        self._nodes_differ = (
            nominees or by_role or any(entangled(members[0]) for members in classes)
        )

    def run(self) -> Steps[bool | None]:
        plan, start, rows = self._plan, len(self._plan), self._cluster.table.row_of
        stack = [self._branches()]
        while stack and not self._budget.is_spent and len(plan) < self._length:
            if plan.work.is_spent:
                yield from plan.pause_if_due()
                if self._cluster.table.row_of != rows:  # The stack's columns are out of date.
                    break
            if next(stack[-1], False):
                stack.append(self._branches())
            else:
                stack.pop()
        if len(plan) >= self._length and not (yield from plan.recheck(start, self._scope)):
            return True
        plan.rewind(start)
        return None if stack else False

    def _branches(self) -> Iterator[bool]:
        """Yield in each state that follows from this one, and return to this one at the end."""
        cluster, left, scope = self._cluster, self._left, self._scope
        unplaced = [index for index, members in enumerate(left) if members]
        self._budget.spend((len(unplaced) + 1) * self._pass)
        each = {index: bounds.capacity(cluster, left[index][-1], scope) for index in unplaced}
        each = {index: column for index, column in each.items() if column.any()}
        if not each:
            return
        domains = bounds.domains(cluster, [left[index] for index in each], [*each.values()], scope)
        if len(self._plan) + max(domain.most for domain in domains) < self._length:
            return
        scarcest_first = sorted(each, key=lambda index: int(each[index].sum()) / len(left[index]))
        for index in scarcest_first if self._order_matters else scarcest_first[:1]:
            yield from self._placing(index, each)
        if not self._order_matters and self._try_move(index := scarcest_first[0], _SKIP):
            skipped, left[index] = left[index], []
            yield True
            left[index] = skipped
            self._moves.pop()

    def _placing(self, index: int, each: dict[int, Column]) -> Iterator[bool]:
        cluster, members, plan = self._cluster, self._left[index], self._plan
        if FILTERS.pre_filter(cluster, members[-1], self._scope):
            return
        rejected = _LIFTED_BY_PEERS.rejected_nodes(cluster, members[-1], self._scope)
        usable = [column > 0 for column in each.values()]
        for row in self._rows((each[index] > 0) & ~rejected, usable):
            if self._try_move(index, row):
                pod = members.pop()
                plan.put(pod, cluster.table.nodes[row].name, self._scope)
                yield True
                plan.rewind(len(plan) - 1)
                members.append(pod)
                self._moves.pop()

    def _rows(self, allowed: Mask, usable: list[Mask]) -> Iterator[int]:
        """Yield the rows of use to the fewest classes first, then the fullest; of equals, one."""
        table = self._cluster.table
        free = [table.free(name) for name in self._resources]
        shares = (table.free(name) / table.allocatable(name).clip(1) for name in self._resources)
        cost = np.sum(usable, axis=0) * (len(free) + 1) + sum(shares)
        while allowed.any():
            row = int(np.where(allowed, cost, np.inf).argmin())
            yield row
            allowed[row] = False
            if not self._nodes_differ:
                allowed &= np.any([column != column[row] for column in (*free, *usable)], axis=0)

    def _try_move(self, index: int, row: int) -> bool:
        """Note the move and return True, unless its state was reached before, in any order."""
        key = itemgetter(1) if self._claims_differ else None  # which keeps each node's order
        state = tuple(sorted([*self._moves, (index, row)], key=key))
        if state in self._seen:
            return False
        self._seen.add(state)
        self._moves.append((index, row))
        return True
