"""Gangs in the engine's line.

Until its minimum is placed, a gang waits as one unit. After that its members are ordinary pods.
A gang that is short goes before the whole line, oldest first, and has seats kept for it.
"""

from collections import Counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from podyard.model.gang import PodGroup
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.forecast import without_backfill
from podyard.scheduler.search.gangs import gang_preemption, placeholders, placement, reasons
from podyard.scheduler.search.gangs.first_fit import Places
from podyard.scheduler.search.victims import preemption
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.gangs import Gang, GangIndex
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.unschedulable import Unschedulable

if TYPE_CHECKING:
    from podyard.scheduler.scheduler import Scheduler


class Gangs:
    def __init__(self, scheduler: "Scheduler") -> None:
        self.of_pod: dict[str, Gang] = {}  # by UID
        self.degraded: dict[str, Gang] = {}
        self.stale: dict[str, Gang] = {}  # those whose place in line has to be worked out again
        self._scheduler, self._cluster, self._queue = scheduler, scheduler.cluster, scheduler.queue
        self._open: set[str] = set()  # those whose members are in line one by one
        self._urgent: list[str] = []  # those in line that have first claim, oldest first
        self._placeholders: dict[str, list[Allocation]] = {}
        self._cluster.store.follow(PodGroup, self._group_changed)

    # Following the cluster

    def see(self, uid: str, pod: Pod | None) -> None:
        """A pod that is, or was, a member. None if it is gone."""
        gang_index, before = self._cluster.index(GangIndex), self.of_pod.pop(uid, None)
        gang = gang_index.enrol(pod, pod.gang) if pod and pod.gang else None
        if before and before is not gang:
            before.update(before.members[uid], None)
            self.stale[before.key] = before
        if gang:
            gang.update(gang.members.get(uid), pod)
            self.of_pod[uid] = self.stale[gang.key] = gang

    def named(self, key: str) -> Gang | None:
        return self._cluster.index(GangIndex).gangs.get(key) if self.of_pod else None

    def dialects_waiting(self) -> set[str]:
        gangs = self._cluster.index(GangIndex).gangs.values() if self.of_pod else ()
        return {gang.dialect.name for gang in gangs if gang.waiting}

    def note_out_of_reach(self, dialect: str, why: str | None) -> bool:
        """Why that dialect's PodGroups cannot be read, if they cannot. Whether this is news."""
        gang_index = self._cluster.index(GangIndex)
        if news := gang_index.out_of_reach.get(dialect) != why:
            gang_index.out_of_reach[dialect] = why
            self.stale |= gang_index.gangs
        return news

    def touch(self, uid: str) -> bool:
        """Something has changed for the pod that its state does not show. Is it in a gang?"""
        if gang := self.of_pod.get(uid):
            self.stale[gang.key] = gang
        return gang is not None

    def key_of(self, uid: str) -> str:
        """That of the unit in which the pod waits: its gang's, or its own."""
        gang = self.of_pod.get(uid)
        if gang is None or gang.key in self._open or uid not in gang.waiting:
            return uid
        claimed = uid in self._cluster.allocations and not self._cluster.nomination(uid)
        return uid if claimed or gang.waiting[uid].gates else gang.key

    def expire(self, gang: Gang) -> None:
        """End a short gang's first claim on room."""
        gang.expired = True
        self.stale[gang.key] = gang

    def stand_down(self) -> None:
        """Give back every seat. They are taken again at the next decision."""
        for key in list(self._placeholders):
            self._reseat(key, [])
        for gang in self.degraded.values():
            self._queue.remove(gang.key)
        self.stale.update((gang.key, gang) for gang in self.of_pod.values())

    def _group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group and (gang := self.named(group.key)):
            gang.take_stock()
            self.stale[gang.key] = gang

    # The line

    def line_up(self) -> None:
        while self.stale:
            self._line_up(self.stale.popitem()[1])
        claimants = [g for g in self.degraded.values() if not g.expired and self._queue.get(g.key)]
        self._urgent = [gang.key for gang in sorted(claimants, key=lambda gang: gang.age)]

    def capacity_freed(self) -> None:
        """Any room at all may be worth a seat."""
        self._queue.requeue_for((Gang, key) for key in self._urgent)

    def first(self) -> Unit | None:
        """The gang that goes before the line, if any does."""
        for key in self._urgent:
            if (unit := self._queue.get(key)) and unit.equivalence_key not in self._queue.parked:
                return unit
        return None

    def _line_up(self, gang: Gang) -> None:
        key, minimum = gang.key, gang.terms
        if gang.is_ours and gang.degraded:
            self.degraded[key] = gang
        else:
            self.degraded.pop(key, None)
        if gang.uneven and gang.present:
            self._queue.requeue_for([GangVictims])
        need = gang.missing(minimum) if isinstance(minimum, int) else 1
        if (need == 0) != (key in self._open):
            self._open ^= {key}
            for uid in gang.waiting:
                self._scheduler.enqueue(uid)
        unit = self._unit(gang, need) if need else None
        if unit:
            self._queue.add(unit)
        else:
            self._queue.remove(key)
            gang.nomination_order = {}
        if not (unit and self._has_first_claim(gang)):
            self._reseat(key, [])
        if not gang.members:
            self._open.discard(key)
            self._cluster.index(GangIndex).tidy(gang)

    def _has_first_claim(self, gang: Gang) -> bool:
        return gang.key in self.degraded and not gang.expired

    def _unit(self, gang: Gang, need: int) -> Unit | None:
        """Gangs that have nothing yet and are made of alike pods are alike."""
        scheduler, first_claim = self._scheduler, self._has_first_claim(gang)
        pods = self.candidates(gang)
        absent = self._absent(gang, pods, need) if first_claim else []
        if not (pods or absent):
            return None
        kinds = frozenset(
            Counter(registry.equivalence_key(self._cluster, pod) for pod in pods).items()
        )
        nominated = tuple(pod.uid for pod in pods if pod.uid in self._cluster.allocations)
        apart = gang.present or any(map(scheduler.is_unlike_others, pods[:1]))
        own = (gang.key, first_claim, len(absent), nominated) if apart else None
        alike = Gang, self._impediment(gang, pods), gang.terms, need, gang.topology, kinds, own
        first_seen = min((scheduler.first_seen[pod.uid] for pod in pods), default=0)
        return Unit(gang.key, tuple(pods or absent), alike, first_seen, gang.key, need)

    def candidates(self, gang: Gang) -> list[Pod]:
        """The members that could be placed now, best rank first."""
        scheduler, cluster = self._scheduler, self._cluster
        pods = [
            pod
            for uid, pod in gang.waiting.items()
            if not (pod.gates or uid in scheduler.backed_off)
            and (uid not in cluster.allocations or cluster.nomination(uid))
        ]
        return sorted(pods, key=lambda p: (-p.priority, p.created, scheduler.first_seen[p.uid]))

    def _absent(self, gang: Gang, candidates: list[Pod], need: int) -> list[Pod]:
        """Those to keep seats for. A lost member stands for a replacement that is yet to come."""
        aside = [pod for uid, pod in gang.waiting.items() if uid in self._scheduler.backed_off]
        return [*candidates, *aside, *reversed(gang.lost)][:need]

    def _impediment(self, gang: Gang, candidates: list[Pod]) -> Unschedulable | None:
        """Why it is no use to look for room."""
        minimum = gang.terms
        if isinstance(minimum, Unschedulable):
            return minimum
        has = minimum - gang.missing(minimum) + len(candidates)
        if has >= minimum:
            return None
        return reasons.no_quorum(gang, minimum, has, self._scheduler.backed_off)

    # A gang's turn

    def schedule_one(self, unit: Unit) -> list[Allocation]:
        gang = self._cluster.index(GangIndex).gangs[unit.key]
        pods, first_claim = self.candidates(gang), self._has_first_claim(gang)
        if first_claim:
            self._clear_seats(gang)
        outcome = self._place(gang, pods, unit.need)
        kept: list[Allocation] = []
        if not isinstance(outcome, Unschedulable):
            self._queue.remove(gang.key)
            self.stale[gang.key] = gang
        else:
            if first_claim and not gang.nomination_order:
                with self._cluster.trial():
                    kept = placeholders.keep(
                        self._cluster, gang, self._absent(gang, pods, unit.need)
                    )
            self._queue.park(
                unit, replace(outcome, requeue_on=(*outcome.requeue_on, (Gang, gang.key)))
            )
        self._reseat(gang.key, kept)
        return [] if isinstance(outcome, Unschedulable) else outcome

    def assess(self, gang: Gang) -> Unschedulable | None:
        """Why the gang would not fit now, if it evicted nobody. Nothing changes."""
        pods = self.candidates(gang)
        own = [seat.pod.uid for seat in self._placeholders.get(gang.key, ())]
        with self._cluster.without(*own, *(pod.uid for pod in pods)):
            outcome = self._impediment(gang, pods) or self._search(gang, pods, placement.find)
        return outcome if isinstance(outcome, Unschedulable) else None

    def _search(self, gang: Gang, pods: list[Pod], how: placement.Search) -> Places | Unschedulable:
        minimum = gang.terms
        if isinstance(minimum, Unschedulable):
            return minimum
        need = gang.missing(minimum)
        found = how(self._cluster, pods, need) if need else placement.Found([])
        if found.wait:
            return reasons.no_room(gang, minimum, need, found, found.wait)
        return found.places

    def _place(self, gang: Gang, pods: list[Pod], need: int) -> list[Allocation] | Unschedulable:
        cluster = self._cluster
        impediment = self._impediment(gang, pods)
        if nominated := [pod for pod in pods if cluster.nomination(pod.uid)]:
            return self._review(gang, nominated, [] if impediment else pods, need)
        gang.nomination_order = {}
        outcome = impediment or self._search(gang, pods, placement.take)
        if not isinstance(outcome, Unschedulable):
            return [cluster.allocations[pod.uid] for pod, _ in outcome]
        preemptor = next((p for p in pods if p.may_preempt and not registry.held(cluster, p)), None)
        if impediment or preemptor is None:
            return outcome
        if wait := preemption.ruled_out(cluster, preemptor, outcome):
            return wait
        progress = preemption.Progress()
        with without_backfill(cluster):
            plan = gang_preemption.plan(cluster, pods, need, progress)
        if plan is None and gang_preemption.is_given_up(progress):
            outcome = replace(outcome, message=f"{outcome.message} {gang_preemption.GIVEN_UP}")
        if plan is None or not self._scheduler.grant_nomination(gang.key):
            requeue_on = *outcome.requeue_on, Reservation, *preemption.events(cluster, pods)
            return replace(outcome, requeue_on=requeue_on)
        return self._nominate(gang, plan)

    def _nominate(self, gang: Gang, plan: gang_preemption.Plan) -> list[Allocation]:
        """One member's claim has all the victims, so that they are evicted all or none."""
        victims = self._scheduler.mark_for_eviction(plan.victims)
        if not victims:
            return [self._scheduler.allocate(*place) for place in plan.places]
        gang.nomination_order = {pod.uid: n for n, (pod, _) in enumerate(plan.places)}
        return [
            self._cluster.allocate(
                pod, node, AllocationKind.NOMINATION, victims=() if n else victims
            )
            for n, (pod, node) in enumerate(plan.places)
        ]

    def _review(
        self, gang: Gang, nominated: list[Pod], pods: list[Pod], need: int
    ) -> list[Allocation] | Unschedulable:
        """If its nominations are in vain it makes no claim, and has another turn without them."""
        turn = gang.nomination_order = gang.nomination_order or {pod.uid: 0 for pod in nominated}
        nominated.sort(key=lambda pod: turn.get(pod.uid, 0))
        outcome = gang_preemption.review(self._cluster, nominated, pods, need)
        if isinstance(outcome, Unschedulable):
            return outcome
        gang.nomination_order = {}
        if outcome:
            self._cluster.preemptions.evicted_for(nominated[0])
        for pod in nominated:
            self._scheduler.remove(pod.uid)
        return [self._scheduler.allocate(*place) for place in outcome]

    # Seats

    def _clear_seats(self, gang: Gang) -> None:
        """Its own and those of younger gangs, which have their turns next. It wakes no pod."""
        keys = self._urgent[self._urgent.index(gang.key) :]
        with self._cluster.trial():
            for seat in (seat for key in keys for seat in self._placeholders.get(key, ())):
                self._cluster.remove(seat.pod.uid)
        self._queue.requeue_for((Gang, key) for key in keys)

    def _reseat(self, key: str, kept: list[Allocation]) -> None:
        """Only room that the new seats do not take again counts as freed."""
        before = self._placeholders.pop(key, [])
        now = {seat.pod.uid: seat.node for seat in kept}
        for seat in before:
            if seat.pod.uid not in now:
                self._cluster.remove(seat.pod.uid)
            if now.get(seat.pod.uid) != seat.node:
                self._scheduler.freed.add(seat.node)
        if kept:
            self._placeholders[key] = kept
