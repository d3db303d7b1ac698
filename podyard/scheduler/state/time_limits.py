"""When pods will end by their time limits, as seen from the cluster's present time."""

import math

from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster

UNKNOWN = math.inf


def job_of(cluster: Cluster, pod: Pod) -> Job | None:
    """Return the pod's Job, if that is stored."""
    owner = pod.controller
    if owner is None or owner.kind != "Job":
        return None
    job = cluster.store.get(Job, owner.name, pod.namespace)
    return job if job and job.uid == owner.uid else None


def job_deadline(cluster: Cluster, pod: Pod) -> float | None:
    """Return the time at which the pod's Job will be stopped, if it has one."""
    job = job_of(cluster, pod)
    return job.deadline if job else None


def may_end(pod: Pod) -> bool:
    """Return whether the pod is expected to end by itself, as a service's is not."""
    return pod.lifetime.ends or pod.terminating


def is_permanent(pod: Pod) -> bool:
    """Return whether the pod stays as long as its node. A Node owns its static pods."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")


def enforced_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """Return when Kubernetes would stop the pod, if it began at `start`."""
    deadline = job_deadline(cluster, pod)
    return min(
        start + (pod.lifetime.deadline or UNKNOWN), UNKNOWN if deadline is None else deadline
    )


def stated_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """Return when the pod would end by any limit, its annotation included."""
    return min(enforced_end(cluster, pod, start), start + (pod.lifetime.stated or UNKNOWN))


def expected_end(cluster: Cluster, pod: Pod) -> float:
    """Return when an occupant should end. One that has overrun is given as long again."""
    now = cluster.now
    if pod.terminating:
        return now
    start = pod.lifetime.bound if pod.started is None else pod.started
    return now + abs(stated_end(cluster, pod, now if start is None else start) - now)
