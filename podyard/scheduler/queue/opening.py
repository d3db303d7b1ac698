"""Which parked classes could use some freed nodes, judged for all of them at once.

The test is by arithmetic alone. It may pass a class that the filters then stop, but never stops
one that they would pass.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podyard.scheduler.queue.parked import ParkedClasses
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import ByPriority, VictimPolicy
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.profile import AvailabilityProfile

_MOST_NODES, _MOST_KINDS = 128, 16  # with more freed nodes, or kinds of them, the test is rougher
_ROUNDING = 1 + 1e-9

_Room = tuple[float, ...]  # an amount of each resource, in the order of `ParkedClasses.resources`


class _Gap(NamedTuple):
    """What one reservation leaves of a node."""

    position: int
    priority: int
    until: float  # work that ends by then may use all that is free
    spare: _Room  # other work may use this


class _Kind(NamedTuple):
    """All that sets a freed node apart from another."""

    free: _Room
    outside: tuple[int, ...]  # the codes of the pools that it is not in
    gaps: tuple[_Gap, ...]


class Opening:
    """What some nodes have free at one moment, and what their reservations leave of it."""

    def __init__(self, cluster: Cluster, parked: ParkedClasses, nodes: Sequence[str]) -> None:
        self._cluster, self._parked, self._nodes = cluster, parked, nodes
        table = cluster.table
        rows = np.array([table.row_of[name] for name in nodes])
        self._free = [table.free(name)[rows].tolist() for name in parked.resources]  # and by node

    def helps(self, chosen: Mask) -> Mask:
        """Return the chosen rows that might use one of the nodes, if need be by preemption."""
        cluster, parked = self._cluster, self._parked
        helped = chosen & self._within([max(0, *amounts) for amounts in self._free])
        if np.count_nonzero(helped):
            helped = self._fit(self._in_all(helped), cluster.now)
        for priority in () if cluster.no_preemption else parked.priorities:
            if (policy := ByPriority(cluster, priority)).tiers():
                theirs = (parked.columns["priority"] == priority) & (parked.columns["preempts"] > 0)
                helped |= chosen & theirs & self._could_preempt(policy)
        return helped

    def closes_for(self, row: int, within: float) -> bool:
        """Return whether the row could not use this room if it had to wait for so many seconds."""
        alone = np.zeros_like(self._parked.untried)
        alone[row] = True
        return not self._fit(alone, self._cluster.now + within)[row]

    def _within(self, room: Sequence[float]) -> Mask:
        """Return the rows that ask for no more than this of any resource."""
        fits = self._parked.requests <= np.array(room, dtype=np.float64)[:, None]
        within: Mask = np.logical_and.reduce(fits)
        return within

    def _could_preempt(self, policy: VictimPolicy) -> Mask | bool:
        if len(self._nodes) > _MOST_NODES:
            return True
        room, tiers = [], policy.tiers()
        for name, amounts in zip(self._parked.resources, self._free, strict=True):
            held = (sum(policy.held_on(tier, name, n) for tier in tiers) for n in self._nodes)
            most = max(left + min(more, MOST) for left, more in zip(amounts, held, strict=True))
            room.append(max(most, 0) * _ROUNDING)
        return self._within(room)

    def _in_all(self, chosen: Mask) -> Mask:
        """Return the chosen rows, less the gangs for which the whole cluster has too little."""
        parked, table = self._parked, self._cluster.table
        if np.count_nonzero(chosen & ((need := parked.columns["need"]) > 1)):
            for name, asked in zip(parked.resources, parked.requests, strict=True):
                free = table.free(name).clip(0).sum(dtype=float)
                chosen = chosen & (need * asked <= free * _ROUNDING)
        return chosen

    def _fit(self, chosen: Mask, start: float) -> Mask:
        """Return the chosen rows that their pools and the reservations allow on some node then."""
        if (kinds := self._kinds) is None:
            return chosen
        on_any = np.zeros(len(chosen), dtype=np.bool_)
        for kind in kinds:
            here = chosen & self._within(kind.free) if len(kinds) > 1 else chosen
            if kind.outside:
                here = here & ~np.isin(self._parked.columns["pool"], kind.outside)
            for gap in kind.gaps:
                here = here & self._may_pass(gap, start)
            on_any |= here
        return on_any

    def _may_pass(self, gap: _Gap, start: float) -> Mask:
        columns = self._parked.columns
        ends = np.minimum(start + columns["limit"], columns["deadline"])
        outranks = (columns["position"] <= gap.position) | (columns["priority"] > gap.priority)
        passes: Mask = self._within(gap.spare) | (ends <= gap.until) | outranks
        return passes | (columns["exempt"] > 0)

    @cached_property
    def _kinds(self) -> set[_Kind] | None:
        """Return one kind for the nodes that are alike, or None if there are too many."""
        if len(self._nodes) > _MOST_NODES:
            return None
        table, kinds = self._cluster.table, set()
        pools = [pool for pool in self._parked.pools.values() if pool.table is table]
        for index, node in enumerate(self._nodes):
            free = tuple([max(amounts[index], 0) for amounts in self._free])
            outside = tuple([pool.code for pool in pools if not pool.nodes[table.row_of[node]]])
            kinds.add(_Kind(free, outside, self._gaps_on(node)))
            if len(kinds) > _MOST_KINDS:
                return None
        return kinds

    def _gaps_on(self, node: str) -> tuple[_Gap, ...]:
        cluster, held, gaps = self._cluster, self._cluster.reservations, []
        on_node = held.on_node.get(node, ())
        for count, each in enumerate(on_node, 1):
            left_at, at = (
                cluster.index(AvailabilityProfile).left_at,
                max(each.kept_from, cluster.now),
            )
            left = [left_at(node, name, at, on_node[:count]) for name in self._parked.resources]
            spare = tuple([max(0, min(amount, MOST)) for amount in left])
            gaps.append(_Gap(held.position[next(iter(each.pods))], each.precedence[1], at, spare))
        return tuple(gaps)
