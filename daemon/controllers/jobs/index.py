"""Sorts pods and Jobs into jobs, and decides when each job has ended. It reads no clock."""

from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from podyard.daemon.controllers.jobs.tracked import End, TrackedJob
from podyard.model.devices.claims import ResourceClaim
from podyard.model.inheritance import is_of_earlier_run
from podyard.model.job import Job
from podyard.model.job_status import CANCELLED
from podyard.model.meta import shared
from podyard.model.pod import Pod
from podyard.model.workload import POD, Workload, workload_of_job
from podyard.scheduler.view import SchedulerView
from podyard.settings.schema import Settings

# Where no Job says so, a job has ended once it has had no live pod for this long.
SETTLE_SECONDS = 5.0
MERGED = "merged"  # the end of what turned out to be part of another job; users never see it

_Change = Callable[[float], None]


class JobIndex:
    """The jobs that have not ended, and those that have but whose objects still exist.

    The watches only queue their changes, which `catch_up` applies, so that binds never wait for it.
    """

    def __init__(self, view: SchedulerView, settings: Settings) -> None:
        self.live: dict[str, TrackedJob] = {}  # by key
        self.changes = 0
        self.on_begin: Callable[[TrackedJob], None] = lambda job: None
        self.on_change: Callable[[TrackedJob], None] = lambda job: None  # an end is one too
        self._view, self._settings = view, settings
        self._inbox: deque[Pod | Job | _Change] = deque()  # an object stands for its change
        self._jobs: dict[str, TrackedJob] = {}  # by key
        self._named: dict[tuple[str, str], tuple[TrackedJob, ...]] = {}
        self._holder: dict[str, TrackedJob] = {}  # by the UID of a pod or a Job
        self._settling: dict[TrackedJob, float] = {}  # until when, the soonest first
        self._of_earlier_runs: set[str] = set()  # the UIDs of ended pods that are of no job now

    def get(self, key: str) -> TrackedJob | None:
        """Return the job with this key."""
        return self._jobs.get(key)

    def named(self, namespace: str, name: str) -> tuple[TrackedJob, ...]:
        """Return the jobs of all kinds that have this name."""
        return self._named.get((namespace, name), ())

    def holding(self, uid: str) -> TrackedJob | None:
        """Return the job that a pod or a Job belongs to."""
        return self._holder.get(uid)

    @property
    def is_busy(self) -> bool:
        """Return whether `catch_up` has something to do, now or in a few seconds."""
        return bool(self._inbox or self._settling)

    # What the watches show

    def pod_changed(self, pod: Pod) -> None:
        """Queue the latest state of a pod, after the scheduler has seen it."""
        view, uid = self._view, pod.uid
        pod = view.pending.get(uid) or view.bound.get(uid) or pod
        if uid in self._holder or self._is_ours(pod) or uid in view.extender_pods:
            self._inbox.append(pod)
            if pod.shape.devices:  # at a start, its claims and their devices may be read after it
                self._inbox.append(partial(self._derive_again, uid))

    def pod_gone(self, pod: Pod) -> None:
        """Queue the deletion of a pod."""
        self._inbox.append(partial(self._remove_pod, pod))

    def job_changed(self, job: Job) -> None:
        """Queue the latest state of a Job."""
        self._inbox.append(job)

    def job_gone(self, job: Job) -> None:
        """Queue the deletion of a Job."""
        self._inbox.append(partial(self._remove_job, job))

    def claim_changed(self, claim: ResourceClaim) -> None:
        """Queue a new look at the devices of the pods that use a claim."""
        self._inbox.extend(partial(self._derive_again, each.uid) for each in claim.reserved_for)

    def catch_up(self, now: float, most: int) -> bool:
        """Apply up to so many changes, and return whether none is left."""
        inbox = self._inbox
        for _ in range(min(most, len(inbox))):
            change = inbox.popleft()
            if isinstance(change, Pod):
                self._set_pod(change, now)
            elif isinstance(change, Job):
                self._set_job(change, now)
            else:
                change(now)
        while most and not inbox and self._settling:
            job, due = next(iter(self._settling.items()))
            if due > now:
                break
            del self._settling[job]
            self._conclude(job, self._end_by_jobs(job, now) or job.end_by_pods())
            most -= 1
        return not inbox

    # Pods

    def _is_ours(self, pod: Pod) -> bool:
        settings = self._settings
        return pod.scheduler == settings.scheduler_name or settings.monitor.selects(pod.labels)

    def _set_pod(self, pod: Pod, now: float) -> None:
        known = self._holder.get(pod.uid)
        pod = pod.as_exited() if pod.terminating else pod
        if pod.finished or pod.terminating:
            if known and not (before := known.live_pod(pod.uid)):
                return
            # The scheduler no longer holds it, so it lacks its Job's marks and its devices.
            pod = (
                replace(pod, workload=before.workload, shape=before.shape, gang=before.gang)
                if known and before
                else self._view.with_job(pod)
            )
            is_old = pod.uid in self._of_earlier_runs
            if is_old or (not known and is_of_earlier_run(pod, pod.workload.submitted)):
                self._of_earlier_runs.add(pod.uid)
                return
        job = known if known and known.workload.uid == pod.workload.uid else None
        if job is None:
            job = self._job_for(pod.workload, is_live=not (pod.finished or pod.terminating))
            self._holder[pod.uid] = job
            if known:
                known.remove_pod(pod.uid, deleted=False)
                self._abandon_if_empty(known, now)
        job.set_pod(pod, now)
        self._review(job, now)

    def _derive_again(self, uid: str, now: float) -> None:
        if (job := self._holder.get(uid)) and (pod := job.live_pod(uid)):
            has_left = pod.node and uid not in self._view.bound
            if not (has_left and pod.shape.devices):  # its claims no longer say what it had
                self._set_pod(self._view.with_job(pod), now)

    def _remove_pod(self, pod: Pod, now: float) -> None:
        self._of_earlier_runs.discard(pod.uid)
        if pod.uid not in self._holder:
            return
        if not (pod.finished or pod.terminating):  # it went at once, with no grace period
            pod = replace(pod, terminating=True, trouble=None)
        self._set_pod(pod, now)
        job = self._holder.pop(pod.uid)
        job.remove_pod(pod.uid, deleted=True)
        self._review(job, now)

    # Jobs

    def _set_job(self, new: Job, now: float) -> None:
        workload, own_key = workload_of_job(new), f"{new.namespace}/{new.uid}"
        known, early = self._holder.get(new.uid), self._jobs.get(own_key)
        if not (known or early or new.scheduler == self._settings.scheduler_name):
            return
        old = next((each for each in known.jobs if each.uid == new.uid), None) if known else None
        job = known if known and known.workload.uid == workload.uid else None
        if job is None:
            job = self._holder[new.uid] = self._job_for(workload, is_live=new.end is None)
            if known:
                known.remove_job(new.uid)
        job.set_job(new, workload, now)
        if new.terminating:
            for pod in [pod for pod in job.running.values() if pod.exit]:
                job.set_pod(pod.as_exited(), now)
        if not (old and old.same_for_pods(new)):
            for each in {job, known or job, early or job}:
                pods = each.live_pods()
                owned = [p.uid for p in pods if p.controller and p.controller.uid == new.uid]
                self._inbox.extendleft(partial(self._derive_again, uid) for uid in owned[::-1])
                if each is not job:
                    self._abandon_if_empty(each, now)
        self._review(job, now)

    def _remove_job(self, old: Job, now: float) -> None:
        if old.uid in self._holder:
            self._set_job(replace(old, terminating=True), now)
            job = self._holder.pop(old.uid)
            job.remove_job(old.uid)
            self._review(job, now)

    # Beginnings and ends

    def _job_for(self, workload: Workload, is_live: bool) -> TrackedJob:
        """Return the job to which a new pod or Job belongs."""
        key = shared(f"{workload.namespace}/{workload.uid}")
        job = self._jobs.get(key)
        if job and job.end and is_live:
            was_stated = job.jobs or job.end.state == CANCELLED
            if "/" in workload.uid:  # only the name is the same, so this is another run
                self._unname(job)
                job = None
            elif workload.kind != "Job" or not was_stated:
                # The end was only implied by its pods, and its owner has more to do after all.
                job.end = None
                self._begin(job)
        if job is None:
            job = self._jobs[key] = TrackedJob(key, workload)
            name = workload.namespace, workload.name
            self._named[name] = (*self._named.get(name, ()), job)
            self._begin(job)
        return job

    def _begin(self, job: TrackedJob) -> None:
        self.live[job.key] = job
        self.on_begin(job)

    def _review(self, job: TrackedJob, now: float) -> None:
        self.changes += 1
        if self._settling:
            self._settling.pop(job, None)
        if job.end:
            self._forget_if_gone(job)
            return
        kind = job.workload.kind
        if kind == POD and not job.live:
            self._conclude(job, job.end_by_pods())
        elif kind == "Job" and (end := self._end_by_jobs(job, now)):
            self._conclude(job, end)
        else:
            is_idle = not (job.live or job.awaits_replacements)
            if is_idle and (not job.jobs or self._end_by_jobs(job, now)):
                self._settling[job] = now + SETTLE_SECONDS
            self.on_change(job)

    def _end_by_jobs(self, job: TrackedJob, now: float) -> End | None:
        """Return the end that its Jobs state, if it has any and all of them have ended."""
        if not job.jobs or not all(each.end or each.terminating for each in job.jobs):
            return None
        ends = [each.end for each in job.jobs if each.end]
        if end := next((each for each in ends if each.result == "failed"), None):
            return End(end.result, end.at or now, end.reason or None, end.message or None)
        if len(ends) == len(job.jobs):
            return End(ends[0].result, max(each.at or now for each in ends))
        if any(pod.withdrawn for pod in job.pods()):
            return End(CANCELLED, now, "Delegated", "It was handed to another cluster.")
        cancelled = End(CANCELLED, now, "Deleted", "It was deleted before it finished.")
        return job.end_before_deletion() or cancelled

    def _conclude(self, job: TrackedJob, end: End) -> None:
        job.conclude(end)
        del self.live[job.key]
        self.on_change(job)
        self._forget_if_gone(job)

    def _abandon_if_empty(self, job: TrackedJob, now: float) -> None:
        """Drop a job whose pods all belong to another, as if it had never been."""
        if job.live or job.jobs or job.end:
            self._review(job, now)
        elif self.live.pop(job.key, None):
            self._settling.pop(job, None)
            job.conclude(End(MERGED, now))
            self.on_change(job)
            self._forget_if_gone(job)

    def _forget_if_gone(self, job: TrackedJob) -> None:
        name = job.workload.namespace, job.workload.name
        if job.live or job.done or job.jobs or job not in self._named.get(name, ()):
            return
        if self._jobs.get(job.key) is job:
            del self._jobs[job.key]
        self._unname(job)

    def _unname(self, job: TrackedJob) -> None:
        name = job.workload.namespace, job.workload.name
        self._named[name] = tuple(each for each in self._named[name] if each is not job)
        if not self._named[name]:
            del self._named[name]
