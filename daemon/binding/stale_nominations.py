"""Clearing the nominated node from the status of a pod whose nomination has ended.

Other schedulers and autoscalers keep capacity for a pod for as long as its status names a node.
"""

import asyncio
from contextlib import suppress

from podyard.daemon.binding.victims import VictimsStage
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.kube.pods import Target
from podyard.model.pod import Pod
from podyard.tasks import to_tick
from podyard.workers.tasks.preempt import PREEMPT, PreemptionRequest

_REVIEW_SECONDS = 1.0


class StaleNominations(Component):
    """Follows our pods whose status names a node, whichever leader wrote it."""

    def __init__(self, context: DaemonContext, victims: VictimsStage) -> None:
        self._context, self._view, self._victims = context, context.scheduler.view, victims
        self._namespace_of: dict[str, str] = {}  # by UID
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    async def lead(self) -> None:
        """Clear the nominations of the pods that wait with no allocation."""
        while True:
            await asyncio.sleep(to_tick(_REVIEW_SECONDS))
            if self._context.may_act:
                await asyncio.gather(*(self._clear(*each) for each in self._namespace_of.items()))

    def _pod_changed(self, pod: Pod) -> None:
        view = self._view
        if pod.nominated_node and pod.uid in view.pending and pod.uid not in view.extender_pods:
            self._namespace_of[pod.uid] = pod.namespace
        else:
            self._namespace_of.pop(pod.uid, None)

    async def _clear(self, uid: str, namespace: str) -> None:
        async with self._victims.slot(namespace):
            pod = self._view.pending.get(uid)
            if pod and uid not in self._view.allocations and self._view.why_waiting(uid):
                with suppress(TaskFailed):
                    work = Work(PreemptionRequest(Target.of(pod), ""), [ref(pod)])
                    await self._context.dispatcher.do(PREEMPT, work)
