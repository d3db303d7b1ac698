"""Gives a pod what it inherits from its Job."""

from msgspec.structs import replace

from podyard.model.dialects.job import membership_in
from podyard.model.duration import Duration
from podyard.model.job import Job
from podyard.model.lifetime import TIME_LIMIT, flaw_in
from podyard.model.pod import Pod
from podyard.model.workload import workload_of

_RUNS_APART = 5.0  # seconds; a member that comes sooner after the others have ended is of their run


def with_job(pod: Pod, job: Job | None, oldest: float | None = None) -> Pod:
    """Return the pod as the scheduler holds it. It may be given a pod that it has returned.

    `oldest` is when the oldest pod of the same owner was created. Whatever this reads of the Job
    must be compared by `Job.same_for_pods`.
    """
    if job and (gang := membership_in(job, pod.gang, pod.labels, pod.annotations)) is not pod.gang:
        pod = replace(pod, gang=gang)
    if job and TIME_LIMIT not in pod.annotations:
        text = job.annotations.get(TIME_LIMIT)
        stated = None if text is None or flaw_in(text) else float(Duration.parse(text))
        if stated != pod.lifetime.stated:
            pod = replace(pod, lifetime=replace(pod.lifetime, stated=stated))
    submitted = (job and job.created) or (pod.created if oldest is None else oldest)
    workload = workload_of(
        pod.namespace,
        pod.name,
        pod.uid,
        submitted,
        pod.labels,
        pod.annotations,
        pod.controller,
        pod.gang,
        job,
    )
    return pod if workload == pod.workload else replace(pod, workload=workload)


def is_of_earlier_run(pod: Pod, began: float) -> bool:
    """Return whether a pod with no owner had ended before a run of its gang's name began."""
    is_over = pod.finished and pod.ended is not None and pod.ended + _RUNS_APART < began
    return is_over and pod.controller is None
