"""Telling the next leader where the Bindings of pods that cannot be reset may land.

With no record it would have to hold back their capacity on every node that they could use. A pod
whose status is known to be unwritable is recorded even with no Binding out, mostly with no nodes.
For that to stay true, its next attempt waits in this stage until the record has dropped it.
"""

import asyncio
from collections import defaultdict

from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.takeover import Takeover
from podyard.daemon.leader.leadership import StuckRecord
from podyard.kube.errors import ApiError
from podyard.scheduler.values.allocation import Allocation
from podyard.tasks import to_tick

_REVIEW_SECONDS = 1.0
_MAX_CHARACTERS = 100_000  # an object's annotations may have 256 KiB


class StuckRecordStage(Stage):
    """Keeps the record in the Lease up to date, and Bindings within what it says."""

    def __init__(self, cycle: BindingCycle, binder: Binder, takeover: Takeover) -> None:
        super().__init__(cycle)
        self._throttle, self._binder, self._takeover = cycle.throttle, binder, takeover
        self._idle: set[str] = set()  # the UIDs of pods that the Lease may record with no attempt
        self._written: StuckRecord | None = StuckRecord()  # None while a write may have landed

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the Lease may say that the pod gets no Binding."""
        return allocation.pod.uid in self._idle

    def start(self, attempt: Attempt) -> None:
        """Keep the attempt until the next write of the record."""
        self._scheduler.make_revocable(attempt.pod.uid)

    def step_down(self) -> None:
        """Forget the record, which holds for one term only."""
        self._idle.clear()
        self._written = StuckRecord()

    async def lead(self) -> None:
        """Write the record whenever it has changed."""
        context, throttle = self._context, self._throttle
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not context.fenced:  # as the term ends, the record must stay for the next leader
                continue
            wanted = self._current() if context.unresettable else StuckRecord()
            idle = self._add_idle_pods(wanted)
            if wanted != self._written or throttle.confined.keys() != wanted.namespaces.keys():
                # A restriction holds from before the record names it until it no longer does.
                throttle.confine(throttle.confined | wanted.namespaces)
                self._written, self._idle = None, self._idle | idle
                try:
                    await context.leadership.record_stuck(wanted)
                except ApiError:
                    continue
                self._written, self._idle = wanted, idle
                throttle.confine(wanted.namespaces)
            for uid, attempt in list(self.attempts.items()):
                if uid not in self._idle:
                    self._advance(attempt)

    def _advance(self, attempt: Attempt) -> None:
        if self._context.may_act and self._scheduler.still_allowed(attempt.pod.uid):
            self._cycle.advance(attempt)
        else:
            self._cycle.fail(attempt)

    def _add_idle_pods(self, record: StuckRecord) -> set[str]:
        """Record the unwritable pods with no attempt, while there is space. Return their UIDs."""
        context, view, fence = self._context, self._view, self._scheduler.takeover
        context.unwritable = {uid for uid in context.unwritable if uid in view.pending}
        unfenced = {pod.uid for pod in fence.unfenced}
        space, idle = _MAX_CHARACTERS - len(repr(record)), set()
        for uid in sorted(context.unwritable - self._cycle.attempts.keys()):
            # Of a pod that is being reset with nothing held back, the nodes are not known.
            if uid in unfenced or not self._takeover.is_resetting(uid):
                key = StuckRecord.key(view.pending[uid])
                nodes = tuple(sorted(fence.nodes_held_for([uid])))
                space -= len(repr((key, nodes)))
                if space < 0:
                    break
                record.pods[key] = nodes
                idle.add(uid)
        return idle

    def _current(self) -> StuckRecord:
        context, fence = self._context, self._scheduler.takeover
        allocations = context.scheduler.view.allocations
        pods = [
            context.pods.items[uid] for uid in context.unresettable if uid in context.pods.items
        ]
        throttled = {pod.namespace for pod in pods if self._throttle.is_over_limit(pod.namespace)}
        record = StuckRecord()
        uids: dict[str, set[str]] = defaultdict(set)
        for pod in [allocation.pod for allocation in allocations.values()] + fence.unfenced:
            if pod.namespace in throttled:
                uids[pod.namespace].add(pod.uid)

        def nodes_of(some: set[str]) -> tuple[str, ...]:
            allocated = {allocations[uid].node for uid in some if uid in allocations}
            return tuple(sorted(allocated | fence.nodes_held_for(some)))

        for namespace in throttled:
            known = self._throttle.confined.get(namespace)
            record.namespaces[namespace] = nodes_of(uids[namespace]) if known is None else known
        for pod in pods:
            # Its allocation cannot end at this version, so it can be sent to no other node.
            if pod.uid in self._binder.attempts and pod.namespace not in throttled:
                record.pods[StuckRecord.key(pod)] = nodes_of({pod.uid})
        return record if len(repr(record)) <= _MAX_CHARACTERS else StuckRecord()
