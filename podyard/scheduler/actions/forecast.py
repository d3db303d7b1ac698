"""Start times, found by playing a copy of the scheduler forward.

In the copy every pod runs to its limit and nothing new arrives. The same code decides, so
the queue's order, shares, caps, gangs, reservations and maintenance windows all count.
"""

import dataclasses
import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from podyard.model.devices.claims import ResourceClaim
from podyard.model.pod import Pod
from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.reserve import Plan
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.parked import ParkedClass
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.state.evictable import Evictable
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.guarantees import precedence
from podyard.scheduler.state.maintenance import calendar_of
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.state.time_limits import expected_end, job_deadline, may_end
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision
from podyard.scheduler.values.devices import as_written
from podyard.scheduler.values.reservation import Forecast, Reservation
from podyard.scheduler.values.steps import Steps, to_the_end

T = TypeVar("T")

# The reach of a forecast: the starts that it gives, and the moments that it plays.
_MOST_STARTS, _MOST_MOMENTS, _MOST_SLOTS = 1000, 5000, 200
_MOST_IDLE, _PODS_AT_ONCE = 8, 200
# In real time it takes a quarter of the CPU while it runs, and a twentieth in all.
_STEP_SECONDS, _REST_PER_STEP, _REST_PER_FORECAST = 0.01, 3, 16
_LONGEST_PLAY = 8.0  # CPU seconds, once the copy is filled
_MOST_STRETCH = 5  # how much longer than its CPU time a step is believed to have taken
_LEAST_REST, _OLDEST = 2.0, 60.0
_STEPS_FOR_AN_ANSWER = 30
_ON_THE_WAY = AllocationKind.BIND, AllocationKind.EXTENDER_OFFER


class Copy(NamedTuple):
    """The parts of a new scheduler that a forecast fills and drives."""

    backlog: Backlog
    backfill: Backfill
    tick: Callable[[float], float | None]
    schedule_one: Callable[[], Decision | None]


class Forecaster:
    """Keeps `cluster.forecast` up to date: in the background in real time, or else on demand."""

    def __init__(
        self,
        backlog: Backlog,
        backfill: Backfill,
        new_copy: Callable[[], Copy],
        stopwatch: Callable[[], float] | None,
    ) -> None:
        self._backlog, self._cluster, self._backfill = backlog, backlog.cluster, backfill
        self._new_copy, self._stopwatch = new_copy, stopwatch
        self._steps: Steps[Forecast] | None = None
        self._inputs: tuple[object, ...] = ()  # of the latest forecast, like the next two
        self._began, self._took = -NEVER, 0.0
        self._due = -NEVER
        self._last_step: tuple[float, float] | None = None  # when it began, and its CPU seconds
        self._play: _Play | None = None
        self._is_first, self._played = True, 0.0  # of the forecast that is under way

    def tick(self, now: float) -> float:
        """Take a step if one is due, and return when the next is."""
        if not (self._steps or self._backlog.queue.parked):
            return NEVER
        if self._last_step:  # a process that is short of CPU rests by the time that has passed
            (began, took), self._last_step = self._last_step, None
            passed = min(max(now - began, took), _MOST_STRETCH * took)
            self._due = began + (1 + _REST_PER_STEP) * passed
        if now >= self._due and (self._steps or self._is_outdated()):
            took = self._step()
            if self._steps:
                self._last_step = now, took
                return now
            self._due = now + max(_LEAST_REST, _REST_PER_FORECAST * self._took)
        return self._due if self._due > now or self._steps else NEVER

    def update(self) -> Steps[None]:
        """Bring the forecast up to date, unless that takes long in real time."""
        if self._stopwatch is None:
            if self._is_outdated():
                self._publish(to_the_end(self._begin()))
                self._play = None
            return
        is_quick = self._took < _STEP_SECONDS * _STEPS_FOR_AN_ANSWER
        for _ in range(_STEPS_FOR_AN_ANSWER if is_quick else 0):
            if not (self._steps or self._is_outdated()):
                return
            is_new = self._steps is None
            self._step()
            if is_new and not self._steps:
                return
            yield

    def _publish(self, forecast: Forecast) -> None:
        if forecast != self._cluster.forecast:  # or the journal would send it again
            self._cluster.forecast = forecast

    def _is_outdated(self) -> bool:
        oldest = _OLDEST if self._stopwatch else 0
        is_old = abs(self._cluster.now - self._began) > oldest
        return is_old or self._inputs != self._present_inputs()

    def _present_inputs(self) -> tuple[object, ...]:
        cluster = self._cluster
        objects = (
            cluster.table,
            cluster.store.changes,
            cluster.share_tree,
            cluster.index(AvailabilityProfile).revision,
        )
        return self._backlog.pod_changes, len(cluster.allocations), *objects

    def _begin(self) -> Steps[Forecast]:
        self._inputs, self._began, self._took = self._present_inputs(), self._cluster.now, 0.0
        self._play = _Play(self._backlog, self._backfill, self._new_copy())
        self._is_first, self._played = not self._cluster.forecast.starts, 0.0
        return self._play.run()

    def _step(self) -> float:
        assert self._stopwatch is not None
        began = self._stopwatch()
        steps, self._steps = self._steps or self._begin(), None  # one that raises is not resumed
        try:
            for _ in range(_PODS_AT_ONCE):  # a count too, as a virtual stopwatch stands still
                next(steps)
                if self._stopwatch() - began >= _STEP_SECONDS:
                    break
            self._steps = steps
        except StopIteration as end:
            self._publish(end.value)
        took = self._stopwatch() - began
        self._took += took
        if not self._steps:
            self._play = None
        elif self._play and self._play.is_under_way:
            before, self._played = self._played, self._played + took
            self._play.is_cut_short = self._played > _LONGEST_PLAY
            if self._is_first and int(self._played) > int(before):  # some are better than none
                self._publish(self._play.so_far())
        return took


class _Play:
    """One forecast. What it needs of the scheduler is taken at once, and copied in steps."""

    def __init__(self, backlog: Backlog, backfill: Backfill, copy: Copy) -> None:
        cluster, own = backlog.cluster, copy.backlog.cluster
        self._copy, self._backlog, self._cluster = copy, copy.backlog, own
        self._nodes, self._objects = list(cluster.nodes.values()), list(cluster.store)
        self._bound, self._waiting = list(cluster.bound.values()), list(backlog.pending.values())
        self._allocated = {u: a for u, a in cluster.allocations.items() if a.kind in _ON_THE_WAY}
        self._left_out, self._victims = set(backlog.backed_off), set(cluster.pending_eviction)
        self._first_seen = backlog.first_seen.copy()
        gangs = cluster.index(GangIndex)
        self._gangs = [(g, g.expired, g.room_ended) for g in gangs.gangs.values()]
        self._past_use = cluster.index(PastUse).snapshot()
        self._has_windows = calendar_of(cluster) is not None
        own.now, own.share_tree = cluster.now, cluster.share_tree
        own.no_preemption, own.no_deadlines = cluster.no_preemption, cluster.no_deadlines
        own.extender_pods.update(cluster.extender_pods)
        own.planned_node_of.update(cluster.planned_node_of)
        own.index(GangIndex).unreadable.update(gangs.unreadable)
        self._plan, self._planner, self._original = (
            _copy_of(backfill.planner.plan),
            backfill.planner,
            backlog,
        )
        self._parked, self._table = list(backlog.parked.by_key.values()), cluster.table
        self._is_settled = not (cluster.events or backlog.parked.has_offers)
        self._ends: list[tuple[float, str]] = []
        self._starts: dict[str, float] = {}
        self._slots: list[Reservation] = []
        self._units = 0
        self.is_under_way = False  # whether the copy is filled, and is being played
        self.is_cut_short = False

    def so_far(self) -> Forecast:
        """Return the starts that have been found."""
        slots = self._slots
        reach = slots[_MOST_SLOTS].kept_from if len(slots) > _MOST_SLOTS else self._cluster.now
        return Forecast(dict(self._starts), tuple(slots[:_MOST_SLOTS]), reach)

    def run(self) -> Steps[Forecast]:
        """Play until all have started, or no more can, or the forecast's reach ends."""
        forecast = yield from self._play()
        self.is_under_way = False
        # The copy is full of cycles, and would keep its memory until the next full collection.
        backlog, cluster = self._backlog, self._cluster
        profile = cluster.index(AvailabilityProfile)
        for part in (profile, backlog.queue, backlog.parked, backlog.owners, backlog, cluster):
            vars(part).clear()
            yield
        return forecast

    def _play(self) -> Steps[Forecast]:
        if not (yield from self._fill()):
            return Forecast()
        backlog, ends, now = self._backlog, self._ends, self._cluster.now
        self.is_under_way = True
        idle = 0  # the moments in a row at which nothing has started or ended
        for _ in range(_MOST_MOMENTS):
            self._cluster.now, units, ended = now, self._units, 0
            self._cluster.index(PastUse).advance(now)  # while the pods that end now still count
            while ends and ends[0][0] <= now:
                self._end(heapq.heappop(ends)[1])
                if not (ended := ended + 1) % _PODS_AT_ONCE:
                    yield
            self._copy.tick(now)
            while not self.is_cut_short and (decision := self._copy.schedule_one()) is not None:
                yield from self._start(decision)
                yield
            if self.is_cut_short:
                break
            idle = 0 if ended or self._units > units else idle + 1
            due = self._copy.tick(now)
            if due is None or idle > _MOST_IDLE:  # some timers repeat for ever
                calendar = calendar_of(self._cluster)
                due = calendar.next_end(now) if calendar else math.inf
            now = max(now, min(due, ends[0][0] if ends else math.inf))
            if now == math.inf or not backlog.pending or self._units >= _MOST_STARTS:
                break
            yield
        is_whole = len(self._slots) <= _MOST_SLOTS and (now == math.inf or not backlog.pending)
        reach = self._slots[_MOST_SLOTS].kept_from if len(self._slots) > _MOST_SLOTS else now
        return Forecast(self._starts, tuple(self._slots[:_MOST_SLOTS]), None if is_whole else reach)

    def _fill(self) -> Steps[bool]:
        """Copy the state. Return False, with little work done, if time would change nothing."""
        backlog, cluster = self._backlog, self._cluster
        for items in _in_batches(self._objects):
            for item in items:
                cluster.store.put(item)
            yield
        starting = [self._as_started(each) for each in self._allocated.values()]
        for pods in _in_batches([*self._bound, *starting]):
            for pod in pods:
                self._expect_end(pod)
            yield
        if not (self._ends or self._has_windows or cluster.share_tree.has_guarantees):
            return False
        for kind in (Evictable, AvailabilityProfile):  # or one step would count every pod
            cluster.index(kind)
        for nodes in _in_batches(self._nodes):
            for node in nodes:
                cluster.set_node(node)
            yield
        over = [p for gang, *_ in self._gangs for p in gang.members.values() if p.finished]
        self._left_out.update(self._allocated)
        waiting = [pod for pod in self._waiting if pod.uid not in self._left_out]
        backlog.first_seen.update((pod.uid, self._first_seen[pod.uid]) for pod in waiting)
        for pods in _in_batches([*over, *self._bound, *starting, *waiting]):
            for pod in pods:
                backlog.set_pod(pod)
            backlog.gangs.update()
            cluster.events.clear()
            yield
        for gang, expired, room_ended in self._gangs:
            if own := backlog.gangs.named(gang.key):
                own.expired, own.room_ended = expired, room_ended
                backlog.gangs.stale[own.key] = own
        cluster.index(PastUse).restore(self._past_use, cluster.now)
        for pod in waiting:  # its Job gives it up then
            if (deadline := job_deadline(cluster, pod)) is not None:
                heapq.heappush(self._ends, (deadline, pod.uid))
        for classes in _in_batches(self._parked):
            for each in classes:
                self._park(each)
            yield
        resources = [name for name, _ in waiting[0].shape.requests] if waiting else []
        for name in resources:  # or the first decision would build all their columns in one step
            cluster.table.free(name)
            yield
        yield from cluster.index(AvailabilityProfile).refresh(resources)
        self._copy.backfill.resume(self._plan)
        cluster.events.clear()
        if not self._is_settled or self._allocated:
            backlog.parked.offer(cluster.nodes)
        return True

    def _park(self, original: ParkedClass) -> None:
        """Park the same class in the copy, which then waits for the same events."""
        queue, unit = self._backlog.queue, self._backlog.queue.get(original.first.key)
        why = self._original.queue.why_parked(original.first.key)
        if not (unit and why and self._original.parked.of(unit.key) is original):
            return
        nodes = original.pool.nodes if original.pool.table is self._table else None
        is_waiting = self._original.parked.is_resting(original) and original.lacks_nodes
        queue.park(unit, why)
        if not is_waiting or original.key in self._original.deferred:
            queue.requeue_class(unit.equivalence_key)
        known = self._backlog.parked.add(unit, original.lacks_nodes, nodes)
        self._copy.backfill.planner.remember(known, self._planner, original)

    def _as_started(self, allocation: Allocation) -> Pod:
        pod, store = allocation.pod, self._cluster.store
        for grant in allocation.device_grants:
            claim, pod = as_written(store.all(ResourceClaim).get(grant.key), pod, grant)
            store.put(claim)
        if deadline := allocation.deadline:
            pod = replace(pod, lifetime=replace(pod.lifetime, ends=True, deadline=deadline.seconds))
        return replace(pod, node=allocation.node, started=self._cluster.now, phase="Running")

    def _expect_end(self, pod: Pod) -> float:
        cluster, end = self._cluster, math.inf
        if pod.uid in self._victims or (may_end(pod) and not cluster.is_overdue(pod)):
            end = cluster.now if pod.uid in self._victims else expected_end(cluster, pod)
        if end < math.inf:
            heapq.heappush(self._ends, (end, pod.uid))
        return end

    def _end(self, uid: str) -> None:
        pod = self._cluster.bound.get(uid)
        if pod and pod.gang and not (pod.terminating or uid in self._victims):
            self._backlog.set_pod(replace(pod, phase="Succeeded"))
        elif pod or uid in self._backlog.pending:
            self._backlog.remove_pod(uid)

    def _start(self, decision: Decision) -> Steps[None]:
        for victim in (victim for allocation in decision for victim in allocation.victims):
            self._backlog.remove_pod(victim.uid)
        pods = [self._as_started(each) for each in decision if each.kind in _ON_THE_WAY]
        if not pods:
            return
        cluster, end, amounts = self._cluster, 0.0, dict[str, Counter[str]]()
        for count, pod in enumerate(pods, 1):
            self._backlog.set_pod(pod)
            self._starts[pod.uid], end = cluster.now, max(end, self._expect_end(pod))
            amounts.setdefault(pod.node, Counter()).update(dict(pod.shape.requests))
            if not count % _PODS_AT_ONCE:
                yield
        self._units += 1
        slot = Reservation(
            key=pods[0].gang.key if pods[0].gang and len(pods) > 1 else pods[0].uid,
            pods=frozenset(pod.uid for pod in pods),
            precedence=precedence(cluster, pods),
            amounts={node: dict(each) for node, each in amounts.items()},
            kept_from=cluster.now,
            end=None if end == math.inf else end,
        )
        self._slots.append(slot)


def _copy_of(plan: Plan) -> Plan:
    return dataclasses.replace(plan, firsts=set(plan.firsts), full=set(), ready=list(plan.ready))


def _in_batches(items: list[T]) -> Iterator[Iterable[T]]:
    return (items[at : at + _PODS_AT_ONCE] for at in range(0, len(items), _PODS_AT_ONCE))
