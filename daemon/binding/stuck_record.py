"""Telling the next leader where the Bindings of pods that cannot be reset may land.

With no record it would have to hold back their capacity on every node that they could use.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.cycle import BindingCycle
from podyard.daemon.core.context import Component
from podyard.daemon.leader.leadership import StuckRecord
from podyard.kube.errors import ApiError
from podyard.tasks import to_tick

_REVIEW_SECONDS = 1.0
_MAX_CHARACTERS = 100_000  # an object's annotations may have 256 KiB


class StuckRecorder(Component):
    """Keeps the record in the Lease up to date."""

    def __init__(self, cycle: BindingCycle, binder: Binder) -> None:
        self._context, self._throttle, self._binder = cycle.context, cycle.throttle, binder

    async def lead(self) -> None:
        """Write the record whenever it has changed."""
        context, written = self._context, StuckRecord()
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not context.fenced:  # as the term ends, the record must stay for the next leader
                continue
            wanted = self._current() if context.unresettable else StuckRecord()
            confined = self._throttle.confined
            if wanted == written and confined.keys() == wanted.namespaces.keys():
                continue
            # A namespace is confined before the record says so, and until it no longer does.
            self._throttle.confine(confined | wanted.namespaces)
            with suppress(ApiError):
                await context.leadership.record_stuck(wanted)
                written = wanted
                self._throttle.confine(wanted.namespaces)

    def _current(self) -> StuckRecord:
        context, fence = self._context, self._context.takeover_fence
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
