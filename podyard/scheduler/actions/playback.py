"""Start times, found by playing a copy of the scheduler forward.

In the copy every pod runs to its limit and nothing new arrives. The same code decides, so
the queue's order, shares, caps, gangs, reservations, moves and maintenance windows all count.
"""

import dataclasses
import heapq
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

from msgspec.structs import replace

from podyard.model.devices.claims import ResourceClaim
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.defragment import Defragment
from podyard.scheduler.actions.reserve import Plan
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.offers import freed_nodes
from podyard.scheduler.queue.parked import ParkedClass
from podyard.scheduler.search.moves.movable import stand_in_for
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.state.guarantees import precedence
from podyard.scheduler.state.maintenance import calendar_of
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.profile import FAR, AvailabilityProfile
from podyard.scheduler.state.time_limits import expected_end, job_deadline, may_end
from podyard.scheduler.state.volumes.provisioning import Provisioning
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision
from podyard.scheduler.values.devices import as_written
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.past_use import PastUseRecord
from podyard.scheduler.values.reservation import Forecast, Reservation
from podyard.scheduler.values.steps import Steps, in_batches

T = TypeVar("T")

# The reach of a forecast: the starts that it gives, and the moments that it plays.
_MOST_STARTS, _MOST_MOMENTS, _MOST_SLOTS = 1000, 5000, 200
_MOST_IDLE, _PODS_AT_ONCE, _NODES_AT_ONCE = 8, 100, 25
_FIRST = True, 2**31  # a precedence that no work has
_ON_THE_WAY = AllocationKind.BIND, AllocationKind.EXTENDER_OFFER


class Copy(NamedTuple):
    """The parts of a new scheduler that a forecast fills and drives."""

    backlog: Backlog
    backfill: Backfill
    defragment: Defragment
    tick: Callable[[float], float | None]
    schedule_one: Callable[[], Decision | None]


class Playback:
    """One forecast. What it needs of the scheduler is taken at one moment, and copied in steps."""

    def __init__(self, backlog: Backlog, backfill: Backfill, copy: Copy) -> None:
        self._original, self._planner = backlog, backfill.planner
        self._copy, self._backlog, self._cluster = copy, copy.backlog, copy.backlog.cluster
        self._victims: set[str] = set()  # UIDs
        self._ends: list[tuple[float, str]] = []  # a heap of times and UIDs
        self._starts: dict[str, float] = {}
        self._slots: list[Reservation] = []
        self._moved: list[Reservation] = []
        self.is_under_way = False  # whether the copy is filled, and is being played
        self.is_cut_short = False

    def so_far(self) -> Forecast:
        """Return the starts that have been found."""
        slots = self._slots
        reach = slots[_MOST_SLOTS].kept_from if len(slots) > _MOST_SLOTS else self._cluster.now
        return Forecast(dict(self._starts), tuple(slots[:_MOST_SLOTS]), reach, (*self._moved,))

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
            self._cluster.now, units, ended = now, len(self._slots), 0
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
            idle = 0 if ended or len(self._slots) > units else idle + 1
            due = self._copy.tick(now)
            if due is None or idle > _MOST_IDLE:  # some timers repeat for ever
                calendar = calendar_of(self._cluster)
                due = calendar.next_end(now) if calendar else math.inf
            now = max(now, min(due, ends[0][0] if ends else math.inf))
            if now == math.inf or not backlog.pending or len(self._slots) >= _MOST_STARTS:
                break
            yield
        is_whole = len(self._slots) <= _MOST_SLOTS and (now == math.inf or not backlog.pending)
        reach = self._slots[_MOST_SLOTS].kept_from if len(self._slots) > _MOST_SLOTS else now
        return replace(self.so_far(), reach=None if is_whole else reach)

    def _fill(self) -> Steps[bool]:
        """Copy the state. Return False, with little work done, if time would change nothing."""
        source, backlog, cluster = self._original.cluster, self._backlog, self._cluster
        first = next(iter(self._original.pending.values()), None)
        resources = [name for name, _ in first.shape.requests] if first else []
        # In the original, where the next forecast has the good of it too.
        yield from source.index(AvailabilityProfile).refresh(resources)
        if not _may_change(source):
            return False
        yield
        state = _State.of(self._original, self._planner.plan)
        self._copy_settings(source)
        running = yield from cluster.copy_occupants(source, _is_plain)
        yield from _in_steps(cluster.store.put, state.objects)
        yield from _in_steps(cluster.set_node, state.nodes)
        yield from self._set_pods(state, running)
        cluster.index(PastUse).restore(state.past_use, cluster.now)
        for resource in resources:
            cluster.table.free(resource)  # or the first decision would build all the columns
            yield
        yield from _in_steps(partial(self._park, state.table), state.parked)
        yield from _in_steps(self._expect_ends_on, list(cluster.occupants), _NODES_AT_ONCE)
        self._copy.backfill.resume(state.plan)
        self._copy.defragment.restore(state.moves)
        cluster.events.clear()
        backlog.offers.offer(cluster.nodes if state.offered is None else state.offered)
        return True

    def _copy_settings(self, source: Cluster) -> None:
        own, self._victims = self._cluster, set(source.pending_eviction)
        own.now, own.share_tree = source.now, source.share_tree
        own.no_preemption, own.no_deadlines = source.no_preemption, source.no_deadlines
        own.extender_pods.update(source.extender_pods)
        own.planned_node_of.update(source.planned_node_of)
        own.index(Moves).unreliable.update(source.index(Moves).unreliable)
        own.index(GangIndex).unreadable.update(source.index(GangIndex).unreadable)

    def _set_pods(self, state: "_State", running: list[Pod]) -> Steps[None]:
        """Set the pods that were not copied in bulk, as the watch would."""
        backlog, cluster = self._backlog, self._cluster
        over = [p for gang, *_ in state.gangs for p in gang.members.values() if p.finished]
        yield
        starting = [self._as_started(each) for each in state.starting]
        backlog.first_seen.update((pod.uid, state.first_seen[pod.uid]) for pod in state.waiting)
        for pods in in_batches([*over, *running, *starting, *state.waiting], _PODS_AT_ONCE):
            for pod in pods:
                backlog.owners.keep_age(pod)
                backlog.sharing.keep_share(pod)
                backlog.set_pod(pod)
                if not pod.node and (deadline := job_deadline(cluster, pod)) is not None:
                    heapq.heappush(self._ends, (deadline, pod.uid))  # its Job gives it up then
            if len(backlog.gangs.stale) > 1:  # so a large gang is not gone over for every batch
                backlog.gangs.update()
            cluster.events.clear()
            yield
        backlog.gangs.update()
        yield
        for gang, expired, room_ended in state.gangs:
            if own := backlog.gangs.named(gang.key):
                own.expired, own.room_ended = expired, room_ended
                backlog.gangs.stale[own.key] = own

    def _expect_ends_on(self, node: str) -> None:
        cluster = self._cluster
        ends = cluster.index(AvailabilityProfile).ends_on(node)
        for at, pod in zip(ends.times, ends.pods, strict=True):
            if at < FAR:
                heapq.heappush(self._ends, (at, pod.uid))
        for uid in self._victims.intersection(cluster.occupants[node]):
            heapq.heappush(self._ends, (cluster.now, uid))

    def _park(self, table: NodeTable, original: ParkedClass) -> None:
        """Park the same class in the copy, which then waits for the same events."""
        queue, unit = self._backlog.queue, self._backlog.queue.get(original.first.key)
        why = self._original.queue.why_parked(original.first.key)
        if not (unit and why and self._original.parked.of(unit.key) is original):
            return
        nodes = original.pool.nodes if original.pool.table is table else None
        is_waiting = original.lacks_nodes and not self._original.queue.is_active(original.key)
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
        for volume in allocation.volume_grants if allocation.node in self._cluster.nodes else ():
            self._cluster.index(Provisioning).bind(volume)
        if deadline := allocation.deadline:
            pod = replace(pod, lifetime=replace(pod.lifetime, ends=True, deadline=deadline.seconds))
        return replace(pod, node=allocation.node, started=self._cluster.now, phase="Running")

    def _expect_end(self, pod: Pod) -> float:
        end = expected_end(self._cluster, pod) if may_end(pod) else math.inf
        if end < math.inf:
            heapq.heappush(self._ends, (end, pod.uid))
        return end

    def _end(self, uid: str) -> None:
        if pod := self._cluster.bound.get(uid):
            self._cluster.index(Provisioning).release(pod)
        if pod and pod.gang and not (pod.terminating or uid in self._victims):
            self._backlog.set_pod(replace(pod, phase="Succeeded"))
        elif pod or uid in self._backlog.pending:
            self._remove(uid)

    def _remove(self, uid: str) -> None:
        """Delete a pod. If it is being moved, make its replacement as its controller would."""
        cluster, places = self._cluster, self._copy.defragment.places
        pod = cluster.bound.get(uid)
        self._backlog.remove_pod(uid)
        if pod and places.awaits_replacement(uid):
            if uid not in self._starts:
                held = {pod.node: dict(pod.shape.requests)}
                self._moved.append(Reservation(uid, frozenset([uid]), _FIRST, held, 0, cluster.now))
            pod = replace(stand_in_for(cluster, pod), uid=f"next/{uid}", name=pod.name)
            places.notice(pod)
            self._backlog.set_pod(pod)

    def _start(self, decision: Decision) -> Steps[None]:
        for victim in (victim for allocation in decision for victim in allocation.victims):
            self._remove(victim.uid)
        pods = [self._as_started(each) for each in decision if each.kind in _ON_THE_WAY]
        if not pods:
            return
        cluster, end, amounts = self._cluster, 0.0, dict[str, Counter[str]]()
        with cluster.begin() as tx:  # or they would count twice against their guarantee
            tx.remove(*(pod.uid for pod in pods if cluster.share_tree.has_guarantees))
            claim = precedence(cluster, pods)
        for count, pod in enumerate(pods, 1):
            self._backlog.set_pod(pod)
            self._starts[pod.uid], end = cluster.now, max(end, self._expect_end(pod))
            amounts.setdefault(pod.node, Counter()).update(dict(pod.shape.requests))
            if not count % _PODS_AT_ONCE:
                yield
        slot = Reservation(
            key=pods[0].gang.key if pods[0].gang and len(pods) > 1 else pods[0].uid,
            pods=frozenset(pod.uid for pod in pods),
            precedence=claim,
            amounts={node: dict(each) for node, each in amounts.items()},
            kept_from=cluster.now,
            end=None if end == math.inf else end,
        )
        self._slots.append(slot)


class _State(NamedTuple):
    """What a scheduler holds at one moment, besides its nodes' occupants."""

    table: NodeTable
    nodes: list[Node]
    objects: list[Stored]
    starting: list[Allocation]
    waiting: list[Pod]
    first_seen: dict[str, int]
    gangs: list[tuple[Gang, bool, bool]]  # each with whether it has expired, and its room has ended
    parked: list[ParkedClass]
    offered: list[str] | None  # the nodes on which a parked class may fit by now; None for any
    past_use: PastUseRecord
    plan: Plan
    moves: list[Move]

    @classmethod
    def of(cls, backlog: Backlog, plan: Plan) -> Self:
        cluster = backlog.cluster
        starting = [each for each in cluster.allocations.values() if each.kind in _ON_THE_WAY]
        left_out = {each.pod.uid for each in starting} | backlog.backed_off.keys()
        freed = freed_nodes(cluster.events)
        is_plain = len(starting) == len(cluster.allocations) and len(freed) == len(cluster.events)
        return cls(
            table=cluster.table,
            nodes=list(cluster.nodes.values()),
            objects=list(cluster.store),
            starting=starting,
            waiting=[pod for uid, pod in backlog.pending.items() if uid not in left_out],
            first_seen=backlog.first_seen.copy(),
            gangs=[(g, g.expired, g.room_ended) for g in cluster.index(GangIndex).gangs.values()],
            parked=list(backlog.parked.by_key.values()),
            offered=[*freed, *backlog.offers.nodes] if is_plain else None,
            past_use=cluster.index(PastUse).snapshot(),
            plan=dataclasses.replace(plan, firsts=set(plan.firsts), ready=list(plan.ready)),
            moves=list(cluster.index(Moves).recent.values()),
        )


def _may_change(cluster: Cluster) -> bool:
    """Return whether a pod is known to end, or something else may come of time alone."""
    return bool(
        cluster.allocations
        or cluster.pending_eviction
        or cluster.share_tree.has_guarantees
        or cluster.index(Moves).marked_on
        or calendar_of(cluster)
        or (cluster.index(AvailabilityProfile).end_times() < FAR).any()
    )


def _is_plain(pod: Pod) -> bool:
    """Return whether a bound pod matters only as an occupant, and so can be copied in bulk."""
    return not (pod.gang or pod.shape.devices)


def _in_steps(
    call: Callable[[T], object], items: list[T], size: int = _PODS_AT_ONCE
) -> Steps[None]:
    for batch in in_batches(items, size):
        for item in batch:
            call(item)
        yield
