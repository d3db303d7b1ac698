"""Turns a tracked job into the row that users see, and into the record that is stored."""

import itertools
import math
from operator import attrgetter

from podyard import hostlist
from podyard.daemon.controllers.jobs.members import member
from podyard.daemon.controllers.jobs.tracked import MEMBERS_KEPT, TrackedJob
from podyard.model.duration import spell
from podyard.model.job_status import HELD, RUNNING, JobRecord, JobStatus
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.trouble import NOT_SET_UP
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.view import SchedulerView
from podyard.text import timestamp

_NODES_FOLDED = 512  # more than this are only counted


def row(view: SchedulerView, job: TrackedJob, position: int | None = None) -> JobStatus:
    """Return the job's row. It looks things up, and runs no search."""
    workload, end = job.workload, job.end
    waiting = None if end else _first_pending(view, job)
    pod = waiting or job.sample
    reason, why = _why(view, job, waiting)
    payer = job.payer(view.share_tree)
    limit = (pod and view.time_limit(pod)) or next((each.seconds for each in job.jobs), None)
    return JobStatus(
        namespace=workload.namespace,
        name=workload.name,
        kind=workload.kind,
        uid=job.uid,
        share=payer.share.name,
        user=payer.user or None,
        state=job.state,
        pods=job.counts(),
        requests={r: show_amount(r, amount) for r, amount in job.requests() if r != "pods"},
        priority=pod.priority if pod else 0,
        nice=(pod.workload if pod else workload).nice,
        position=position if job.waiting and not end else None,
        reason=reason,
        why=why,
        time_limit=spell(limit) if limit else None,
        submitted=timestamp(job.submitted),
        started=timestamp(job.started) if job.started else None,
        ended=timestamp(end.at) if end else None,
        estimated_start=view.estimated_start(waiting) if waiting and position else None,
        expected_end=None if end else _expected_end(view, job),
        nodes=_nodes(job),
    )


def record(view: SchedulerView, job: TrackedJob) -> JobRecord:
    """Return what is stored of the job."""
    members = tuple(map(member, itertools.islice(job.pods(), MEMBERS_KEPT)))
    if job.earlier:
        uids = {each.uid for each in members}
        members = (*members, *(m for m in job.earlier if m.uid not in uids))[:MEMBERS_KEPT]
    message = job.end.message if job.end else None
    is_plain = job.workload.kind == "Job" and job.jobs
    completions = (job.jobs[0].completions or 1) if is_plain else None
    return JobRecord(row(view, job), message, job.events, members, job.failure, completions)


def _first_pending(view: SchedulerView, job: TrackedJob) -> Pod | None:
    uid = next(iter(job.waiting), None)
    return None if uid is None else view.pending.get(uid)


def _why(
    view: SchedulerView, job: TrackedJob, waiting: Pod | None
) -> tuple[str | None, str | None]:
    if end := job.end:
        if not (end.state == "failed" and (first := job.failure)):
            return end.reason, end.reason
        cause = first.reason if first.reason != "Error" else f"exit code {first.exit_code}"
        at_fault = end.reason != "DeadlineExceeded" and first.exit_code
        return end.reason, cause if at_fault else end.reason
    if waiting:
        return view.why_in_brief(waiting)
    if job.held or job.state == HELD:
        return ("Suspended", "suspended") if job.suspended else ("Held", "held")
    troubles = filter(None, map(attrgetter("trouble"), job.running.values()))
    if trouble := next((each for each in troubles if each != NOT_SET_UP), None):
        return trouble.reason, trouble.reason
    if next(iter(job.waiting), "") in view.bound:  # the index is a moment behind
        return "Reserved", "starting"
    if job.waiting:
        return "OtherScheduler", "left to another scheduler"
    return (None, None) if job.state == RUNNING else ("NoPods", "it has no pod yet")


def _expected_end(view: SchedulerView, job: TrackedJob) -> str | None:
    """Return when the pod that started last reaches its limit."""
    last = max(job.running.values(), key=_start_of, default=None)
    if last is None:
        return None
    end = view.ends(view.bound.get(last.uid, last), _start_of(last) or job.started or 0.0)[0]
    return None if end == math.inf else as_date(end)


def _start_of(pod: Pod) -> float:
    return pod.started or pod.lifetime.bound or 0.0


def _nodes(job: TrackedJob) -> str:
    names: set[str] = set(
        map(attrgetter("node"), job.pods() if job.end else job.running.values())
    ) - {""}
    if len(names) == 1:
        return names.pop()
    return hostlist.fold(names) if len(names) <= _NODES_FOLDED else f"{len(names)} nodes"
