"""Keeping the reservations up to date, so that no decision is made by an outdated plan.

A plan is made in steps, and only once something has changed. In real time the plans take a bounded
part of the CPU, and while that is used up, decisions go by the reservations that there are.
"""

import math
from collections.abc import Callable, Hashable

from podyard.model.pod import Pod
from podyard.scheduler.actions.reserve import Plan, Planner
from podyard.scheduler.filters.reservations import RESERVED, honoured
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.state.cluster import Entry
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.state.reservations import Reservations
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.events import CapacityFreed, ReservationChanged
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.share_tree import Cap
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

_SHARE_OF_TIME, _BURST_SECONDS = 0.05, 0.1  # of the CPU, in real time
_LONGEST_HOLD = 0.05  # the seconds for which decisions wait for one plan
_MOST_DEBT = 0.5  # since a long plan takes rests of its own
_STEP_SECONDS, _STEPS_IN_A_TICK, _REST_PER_STEP = 0.005, 100, 3
_REST_SECONDS = 0.9  # between two plans that no decision waits for
_MOST_RESTARTS = 3


class Backfill:
    """Has plans made, and puts their reservations in force."""

    def __init__(self, backlog: Backlog, stopwatch: Callable[[], float] | None) -> None:
        self.planner = Planner(backlog)
        self._backlog, self._cluster, self._parked = backlog, backlog.cluster, backlog.parked
        self._stopwatch = stopwatch
        if stopwatch:  # on first use in a full cluster, building it would hold up the loop
            self._cluster.index(AvailabilityProfile)
        self._moves = 0  # the changes to occupants that could move a slot
        self._state: tuple[object, ...] = ()  # of the cluster, when the latest plan was begun
        self._revision = self._holders_revision = 0  # of the parked classes, likewise
        self._steps: Steps[Plan] | None = None
        self._restarts = 0
        self._nearer: dict[str, Cap] = {}  # by account: the caps under which work has just started
        self._set_aside: list[Hashable] | None = None  # None until the first decision
        self._clock, self._began, self._step_at = 0.0, -NEVER, -NEVER  # on the clock of `tick`
        self._took = self._debt = 0.0  # the CPU seconds of the latest plan, and of all lately
        self._cluster.subscribe(self._entry_changed)

    def tick(self, now: float) -> float:
        """Work on a plan if one is due though no decision waits for it. Return when to go on."""
        self._debt = max(0, self._debt - _SHARE_OF_TIME * max(0, now - self._clock))
        self._clock, cluster = now, self._cluster
        if self._is_unused():
            return NEVER
        if self._awaits_placeholders():
            return now + _REST_SECONDS
        if self._stopwatch is None:
            if cluster.now >= self.planner.plan.wake_at:
                self.review()
            return now + (self.planner.plan.wake_at - cluster.now)
        self._drop_lapsed()
        rested = max(self._began + _REST_SECONDS, now + self._debt / _SHARE_OF_TIME)
        if self._steps and now < self._step_at:
            return self._step_at
        if self._steps or (self._is_outdated() and now >= rested):
            began = self._stopwatch()
            for _ in range(_STEPS_IN_A_TICK):  # a count too, as a virtual stopwatch stands still
                if self._step() or self._stopwatch() >= began + _STEP_SECONDS:
                    break
            self._step_at = now + (1 + _REST_PER_STEP) * (self._stopwatch() - began)
            return self._step_at if self._steps else now + _REST_SECONDS
        return rested if self._is_outdated() else now + (self.planner.plan.review_at - cluster.now)

    def catch_up(self) -> bool:
        """Take a step towards a current plan, and return whether a decision may be made now."""
        if self._set_aside is None:
            self._set_aside = self._park_those_held_back()
        while self._nearer:  # or the order of later turns would depend on when a class was parked
            self._parked.requeue_over(self._nearer.popitem()[1])
        if not self._plan_for_a_decision():
            return False
        if self._set_aside and not self._backlog.queue.has_active():
            for equivalence_key in self._set_aside:
                self._backlog.queue.requeue_class(equivalence_key)
            self._set_aside = []
        return True

    def _park_those_held_back(self) -> list[Hashable]:
        """Park the classes that an earlier leader's reservations stopped, and return their keys.

        They are tried after the rest, so that they do not take the nodes that have been drained.
        """
        queue, keys = self._backlog.queue, []
        for unit in queue.firsts():
            said = self._backlog.pending.get(unit.pods[0].uid, unit.pods[0]).scheduled
            if said and RESERVED in said.message and queue.is_active(unit.equivalence_key):
                queue.park(unit, Unschedulable(said.reason, said.message))
                keys.append(unit.equivalence_key)
        return keys

    def _plan_for_a_decision(self) -> bool:
        if self._is_unused() or self._awaits_placeholders():
            return True
        if self._steps:
            is_due = self._took < _LONGEST_HOLD  # `tick` goes on with a longer one
        else:
            is_due = self._debt < _BURST_SECONDS and self._is_outdated()
        if is_due:
            return self._step() and self.planner.plan.review_at > -math.inf
        self._drop_lapsed()
        return True

    def review(self) -> None:
        """Bring the plan up to date at once."""
        while not self._is_unused() and (self._steps or self._is_outdated()):
            self._step()

    def resume(self, plan: Plan) -> None:
        """Go on from another scheduler's plan."""
        self.planner.plan, self._set_aside = plan, []
        self._put_in_force(plan.reservations)

    def _is_unused(self) -> bool:
        cluster = self._cluster
        return not (
            (self._parked.by_key or cluster.reservations.all)
            and cluster.settings.backfill.max_share
        )

    def _awaits_placeholders(self) -> bool:
        """Return whether a recovering gang is due its turn, until which its room may look free."""
        gangs = self._backlog.gangs
        return bool(gangs.recovering and gangs.first())

    def _entry_changed(self, uid: str, before: Entry) -> None:
        """Count a change, unless it is the start of work that was known to delay no reservation."""
        cluster = self._cluster
        after = cluster.entry(uid)
        if not cluster.reservations.all:
            is_harmless = before is None and not self._steps
        elif before is None:
            is_harmless = _is_bind(after) and not self._steps and self._honours_all(uid)
        else:
            is_harmless = _is_bind(before) and isinstance(after, Pod) and not self._stopwatch
        self._moves += not is_harmless
        if cluster.share_tree.has_caps and self._parked.by_key and isinstance(after, Allocation):
            self._nearer |= {cap.account: cap for cap in cluster.share_tree.payer(after.pod).caps}
        if before is None and not is_harmless and _is_bind(after):
            assert isinstance(after, Allocation)
            self.planner.note_start(after.pod, after.node)

    def _honours_all(self, uid: str) -> bool:
        cluster, pod = self._cluster, self._cluster.allocations[uid].pod
        if (
            cluster.share_tree.has_guarantees
            and cluster.share_tree.share_of(pod).path[-1].guarantee
        ):
            return False  # it counts in its share's use by now, so its precedence cannot be told
        return honoured(cluster, pod) is cluster.reservations

    def _present_state(self) -> tuple[object, ...]:
        cluster = self._cluster
        ends = cluster.index(AvailabilityProfile).revision
        return cluster.table, cluster.share_tree, self._backlog.upheavals, self._moves, ends

    def _is_outdated(self) -> bool:
        parked = self._parked
        parked.follow_queue()
        if self._holders_revision == parked.holders_revision and (
            self._revision != parked.revision and self.planner.holds_whoever_waits()
        ):
            self._revision = parked.revision
        return (
            self._revision != parked.revision
            or self._cluster.now >= self.planner.plan.review_at
            or self._state != self._present_state()
        )

    def _step(self) -> bool:
        """Take one step of a plan, and return whether that has put it in force."""
        began = self._stopwatch() if self._stopwatch else 0.0
        if self._backlog.gangs.stale:
            self._backlog.gangs.update()
        self._parked.follow_queue()
        steps, self._steps = self._steps, None  # one that raises is not resumed
        if steps is None or self._state[0] is not self._cluster.table:
            # What a plan has done for the profile is not lost, and the rest of that may be long.
            is_wasted = steps and not self._cluster.index(AvailabilityProfile).is_behind
            self._restarts = self._restarts + 1 if is_wasted else 0
            steps = self._begin()
        try:
            next(steps)
            while self._restarts >= _MOST_RESTARTS:  # the nodes change faster than plans are made
                next(steps)
            self._steps = steps
        except StopIteration as end:
            self._adopt(end.value)
        if self._stopwatch:
            took = self._stopwatch() - began
            self._took, self._debt = self._took + took, min(self._debt + took, _MOST_DEBT)
        return self._steps is None

    def _begin(self) -> Steps[Plan]:
        before, self._state, plan = self._state, self._present_state(), self.planner.plan
        self._revision, self._holders_revision = (
            self._parked.revision,
            self._parked.holders_revision,
        )
        self._began, self._took = self._clock, 0.0
        if before and before[:3] != self._state[:3]:
            self.planner.look_again()
        is_unchanged = before == self._state and self._cluster.now < plan.review_at
        plan.review_at = plan.wake_at = math.inf
        return self.planner.make(is_unchanged=is_unchanged)

    def _adopt(self, plan: Plan) -> None:
        self.planner.plan = plan
        self._put_in_force(plan.reservations)
        for each in plan.ready:
            if (known := self._parked.of(each.key)) and self._parked.is_resting(known):
                self._backlog.queue.requeue_class(known.key)

    def _drop_lapsed(self) -> None:
        """End the reservations whose holders have started or gone."""
        held, queue = self._cluster.reservations, self._backlog.queue
        if not all(queue.get(each.key) for each in held):
            self._put_in_force(Reservations(each for each in held if queue.get(each.key)))

    def _put_in_force(self, new: Reservations) -> None:
        """Offer the nodes of the reservations that have ended or changed to the parked classes."""
        cluster, old = self._cluster, self._cluster.reservations
        if new.all != old.all:
            cluster.reservations, by_key = new, {each.key: each for each in new}
            for each in old:
                if not _keeps_the_same(each, by_key.get(each.key), cluster.now):
                    cluster.events.emit(ReservationChanged())
                    for node in cluster.nodes if each.exclusive else (*each.nodes, *each.leeway):
                        cluster.events.emit(CapacityFreed(node))
            for pod in filter(None, (each.exclusive for each in new.exclusive)):
                cluster.index(AffinityTermIndex).note_keys(terms_of(pod.namespace, pod.shape))
        self._parked.follow_reservations()


def _is_bind(entry: Entry) -> bool:
    return isinstance(entry, Allocation) and entry.kind is AllocationKind.BIND


def _keeps_the_same(old: Reservation, new: Reservation | None, now: float) -> bool:
    if new is None or old is new:
        return old is new
    same_time = max(old.kept_from, now) == max(new.kept_from, now)
    same_room = old.amounts == new.amounts and old.leeway == new.leeway
    return same_time and same_room and old.precedence == new.precedence
