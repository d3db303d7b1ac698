"""Telling the next leader where the Bindings of pods that cannot be reset may land.

With no record it would have to hold back their room on every node that they could use.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from podyard.daemon.binding.binder import Binder
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.leader.leadership import StuckRecord
from podyard.kube.errors import ApiError
from podyard.scheduler.filters.stuck_binds import stuck_binds
from podyard.tasks import to_tick

_REVIEW_SECONDS = 1.0
_MAX_CHARACTERS = 100_000  # an object's annotations may have 256 KiB


class StuckRecorder(Component):
    def __init__(self, context: DaemonContext, binder: Binder) -> None:
        self._context, self._binder = context, binder

    async def lead(self) -> None:
        context, written = self._context, StuckRecord()
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if not context.fenced:  # as the term ends, the record must stay for the next leader
                continue
            wanted = self._current() if context.unresettable else StuckRecord()
            confined = context.throttle.confined
            if wanted == written and confined.keys() == wanted.namespaces.keys():
                continue
            # A namespace is confined before the record says so, and until it no longer does.
            context.throttle.confine(confined | wanted.namespaces)
            with suppress(ApiError):
                await context.leadership.record_stuck(wanted)
                written = wanted
                context.throttle.confine(wanted.namespaces)

    def _current(self) -> StuckRecord:
        context, cluster = self._context, self._context.scheduler.cluster
        stuck = stuck_binds(cluster)
        pods = [
            context.pods.items[uid] for uid in context.unresettable if uid in context.pods.items
        ]
        throttled = {pod.namespace for pod in pods if context.throttle.is_over_limit(pod.namespace)}
        record = StuckRecord()
        uids: dict[str, set[str]] = defaultdict(set)
        claimants = [allocation.pod for allocation in cluster.allocations.values()]
        for pod in claimants + [each.pod for each in stuck.unfenced.values()]:
            if pod.namespace in throttled:
                uids[pod.namespace].add(pod.uid)

        def nodes_of(some: set[str]) -> tuple[str, ...]:
            claimed = {cluster.allocations[uid].node for uid in some if uid in cluster.allocations}
            return tuple(sorted(claimed | stuck.nodes_held_for(some)))

        for namespace in throttled:
            known = context.throttle.confined.get(namespace)
            record.namespaces[namespace] = nodes_of(uids[namespace]) if known is None else known
        for pod in pods:
            # Its claim cannot end at this version, so it can be sent to no other node.
            if self._binder.is_binding(pod.uid) and pod.namespace not in throttled:
                record.pods[StuckRecord.key(pod)] = nodes_of({pod.uid})
        return record if len(repr(record)) <= _MAX_CHARACTERS else StuckRecord()
