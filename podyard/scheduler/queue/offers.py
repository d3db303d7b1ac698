"""Offering freed capacity to the parked classes.

They are requeued one at a time, the next only if capacity is still left for it. So a pod's end
costs about the same however many unlike pods wait.

They go in the queue's order, except past a reservation whose holder has to wait. There each user's
shortest time limit goes first, which fills the gap with the most work.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from podyard.scheduler.queue.parked import ParkedClass, ParkedClasses
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import ByPriority, VictimPolicy
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.values.events import CapacityFreed, Event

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


class Offers:
    """Requeues the parked classes that freed capacity could help, each in its turn."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, parked: ParkedClasses) -> None:
        self.nodes: set[str] = set()  # the freed nodes that may have something left
        self._cluster, self._queue, self._parked = cluster, queue, parked

    def offer(self, nodes: Iterable[str]) -> None:
        """Have the classes that these nodes could now take requeued."""
        parked = self._parked
        parked.follow_queue()
        if parked.by_key:
            self.nodes.update(nodes)
            parked.untried = parked.wants_capacity.copy()

    def requeue_all(self) -> None:
        """Requeue every class, which leaves none to offer capacity to."""
        self.nodes.clear()
        self._parked.untried[:] = False
        self._queue.requeue_all()

    def requeue_next(self) -> None:
        """Requeue the next class that the freed capacity could help, if its turn has come."""
        parked, queue = self._parked, self._queue
        parked.follow_queue()
        parked.untried = self._helped(parked.untried)
        if not np.count_nonzero(parked.untried):
            self.nodes.clear()
            return
        best, active = self._next_of(parked.untried), queue.first()
        is_contested = active and not queue.is_active(best.key)
        if active and is_contested and next(queue.in_order([active, best.first])) is active:
            return
        parked.untried[best.row] = False
        queue.requeue_class(best.key)

    def _next_of(self, chosen: Mask) -> ParkedClass:
        parked = self._parked
        best, *others = parked.first_of(chosen, 1)
        if others:
            first = next(self._queue.in_order([each.first for each in (best, *others)]))
            best = parked.by_key[first.equivalence_key]
        if best in parked.holders or not any(each.pool is best.pool for each in parked.holders):
            return best
        return parked.at(parked.sifter.shortest_beside(best.row, chosen))

    def _helped(self, chosen: Mask) -> Mask:
        """Return the chosen rows that might use an offered node. None that could is left out."""
        cluster, parked = self._cluster, self._parked
        nodes = [name for name in self.nodes if name in cluster.nodes]
        if not (nodes and np.count_nonzero(chosen)):
            return np.zeros_like(chosen)
        table = cluster.table
        rows = [table.row_of[name] for name in nodes]
        free = [table.free(name).take(rows).tolist() for name in parked.resources]
        helped = chosen & self._within([max(0, *amounts) for amounts in free])
        if np.count_nonzero(helped):
            helped &= self._fit(helped, nodes, free)
        for priority in () if cluster.no_preemption else parked.priorities:
            if (policy := ByPriority(cluster, priority)).tiers():
                theirs = (parked.columns["priority"] == priority) & (parked.columns["preempts"] > 0)
                helped |= chosen & theirs & self._could_preempt(policy, nodes, free)
        return helped

    def _within(self, room: Sequence[float]) -> Mask:
        """Return the rows that ask for no more than this of any resource."""
        fits = self._parked.requests <= np.array(room, dtype=np.float64)[:, None]
        within: Mask = np.logical_and.reduce(fits)
        return within

    def _could_preempt(
        self, policy: VictimPolicy, nodes: Sequence[str], free: list[list[int]]
    ) -> Mask | bool:
        if len(nodes) > _MOST_NODES:
            return True
        room, tiers = [], policy.tiers()
        for name, amounts in zip(self._parked.resources, free, strict=True):
            held = (sum(policy.held_on(tier, name, node) for tier in tiers) for node in nodes)
            most = max(left + min(more, MOST) for left, more in zip(amounts, held, strict=True))
            room.append(max(most, 0) * _ROUNDING)
        return self._within(room)

    def _fit(self, chosen: Mask, nodes: Sequence[str], free: list[list[int]]) -> Mask:
        """Return which rows could use one of the nodes, by their pools and the reservations."""
        parked, table, fit = self._parked, self._cluster.table, chosen
        if np.count_nonzero(chosen & ((need := parked.columns["need"]) > 1)):
            for name, asked in zip(parked.resources, parked.requests, strict=True):
                fit = fit & (need * asked <= table.free(name).clip(0).sum(dtype=float) * _ROUNDING)
        if (kinds := self._kinds(nodes, free)) is None:
            return fit
        on_any = np.zeros(len(fit), dtype=np.bool_)
        for kind in kinds:
            here = fit & self._within(kind.free) if len(kinds) > 1 else fit
            if kind.outside:
                here = here & ~np.isin(parked.columns["pool"], kind.outside)
            for gap in kind.gaps:
                here = here & self._may_pass(gap)
            on_any |= here
        return on_any

    def _may_pass(self, gap: _Gap) -> Mask:
        columns = self._parked.columns
        ends = np.minimum(self._cluster.now + columns["limit"], columns["deadline"])
        outranks = (columns["position"] <= gap.position) | (columns["priority"] > gap.priority)
        passes: Mask = self._within(gap.spare) | (ends <= gap.until) | outranks
        return passes | (columns["exempt"] > 0)

    def _kinds(self, nodes: Sequence[str], free: list[list[int]]) -> set[_Kind] | None:
        """Return one kind for the nodes that are alike, or None if there are too many."""
        if len(nodes) > _MOST_NODES:
            return None
        table, kinds = self._cluster.table, set()
        pools = [pool for pool in self._parked.pools.values() if pool.table is table]
        for index, node in enumerate(nodes):
            row, left = table.row_of[node], tuple([max(amounts[index], 0) for amounts in free])
            outside = tuple([pool.code for pool in pools if not pool.nodes[row]])
            kinds.add(_Kind(left, outside, self._gaps_on(node)))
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


def freed_nodes(events: Iterable[Event]) -> list[str]:
    """Return the nodes on which these events say that capacity was freed."""
    return [event.node for event in events if isinstance(event, CapacityFreed)]
