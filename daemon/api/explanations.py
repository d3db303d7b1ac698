"""Explains jobs to pages that refresh by themselves, at a bounded part of the loop's time."""

import asyncio
import time

from podyard.daemon.api.stepping import Stepper
from podyard.daemon.core.context import DaemonContext
from podyard.model.pod import Pod
from podyard.scheduler.values.job_explanation import JobExplanation
from podyard.tasks import SLICE_SECONDS, Tasks

_FEW_PODS = 2000  # with no more than this, every answer is worked out afresh
_PATIENCE_SECONDS = 0.1
_REST = 30  # after an explanation, none is renewed for so many times as long as it took
_OLDEST_SECONDS = 120.0


class Explanations:
    """Keeps the latest explanation of each pod that people look at, while its reason stands."""

    def __init__(self, context: DaemonContext, stepper: Stepper) -> None:
        self._view, self._stepper = context.scheduler.view, stepper
        self._kept: dict[tuple[str, str], tuple[float, JobExplanation]] = {}  # by UID and reason
        self._under_way: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tasks, self._rest_until = Tasks(), 0.0

    async def recent(self, pod: Pod) -> JobExplanation | None:
        """Return a recent explanation, or None if the first is still being worked out."""
        view, now = self._view, time.monotonic()
        if len(view.bound) + len(view.pending) <= _FEW_PODS:
            return await self._stepper.run(view.explain_job(pod))
        self._kept = {k: kept for k, kept in self._kept.items() if now - kept[0] < _OLDEST_SECONDS}
        key = pod.uid, view.why_in_brief(pod)[0]
        is_due = key not in self._kept or (now >= self._rest_until and not self._under_way)
        if is_due and key not in self._under_way:
            self._under_way[key] = self._tasks.start(self._explain(key, pod))
        if key not in self._kept:
            await asyncio.wait([self._under_way[key]], timeout=_PATIENCE_SECONDS)
        return self._kept[key][1] if key in self._kept else None

    async def _explain(self, key: tuple[str, str], pod: Pod) -> None:
        began = time.monotonic()
        try:
            why = await self._stepper.run(self._view.explain_job(pod), SLICE_SECONDS)
        finally:
            del self._under_way[key]
        now = time.monotonic()
        self._kept[key], self._rest_until = (now, why), now + _REST * (now - began)
