"""Choosing the units that hold reservations, and what each of them keeps.

Each pool has up to `backfill.depth` reservations, in the queue's order. The first of a pool stays
with its holder unless stronger work needs one: shares move with every pod, and a reservation that
moved with them would never come good. The others are given out afresh each time. Unless the
depth is set, they stop at the first that would share a node with an earlier one.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters import pool as pool_filter
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.reservations import honoured
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.parked import ParkedClass, Pool, waits_since
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import blockers
from podyard.scheduler.search.demand import Demand, demand_of, lacks_nodes
from podyard.scheduler.search.leeway import leeway_for
from podyard.scheduler.search.patience import Patience
from podyard.scheduler.search.slots import Slot, earliest
from podyard.scheduler.state.guarantees import precedence
from podyard.scheduler.state.profile import FAR, AvailabilityProfile, started_at
from podyard.scheduler.state.reservations import FEW_NODES, Reservations
from podyard.scheduler.values.reservation import Obstacle, ObstacleKind, Reservation
from podyard.scheduler.values.steps import Steps

_OURS = FilterChain(pool_filter.FILTER)
SIDE_BY_SIDE = 4  # the reservations in a pool, if `backfill.depth` is not set
_MOST_PASSED = 8  # in one pool: the units behind pods with no limit that the next may go before
# A unit that got no reservation is looked at again after twice as long each time, within these.
_SOONEST_LOOK, _LATEST_LOOK = 30.0, 600.0
_UNITS_PER_STEP, _PODS_PER_STEP = 4, 200


@dataclass(slots=True)
class _Memory:
    """What is kept about a parked class from one plan to the next."""

    demand: Demand | None = None
    parks: int = 0  # of the class, when the demand was worked out
    patience: Patience = field(default_factory=Patience)
    rests: float = 0.0  # the seconds for which it was last left out of the plans
    look_at: float = 0.0  # when to look again at one that waits behind pods with no limit
    delayed: str = ""  # the key of the last of its units that stronger work has delayed
    delayed_by: tuple[Pod, ...] = ()  # the latest such pods. The first of all may be the only one.


@dataclass(slots=True)
class Plan:
    """The reservations that one pass over the queue has made."""

    reservations: Reservations = field(default_factory=Reservations)
    firsts: set[str] = field(default_factory=set)  # the holders that are first in their pools
    full: set[Pool] = field(default_factory=set)  # the pools that may have no more
    settled: set[Pool] = field(default_factory=set)  # those that their first holders make full
    ready: list[Reservation] = field(default_factory=list)  # those whose holders fit now
    carried: set[str] = field(default_factory=set)  # the holders that kept an older plan's slot
    review_at: float = math.inf  # from when a decision needs a new plan, though nothing changes
    wake_at: float = math.inf  # when one is needed even if there is nothing to decide


class Planner:
    """Makes plans. It changes nothing but what it remembers of the parked classes."""

    def __init__(self, backlog: Backlog) -> None:
        self.plan = Plan()  # the one in force
        self._backlog, self._cluster = backlog, backlog.cluster
        self._queue, self._parked = backlog.queue, backlog.parked
        self._settings = backlog.cluster.settings.backfill
        self._depth = self._settings.depth or SIDE_BY_SIDE
        self._memory: WeakKeyDictionary[ParkedClass, _Memory] = WeakKeyDictionary()
        self._deferring: WeakKeyDictionary[Pool, float] = WeakKeyDictionary()  # since when

    def remember(self, known: ParkedClass, other: "Planner", original: ParkedClass) -> None:
        """Take over what another scheduler's planner remembers of the same class."""
        look_at = other._parked.columns["look at"][original.row]
        self._parked.columns["look at"][known.row] = look_at
        if memory := other._memory.get(original):
            self._memory[known] = replace(memory, demand=None, patience=copy.copy(memory.patience))
        if (since := other._deferring.get(original.pool)) is not None:
            self._deferring[known.pool] = since

    def look_again(self) -> None:
        """Have the next plan look at the classes that were found never to fit."""
        self._parked.columns["look at"][:] = 0

    def note_start(self, pod: Pod, node: str) -> None:
        """Remember a pod that has just been given a node, if that delays a pool's first holder."""
        cluster, held = self._cluster, self._cluster.reservations
        for each in held.on_node.get(node, ()):
            known = self._parked.of(each.key) if each.key in self.plan.firsts else None
            memory = known and self._memory.get(known)
            if not memory or held.of(each.key) is not each or held.held_by(pod) is not None:
                continue
            left_at, at = cluster.index(AvailabilityProfile).left_at, each.kept_from
            if any(left_at(node, name, at, [each]) < 0 for name, _ in pod.shape.requests):
                earlier = (*memory.delayed_by, pod) if memory.delayed == each.key else ()
                memory.delayed, memory.delayed_by = each.key, earlier[-FEW_NODES:]

    def holds_whoever_waits(self) -> bool:
        """Return whether the plan would be the same with any other units behind its holders."""
        plan = self.plan
        return (
            len(plan.settled) == len(plan.reservations)
            and plan.settled.issuperset(self._parked.pools.values())
            and not plan.ready
            and self._has_one_precedence()
        )

    def make(self, *, is_unchanged: bool) -> Steps[Plan]:
        """Make a plan. If only the queue has changed, the slots that still hold are kept."""
        plan, old = Plan(), self.plan.reservations
        reserved: Counter[Pool] = Counter()
        passed: Counter[Pool] = Counter()
        looks = 0
        for unit in self._in_order(plan):
            if unit is None:
                yield
                continue
            known = self._parked.of(unit.key)
            if known is None or known.pool.table is not self._cluster.table:
                # It has changed and is about to be tried, so it keeps what it has until then.
                if (kept := old.of(unit.pods[0].uid)) and self._queue.get(unit.key):
                    plan.reservations.add(kept)
                    plan.carried.add(kept.key)
                    plan.firsts |= self.plan.firsts & {unit.key}
                continue
            if known.pool in plan.full or passed[known.pool] >= _MOST_PASSED:
                continue
            if not (known.lacks_nodes and lacks_nodes(self._cluster, unit)):  # as under a cap
                continue
            before = len(plan.reservations)
            same = old.all[before] if is_unchanged and before < len(old) else None
            if same and self._still_holds(same, unit, known):
                plan.reservations.add(same)
            else:
                yield from self._reserve(unit, known, plan, is_first=not reserved[known.pool])
                is_unchanged &= same is None or len(plan.reservations) == before
                if not (looks := (looks + 1) % _UNITS_PER_STEP):
                    yield
            memory = self._memory.get(known)
            if len(plan.reservations) == before:
                passed[known.pool] += bool(memory and memory.look_at > self._cluster.now)
                continue
            last = plan.reservations.all[-1]
            if not reserved[known.pool]:
                plan.firsts.add(unit.key)
                self._deferring.pop(known.pool, None)
            reserved[known.pool] += 1
            if reserved[known.pool] >= self._depth or self._has_no_other_node(known.pool, plan):
                plan.full.add(known.pool)
                plan.settled |= {known.pool} if reserved[known.pool] == 1 else set()
            if not last.awaits:  # past its start, a pod has overrun
                plan.review_at = min(plan.review_at, math.nextafter(last.kept_from, math.inf))
            elif memory:
                plan.wake_at = min(plan.wake_at, memory.patience.until)
        plan.review_at = min(plan.review_at, plan.wake_at)
        return plan

    def _has_no_other_node(self, pool: Pool, plan: Plan) -> bool:
        """Return whether reservations must lie side by side, and cover the pool already."""
        row_of, nodes = pool.table.row_of, plan.reservations.on_node
        if self._settings.depth or len(nodes) < pool.size:
            return False
        return sum(pool.nodes.item(row_of[name]) for name in nodes if name in row_of) == pool.size

    def _still_holds(self, reservation: Reservation, unit: Unit, known: ParkedClass) -> bool:
        """Return whether the reservation was made for this unit as it is, and is still to come."""
        is_same = reservation.key == unit.key and len(reservation.pods) == len(unit.pods)
        is_current = reservation.key not in self.plan.carried and reservation not in self.plan.ready
        return is_same and is_current and known in self._memory

    def _contenders(self, pool: Pool, plan: Plan, count: int) -> list[Unit]:
        """Return the first so many units of a pool that have waited long enough."""
        parked, now, settings = self._parked, self._cluster.now, self._settings
        columns = parked.columns
        chosen = (columns["pool"] == pool.code) & (columns["lacks nodes"] > 0)
        due_at = columns["since"] + settings.reserve_after
        look_at = np.maximum(due_at, columns["look at"])
        later = chosen & (look_at > now)
        if has_later := np.count_nonzero(later):
            plan.review_at = min(plan.review_at, float(look_at[later].min()))
        units = []
        for each in parked.first_of(chosen & ~later, count):
            for unit in islice(self._queue.units_of(each.key), self._depth):
                if (at := waits_since(unit) + settings.reserve_after) > now:
                    plan.review_at = min(plan.review_at, at)
                    break
                units.append(unit)
        classes = parked.first_of(later & (due_at > now), 1) if units and has_later else []
        young = [each.first for each in classes]
        if young or len(units) > count:
            return list(islice(self._before_the_young(pool, units, young, plan), count))
        self._deferring.pop(pool, None)
        return units

    def _before_the_young(
        self, pool: Pool, units: list[Unit], young: list[Unit], plan: Plan
    ) -> Iterator[Unit]:
        """Yield the units in order, but for those behind equal work that is too young to reserve.

        Otherwise a flood's old pods would take every opening from a smaller share. A pool that has
        had no reservation for that reason for `reserveAfter` gets one all the same.
        """
        cluster, keys, first_young, has_any = self._cluster, {u.key for u in young}, None, False
        for unit in self._queue.in_order(units + young):
            if unit.key in keys:
                first_young = precedence(cluster, unit.pods[: unit.need])
            elif precedence(cluster, unit.pods[: unit.need]) != first_young:
                has_any = True
                yield unit
            elif not has_any:
                until = self._deferring.setdefault(pool, cluster.now) + self._settings.reserve_after
                if cluster.now >= until:
                    has_any = True
                    yield unit
                else:
                    plan.review_at = min(plan.review_at, until)
                    return

    def _in_order(self, plan: Plan) -> Iterator[Unit | None]:
        """Yield the holders that keep their places and the contenders, and None to end a step."""
        cluster, staying = self._cluster, {}
        for each in self.plan.reservations:
            known = self._parked.of(each.key)
            is_changing = known is None or known.pool.table is not cluster.table
            if (is_changing or each.key in self.plan.firsts) and (
                unit := self._queue.get(each.key)
            ):
                unit = unit if known is None or is_changing else known.first
                staying[unit.key] = unit
        ahead, seen, pools = list(staying.values()), set(staying), list(self._parked.pools.values())
        counts = [self._depth + _MOST_PASSED]
        if self._has_one_precedence() and not any(unit.pods[0].priority for unit in ahead):
            # Then the line is read only as far as it is needed.
            yield from ahead
            ahead, counts = [], [self._depth, *counts]
        for count in counts:
            rest, longer = [], []
            for number, pool in enumerate(pools, 1):
                if pool.table is cluster.table and pool not in plan.full:
                    units = self._contenders(pool, plan, count)
                    rest += [unit for unit in units if unit.key not in seen]
                    longer += [pool] if len(units) >= count else []
                if not number % (8 * _UNITS_PER_STEP):
                    yield None
            seen.update(unit.key for unit in rest)
            ahead += self._queue.in_order(rest) if len(rest) > 1 else rest
            if len(counts) == 1:
                ahead.sort(
                    key=lambda unit: precedence(cluster, unit.pods[: unit.need]), reverse=True
                )
            yield from ahead
            ahead, pools = [], longer

    def _has_one_precedence(self) -> bool:
        """Return whether all parked classes have the default priority, and none a guarantee."""
        priorities = self._parked.columns["priority"]
        return not (self._cluster.share_tree.has_guarantees or np.count_nonzero(priorities))

    def _reserve(self, unit: Unit, known: ParkedClass, plan: Plan, is_first: bool) -> Steps[None]:
        """Add a reservation for the unit to the plan, or else remember what prevents one."""
        cluster, now = self._cluster, self._cluster.now
        memory = self._memory.setdefault(known, _Memory())
        if now < memory.look_at or now < self._parked.columns["look at"][known.row]:
            return
        if not (memory.demand and memory.demand.is_plain and memory.parks == known.parks):
            memory.demand, memory.parks = demand_of(cluster, unit), known.parks
            if len(unit.pods) > _PODS_PER_STEP:
                yield
        if (demand := memory.demand) is None:
            return self._give_up(known, plan)
        held = plan.reservations
        if unit.pods[0].owner_pods:
            held = Reservations(honoured(cluster, unit.pods[0], Reservations(held)))
        old = self.plan.reservations.of(unit.pods[0].uid)
        slot = yield from earliest(cluster, demand, held, old.amounts if old else ())
        drained = old.nodes if old and old.awaits and now < memory.patience.until else None
        if slot and slot.at >= FAR and drained and slot.amounts.keys() != drained:
            # Nodes that are being drained soon have the oldest pods, but are the best bet.
            there = cluster.table.names().among(drained)
            parts = [part._replace(nodes=part.nodes & there) for part in demand.parts]
            slot = (yield from earliest(cluster, demand._replace(parts=parts), held)) or slot
        if self._parked.of(unit.key) is not known:
            return None
        if slot is None:
            if held and (yield from earliest(cluster, demand, Reservations())):
                return self._rest(known, None)  # it waits for an earlier holder to end
            lasting = blockers.never_ending(cluster, demand)
            return self._give_up(
                known, plan, Obstacle(ObstacleKind.NEVER_ENDS, lasting) if lasting else None
            )
        if demand.is_over_by(cluster, slot.at):  # it would keep nothing, and yet take a place
            return self._give_up(known, plan)
        if self._takes_too_much(unit, slot.amounts.keys() | held.on_node.keys()):
            if self._takes_too_much(unit, set(slot.amounts)):
                self._give_up(known, plan, Obstacle(ObstacleKind.MAX_SHARE))
            return None
        if not (is_first or self._settings.depth or held.on_node.keys().isdisjoint(slot.amounts)):
            # A second on one node would close the gaps that the first leaves, and all wait longer.
            return plan.full.add(known.pool)
        if slot.at >= FAR and not memory.patience.drains(now, started_at(slot.at)):
            oldest = blockers.ending_at(cluster, slot)
            return self._rest(known, Obstacle(ObstacleKind.NO_LIMIT, oldest))
        reservation = self._reservation(unit, demand, slot, held, old)
        if memory.delayed_by and memory.delayed == unit.key:
            leeway = leeway_for(cluster, memory.delayed_by, slot.amounts)
            reservation = msgspec.structs.replace(reservation, leeway=leeway)
        if slot.at <= now and blockers.are_gone(cluster, slot):
            was_ready = old in self.plan.ready and old and old.amounts == reservation.amounts
            if was_ready and self._is_refused(known):
                return self._give_up(known, plan)
            plan.ready.append(reservation)
        known.obstacle, memory.rests = None, 0.0
        return plan.reservations.add(reservation)

    def _is_refused(self, known: ParkedClass) -> bool:
        """Return whether the class has been offered its nodes, and has not taken them."""
        return self._parked.is_resting(known) and known.key not in self._backlog.deferred

    def _takes_too_much(self, unit: Unit, nodes: set[str]) -> bool:
        if self._settings.max_share >= 1:
            return False
        ours = int(np.count_nonzero(~_OURS.rejected_nodes(self._cluster, unit.pods[0])))
        return len(nodes) / ours > self._settings.max_share

    def _rest(self, known: ParkedClass, obstacle: Obstacle | None) -> None:
        """Pass over a class for a moment. It keeps its place, so only so many are looked at."""
        known.obstacle, self._memory[known].look_at = obstacle, self._cluster.now + _SOONEST_LOOK

    def _give_up(self, known: ParkedClass, plan: Plan, obstacle: Obstacle | None = None) -> None:
        """Leave a class out of the plans for a while, so that the next gets its place."""
        memory, now = self._memory[known], self._cluster.now
        memory.demand, known.obstacle = None, obstacle
        memory.rests = min(max(2 * memory.rests, _SOONEST_LOOK), _LATEST_LOOK)
        self._parked.columns["look at"][known.row] = now + memory.rests
        plan.review_at = -math.inf

    def _reservation(
        self, unit: Unit, demand: Demand, slot: Slot, held: Reservations, old: Reservation | None
    ) -> Reservation:
        cluster, amounts, start, awaits = self._cluster, slot.amounts, slot.at, frozenset[str]()
        if start >= FAR:
            start, amounts, awaits = blockers.behind_pods_with_no_limit(cluster, slot, held)
        end = math.inf if awaits else demand.end(cluster, start)
        nominees = (
            allocation.pod.uid
            for allocation in (cluster.nominations() if cluster.allocations else ())
            if allocation.node in amounts
        )
        apart = (part.pod for part in demand.parts if blockers.can_be_barred(part.pod))
        return Reservation(
            key=unit.key,
            pods=frozenset([pod.uid for pod in unit.pods]),
            precedence=precedence(cluster, unit.pods[: unit.need]),
            amounts=old.amounts if old and old.amounts == amounts else amounts,
            kept_from=start,
            end=None if end == math.inf else end,
            awaits=awaits,
            nominees=frozenset(nominees),
            exclusive=next(apart, None),
        )
