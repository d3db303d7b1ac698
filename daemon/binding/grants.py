"""The stage that carries out an allocation's volume grants: getting the pod's claims bound.

No Binding is sent until the watch shows every claim bound, so the allocation can be released at any
moment before that. What was written on a claim or volume stays, and the next decision follows it,
on this leader or another.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.kube.errors import ApiError
from podyard.kube.storage import Prebind, Request, SelectNode
from podyard.logs import Log
from podyard.model.kinds import VOLUME_CLAIMS, VOLUMES
from podyard.model.node import Node
from podyard.model.storage import ClaimRef, PersistentVolume, VolumeClaim
from podyard.scheduler.values.allocation import Allocation, VolumeGrant
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import WAITING_FOR_VOLUME, Unschedulable
from podyard.scheduler.values.volumes import VolumeStage
from podyard.tasks import wait_for_event
from podyard.workers.tasks.volume import REQUEST_VOLUMES, VolumeWriteResult

log = Log(__name__)

_BATCH = 64
_REVIEW_GAP, _REVIEW_SECONDS = 0.05, 0.5  # the least and the most between two reviews
_LONGEST_BACKOFF = 10.0

WAITS = Counter(
    "podyard_volume_waits", "Waits for claims to be bound, by how they ended.", ["result"]
)


@dataclass(slots=True, eq=False)
class VolumeRequest:
    """The write that carries out one grant, and how far it has come."""

    attempt: Attempt
    grant: VolumeGrant
    sent_for: int | None = None  # the version of the object that the last write named
    in_flight: bool = False
    shown_at: int | None = None  # a version at which the object is known to have had the write
    error: str | None = None

    def is_due(self, version: int) -> bool:
        """Return whether to write. One that another write outdated is sent for the new version."""
        return not (self.in_flight or self.shown_at or self.sent_for == version)


@dataclass(slots=True)
class _Wait:
    requests: list[VolumeRequest]
    since: float
    result: str = "abandoned"  # how it ended, for the metric


class _Stopped(Exception):
    """The task must not be sent again as it is."""


class GrantsStage(Stage):
    """Asks for each pod's volumes, and waits until its claims are bound."""

    def __init__(self, cycle: BindingCycle) -> None:
        super().__init__(cycle)
        self._waits: dict[str, _Wait] = {}  # by the pod's UID
        self._due = asyncio.Event()
        for kind in (VOLUME_CLAIMS, VOLUMES):
            informer = self._context.informers[kind.name]
            informer.subscribe(lambda _: self._due.set(), lambda _: self._due.set())
        self._context.nodes.subscribe(self._node_changed, self._node_changed)
        self._context.arrivals.subscribe(self._recheck_node)

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the pod has claims that are yet to be bound."""
        return allocation.awaits_volumes

    def start(self, attempt: Attempt) -> None:
        """Have the next review send the attempt's requests."""
        grants = attempt.allocation.volume_grants
        requests = [VolumeRequest(attempt, grant) for grant in grants]
        self._waits[attempt.pod.uid] = _Wait(requests, time.monotonic())
        message = f"Holding room on {attempt.node} until these claims are bound: {_names(grants)}."
        self._context.record_event(attempt.pod, "Normal", WAITING_FOR_VOLUME, message)
        self._due.set()

    def forget(self, attempt: Attempt) -> None:
        """Count how the wait has ended."""
        WAITS.labels(self._waits.pop(attempt.pod.uid).result).inc()

    async def lead(self) -> None:
        """Review the waits whenever a claim or a volume changes, and now and then besides."""
        while True:
            await wait_for_event(self._due, _REVIEW_SECONDS if self.attempts else None)
            if self.attempts and self._context.may_act:
                self._review_all()
            await asyncio.sleep(_REVIEW_GAP)

    def metrics(self) -> Iterable[Metric]:
        """Yield how many pods wait for their claims."""
        text = "Pods that hold room until their claims are bound."
        yield GaugeMetricFamily("podyard_volume_waits_in_flight", text, len(self.attempts))

    def _review_all(self) -> None:
        # A task has one namespace's requests, so that no pod waits for another's webhook.
        outgoing: dict[str, list[tuple[VolumeRequest, Request]]] = defaultdict(list)
        for attempt in list(self.attempts.values()):
            if attempt.stage is self:  # an earlier member's failure may have ended it
                with self._cycle.guarding([attempt]):
                    outgoing[attempt.pod.namespace] += self._review(attempt)
        for namespace, writes in outgoing.items():
            for start in range(0, len(writes), _BATCH):
                self._cycle.tasks.start(self._send(namespace, dict(writes[start : start + _BATCH])))

    def _review(self, attempt: Attempt) -> list[tuple[VolumeRequest, Request]]:
        """End the wait if it is over. Otherwise return the writes that are to be sent for it."""
        wait = self._waits[attempt.pod.uid]
        if self._view.pending[attempt.pod.uid].workload.hold and not self._recheck(attempt):
            return []
        unbound, due = [], []
        for request in wait.requests:
            progress = self._view.volume_progress(request.grant)
            subject, problem = progress.subject, progress.problem
            if progress.stage is VolumeStage.ASKED and subject:
                request.shown_at = subject.version
            elif progress.stage is VolumeStage.UNASKED and subject:
                problem = self._why_unasked(request, subject.version)
                if request.is_due(subject.version):
                    due.append((request, write_for(request.grant, subject)))
            if problem:
                message = f'PersistentVolumeClaim "{request.grant.claim}" {problem}.'
                self._give_up(attempt, "failed", message)
                return []
            if progress.stage is not VolumeStage.DONE:
                unbound.append(request.grant)
        if not unbound:
            self._finish(attempt)
        elif time.monotonic() - wait.since > self._context.settings.volumes.bind_timeout:
            late = f"These claims were not bound within volumes.bindTimeout: {_names(unbound)}."
            self._give_up(attempt, "timeout", late)
            return []
        for request, write in due:
            request.in_flight, request.sent_for = True, write.version
        return due

    def _why_unasked(self, request: VolumeRequest, version: int) -> str:
        """Return why the object lacks the write, or "" if that is only yet to be made or seen."""
        if request.error:
            return f"could not be asked for: {request.error}"
        if request.shown_at is None or version < request.shown_at:
            return ""
        if request.grant.volume:
            return f'was unbound from PersistentVolume "{request.grant.volume}"'
        self._scheduler.decline_volume_node(request.grant, version)
        return f"could not be provisioned for node {request.grant.node}"

    def _finish(self, attempt: Attempt) -> None:
        uid = attempt.pod.uid
        if self._recheck(attempt):
            self._waits[uid].result = "bound"
            attempt.allocation = self._scheduler.volumes_bound(uid)
            self._cycle.advance(attempt)

    def _give_up(self, attempt: Attempt, result: str, message: str) -> None:
        self._waits[attempt.pod.uid].result = result
        log.warning("volume binding failed", pod=attempt.pod.full_name, why=message)
        self._context.record_event(attempt.pod, "Warning", "VolumeBindingFailed", message)
        why = Unschedulable(WAITING_FOR_VOLUME, message)
        self._cycle.fail(attempt, Failure(why, longest=_LONGEST_BACKOFF))

    async def _send(self, namespace: str, writes: dict[VolumeRequest, Request]) -> None:
        work = Work(list(writes.values()), [ref(request.attempt.pod) for request in writes])

        def recheck(_: object) -> Work[list[Request]]:
            if not (self._context.may_act and all(request.attempt.stage for request in writes)):
                raise _Stopped
            return work

        throttle = self._cycle.throttle
        task = throttle.route(REQUEST_VOLUMES, namespace)
        for request in writes:
            throttle.begin(namespace, request)
        try:
            results = await self._context.dispatcher.do(task, work, recheck)
        except TaskFailed as failed:
            results = [VolumeWriteResult(error=str(failed))] * len(writes)
        except _Stopped:  # a later review sends those that are still wanted
            results = [VolumeWriteResult()] * len(writes)
            for request in writes:
                request.sent_for = None
        for request, written in zip(writes, results, strict=True):
            request.in_flight, request.error = False, written.error
            request.shown_at = request.shown_at or written.version
            if written.error:
                error = ApiError(written.status, written.error)
                throttle.failed(namespace, request, error)
                if self._cycle.waits_out(request.attempt, error):
                    request.error = request.sent_for = None
            throttle.end(namespace, request, succeeded=written.version is not None)
        self._due.set()

    def _node_changed(self, node: Node) -> None:
        kept = self._view.nodes.get(node.name)
        if kept is None or kept.version == node.version:  # or else it is only a heartbeat
            self._recheck_node(node.name)

    def _recheck_node(self, node: str) -> None:
        for attempt in self.attempts_on(node):
            self._recheck(attempt)

    def _recheck(self, attempt: Attempt) -> bool:
        """Return whether the node still suits the pod, and fail the attempt if it does not."""
        if self._scheduler.still_allowed(attempt.pod.uid):
            return True
        self._waits[attempt.pod.uid].result = "moved"
        message = f"Node {attempt.node} no longer suits the pod; it will be placed again."
        self._context.record_event(attempt.pod, "Warning", "BindReset", message)
        self._cycle.fail(attempt)
        return False


def write_for(grant: VolumeGrant, subject: VolumeClaim | PersistentVolume) -> Request:
    """Return the write on this version of the claim or volume that carries out the grant."""
    claim = ClaimRef(grant.namespace, grant.claim, grant.claim_uid)
    if isinstance(subject, VolumeClaim):
        return SelectNode(claim, subject.version, grant.node)
    return Prebind(claim, subject.name, subject.uid, subject.version, subject.claim is not None)


def _names(grants: list[VolumeGrant]) -> str:
    return ", ".join(grant.claim for grant in grants)
