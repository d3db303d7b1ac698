"""Prompting kube-scheduler to try a pod again.

The extender protocol has no call for that, but any write to the pod does it. The write also names
the node that is held for the pod, or clears one that no longer is.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from podyard.daemon.binding.throttle import on_throttled_queue
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.daemon.core.isolator import Isolator
from podyard.kube.pods import Target
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import AllocationKind
from podyard.tasks import wait_for_event
from podyard.workers.tasks.wake import WAKE, WakeRequest

_BATCH = 64
_RETRY_SECONDS = 0.05  # for the watch to show a pod's later version
_SLOW_SECONDS = 1.0


class _Wake(NamedTuple):
    namespace: str
    uid: str
    forced: bool  # the pod is written to even if its status has nothing to gain or lose


class ExtenderWaker(Component):
    """Sends the writes in batches, while we may act."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._wanted: dict[str, bool] = {}  # by UID: whether the wake is forced
        self._due = asyncio.Event()
        self._isolator = Isolator(self._send_and_retry, lambda wake: wake.namespace, _BATCH)

    def wake(self, pod: Pod) -> None:
        """Wake the pod even if it has no hold, since kube-scheduler may find it a node."""
        if pod.uid in self._view.pending and pod.uid in self._view.extender_pods:
            self._wanted[pod.uid] = True
            self.flush()

    def update(self, uid: str) -> None:
        """Have the next flush write the node of the pod's hold, or clear that of an ended one."""
        self._wanted.setdefault(uid, False)

    def flush(self) -> None:
        """Send the wakes that are wanted."""
        self._due.set()

    async def lead(self) -> None:
        """Send wakes until the term ends."""
        try:
            while True:
                await wait_for_event(self._due, _RETRY_SECONDS if self._wanted else None)
                if self._context.may_act:
                    wanted, self._wanted = self._wanted, {}
                    pods = filter(None, map(self._view.pending.get, wanted))
                    wakes = [_Wake(pod.namespace, pod.uid, wanted[pod.uid]) for pod in pods]
                    for start in range(0, len(wakes), _BATCH):
                        await self._isolator.send(wakes[start : start + _BATCH])
        finally:
            self._isolator.cancel()
            self._wanted.clear()

    async def _send_and_retry(self, wakes: list[_Wake], isolated: bool) -> list[_Wake]:
        """Return the wakes to isolate. A quick miss means an old version, and is just retried."""
        began = time.monotonic()
        missed = await self._send(wakes, isolated) if self._context.may_act else wakes
        if time.monotonic() - began > _SLOW_SECONDS:
            return missed
        if missed:
            await asyncio.sleep(_RETRY_SECONDS)
            for _, uid, forced in missed:
                self._wanted[uid] = forced or self._wanted.get(uid, False)
            self.flush()
        return []

    async def _send(self, wakes: list[_Wake], isolated: bool) -> list[_Wake]:
        """Write to the pods, and return the wakes that are worth another try."""
        writes = list(filter(None, map(self._write_for, wakes)))
        if writes and not self._context.settings.dry_run:
            calls = [WakeRequest(Target.of(pod), node) for pod, node in writes]
            work = Work(calls, [ref(pod, node) for pod, node in writes])
            with suppress(TaskFailed):
                task = on_throttled_queue(WAKE) if isolated else WAKE
                missed = await self._context.dispatcher.do(task, work)
                return [wake for wake in wakes if wake.uid in missed]
        return []

    def _write_for(self, wake: _Wake) -> tuple[Pod, str] | None:
        """Return the pod and the node to name in its status, or None if no write is needed."""
        pod, allocation = self._view.pending.get(wake.uid), self._view.allocations.get(wake.uid)
        if pod and allocation:
            return (
                (pod, allocation.node) if allocation.kind is AllocationKind.EXTENDER_OFFER else None
            )
        return (pod, "") if pod and (pod.nominated_node or wake.forced) else None
