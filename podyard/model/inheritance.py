"""Gives a pod what it inherits from its Job."""

from msgspec.structs import replace

from podyard.model.dialects.job import membership_in
from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.workload import workload_of


def with_job(pod: Pod, job: Job | None, oldest: float | None = None) -> Pod:
    """Return the pod as the scheduler holds it. It may be given a pod that it has returned.

    `oldest` is when the oldest pod of the same owner was created. Whatever this reads of the Job
    must be compared by `Job.same_for_pods`.
    """
    if job and (gang := membership_in(job, pod.gang, pod.labels, pod.annotations)) is not pod.gang:
        pod = replace(pod, gang=gang)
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
