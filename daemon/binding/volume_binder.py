"""Getting a pod's claims bound before the pod is, while its room is held.

No Binding is sent until the watch shows every claim bound, so the room can be given back at any
moment before that. What was written on a claim or volume stays, and the next decision follows it,
on this leader or another.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import JobFailed, Work, ref
from podyard.kube.errors import ApiError
from podyard.kube.storage import Prebind, Request, SelectNode
from podyard.logs import Log
from podyard.model.kinds import VOLUME_CLAIMS, VOLUMES
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.storage import ClaimRef, PersistentVolume, VolumeClaim
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.volumes.claims import WAITING_FOR_VOLUME
from podyard.scheduler.state.volumes.plan import Declined, VolumeGrant
from podyard.scheduler.state.volumes.progress import Stage, progress
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.tasks import Tasks, wait_for_event
from podyard.workers.tasks.volume import ASK, Written

log = Log(__name__)

_BATCH = 64
_REVIEW_GAP, _REVIEW_SECONDS = 0.05, 0.5  # the least and the most between two reviews
_DECLINED_SECONDS = 30.0  # how long after its last refusal a provisioner is offered a node again

WAITS = Counter(
    "podyard_volume_waits", "Waits for claims to be bound, by how they ended.", ["result"]
)


@dataclass(slots=True, eq=False)
class VolumeRequest:
    step: VolumeGrant
    sent_for: int | None = None  # the version of the object that the last request named
    in_flight: bool = False
    shown_at: int | None = None  # a version at which the object is known to have had the request
    error: str | None = None


@dataclass(slots=True, eq=False)
class _Waiter:
    claim: Allocation
    errands: list[VolumeRequest]
    since: float = field(default_factory=time.monotonic)


_Outgoing = tuple[Pod, VolumeRequest, Request]


class _Stopped(Exception):
    pass


class VolumeBinder(Component):
    def __init__(self, context: DaemonContext, bind: Callable[[Allocation], None]) -> None:
        self._context, self._bind, self._settings = context, bind, context.settings.volumes
        self._waiters: dict[str, _Waiter] = {}  # by the pod's UID
        self._backoff = PodBackoff(context, longest=10.0)
        self._due = asyncio.Event()
        self._tasks = Tasks()
        for kind in (VOLUME_CLAIMS, VOLUMES):
            context.informers[kind.name].subscribe(
                lambda _: self._due.set(), lambda _: self._due.set()
            )
        context.nodes.subscribe(self._node_changed, self._node_changed)
        context.arrivals.subscribe(self._judge_again)

    def take(self, claim: Allocation) -> None:
        pod, steps = claim.pod, [step for step in claim.grants if isinstance(step, VolumeGrant)]
        if self._context.settings.dry_run:
            log.info("would bind", pod=pod.full_name, node=claim.node, after=_names(steps))
            return
        self._waiters[pod.uid] = _Waiter(claim, [VolumeRequest(step) for step in steps])
        message = f"Holding room on {claim.node} until these claims are bound: {_names(steps)}."
        self._context.record_event(pod, "Normal", WAITING_FOR_VOLUME, message)
        self._due.set()

    async def lead(self) -> None:
        try:
            while True:
                await wait_for_event(self._due, _REVIEW_SECONDS if self._waiters else None)
                if self._waiters and self._context.may_act:
                    self._review_all()
                await asyncio.sleep(_REVIEW_GAP)
        finally:  # the binder gives every claim back
            self._tasks.cancel()
            self._waiters.clear()

    def metrics(self) -> Iterable[Metric]:
        text = "Pods that hold room until their claims are bound."
        yield GaugeMetricFamily("podyard_volume_waits_in_flight", text, len(self._waiters))

    def _review_all(self) -> None:
        # A job has one namespace's requests, so that no pod waits for another's webhook.
        outgoing: dict[str, list[_Outgoing]] = defaultdict(list)
        for waiter in list(self._waiters.values()):
            pod = waiter.claim.pod
            try:
                outgoing[pod.namespace] += self._review(waiter)
            except Exception as error:
                self._waiters.pop(pod.uid, None)
                claim = self._context.scheduler.cluster.allocations.get(pod.uid)
                if claim is not waiter.claim:  # it is in other hands, and may have a Binding out
                    log.exception("cannot handle a pod", pod=pod.full_name)
                else:
                    self._backoff.crashed(pod, error)
        for namespace, requests in outgoing.items():
            for start in range(0, len(requests), _BATCH):
                self._tasks.start(self._send(namespace, requests[start : start + _BATCH]))

    def _review(self, waiter: _Waiter) -> list[_Outgoing]:
        """End the wait if it is over. Otherwise, the requests that are to be sent for it."""
        context, pod = self._context, waiter.claim.pod
        if (
            context.scheduler.cluster.allocations.get(pod.uid) != waiter.claim
        ):  # its room was taken away
            self._end(waiter, "abandoned")
            return []
        unbound, unasked = [], []
        for errand in waiter.errands:
            step = errand.step
            found = progress(context.scheduler.cluster.store, step)
            subject, problem = found.subject, found.problem
            if found.stage is Stage.ASKED and subject:
                errand.shown_at = subject.version
            elif found.stage is Stage.UNASKED and subject:
                problem = self._why_unasked(errand, subject)
                unasked.append((errand, subject))
            if problem:
                self._give_up(waiter, "failed", f'PersistentVolumeClaim "{step.claim}" {problem}.')
                return []
            if found.stage is not Stage.DONE:
                unbound.append(step)
        if not unbound:
            self._finish(waiter)
        elif time.monotonic() - waiter.since > self._settings.bind_timeout:
            late = f"These claims were not bound within volumes.bindTimeout: {_names(unbound)}."
            self._give_up(waiter, "timeout", late)
        else:
            return [(pod, e, _request(e, subject)) for e, subject in unasked if _is_due(e, subject)]
        return []

    def _why_unasked(self, errand: VolumeRequest, subject: VolumeClaim | PersistentVolume) -> str:
        """Empty if the request is only yet to be written or seen."""
        if errand.error:
            return f"could not be asked for: {errand.error}"
        if errand.shown_at is None or subject.version < errand.shown_at:
            return ""
        if errand.step.volume:
            return f'was unbound from PersistentVolume "{errand.step.volume}"'
        self._avoid(errand.step, subject.version)
        return f"could not be provisioned for node {errand.step.node}"

    def _finish(self, waiter: _Waiter) -> None:
        scheduler, uid = self._context.scheduler, waiter.claim.pod.uid
        if self._context.still_allowed(uid):
            self._end(waiter, "bound")
            self._bind(scheduler.convert(uid, AllocationKind.BIND))
        else:
            self._place_again(waiter)

    def _place_again(self, waiter: _Waiter) -> None:
        self._end(waiter, "moved")
        message = f"Node {waiter.claim.node} no longer suits the pod; it will be placed again."
        self._context.record_event(waiter.claim.pod, "Warning", "BindReset", message)
        self._context.scheduler.release(waiter.claim.pod.uid)

    def _give_up(self, waiter: _Waiter, result: str, message: str) -> None:
        context, pod = self._context, waiter.claim.pod
        self._end(waiter, result)
        log.warning("volume binding failed", pod=pod.full_name, why=message)
        context.record_event(pod, "Warning", "VolumeBindingFailed", message)
        self._backoff.stand_aside(pod, Unschedulable(WAITING_FOR_VOLUME, message))

    def _end(self, waiter: _Waiter, result: str) -> None:
        del self._waiters[waiter.claim.pod.uid]
        WAITS.labels(result).inc()
        self._context.changed.set()

    def _avoid(self, step: VolumeGrant, version: int) -> None:
        """The same scores would choose the same node for ever."""
        scheduler = self._context.scheduler
        store = scheduler.cluster.store
        before = store.get(Declined, step.claim, step.namespace)
        nodes = frozenset([step.node, *(before.nodes if before else ())])
        declined = Declined(step.namespace, step.claim, version, nodes)
        scheduler.observe(declined)

        def expire() -> None:
            if store.get(Declined, step.claim, step.namespace) is declined:
                scheduler.forget(declined)
                self._context.changed.set()

        asyncio.get_running_loop().call_later(_DECLINED_SECONDS, expire)

    async def _send(self, namespace: str, outgoing: list[_Outgoing]) -> None:
        work = Work([request for *_, request in outgoing], [ref(pod) for pod, *_ in outgoing])

        def recheck(_: object) -> Work[list[Request]]:
            waiters = (self._waiters.get(pod.uid) for pod, *_ in outgoing)
            wanted = {errand for waiter in waiters if waiter for errand in waiter.errands}
            if not self._context.may_act or any(errand not in wanted for _, errand, _ in outgoing):
                raise _Stopped
            return work

        throttle = self._context.throttle
        task = throttle.route(ASK, namespace)
        for _, errand, _ in outgoing:
            throttle.begin(namespace, errand)
        try:
            results = await self._context.dispatcher.do(task, work, recheck)
        except JobFailed as error:
            results = [Written(error=str(error))] * len(outgoing)
        except _Stopped:  # a later review sends those that are still wanted
            results = [Written()] * len(outgoing)
            for _, errand, _ in outgoing:
                errand.sent_for = None
        for (_, errand, _), written in zip(outgoing, results, strict=True):
            errand.in_flight, errand.error = False, written.error
            errand.shown_at = errand.shown_at or written.version
            if written.error:
                throttle.failed(namespace, errand, ApiError(written.status, written.error))
            throttle.end(namespace, errand, succeeded=written.version is not None)
        self._due.set()

    def _node_changed(self, node: Node) -> None:
        kept = self._context.scheduler.cluster.nodes.get(node.name)
        if kept is None or kept.version == node.version:  # or else it is only a heartbeat
            self._judge_again(node.name)

    def _judge_again(self, node: str) -> None:
        context, cluster = self._context, self._context.scheduler.cluster
        for uid in cluster.occupants.get(node, {}).keys() & self._waiters.keys():
            # A later claim of the same pod is not ours to end: its Binding may be on its way.
            waiter = self._waiters[uid]
            if cluster.allocations.get(uid) is waiter.claim and not context.still_allowed(uid):
                self._place_again(waiter)


def _is_due(errand: VolumeRequest, subject: VolumeClaim | PersistentVolume) -> bool:
    """A request that some other write outdated is sent again, for the new version."""
    return not (errand.in_flight or errand.shown_at or errand.sent_for == subject.version)


def _request(errand: VolumeRequest, subject: VolumeClaim | PersistentVolume) -> Request:
    errand.in_flight, errand.sent_for = True, subject.version
    step = errand.step
    claim = ClaimRef(step.namespace, step.claim, step.claim_uid)
    if isinstance(subject, VolumeClaim):
        return SelectNode(claim, subject.version, step.node)
    return Prebind(claim, subject.name, subject.uid, subject.version, subject.claim is not None)


def _names(steps: list[VolumeGrant]) -> str:
    return ", ".join(step.claim for step in steps)
