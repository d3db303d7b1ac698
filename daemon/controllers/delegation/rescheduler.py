"""Watches the services' Jobs, to resume handovers and to find pods that have waited too long."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.controllers.delegation.handovers import UNDER_WAY, Handovers
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube.informer import Informer
from podyard.logs import Log
from podyard.model.kinds import Kind
from podyard.model.pod import WITHDRAWN, Pod
from podyard.settings.delegation import Service
from podyard.workers.tasks.delegate.job import (
    OSCAR_THRESHOLD,
    SERVICE,
    HandoverStage,
    ServiceJob,
    decode_job,
)
from podyard.workers.tasks.delegate.withdrawal import all_waiting, mark_of

log = Log(__name__)

_MARK = re.compile(r"[a-z0-9][a-z0-9.-]*/[0-9a-f]+")


class Rescheduler(Component):
    """Starts a handover for each Job that is due, and releases pods whose attempt is over."""

    def __init__(self, context: DaemonContext, handovers: Handovers) -> None:
        self._context, self._handovers = context, handovers
        self._settings = context.settings.delegation
        self._jobs = {  # by namespace, so that no other's Jobs need be readable
            name: Informer(
                context.api, Kind("Job", f"namespaces/{name}/jobs", decode_job, "batch/v1")
            )
            for name in {service.namespace for service in self._settings.services}
        }
        self._withdrawn: dict[str, Pod] = {}
        self._logged: set[str] = set()  # the UIDs of Jobs
        self._acting = False
        for informer in self._jobs.values():
            informer.subscribe(self._job_changed, self._job_gone)
        context.pods.subscribe(self._pod_changed, self._forget)

    async def run(self) -> None:
        """Watch the Jobs of the services' namespaces."""
        await asyncio.gather(*(informer.run() for informer in self._jobs.values()))

    async def lead(self) -> None:
        """Review all Jobs at the rescheduler's interval."""
        self._acting = not self._context.settings.dry_run
        try:
            while True:
                for informer in self._jobs.values():
                    for job in informer.items.values():
                        self._follow(job)
                self._release_strays()
                if self._settings.rescheduler.enabled and self._context.may_act:
                    self._scan()
                await asyncio.sleep(self._settings.rescheduler.interval)
        finally:
            self._acting = False
            self._handovers.stop()

    def metrics(self) -> Iterable[Metric]:
        """Yield the number of Jobs in each stage of a handover."""
        jobs = (job for informer in self._jobs.values() for job in informer.items.values())
        stages = Counter(job.record.stage for job in jobs)
        text = "Jobs on their way to a replica."
        family = GaugeMetricFamily("podyard_delegating_jobs", text, labels=["stage"])
        for stage in UNDER_WAY:
            family.add_metric([stage], stages[stage])
        yield family

    def _service_of(self, job: ServiceJob) -> Service | None:
        service = self._settings.service(job.service)
        return service if service and service.namespace == job.namespace else None

    # Handovers that have begun

    def _follow(self, job: ServiceJob) -> None:
        if self._acting and (service := self._service_of(job)):
            self._handovers.follow(service, job)

    def _job_changed(self, job: ServiceJob) -> None:
        self._follow(job)
        if not job.record.attempt or job.terminating:
            self._release_strays(job.uid)

    def _job_gone(self, job: ServiceJob) -> None:
        self._logged.discard(job.uid)
        self._release_strays(job.uid)

    def _pod_changed(self, pod: Pod) -> None:
        if pod.namespace in self._jobs and _MARK.fullmatch(pod.annotations.get(WITHDRAWN, "")):
            self._withdrawn[pod.uid] = pod
        else:
            self._forget(pod)

    def _forget(self, pod: Pod) -> None:
        self._withdrawn.pop(pod.uid, None)

    def _release_strays(self, of_job: str | None = None) -> None:
        for pod in self._withdrawn.values() if self._acting else ():
            owner = pod.controller.uid if pod.controller else ""
            if of_job in (None, owner):
                job = self._jobs[pod.namespace].items.get(owner)
                if not job or mark_of(job) != pod.annotations[WITHDRAWN]:
                    self._handovers.release(pod)

    # Pods that wait

    def _scan(self) -> None:
        waiting: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in self._context.pods.items.values():
            if pod.needs_node and pod.controller and pod.namespace in self._jobs:
                waiting[pod.namespace, pod.controller.uid].append(pod)
        for (namespace, uid), pods in waiting.items():
            job = self._jobs[namespace].items.get(uid)
            if job and (service := self._service_of(job)) and self._is_due(service, job, pods):
                if self._acting:
                    self._handovers.follow(service, job, withdraw=True)
                else:
                    self._log_once(job, "would delegate")

    def _is_due(self, service: Service, job: ServiceJob, pods: list[Pod]) -> bool:
        if job.record.stage is not HandoverStage.HERE or not all_waiting(job, pods):
            return False
        view = self._context.scheduler.view
        if any(pod.uid in view.allocations for pod in pods):  # it is about to start here
            return False
        if any(view.with_job(pod).workload.hold for pod in pods):
            return False
        threshold = self._threshold(service, job)
        if threshold is None or time.time() - max(pod.created for pod in pods) <= threshold:
            return False
        backed_off = self._handovers.backed_off(service)
        return bool(self._settings.choices(service, job.record.visited, backed_off))

    def _threshold(self, service: Service, job: ServiceJob) -> float | None:
        """Return how long the Job's pods may wait here, or None if it has not opted in."""
        stated = job.labels.get(OSCAR_THRESHOLD)
        if stated is None:
            usual = service.threshold or self._settings.rescheduler.threshold
            return usual if SERVICE in job.labels else None
        if stated.isdecimal():
            return int(stated)
        self._log_once(job, f"skipping a job whose label {OSCAR_THRESHOLD} is not a whole number")
        return None

    def _log_once(self, job: ServiceJob, message: str) -> None:
        if job.uid not in self._logged:
            self._logged.add(job.uid)
            log.info(message, job=job.full_name)
