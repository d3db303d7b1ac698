"""A depth-first search for a gang that first fit cannot place. Given the effort, it misses none."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from podyard.scheduler.filters import registry
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.first_fit import Trial
from podyard.scheduler.state.node_table import Column, Mask


class Backtrack:
    def __init__(
        self, trial: Trial, roles: Sequence[EquivalenceClass], need: int, effort: int
    ) -> None:
        """A unit of `effort` is one pass of the rules over the nodes."""
        self.effort = effort
        self._trial, self._cluster, self._need = trial, trial.cluster, need
        self._left = [list(reversed(role)) for role in roles]
        self._moves: list[tuple[int, int]] = []  # a role and a row; -1 passes over the role
        self._seen: set[Hashable] = set()
        shapes = [role[0].shape for role in roles]
        self._resources = sorted({name for shape in shapes for name, _ in shape.requests})
        self._order_matters = any(s.spreads or s.affinity.pod_affinity.required for s in shapes)
        nominees = bool(self._cluster.nominees.pods)
        self._nodes_differ = nominees or any(entangled(role[0]) for role in roles)

    def run(self) -> bool:
        """If it succeeds, the trial holds the places."""
        stack = [self._branches()]
        while stack and self.effort > 0 and len(self._trial.places) < self._need:
            if next(stack[-1], False):
                stack.append(self._branches())
            else:
                stack.pop()
        return len(self._trial.places) >= self._need

    def _branches(self) -> Iterator[bool]:
        """Yields in each state that follows from this one, and is back in this one at the end."""
        cluster, left = self._cluster, self._left
        unplaced = [index for index, role in enumerate(left) if role]
        self.effort -= len(unplaced) + 1
        each = {index: bounds.capacity(cluster, left[index][-1]) for index in unplaced}
        each = {index: column for index, column in each.items() if column.any()}
        if not each:
            return
        areas = bounds.areas(cluster, [left[index] for index in each], list(each.values()))
        if len(self._trial.places) + max(area.most for area in areas) < self._need:
            return
        scarcest_first = sorted(each, key=lambda index: int(each[index].sum()) / len(left[index]))
        for index in scarcest_first if self._order_matters else scarcest_first[:1]:
            yield from self._placing(index, each)
        if not self._order_matters and self._is_new(index := scarcest_first[0], -1):
            passed_over, left[index] = left[index], []
            yield True
            left[index] = passed_over
            self._moves.pop()

    def _placing(self, index: int, each: dict[int, Column]) -> Iterator[bool]:
        cluster, role = self._cluster, self._left[index]
        if registry.held(cluster, role[-1]):
            return
        allowed = (each[index] > 0) & ~registry.rejected_nodes(cluster, role[-1], bounds.LIFTABLE)
        for row in self._rows(allowed, [column > 0 for column in each.values()]):
            if self._is_new(index, row):
                pod = role.pop()
                self._trial.put(pod, cluster.table.nodes[row].name)
                yield True
                self._trial.take_back()
                role.append(pod)
                self._moves.pop()

    def _rows(self, allowed: Mask, usable: list[Mask]) -> Iterator[int]:
        """Those of use to the fewest roles first, then the fullest. Of equal nodes, only one."""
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

    def _is_new(self, index: int, row: int) -> bool:
        """If so, the move is noted. The same places in another order are the same state."""
        state = tuple(sorted([*self._moves, (index, row)]))
        if state in self._seen:
            return False
        self._seen.add(state)
        self._moves.append((index, row))
        return True
