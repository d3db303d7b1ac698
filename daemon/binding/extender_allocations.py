"""Room that is kept for guests, until kube-scheduler brings them or the time is up.

The protocol cannot call a pod back, but a write to the pod does. Such a call can be lost in a try
that is under way, so it is repeated, ever more slowly.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.backoff import backoff
from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.throttle import on_throttled_queue
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import JobFailed, Work, ref
from podyard.daemon.core.isolator import Isolator
from podyard.kube.pods import Target
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.tasks import wait_for_event
from podyard.workers.tasks.wake import WAKE, Call

_BATCH = 64
_REVIEW_SECONDS = 0.25
_FIRST_CALL_AGAIN, _LAST_CALL_AGAIN = 1.0, 8.0
_LONGEST_REST = 300.0

LAPSES = Counter("podyard_extender_lapsed_holds", "Room kept for a pod that was never brought.")


@dataclass(slots=True, eq=False)
class _Hold:
    allocation: Allocation
    since: float = field(default_factory=time.monotonic)
    calls: int = 0
    called_at: float = 0.0
    confirmed: bool = False  # it was checked again as its gang began to be bound


class _Wanted(NamedTuple):
    namespace: str
    uid: str
    regardless: bool  # it is to be called even with no news of room


class ExtenderAllocations(Component):
    def __init__(self, context: DaemonContext, binder: Binder) -> None:
        self._context, self._binder = context, binder
        self._scheduler, self._cluster = context.scheduler, context.scheduler.cluster
        self._timeout = context.settings.extender.hold_timeout
        self._holds: dict[str, _Hold] = {}  # by UID, like the next three
        self._to_call: dict[str, bool] = {}  # true if it is to be called even with no news of room
        self._lapses: dict[str, int] = {}
        self._choices: dict[str, dict[str, list[str]]] = {}  # the victims agreed to, by node
        self._progress: dict[str, float] = {}  # by gang: when a member was last brought
        self._due, self._calling = asyncio.Event(), asyncio.Event()
        self._caller = Isolator(self._call_and_retry, lambda call: call.namespace, _BATCH)
        if context.settings.extender.enabled:
            context.arrivals.subscribe(self._pod_arrived)
            context.pods.subscribe(self._pod_changed, self._pod_changed)

    def take(self, allocation: Allocation) -> None:
        """A member that a plug-in will not let be bound gets no room, so its gang is not called."""
        of_a_gang = allocation.pod.gang is not None and allocation.kind is AllocationKind.HOLD
        if not of_a_gang or self._binder.vet(allocation) is not None:
            self._holds[allocation.pod.uid] = _Hold(allocation)
        self._due.set()

    def call_back(self, pod: Pod) -> None:
        """As soon as we may act, even if we keep no room for it: kube-scheduler may find some."""
        if pod.uid in self._scheduler.pending and pod.uid in self._cluster.extender_pods:
            self._to_call[pod.uid] = True
            self._calling.set()

    def verify(self, pod: Pod) -> None:
        """Give back the pod's room if it may no longer have it, and then its gang's."""
        allocation = self._cluster.allocations.get(pod.uid)
        if (
            allocation
            and allocation.kind is AllocationKind.HOLD
            and not self._context.still_allowed(pod.uid)
        ):
            self._scheduler.release(pod.uid)
            self._context.changed.set()
        if pod.gang:
            self._end_if_incomplete([pod.uid])
            if self._scheduler.gangs.stale:
                self._scheduler.gangs.line_up()

    def confirm_gang(self, pod: Pod) -> bool:
        """Before a member is bound, check each hold of its gang once more. Whether all stand."""
        scheduler, stand = self._scheduler, True
        gang = scheduler.gangs.of_pod.get(pod.uid)
        for uid, hold in self._standing(gang) if gang else ():
            if hold.allocation.kind is AllocationKind.HOLD and not hold.confirmed:
                if self._context.still_allowed(uid):
                    hold.confirmed = self._binder.vet(hold.allocation) is not None
                else:
                    scheduler.release(uid)
                    self._context.changed.set()
                stand &= hold.confirmed
        return stand

    def brought(self, pod: Pod) -> None:
        """A large gang takes long to bring, so its time counts from the last member."""
        if pod.gang:
            self._progress[pod.gang.key] = time.monotonic()

    def expect_nomination(self, pod: Pod, victims: dict[str, list[str]]) -> None:
        """kube-scheduler will evict those of one node, and name it in the pod's status."""
        if pod.uid in self._scheduler.pending:
            self._choices[pod.uid] = victims
            self._pod_changed(self._scheduler.pending[pod.uid])  # it may name one already

    async def lead(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_calling())
                while True:
                    await wait_for_event(self._due, _REVIEW_SECONDS if self._holds else None)
                    self._review()
        finally:
            for uid, hold in self._holds.items():
                if self._cluster.allocations.get(uid) is hold.allocation:
                    self._scheduler.release(uid)
            self._caller.cancel()
            for known in (self._holds, self._to_call, self._choices, self._progress):
                known.clear()

    def metrics(self) -> Iterable[Metric]:
        text = "Pods of kube-scheduler's for which room is kept."
        yield GaugeMetricFamily("podyard_extender_holds", text, len(self._holds))

    def _pod_changed(self, pod: Pod) -> None:
        if pod.uid not in self._scheduler.pending:
            for known in (self._to_call, self._lapses, self._choices):
                known.pop(pod.uid, None)
        elif pod.nominated_node in self._choices.get(pod.uid, ()):
            self._nominate(pod, self._choices[pod.uid].pop(pod.nominated_node))

    def _pod_arrived(self, node: str) -> None:
        for uid in self._cluster.occupants.get(node, {}).keys() & self._holds.keys():
            if uid in self._scheduler.pending:
                self.verify(self._scheduler.pending[uid])
                self._due.set()

    def _nominate(self, pod: Pod, uids: list[str]) -> None:
        """Or our own pods would take what the victims free, and more be evicted for nothing."""
        cluster = self._cluster
        if pod.uid not in cluster.allocations or cluster.nomination(pod.uid):
            victims = self._scheduler.mark_for_eviction(
                cluster.bound[uid] for uid in uids if uid in cluster.bound
            )
            kind = AllocationKind.NOMINATION
            self.take(self._scheduler.allocate_for_extender(pod, pod.nominated_node, kind, victims))
            asyncio.get_running_loop().call_later(self._timeout, self._spare, pod.uid, victims)
            self._context.changed.set()

    def _spare(self, uid: str, victims: tuple[Pod, ...]) -> None:
        """Those that kube-scheduler has not deleted by now, it will not."""
        bound = self._cluster.bound
        if staying := [v for v in victims if v.uid in bound and not bound[v.uid].terminating]:
            nomination = self._cluster.nomination(uid)
            if nomination and nomination.victims is victims:
                self._scheduler.release(uid)
            for victim in staying:
                self._cluster.preemptions.deletion_refused(victim.uid, self._cluster.now)
            self._scheduler.spare(staying)
            self._context.changed.set()

    def _review(self) -> None:
        now, allocations = time.monotonic(), self._cluster.allocations
        self._end_if_incomplete(self._holds)
        for uid, hold in list(self._holds.items()):
            pod = hold.allocation.pod
            progress = self._progress.get(pod.gang.key, 0.0) if pod.gang else 0.0
            again = backoff(hold.calls, _FIRST_CALL_AGAIN, _LAST_CALL_AGAIN)
            if allocations.get(uid) is not hold.allocation:
                del self._holds[uid]
                self._to_call.setdefault(uid, False)
            elif hold.allocation.kind is AllocationKind.NOMINATION:
                continue  # the engine ends it, however long the victims take
            elif not self._context.may_act:  # we would refuse the pod, so its time starts afresh
                hold.since, hold.calls, hold.confirmed = now, 0, False
            elif now - max(hold.since, progress) >= self._timeout:
                self._lapse(hold.allocation)
            elif not hold.calls or now - max(hold.called_at, progress) >= again:
                hold.calls, hold.called_at = hold.calls + 1, now
                self._to_call.setdefault(uid, False)
        self._progress = {k: at for k, at in self._progress.items() if now - at < self._timeout}
        self._calling.set()

    def _end_if_incomplete(self, uids: Iterable[str]) -> None:
        """A gang that can no longer reach its minimum holds nothing."""
        scheduler = self._scheduler
        for gang in set(filter(None, map(scheduler.gangs.of_pod.get, uids))):
            minimum = gang.terms
            if not isinstance(minimum, int) or gang.missing(minimum):
                for uid, _ in self._standing(gang):
                    scheduler.release(uid)
                    self._context.changed.set()

    def _standing(self, gang: Gang) -> list[tuple[str, _Hold]]:
        holds = ((uid, self._holds[uid]) for uid in gang.waiting if uid in self._holds)
        return [
            (uid, hold)
            for uid, hold in holds
            if self._cluster.allocations.get(uid) is hold.allocation
        ]

    def _lapse(self, allocation: Allocation) -> None:
        LAPSES.inc()
        pod = allocation.pod
        lapses = self._lapses[pod.uid] = self._lapses.get(pod.uid, 0) + 1
        message = (
            f"kube-scheduler did not take the room kept on {allocation.node} within holdTimeout."
        )
        self._context.record_event(pod, "Warning", "HoldLapsed", message)
        rest = min(self._timeout * lapses, _LONGEST_REST)
        self._context.stand_aside(pod, Unschedulable(SCHEDULER_ERROR, message), rest)
        self.call_back(pod)  # with no room kept for it, it may preempt

    async def _keep_calling(self) -> None:
        while True:
            await wait_for_event(self._calling, _REVIEW_SECONDS / 5 if self._to_call else None)
            if not self._context.may_act:
                continue
            to_call = self._to_call.copy()
            self._to_call.clear()
            pods = filter(None, map(self._scheduler.pending.get, to_call))
            wanted = [_Wanted(pod.namespace, pod.uid, to_call[pod.uid]) for pod in pods]
            for start in range(0, len(wanted), _BATCH):
                await self._caller.send(wanted[start : start + _BATCH])

    async def _call_and_retry(self, wanted: list[_Wanted], isolated: bool) -> list[_Wanted]:
        """Call the pods. A miss mostly means an old version, so it is soon tried again as usual."""
        began = time.monotonic()
        uids = {each.uid: each.regardless for each in wanted}
        missed = await self._call(uids, isolated) if self._context.may_act else list(uids)
        again = [each for each in wanted if each.uid in missed]
        if time.monotonic() - began > _FIRST_CALL_AGAIN:
            return again
        if again:
            await asyncio.sleep(_REVIEW_SECONDS / 5)  # until the watch shows the later version
            for _, uid, regardless in again:
                self._to_call[uid] = regardless or self._to_call.get(uid, False)
            self._calling.set()
        return []

    async def _call(self, uids: Mapping[str, bool], isolated: bool) -> list[str]:
        """Those to try again. Of a hold that has ended, the nomination is taken back."""
        calls: dict[str, tuple[Pod, str]] = {}
        for pod in filter(None, map(self._scheduler.pending.get, uids)):
            allocation = self._cluster.allocations.get(pod.uid)
            if (
                allocation.kind is AllocationKind.HOLD
                if allocation
                else (pod.nominated_node or uids[pod.uid])
            ):
                calls[pod.uid] = pod, allocation.node if allocation else ""
        if calls and not self._context.settings.dry_run:
            payload = [Call(Target.of(pod), node) for pod, node in calls.values()]
            with suppress(JobFailed):
                work = Work(payload, [ref(pod, node) for pod, node in calls.values()])
                task = on_throttled_queue(WAKE) if isolated else WAKE
                return await self._context.dispatcher.do(task, work)
        return []
