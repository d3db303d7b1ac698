"""What pods' time limits come to, at the cluster's present time."""

import math

from podyard.model.lifetime import Job
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster

UNKNOWN = math.inf


def job_of(cluster: Cluster, pod: Pod) -> Job | None:
    owner = pod.controller
    if owner is None or owner.kind != "Job":
        return None
    job = cluster.store.get(Job, owner.name, pod.namespace)
    return job if job and job.uid == owner.uid else None


def job_deadline(cluster: Cluster, pod: Pod) -> float | None:
    job = job_of(cluster, pod)
    return job.deadline if job else None


def may_end(pod: Pod) -> bool:
    return pod.lifetime.ends or pod.terminating


def enforced_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """When Kubernetes would stop it, if it began then."""
    deadline = job_deadline(cluster, pod)
    return min(
        start + (pod.lifetime.deadline or UNKNOWN), UNKNOWN if deadline is None else deadline
    )


def stated_end(cluster: Cluster, pod: Pod, start: float) -> float:
    return min(enforced_end(cluster, pod, start), start + (pod.lifetime.stated or UNKNOWN))


def expected_end(cluster: Cluster, pod: Pod) -> float:
    """Of an occupant that may end. One that has overrun is expected to take as long again."""
    now = cluster.now
    if pod.terminating:
        return now
    start = pod.lifetime.bound if pod.started is None else pod.started
    return now + abs(stated_end(cluster, pod, now if start is None else start) - now)
