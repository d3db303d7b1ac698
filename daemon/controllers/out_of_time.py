"""Marks the pods that reach their deadlines, so that their Jobs can choose not to retry them.

A Job's failure policy can match a pod's conditions, but not the reason DeadlineExceeded.
"""

import asyncio
import heapq
import time

from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube.api import STRATEGIC_PATCH
from podyard.kube.errors import ApiError
from podyard.kube.lanes import Lanes
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.job import OUT_OF_TIME
from podyard.model.pod import Pod
from podyard.tasks import Tasks, wait_for_event

log = Log(__name__)

_AHEAD_SECONDS = 2.0  # the mark must be there before the Job controller sees the pod fail
_AT_ONCE = 32
_CONDITION = {"type": OUT_OF_TIME, "status": "True", "reason": "DeadlineExceeded"}


class OutOfTime(Component):
    """Writes the condition on each pod whose Job has a rule for it."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._due: dict[str, float] = {}  # by UID
        self._timers: list[tuple[float, str]] = []  # a heap, with some that no longer apply
        self._sooner, self._lanes = asyncio.Event(), Lanes(_AT_ONCE)
        context.pods.subscribe(self._pod_changed, self._pod_gone)

    def _pod_changed(self, pod: Pod) -> None:
        if pod.finished or not (pod.lifetime.deadline and pod.started and pod.controller):
            self._pod_gone(pod)
            return
        due = pod.started + pod.lifetime.deadline - _AHEAD_SECONDS
        if self._due.get(pod.uid) != due:
            self._due[pod.uid] = due
            heapq.heappush(self._timers, (due, pod.uid))
            if self._timers[0][0] == due:
                self._sooner.set()

    def _pod_gone(self, pod: Pod) -> None:
        if self._due.pop(pod.uid, None) and len(self._timers) > 2 * len(self._due):
            self._set_timers()

    def _set_timers(self) -> None:
        self._timers = [(due, uid) for uid, due in self._due.items()]
        heapq.heapify(self._timers)

    async def lead(self) -> None:
        """Mark each pod when it is due. Marking one twice changes nothing."""
        tasks = Tasks()
        try:
            while True:
                while self._timers and self._timers[0][0] <= time.time():
                    due, uid = heapq.heappop(self._timers)
                    pod = self._context.pods.items.get(uid) if self._due.get(uid) == due else None
                    if pod and (job := self._view.job_of(pod)) and job.matches_out_of_time:
                        tasks.start(self._mark(pod))
                left = self._timers[0][0] - time.time() if self._timers else None
                await wait_for_event(self._sooner, left)
        finally:
            tasks.cancel()
            self._set_timers()  # for a later term

    async def _mark(self, pod: Pod) -> None:
        path = f"{Target.of(pod).path}/status"
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [_CONDITION]}}
        try:
            async with self._lanes.one(pod.namespace):
                await self._context.api.call(
                    "PATCH", path, patch, content_type=STRATEGIC_PATCH, tries=3
                )
        except ApiError as error:
            if not error.outdated:
                log.warning("cannot mark a pod as out of time", pod=pod.full_name, error=error)
