"""Sees each handover through, by having the workers take its steps until none is left."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from prometheus_client import Counter

from podyard.backoff import backoff
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.controllers.outcomes.notices import Notices
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.core.dispatch import Loss, TaskFailed, Work, ref
from podyard.errors import Unreachable
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import WITHDRAWN, Pod
from podyard.settings.delegation import Service
from podyard.tasks import Tasks
from podyard.workers.tasks.delegate.job import HandoverRecord, HandoverStage, ServiceJob
from podyard.workers.tasks.delegate.step import DELEGATE, Step, StepResult, overdue
from podyard.workers.tasks.delegate.withdrawal import RELEASE, Release

log = Log(__name__)

UNDER_WAY = (
    HandoverStage.HOLDING,
    HandoverStage.SUSPENDING,
    HandoverStage.SENDING,
    HandoverStage.STARTING,
)

_STEPS_AT_ONCE = 8  # for each service; the rest wait here, where a pause can stop them
_PAUSE_POLL_SECONDS = 0.25
_LONGEST_WAIT = 30.0
_FAILURES_BEFORE_NOTICE = 3

DELEGATED = Counter("podyard_delegated_jobs", "Jobs that a replica took.", ["service", "replica"])
FAILURES = Counter("podyard_replica_failures", "Failed tries of a replica.", ["service", "replica"])


class _MayNotAct(Exception):
    pass


class Handovers:
    """Runs the handovers of Jobs to replicas, and backs off the replicas that fail."""

    def __init__(self, context: DaemonContext, monitor: Monitor, notices: Notices) -> None:
        self._context, self._monitor, self._notices = context, monitor, notices
        self._settings = context.settings.delegation
        self._tasks = Tasks()
        self._busy: set[str] = set()  # the UIDs of Jobs and pods
        self._slots = {s.name: asyncio.Semaphore(_STEPS_AT_ONCE) for s in self._settings.services}
        self._backoff_ends: dict[str, dict[str, float]] = defaultdict(dict)  # by service, replica

    def backed_off(self, service: Service) -> tuple[str, ...]:
        """Return the service's replicas that are backed off."""
        now = time.monotonic()
        return tuple(name for name, end in self._backoff_ends[service.name].items() if end > now)

    def follow(self, service: Service, job: ServiceJob, withdraw: bool = False) -> None:
        """Resume the Job's handover if it has steps left, or begin one. This is cheap to repeat."""
        if job.uid not in self._busy and (withdraw or self._has_steps_left(job)):
            self._busy.add(job.uid)
            task = self._tasks.start(self._follow(service, job, withdraw))
            task.add_done_callback(lambda _: self._busy.discard(job.uid))

    def release(self, pod: Pod) -> None:
        """Let a withdrawn pod go, if its Job agrees that the attempt is over."""
        if pod.uid not in self._busy:
            self._busy.add(pod.uid)
            task = self._tasks.start(self._release(pod.uid))
            task.add_done_callback(lambda _: self._busy.discard(pod.uid))

    def stop(self) -> None:
        """Cancel every handover. The next leader resumes them from their records."""
        self._tasks.cancel()

    def _has_steps_left(self, job: ServiceJob) -> bool:
        record = job.record
        if record.stage is HandoverStage.DELEGATED:
            kept = record.named and not (record.attempt or overdue(record, self._settings))
            return not (kept and job.suspended) and not job.terminating
        return record.stage in UNDER_WAY and not job.terminating

    async def _follow(self, service: Service, job: ServiceJob, withdraw: bool) -> None:
        before, told, idle, failures = job.record, False, 0, 0
        while True:
            result = await self._step(service, job, withdraw, told)
            record, withdraw = result.record, False
            if result.failure:
                self._back_off(service, result)
            if record is None or record.stage in (HandoverStage.HERE, HandoverStage.STAYING):
                if record and before.stage in UNDER_WAY:
                    log.info("a job stays here", job=job.full_name, refused=record.refused)
                return
            if record.stage is HandoverStage.DELEGATED:
                if before.stage is not HandoverStage.DELEGATED:
                    DELEGATED.labels(service.name, record.replica).inc()
                    log.info("delegated", job=job.full_name, to=record.replica, id=job.uid)
                if told or not await self._tell_waiters(job, record):
                    return
                told = True
            elif record.replica:
                failures += bool(result.failure)
                self._warn_if_held_up(job, result, record, failures)
            moved = (record.stage, record.refused) != (before.stage, before.refused)
            before, idle = record, 0 if moved or told else idle + 1
            await asyncio.sleep(backoff(idle, 0.1, _LONGEST_WAIT) if idle else 0)

    async def _step(
        self, service: Service, job: ServiceJob, withdraw: bool, told: bool
    ) -> StepResult:
        def work(_: Loss | None = None) -> Work[Step]:
            if not self._context.may_act:
                raise _MayNotAct
            backed_off = self.backed_off(service)
            return Work(Step(service.name, job.name, job.uid, backed_off, withdraw, told))

        while True:
            async with self._slots[service.name]:
                with suppress(_MayNotAct, TaskFailed):
                    return await self._context.dispatcher.do(DELEGATE, work(), work)
            await asyncio.sleep(_PAUSE_POLL_SECONDS)

    def _back_off(self, service: Service, result: StepResult) -> None:
        replica = result.replica
        FAILURES.labels(service.name, replica).inc()
        if replica not in self.backed_off(service):
            log.warning("resting a replica", replica=replica, error=result.failure)
            self._backoff_ends[service.name][replica] = time.monotonic() + self._settings.rest_for

    def _warn_if_held_up(
        self, job: ServiceJob, result: StepResult, record: HandoverRecord, failures: int
    ) -> None:
        doubt = f"Job {job.full_name} stays suspended: {record.replica} may have it as {job.uid}"
        if record.sends and overdue(record, self._settings):
            message = f"{doubt}, and is no longer asked. Delete the Job if so, or else resume it."
            self._notices.post("error", "DelegationAbandoned", message, once=f"left:{job.uid}")
        elif failures == _FAILURES_BEFORE_NOTICE:
            message = f"{doubt}, and is being asked again ({result.failure})."
            self._notices.post("error", "DelegationUnclear", message, once=f"unclear:{job.uid}")

    async def _tell_waiters(self, job: ServiceJob, record: HandoverRecord) -> bool:
        message = f"Its Job was delegated to {record.replica}, with the id {job.uid}."
        pods = filter(None, map(self._context.pods.items.get, record.pods))
        marks = (self._monitor.mark_delegated(pod, record.replica, message) for pod in pods)
        try:
            await asyncio.gather(*marks)
        except Unreachable:
            return False
        return True

    async def _release(self, uid: str) -> None:
        """Release the pod, and again if it changed meanwhile, since the write names a version."""
        tried = None
        while (pod := self._context.pods.items.get(uid)) and pod is not tried:
            if not (mark := pod.annotations.get(WITHDRAWN)):
                return
            tried, work = pod, Work(Release(Target.of(pod), mark), [ref(pod)])
            with suppress(TaskFailed):
                await self._context.dispatcher.do(RELEASE, work)
