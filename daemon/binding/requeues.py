"""Has the Jobs of evicted pods requeued, and finishes the evictions that were left half done."""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube import eviction
from podyard.kube.errors import ApiError
from podyard.kube.eviction import Requeue
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.model.requeue import REQUEUED, RequeueRecord, record_in
from podyard.scheduler.view import SchedulerView
from podyard.tasks import Tasks, wait_for_event
from podyard.text import counted

log = Log(__name__)

IN_LINE = "will wait in line again"

_PATIENCE = 5.0  # seconds for which a victim is left to whoever began its eviction


def requeues_for(
    view: SchedulerView,
    victims: Sequence[Pod],
    cause: Callable[[str], str],
    *,
    outcome: str = IN_LINE,
    earlier: Mapping[str, RequeueRecord] | None = None,
) -> tuple[Requeue, ...]:
    """Return how to keep these evictions from counting against each Job that they hit.

    `cause` gives the sentence for the Jobs of a namespace, and must name nothing of another.
    A victim that has an `earlier` record, by UID, keeps it, so that no second event counts it.
    """
    uids = {pod.uid for pod in victims}
    by_job: dict[tuple[str, RequeueRecord | None], list[Pod]] = defaultdict(list)
    for pod in victims:
        if pod.controller and not pod.terminating and _is_spared_a_retry(view, pod):
            by_job[pod.controller.uid, earlier.get(pod.uid) if earlier else None].append(pod)
    up_to: dict[str, float] = {}  # for each gang that goes whole: when its newest member was made
    for key, member in {pod.gang.key: pod for pod in victims if pod.gang}.items():
        if (mates := _gang_mates(view, member)) and all(pod.uid in uids for pod in mates):
            up_to[key] = max(pod.created for pod in mates)
    requeues = []
    for (_, record), pods in by_job.items():
        count = counted(len(pods), "pod")
        message = f"{cause(pods[0].namespace)} {count} {outcome}, and no retry is used."
        event = hashlib.sha256(min(pod.uid for pod in pods).encode()).hexdigest()[:16]
        newest = up_to.get(pods[0].gang.key) if pods[0].gang else None
        requeues.append(_requeue(pods, record or RequeueRecord(event, message, newest)))
    return tuple(requeues)


def _is_spared_a_retry(view: SchedulerView, pod: Pod) -> bool:
    job = view.job_of(pod)
    return (pod.tracked or REQUEUED in pod.annotations) and not (job and job.counts_evictions)


def _gang_mates(view: SchedulerView, pod: Pod) -> list[Pod]:
    gang = view.gang(pod.gang.key) if pod.gang else None
    return [each for each in gang.running.values() if not each.terminating] if gang else []


def _requeue(pods: list[Pod], record: RequeueRecord) -> Requeue:
    owner = pods[0].controller
    assert owner
    job = Target(pods[0].namespace, owner.name, owner.uid, 0)
    return Requeue(job, tuple(pod.uid for pod in pods), record)


class UnfinishedEvictions(Component):
    """Deletes the victims that their Jobs no longer count, and that nobody went on to delete.

    If that is refused, their Jobs are made to count them again, so that no success goes unseen.
    """

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._due: dict[str, float] = {}  # by UID; infinite while calls are under way
        self._called_off: set[str] = set()  # of those, the ones in whose place others are evicted
        self._found = asyncio.Event()
        context.pods.subscribe(self._pod_changed, self._pod_gone)

    def call_off(self, uids: Iterable[str]) -> None:
        """Have those of these victims that are marked counted by their Jobs again, and stay."""
        self._called_off |= self._due.keys() & set(uids)

    def _pod_changed(self, pod: Pod) -> None:
        if REQUEUED not in pod.annotations or not self._is_unfinished(pod):
            self._pod_gone(pod)
        elif pod.uid not in self._due:
            self._due[pod.uid] = time.monotonic() + _PATIENCE
            self._found.set()

    def _pod_gone(self, pod: Pod) -> None:
        self._due.pop(pod.uid, None)
        self._called_off.discard(pod.uid)

    def _is_unfinished(self, pod: Pod) -> bool:
        settings = self._context.settings
        may_evict = pod.scheduler == settings.scheduler_name or settings.preemption.victims == "any"
        of_job = pod.controller is not None and pod.controller.kind == "Job"
        runs = pod.occupies_node and not pod.terminating and not pod.tracked
        return may_evict and of_job and runs and record_in(pod.annotations, pod.uid) is not None

    async def lead(self) -> None:
        """Take up each eviction that has not ended in time, and at once those of earlier terms."""
        self._due, tasks = dict.fromkeys(self._due, 0.0), Tasks()
        try:
            while True:
                by_namespace: dict[str, list[Pod]] = defaultdict(list)
                for uid, due in self._due.items():
                    if due <= time.monotonic() and (pod := self._context.pods.items.get(uid)):
                        self._due[uid] = float("inf")
                        by_namespace[pod.namespace].append(pod)
                for pods in by_namespace.values():  # so that none waits for another's webhook
                    tasks.start(self._finish(pods))
                await wait_for_event(self._found, 1.0 if self._due else None)
        finally:
            tasks.cancel()

    async def _finish(self, marked: list[Pod]) -> None:
        try:
            # A preemption that still wants a pod gone will delete it, or call that off.
            idle = [pod for pod in marked if pod.uid not in self._view.pending_eviction]
            staying = [pod for pod in idle if pod.uid in self._called_off]
            going = [pod for pod in idle if pod.uid not in self._called_off]
            if going and (refusal := await self._evict(going)) and not refusal.transient:
                staying += going
            for pod in staying:
                with suppress(ApiError):  # it is tried again with the rest
                    await eviction.track_again(self._context.api, Target.of(pod))
        finally:
            for pod in marked:
                if pod.uid in self._due:
                    self._due[pod.uid] = time.monotonic() + _PATIENCE

    async def _evict(self, marked: list[Pod]) -> ApiError | None:
        victims, requeues = self._recorded(marked)
        targets, name = [Target.of(pod) for pod in victims], self._context.settings.scheduler_name
        message = f"{name}: evicted, and its Job is requeued"
        evict = eviction.Eviction(self._context.api, name, message, requeues=requeues)
        errors = await evict.dry_run(targets)
        if not eviction.refusals(targets, errors):
            errors = await evict.carry_out(targets)
        refusal = next((e for e in errors if e and not e.outdated), None)
        log.info("took up an unfinished eviction", pod=marked[0].full_name, error=refusal)
        return refusal

    def _recorded(self, marked: list[Pod]) -> tuple[list[Pod], tuple[Requeue, ...]]:
        """Return these pods and the rest of the gangs that were to go whole, with their Jobs."""
        found = {pod.uid: (pod, record_in(pod.annotations, pod.uid)) for pod in marked}
        whole = {p.gang.key: (p, r) for p, r in found.values() if p.gang and r and r.gang_up_to}
        for pod, first in whole.values():
            for mate in _gang_mates(self._view, pod):
                if mate.created <= (first.gang_up_to or 0):
                    found.setdefault(mate.uid, (mate, first))
        by_job: dict[str, tuple[list[Pod], RequeueRecord]] = {}
        for pod, record in found.values():
            if record and pod.controller and _is_spared_a_retry(self._view, pod):
                by_job.setdefault(pod.controller.uid, ([], record))[0].append(pod)
        return [pod for pod, _ in found.values()], tuple(_requeue(*e) for e in by_job.values())
