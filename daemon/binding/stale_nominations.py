"""Clearing the nominated node from the status of a pod whose nomination has ended.

Other schedulers and autoscalers keep capacity for a pod for as long as its status names a node.
"""

import asyncio
from collections import defaultdict

from podyard.daemon.binding.preempt_queue import PreemptQueue
from podyard.daemon.core.context import Component, DaemonContext
from podyard.model.pod import Pod
from podyard.tasks import to_tick

_REVIEW_SECONDS = 1.0


class StaleNominations(Component):
    """Follows our pods whose status names a node, whichever leader wrote it."""

    def __init__(self, context: DaemonContext, queue: PreemptQueue) -> None:
        self._context, self._view, self._queue = context, context.scheduler.view, queue
        self._namespace_of: dict[str, str] = {}  # by UID
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    async def lead(self) -> None:
        """Clear the nominations of the pods that wait with no allocation."""
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if self._context.may_act:
                await self._clear()

    def _pod_changed(self, pod: Pod) -> None:
        view = self._view
        if pod.nominated_node and pod.uid in view.pending and pod.uid not in view.extender_pods:
            self._namespace_of[pod.uid] = pod.namespace
        else:
            self._namespace_of.pop(pod.uid, None)

    async def _clear(self) -> None:
        by_namespace = defaultdict(list)
        for uid, namespace in self._namespace_of.items():
            if self._wanted(uid) is not None:
                by_namespace[namespace].append(uid)
        await asyncio.gather(
            *(self._queue.nominate_all(*each, self._wanted) for each in by_namespace.items())
        )

    def _wanted(self, uid: str) -> str | None:
        """Return the empty name that clears a nomination, or None if the pod is to keep its own."""
        return "" if uid not in self._view.allocations and self._view.why_waiting(uid) else None
