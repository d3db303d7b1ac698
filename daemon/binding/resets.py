"""Voiding the Bindings sent for a pod. The supervisor does this itself, so it needs no Redis."""

import asyncio
import uuid
from collections.abc import Callable

from prometheus_client import Counter

from podyard.backoff import backoff
from podyard.daemon.core.context import DaemonContext
from podyard.kube import pods
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.lanes import Lanes
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR

log = Log(__name__)

_AT_ONCE = 32
_WATCH_PATIENCE = 10.0  # for the watch to show a reset that was written
_LONGEST_BACKOFF, _LONGEST_BACKOFF_IF_REFUSED = 3.0, 10.0
_FAILURES_BEFORE_NOTICE = 3

RESETS = Counter("podyard_resets", "Writes made to void a pod's Bindings.", ["cause"])


class Resetter:
    """Resets pods, a few at a time in each namespace."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._lanes = Lanes(_AT_ONCE)

    async def keep_resetting(
        self, pod: Pod, cause: str, held: str, failed: Callable[[ApiError], None]
    ) -> None:
        """Reset this version of the pod again and again, until cancelled.

        `held` says what capacity is held meanwhile, and `failed` is called after each failure.
        """
        context, failures = self._context, 0
        try:
            while True:
                error = await self.reset(pod, cause)
                if error is None:
                    await asyncio.sleep(_WATCH_PATIENCE)
                    continue
                failed(error)
                failures += 1
                if not context.problems:  # the watches report an outage
                    self._report(pod, f"It cannot be reset, so {held}: {error}", failures)
                longest = _LONGEST_BACKOFF if error.transient else _LONGEST_BACKOFF_IF_REFUSED
                await asyncio.sleep(max(error.retry_after, backoff(failures, 0.2, longest)))
        finally:
            context.unresettable.pop(pod.uid, None)

    async def reset(self, pod: Pod, cause: str) -> ApiError | None:
        """Try once. Return None if the pod is now past this version, by our write or another's."""
        try:
            async with self._lanes.one(pod.namespace):
                try:
                    await _write_something_new(self._context.api, pod)
                except asyncio.CancelledError:  # the watch may show the write before its reply
                    RESETS.labels(cause).inc()
                    raise
        except ApiError as error:
            return None if error.outdated else error
        RESETS.labels(cause).inc()
        return None

    def _report(self, pod: Pod, message: str, failures: int) -> None:
        context = self._context
        if failures >= _FAILURES_BEFORE_NOTICE and pod.uid not in context.unresettable:
            context.unresettable[pod.uid] = message
            log.warning("cannot reset a pod", pod=pod.full_name, why=message)
            context.record_event(pod, "Warning", "CannotReset", message)
            for call in context.on_unresettable:
                call(pod, message)


async def _write_something_new(api: Api, pod: Pod) -> None:
    target = pods.Target.of(pod)
    try:
        await pods.reset(api, target)
    except ApiError as error:
        # The reporter will put the condition right after either of these writes.
        if error.too_large:
            # A Binding adds more than this does, so a pod that cannot take this takes no Binding.
            reason = "" if pod.scheduled is None or pod.scheduled.reason else "R"
            await pods.mark_unscheduled(api, target, reason, "", first=False, tries=1)
        elif error.status == 422:  # its annotations are at their size limit
            message = f"Its binds were called back ({uuid.uuid4().hex})."
            await pods.mark_unscheduled(api, target, SCHEDULER_ERROR, message, not pod.scheduled)
        else:
            raise
