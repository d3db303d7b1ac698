"""The stage in which an extender pod's allocation waits for kube-scheduler's call to bind it.

kube-scheduler is woken again and again, ever more slowly, since a wake can be lost in a try that
is under way. If it does not call within `extender.holdTimeout`, the allocation expires.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.backoff import backoff
from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.extender_waker import ExtenderWaker
from podyard.daemon.binding.pre_bind_hooks import run_hooks
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.gang_status import GangStatus
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.tasks import wait_for_event

_REVIEW_SECONDS = 0.25
_SHORTEST_WAKE_GAP, _LONGEST_WAKE_GAP = 1.0, 8.0
_LONGEST_BACKOFF = 300.0

EXPIRED = Counter("podyard_extender_lapsed_holds", "Room kept for a pod that was never brought.")


@dataclass(slots=True)
class _Hold:
    since: float = field(default_factory=time.monotonic)
    wakes: int = 0
    woken_at: float = 0.0
    confirmed: bool = False  # it was checked again as its gang began to be bound


class ExtenderCallStage(Stage):
    """Keeps the holds of extender pods, and the nominations that kube-scheduler makes for them."""

    def __init__(self, cycle: BindingCycle, waker: ExtenderWaker) -> None:
        super().__init__(cycle)
        self._waker, self._timeout = waker, self._context.settings.extender.hold_timeout
        # By UID, like the next two. A nomination has none, since the scheduler ends it.
        self._holds: dict[str, _Hold] = {}
        self._expiries: dict[str, int] = {}
        self._approved_victims: dict[str, dict[str, list[str]]] = {}  # their UIDs, by node
        self._last_bound: dict[str, float] = {}  # by gang: when a member last was
        self._due = asyncio.Event()
        self._context.arrivals.subscribe(self._pod_arrived)
        self._context.pods.subscribe(self._pod_changed, self._pod_changed)

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the allocation is a hold for an extender pod."""
        return allocation.kind is AllocationKind.EXTENDER_OFFER

    def start(self, attempt: Attempt) -> None:
        """Begin the hold. A gang is not woken if a plug-in would stop one of its binds."""
        if self.applies(attempt.allocation):
            self._holds[attempt.pod.uid] = _Hold()
            if attempt.pod.gang:
                run_hooks(self._cycle, attempt)
        self._due.set()

    def forget(self, attempt: Attempt) -> None:
        """Drop the hold, and have the node cleared from the pod's status."""
        self._holds.pop(attempt.pod.uid, None)
        self._waker.update(attempt.pod.uid)

    def step_down(self) -> None:
        """Forget what was agreed with kube-scheduler."""
        self._approved_victims.clear()
        self._last_bound.clear()

    def recheck(self, pod: Pod) -> None:
        """Release the pod's hold if its node no longer suits it, and then its gang's."""
        if pod.uid in self._holds and not self._scheduler.still_allowed(pod.uid):
            self._cycle.fail(self.attempts[pod.uid])
        if pod.gang:
            self._release_incomplete_gangs([pod.uid])
            self._scheduler.update_queue()

    def confirm_gang(self, pod: Pod) -> bool:
        """Check each hold of the pod's gang once, before any is bound. Return whether all stand."""
        gang, all_stand = self._view.gang_of.get(pod.uid), True
        for attempt in self._attempts_of(gang) if gang else ():
            hold = self._holds.get(attempt.pod.uid)
            if hold and not hold.confirmed:
                if self._scheduler.still_allowed(attempt.pod.uid):
                    hold.confirmed = run_hooks(self._cycle, attempt)
                else:
                    self._cycle.fail(attempt)
                all_stand &= hold.confirmed
        return all_stand

    def note_bound(self, pod: Pod) -> None:
        """Start the timeout of the pod's gang afresh, since a large gang takes long to bind."""
        if pod.gang:
            self._last_bound[pod.gang.key] = time.monotonic()

    def expect_nomination(self, pod: Pod, victims: dict[str, list[str]]) -> None:
        """Note the victims, by node. kube-scheduler evicts one node's, and nominates that node."""
        if pod.uid in self._view.pending:
            self._approved_victims[pod.uid] = victims
            self._pod_changed(self._view.pending[pod.uid])  # it may name one already

    async def lead(self) -> None:
        """Review the holds for as long as there are any."""
        while True:
            await wait_for_event(self._due, _REVIEW_SECONDS if self.attempts else None)
            self._review()
            self._waker.flush()

    def metrics(self) -> Iterable[Metric]:
        """Yield how many extender pods have a hold or a nomination."""
        text = "Pods of kube-scheduler's for which room is kept."
        yield GaugeMetricFamily("podyard_extender_holds", text, len(self.attempts))

    def _pod_changed(self, pod: Pod) -> None:
        if pod.uid not in self._view.pending:
            self._expiries.pop(pod.uid, None)
            self._approved_victims.pop(pod.uid, None)
        elif pod.nominated_node in self._approved_victims.get(pod.uid, ()):
            self._nominate(pod, self._approved_victims[pod.uid].pop(pod.nominated_node))

    def _pod_arrived(self, node: str) -> None:
        for attempt in self.attempts_on(node):
            self.recheck(self._view.pending[attempt.pod.uid])

    def _nominate(self, pod: Pod, victim_uids: list[str]) -> None:
        """Keep what the victims free for the pod, or our own pods would take it."""
        if pod.uid not in self._view.allocations or self._view.nomination(pod.uid):
            attempt = Attempt(self._scheduler.nominate_for_extender(pod, victim_uids))
            self._cycle.submit(attempt, self)
            asyncio.get_running_loop().call_later(self._timeout, self._spare_victims, attempt)

    def _spare_victims(self, attempt: Attempt) -> None:
        """Give up on the victims that kube-scheduler has not deleted by now."""
        bound, victims = self._view.bound, attempt.allocation.victims
        if staying := [v for v in victims if v.uid in bound and not bound[v.uid].terminating]:
            self._cycle.fail(attempt)
            self._scheduler.deletions_refused(victim.uid for victim in staying)
            self._scheduler.spare(staying)

    def _review(self) -> None:
        now = time.monotonic()
        self._release_incomplete_gangs(self.attempts)
        for uid, hold in list(self._holds.items()):
            gang = self.attempts[uid].pod.gang
            last_bound = self._last_bound.get(gang.key, 0.0) if gang else 0.0
            gap = backoff(hold.wakes, _SHORTEST_WAKE_GAP, _LONGEST_WAKE_GAP)
            if not self._context.may_act:  # we would reject the pod, so its time starts afresh
                self._holds[uid] = _Hold()
            elif now - max(hold.since, last_bound) >= self._timeout:
                self._expire(self.attempts[uid])
            elif not hold.wakes or now - max(hold.woken_at, last_bound) >= gap:
                hold.wakes, hold.woken_at = hold.wakes + 1, now
                self._waker.update(uid)
        self._last_bound = {k: at for k, at in self._last_bound.items() if now - at < self._timeout}

    def _release_incomplete_gangs(self, uids: Iterable[str]) -> None:
        """Release all the attempts of these pods' gangs that can no longer reach their minimum."""
        for gang in set(filter(None, map(self._view.gang_of.get, uids))):
            minimum = gang.placeable_minimum
            if not isinstance(minimum, int) or gang.missing(minimum):
                for attempt in self._attempts_of(gang):
                    self._cycle.fail(attempt)

    def _attempts_of(self, gang: GangStatus) -> list[Attempt]:
        return list(filter(None, map(self.attempts.get, gang.waiting)))

    def _expire(self, attempt: Attempt) -> None:
        EXPIRED.inc()
        pod = attempt.pod
        expiries = self._expiries[pod.uid] = self._expiries.get(pod.uid, 0) + 1
        message = f"kube-scheduler did not take the room kept on {attempt.node} within holdTimeout."
        self._context.record_event(pod, "Warning", "HoldLapsed", message)
        why = Unschedulable(SCHEDULER_ERROR, message)
        seconds = min(self._timeout * expiries, _LONGEST_BACKOFF)
        self._cycle.fail(attempt, Failure(why, longest=0, at_least=seconds))
        self._waker.wake(pod)  # with no allocation, it may preempt
