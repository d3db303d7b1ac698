"""Choose the racks or blocks in which to try a gang or a role, by arithmetic on whole columns.

Nothing here changes state. A `DomainChoice` holds columns, so it must not outlive a step.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from heapq import nlargest
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.scores.ranking import favoured
from podyard.scheduler.search.gangs import bounds, later_members
from podyard.scheduler.search.gangs.bounds import EquivalenceClass, TopologyDomain
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Amounts
from podyard.scheduler.state.node_table import MOST, Codes, Column, Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import (
    Domains,
    Level,
    Path,
    Request,
    domains_with,
    grouping,
)
from podyard.scheduler.state.victim_policy import policy_for

# A level that is only preferred may multiply the members that need victims by this much.
_WORTH_EVICTING = 2
_CLASSES_ASKED = 8
_DOMAINS_TRIED, _MORE_DOMAINS, _SETS_JUDGED = 3, 3, 24  # for `alternatives`


class DomainChoice:
    """Ranks the domains for `need` of some members, by the capacity that is free."""

    def __init__(
        self,
        cluster: Cluster,
        classes: Sequence[EquivalenceClass],
        need: int,
        scope: Scope,
        request: Request,
        placed_on: Collection[str] = (),
    ) -> None:
        """`placed_on` names the nodes of the other members, which these should stay near."""
        self._cluster, self._classes, self._need, self._scope = cluster, classes, need, scope
        self._request, self._placed_on = request, placed_on
        self.capacities = self._free = [bounds.capacity(cluster, c[0], scope) for c in classes]
        # The class with the most members stands for all of them, wherever a rough size will do.
        self._main = max(range(len(classes)), key=lambda index: len(classes[index]))
        self._main_need = min(len(classes[self._main]), need)

    def ranked(self, level: Level) -> list[TopologyDomain]:
        """Return the level's domains that might hold the members, the best first."""
        found = grouping(self._cluster.table, level)
        most = self._most(found.codes, self.capacities)
        viable = np.flatnonzero((most >= self._need) & self._eligible(level))
        if len(viable) > 1:
            keys = [key[viable] for key in self._keys(level, found.codes, most)]
            viable = viable[np.lexsort(keys[::-1])]
        return bounds.numbered(self._cluster, level, most, viable.tolist())

    def roomiest(self, level: Level) -> TopologyDomain:
        """Return the level's domain that would hold the most members."""
        most = self._most(grouping(self._cluster.table, level).codes, self.capacities)
        eligible = np.flatnonzero(self._eligible(level))
        if not len(eligible):
            return TopologyDomain(None, 0)
        return bounds.numbered(self._cluster, level, most, [eligible[most[eligible].argmax()]])[0]

    def fewest(self, within: TopologyDomain) -> Domains | None:
        """Return as few of the narrowest domains as would hold the members, from as few wider ones.

        None means that there is nothing to choose.
        """
        table, found, levels = self._cluster.table, None, self._request.levels
        nodes = self._nodes_in(within)
        depth = len(within.domain.level) if within.domain else 0
        for level in () if self._placed_on else levels[depth:]:
            usable = self._usable(nodes, within.most)
            chosen = self._fewest_at(level, usable, within.most, is_last=level == levels[-1])
            if not self._is_affordable(nodes := nodes & chosen.nodes(table)):
                break
            found = chosen
        return found

    def alternatives(self, domains: Sequence[TopologyDomain]) -> list[TopologyDomain]:
        """Return sets of the narrowest domains that might hold the members, the smallest first.

        Each lies within one of these wider domains. This is for members that differ or constrain
        each other, as arithmetic cannot tell which of the sets will hold them.
        """
        found = [each for within in domains[:_DOMAINS_TRIED] for each in self._sets_in(within)]
        found.sort(key=lambda each: _spread(each.paths))
        table, holding = self._cluster.table, []
        for each in found[:_SETS_JUDGED]:
            if self._holds(each.nodes(table), self._need):
                holding.append(TopologyDomain(each, self._need))
        return holding

    def _sets_in(self, within: TopologyDomain) -> Iterator[Domains]:
        """Yield `fewest`, and then sets of about as many of the roomiest."""
        if not (fewest := self.fewest(within._replace(most=self._need))):
            return
        yield fewest
        table, level = self._cluster.table, fewest.level
        found, usable = grouping(table, level), self._usable(self._nodes_in(within), self._need)
        most = self._most(found.codes, [each * usable for each in self.capacities])
        room = {path: int(most[code]) for path, code in found.code_of.items() if path}
        size = len(fewest.paths)
        roomiest = nlargest(size + _MORE_DOMAINS, filter(room.get, room), key=room.__getitem__)
        for count in range(max(size - _MORE_DOMAINS, 1), size + _MORE_DOMAINS):
            for paths in islice(combinations(roomiest, count), _SETS_JUDGED):
                if sum(map(room.__getitem__, paths)) >= self._need and fewest.paths != set(paths):
                    yield Domains(level, frozenset(paths))

    def _nodes_in(self, within: TopologyDomain) -> Mask:
        table = self._cluster.table
        return within.domain.nodes(table) if within.domain else np.ones(len(table), np.bool_)

    def _usable(self, nodes: Mask, members: int) -> Mask:
        """Return those of the nodes that the members prefer, if they hold so many, or else all."""
        liked = nodes & self._favoured
        return liked if self._holds(liked, members) else nodes

    def _fewest_at(self, level: Level, nodes: Mask, members: int, *, is_last: bool) -> Domains:
        """Take the roomiest domains, and for what is then left the tightest that holds it."""
        found = grouping(self._cluster.table, level)
        room, free = (
            np.bincount(found.codes, each[self._main] * nodes)
            for each in (self.capacities, self._free)
        )
        is_unlabelled = np.arange(len(room)) == found.code_of.get(None)
        order = np.lexsort((-free, -room, is_unlabelled))
        position = order.argsort()[found.codes]

        def holds(whole: int, last: int) -> bool:
            return self._holds(nodes & ((position < whole) | (position == last)), members)

        last = whole = bisect_left(range(len(order) - 1), True, key=lambda n: holds(n, n))
        if (is_last or not whole) and self.capacities is self._free:
            later = range(whole + 1, len(order) - int(is_unlabelled.any()))
            last += bisect_left(later, True, key=lambda n: not holds(whole, n))
        paths = list(found.code_of)
        return Domains(level, frozenset(paths[code] for code in (*order[:whole], order[last])))

    def _keys(self, level: Level, codes: Codes, most: Column) -> list[NDArray[np.number]]:
        """Return what to sort the domains by, in order. Less is better."""
        each = self.capacities[self._main]
        liked = np.bincount(codes, each * self._favoured_by(self._main)).clip(0, self._main_need)
        room = np.bincount(codes, each)
        # Later members are not counted here, and so are likeliest to fit in the roomiest.
        is_growing = later_members.starting(self._cluster, self._classes[0][0])
        is_packing = self._cluster.settings.scoring.strategy == "pack" and not is_growing
        return [-most, -liked, self._spanned(level, codes), room if is_packing else -room]

    def _spanned(self, level: Level, codes: Codes) -> Amounts:
        """Return how many domains of the preferred level, or the narrowest, each would take."""
        request = self._request
        inner = request.preferred if len(request.preferred) > len(level) else request.labels
        found = grouping(self._cluster.table, inner)
        room = np.bincount(found.codes, self.capacities[self._main]).clip(0, self._main_need)
        if None in found.code_of:
            room[found.code_of[None]] = 0
        outer = np.zeros(len(room), np.intp)
        outer[found.codes] = codes
        order = np.lexsort((-room, outer))
        outer, room = outer[order], room[order]
        before = room.cumsum() - room
        is_taken = before - before[outer.searchsorted(outer)] < self._main_need
        size = int(codes.max()) + 1
        suffices = np.bincount(outer, room, size) >= self._main_need
        return np.where(suffices, np.bincount(outer, is_taken, size), math.inf)

    def _eligible(self, level: Level) -> Mask:
        """Return which domains have the label, and hold the other members if there are any."""
        code_of = grouping(self._cluster.table, level).code_of
        occupied = domains_with(self._cluster, self._placed_on, level).paths
        eligible = np.full(len(code_of), not occupied)
        eligible[[code_of[path] for path in occupied]] = True
        if None in code_of:
            eligible[code_of[None]] = False
        return eligible

    @cached_property
    def _favoured(self) -> Mask:
        """Return the nodes that any of the largest classes prefers."""
        classes = self._classes
        largest = nlargest(_CLASSES_ASKED, range(len(classes)), key=lambda n: len(classes[n]))
        return np.asarray(np.any([self._favoured_by(index) for index in largest], axis=0))

    def _favoured_by(self, index: int) -> Mask:
        allowed, pod = self.capacities[index] > 0, self._classes[index][0]
        return favoured(self._cluster, pod, allowed) if allowed.any() else allowed

    def _most(self, codes: Codes, capacities: Sequence[Column]) -> Column:
        evicting = capacities is not self._free
        return bounds.most_by(
            self._cluster, self._classes, capacities, codes, self._scope, evicting=evicting
        )

    def _holds(self, nodes: Mask, members: int) -> bool:
        return bool(
            nodes.any() and self._most(nodes.astype(np.intp), self.capacities)[1] >= members
        )

    def _is_affordable(self, nodes: Mask) -> bool:
        return True


class EvictingChoice(DomainChoice):
    """Ranks the domains by what evictions could free, and by what those would cost."""

    def __init__(
        self,
        cluster: Cluster,
        classes: Sequence[EquivalenceClass],
        need: int,
        scope: Scope,
        request: Request,
        placed_on: Collection[str] = (),
    ) -> None:
        super().__init__(cluster, classes, need, scope, request, placed_on)
        self.capacities = [bounds.capacity(cluster, c[0], scope, evicting=True) for c in classes]

    def _keys(self, level: Level, codes: Codes, most: Column) -> list[NDArray[np.number]]:
        return [*self._costs(codes), self._spanned(level, codes)]

    def _eligible(self, level: Level) -> Mask:
        eligible = super()._eligible(level)
        if len(level) > len(self._request.required) and eligible.any():
            eligible &= self._worth_it(grouping(self._cluster.table, level).codes)
        return eligible

    def _favoured_by(self, index: int) -> Mask:
        return self.capacities[index] > 0

    def _is_affordable(self, nodes: Mask) -> bool:
        return bool(nodes.any() and self._worth_it(nodes.astype(np.intp))[1])

    def _worth_it(self, codes: Codes) -> Mask:
        """Return the domains whose victims are no dearer than they must be, nor many more."""
        priority, evicting = self._costs(codes)
        least_priority, fewest = self._least_cost
        worth: Mask = (priority <= least_priority) & (evicting <= _WORTH_EVICTING * fewest)
        return worth

    @cached_property
    def _least_cost(self) -> tuple[float, int]:
        codes = grouping(self._cluster.table, self._request.required).codes
        priority, evicting = self._costs(codes)
        viable = self._most(codes, self.capacities) >= self._need
        costs = zip(priority[viable].tolist(), evicting[viable].tolist(), strict=True)
        return min(costs, default=(math.inf, self._need))

    def _costs(self, codes: Codes) -> tuple[Amounts, Column]:
        """Return the highest priority to evict in each domain, and for how many members."""
        evicting = (self._need - self._most(codes, self._free)).clip(0)
        priority = np.full(len(evicting), math.inf)
        for highest, copies in reversed(self._copies_by_priority):
            priority[np.bincount(codes, copies) >= self._main_need] = highest
        return priority, evicting

    @cached_property
    def _copies_by_priority(self) -> list[tuple[float, Amounts]]:
        """Return what each node would hold without victims up to each priority, lowest first."""
        pod, table = self._classes[self._main][0], self._cluster.table
        policy = policy_for(self._cluster, pod, self._scope)
        asked = np.array([[float(min(amount, MOST))] for _, amount in pod.shape.requests])
        room = np.array([table.free(name) for name, _ in pod.shape.requests], np.float64)
        highest, found = -math.inf, {-math.inf: self._free[self._main].astype(np.float64)}
        for tier in policy.tiers():
            room += [policy.held(tier, name) for name, _ in pod.shape.requests]
            highest = highest if tier.terminating else max(highest, tier.priority)
            found[highest] = (room // asked).min(axis=0).clip(0, self.capacities[self._main])
        return list(found.items())


def _spread(paths: Collection[Path | None]) -> tuple[int, int]:
    """Return how many domains these are, and how many wider ones they lie in."""
    return len(paths), len({path[:depth] for path in paths if path for depth in range(len(path))})
