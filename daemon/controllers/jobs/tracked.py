"""Follows one job through the changes to its pods and Jobs. It does no I/O and reads no clock."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from podyard.daemon.controllers.jobs import members
from podyard.daemon.controllers.jobs.members import EVICTED
from podyard.model.job import Job
from podyard.model.job_status import (
    CANCELLED,
    HELD,
    LIVE_STATES,
    RUNNING,
    WAITING,
    FirstFailure,
    JobEvent,
    JobRecord,
    Member,
    PodCounts,
)
from podyard.model.outcome import FAILED, SUCCEEDED
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.resources import is_gpu
from podyard.model.shape import Shape
from podyard.model.workload import GANG, POD, Workload
from podyard.scheduler.values.share_tree import Payer, ShareTree
from podyard.text import timestamp

MEMBERS_KEPT = 64  # of those that have been deleted, and in a stored record

_EVENTS_KEPT = 50
_ONE_EVENT_SECONDS = 60.0
_CLEAN_UP_SECONDS = 30.0  # within which an operator deletes the helpers of a job that has succeeded
_ROUNDING = 1.0  # a container's end is recorded in whole seconds
_STARTED = "started"


class End(NamedTuple):
    """How a job ended."""

    state: str
    at: float
    reason: str | None = None
    message: str | None = None


class TrackedJob:
    """A job's pods by state, and what it must remember of those that have gone."""

    __slots__ = (
        *("key", "workload", "submitted", "revision", "sample", "jobs", "events", "failure", "end"),
        *("waiting", "held", "running", "done", "gone", "earlier", "succeeded", "failed", "gpus"),
        *("peak", "peak_requests", "started", "newest", "succeeded_at", "failed_at", "stopped_at"),
        *("deleted_at", "evicted_at", "leaving", "head_stopped"),
    )

    def __init__(self, key: str, workload: Workload) -> None:
        self.key, self.workload, self.submitted = key, workload, workload.submitted
        self.revision = 0
        # By UID. A pod that has ended stays in the first state in which it had.
        self.waiting: dict[str, Pod] = {}
        self.held: dict[str, Pod] = {}
        self.running: dict[str, Pod] = {}
        self.done: dict[str, Pod] = {}
        self.gone: tuple[Pod, ...] = ()
        self.earlier: tuple[Member, ...] = ()  # that had ended, as an earlier leader stored them
        self.sample: Pod | None = None  # the latest live pod, whose share and limits are the job's
        self.jobs: tuple[Job, ...] = ()  # several, under an owner such as a JobSet
        self.succeeded = self.failed = self.peak = 0
        self.gpus = 0  # that its live pods ask for
        self.peak_requests: tuple[tuple[str, int], ...] = ()
        self.started: float | None = None
        # When a pod was last created, and last succeeded, failed or ended in any way.
        self.newest = self.succeeded_at = self.failed_at = self.stopped_at = 0.0
        # When a pod was first deleted after the last success, and when one was last evicted.
        self.deleted_at = self.evicted_at = 0.0
        self.leaving = 0  # evicted pods that still exist
        self.head_stopped = False  # the pod that it is named after, such as a driver, was cut short
        self.failure: FirstFailure | None = None
        self.events: tuple[JobEvent, ...] = ()
        self.end: End | None = None

    @property
    def uid(self) -> str:
        """Return its owner's UID, or else one that tells this run from others of the same name."""
        own = self.workload.uid
        if "/" not in own:
            return own
        return hashlib.sha256(f"{own} {self.submitted:.0f}".encode()).hexdigest()[:32]

    @property
    def state(self) -> str:
        """Return the state that users see."""
        if self.end:
            return self.end.state
        if self.running:
            return RUNNING
        if self.waiting:
            return WAITING
        if self.held or self.workload.hold or self.suspended:
            return HELD
        return RUNNING if self.started else WAITING  # between two pods, or about to end

    @property
    def awaits_replacements(self) -> bool:
        """Return whether its owner may be waiting for evicted pods to go, to use their names."""
        has_operator = not self.jobs and self.workload.kind not in (GANG, POD)
        return has_operator and bool(self.leaving) and self.evicted_at > self.succeeded_at

    @property
    def suspended(self) -> bool:
        """Return whether it has Jobs, and all are suspended."""
        return bool(self.jobs) and all(job.suspend for job in self.jobs)

    @property
    def live(self) -> int:
        """Return how many of its pods have not ended."""
        return len(self.waiting) + len(self.held) + len(self.running)

    def payer(self, tree: ShareTree) -> Payer:
        """Return the share and the user that it is charged to."""
        return tree.payer(self.sample) if self.sample else tree.payer_of(self.workload)

    def live_pods(self) -> Iterator[Pod]:
        """Yield the pods that have not ended."""
        return itertools.chain(self.running.values(), self.waiting.values(), self.held.values())

    def pods(self) -> Iterator[Pod]:
        """Yield the pods that exist, and then the last few that have been deleted."""
        return itertools.chain(self.live_pods(), self.done.values(), self.gone)

    def live_pod(self, uid: str) -> Pod | None:
        """Return the pod, unless it has ended."""
        return self.waiting.get(uid) or self.running.get(uid) or self.held.get(uid)

    def counts(self) -> PodCounts:
        """Count its pods. A Job's own counts include pods that went before we were started."""
        succeeded = max(self.succeeded, sum(job.succeeded for job in self.jobs))
        failed = max(self.failed, sum(job.failed for job in self.jobs))
        if self.end:
            return PodCounts(0, 0, succeeded, failed)
        return PodCounts(len(self.waiting) + len(self.held), len(self.running), succeeded, failed)

    def requests(self) -> Iterable[tuple[str, int]]:
        """Return what its live pods ask for in all, or else the most that it had at once."""
        if self.live and not (self.end and self.peak):
            return _total(self.live_pods())
        at_once = sum(job.parallelism for job in self.jobs) or None
        return self.peak_requests or _total(itertools.islice(self.pods(), at_once))

    # Changes

    def set_pod(self, pod: Pod, now: float) -> None:
        """Take in the latest state of one of its pods."""
        uid = pod.uid
        if uid in self.done:
            return
        state, live = members.state_of(pod), self.live
        if state not in LIVE_STATES and live > self.peak * 1.05:
            self.peak, self.peak_requests = live, _total(self.live_pods())
        self._count_gpus(before := self.live_pod(uid), -1)
        had_run = self.running.pop(uid, None) is not None
        if state != WAITING:  # otherwise it keeps its place
            self.waiting.pop(uid, None)
        self.held.pop(uid, None)
        self.submitted = min(self.submitted, pod.workload.submitted)
        self.newest = max(self.newest, pod.created)
        self.revision += 1
        if pod.node and not had_run:
            self._note_start(pod.started or now)
        if state in LIVE_STATES:
            pods = self.running if pod.node else self.waiting if state == WAITING else self.held
            pods[uid] = self.sample = pod
            self._count_gpus(pod, +1)
            if not self.jobs:
                self._set_marks(pod.workload, now)
            if pod.trouble and pod.trouble.exit_code:  # it may restart in place until its Job fails
                self._note_failure(pod, now)
        else:
            self._finish(pod, state, pod.ended or (now if before else _deleted_at(pod, now)))

    def remove_pod(self, uid: str, *, deleted: bool) -> None:
        """Drop a pod that has been deleted, or that turns out to be another job's."""
        self._count_gpus(self.live_pod(uid), -1)
        if uid in self.done and members.state_of(self.done[uid]) == EVICTED:
            self.leaving -= 1
        for pods in (self.waiting, self.held, self.running, self.done):
            if (pod := pods.pop(uid, None)) and deleted:
                self.gone = (pod, *self.gone[: MEMBERS_KEPT - 1])
        self.revision += 1

    def set_job(self, job: Job, workload: Workload, now: float) -> None:
        """Take in the latest state of one of its Jobs, with the marks that are on that."""
        was_suspended = self.suspended
        self.jobs = (*(each for each in self.jobs if each.uid != job.uid), job)
        self.submitted = min(self.submitted, workload.submitted)
        self.revision += 1
        self._set_marks(workload, now)
        if self.suspended != was_suspended:
            self._add(now, "resumed" if was_suspended else "suspended")

    def remove_job(self, uid: str) -> None:
        """Drop a Job that has been deleted, and keep its counts."""
        counts = self.counts()
        self.succeeded, self.failed = counts.succeeded, counts.failed
        self.jobs = tuple(job for job in self.jobs if job.uid != uid)
        self.revision += 1

    def conclude(self, end: End) -> None:
        """Give it its end, which is never put before its start or its newest pod."""
        self.end = end._replace(at=max(end.at, self.started or 0, self.newest, self.submitted))
        self.revision += 1

    def end_by_pods(self) -> End:
        """Return the end that its pods imply. One that was replaced afterwards does not count."""
        at, last = self.stopped_at, next(self.pods(), None)
        if self.failure and self.failed_at >= self.newest:
            return End(FAILED, at, self.failure.reason, self.failure.message)
        if self.succeeded and self.succeeded_at >= self.newest and not self._was_cut_short():
            return End(SUCCEEDED, at)
        if last and last.withdrawn:
            return End(CANCELLED, at, "Delegated", "It was handed to another cluster.")
        if self.events and (event := self.events[-1]).type == EVICTED:
            return End(FAILED, at, event.reason, event.message)
        return End(CANCELLED, at, "Deleted", "It was deleted before it finished.")

    def _was_cut_short(self) -> bool:
        """Return whether pods that outlived the last success were stopped before they finished."""
        if self.workload.kind == POD:
            return self.head_stopped
        clean_up = _ROUNDING if self.workload.kind == GANG else _CLEAN_UP_SECONDS
        return max(self.evicted_at, self.deleted_at - clean_up) > self.succeeded_at

    def end_before_deletion(self) -> End | None:
        """Return the end that its one Job was about to be given when it was deleted, if any."""
        counts, (job, *others) = self.counts(), self.jobs
        if others or self.live:
            return None
        if counts.succeeded >= (job.completions or 1):
            return End(SUCCEEDED, self.succeeded_at)
        if self.failure and counts.failed > job.backoff_limit:
            return End(FAILED, self.failed_at, self.failure.reason, self.failure.message)
        return None

    def restore(self, record: JobRecord) -> None:
        """Add what an earlier leader stored of it."""
        job, last = record.job, record.events[-1:]
        self.submitted = min(self.submitted, seconds(job.submitted))
        if job.started:
            self.started = min(seconds(job.started), self.started or float("inf"))
        self.succeeded = max(self.succeeded, job.pods.succeeded)
        self.failed = max(self.failed, job.pods.failed)
        self.failure = record.first_failure or self.failure
        self.earlier = tuple(each for each in record.members if each.state not in LIVE_STATES)
        later = [event for event in self.events if not last or event.time >= last[0].time]
        if last and (same := [n for n, event in enumerate(later) if event.type == last[0].type]):
            later = later[same[0] + 1 :]  # we saw that one too, a moment later
        elif last:
            later = [event for event in later if event.time > last[0].time]
        self.events = (*record.events, *later)
        self.revision += 1

    def _count_gpus(self, pod: Pod | None, sign: int) -> None:
        if pod:
            self.gpus += sign * _gpus_in(pod.shape.requests)

    def _set_marks(self, workload: Workload, now: float) -> None:
        was_held = self.workload.hold and self.revision > 1
        if workload.hold != was_held:
            self._add(now, HELD if workload.hold else "released")
        self.workload = workload

    def _finish(self, pod: Pod, state: str, at: float) -> None:
        self.done[pod.uid], self.sample = pod, self.sample or pod
        self.stopped_at = max(self.stopped_at, at)
        self.head_stopped |= pod.uid == self.workload.uid and state != SUCCEEDED
        if state == SUCCEEDED:
            self.succeeded, self.succeeded_at = self.succeeded + 1, max(self.succeeded_at, at)
        elif state == FAILED:
            self.failed, self.failed_at = self.failed + 1, max(self.failed_at, at)
            self._note_failure(pod, at)
            self._add(at, FAILED, 1, pod.trouble.reason if pod.trouble else None)
        elif state == EVICTED and pod.trouble:
            self.leaving += 1
            self.evicted_at = max(self.evicted_at, at)
            self._add(at, EVICTED, 1, pod.trouble.reason, pod.trouble.message)
        elif self.deleted_at <= self.succeeded_at:
            self.deleted_at = at

    def _note_start(self, at: float) -> None:
        """Record a start, unless the pod only follows one that has done its part of the work."""
        self.started = min(at, self.started or at)
        last = self.events[-1] if self.events else None
        if not (last and last.type == _STARTED and at - seconds(last.time) > _ONE_EVENT_SECONDS):
            self._add(at, _STARTED, 1)

    def _note_failure(self, pod: Pod, at: float) -> None:
        if self.failure is None or timestamp(at) < self.failure.time:
            self.failure = members.failure(pod, at)

    def _add(
        self, at: float, kind: str, pods: int = 0, reason: str | None = None, text: str = ""
    ) -> None:
        events = self.events
        last = events[-1] if events else None
        alike = last and pods and (last.type, last.reason) == (kind, reason)
        if last and alike and at - seconds(last.time) <= _ONE_EVENT_SECONDS:
            self.events = (*events[:-1], replace(last, pods=last.pods + pods))
            return
        if len(events) >= _EVENTS_KEPT:
            events = (events[0], *events[2 - _EVENTS_KEPT :])
        self.events = (*events, JobEvent(timestamp(at), kind, pods, reason, text or None))


def seconds(time: str) -> float:
    """Return the seconds since 1970 of a time in a record."""
    return datetime.fromisoformat(time).timestamp()


def _deleted_at(pod: Pod, seen: float) -> float:
    """Return about when a pod was deleted that was already terminating when it was first seen."""
    return min(pod.deletion_due - pod.grace_period, seen) if pod.deletion_due else seen


@lru_cache(maxsize=1024)
def _gpus_in(requests: Amounts) -> int:
    return sum(amount for resource, amount in requests if is_gpu(resource))


def _total(pods: Iterable[Pod]) -> tuple[tuple[str, int], ...]:
    shapes: Counter[Shape] = Counter(map(attrgetter("shape"), pods))
    if shapes.total() == 1:
        return next(iter(shapes)).requests
    total: Counter[str] = Counter()
    for shape, copies in shapes.items():
        for resource, amount in shape.requests:
            total[resource] += copies * amount
    return tuple(total.items())
