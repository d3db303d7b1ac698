"""When pods will end by their time limits, as seen from the cluster's present time."""

import math

from podyard.model.job import Job
from podyard.model.lifetime import LONGEST, SERVICE_OWNERS
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.allocation import Deadline
from podyard.settings.shares import TimeLimit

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
    if job and job.seconds and job.started is None:  # it is not in a cluster yet
        return cluster.now + job.seconds
    return job.deadline if job else None


def may_end(pod: Pod) -> bool:
    """Return whether the pod is expected to end by itself, as a service's is not."""
    return pod.lifetime.ends or pod.terminating


def is_permanent(pod: Pod) -> bool:
    """Return whether the pod stays as long as its node. A Node owns its static pods."""
    return pod.controller is not None and pod.controller.kind in ("DaemonSet", "Node")


def is_service(pod: Pod) -> bool:
    """Return whether the pod's controller means to keep it running for ever."""
    owner = pod.controller
    return not pod.lifetime.ends and owner is not None and owner.kind in SERVICE_OWNERS


def asked(cluster: Cluster, pod: Pod) -> float | None:
    """Return the shortest of the time limits that the pod and its Job state."""
    job = job_of(cluster, pod)
    limits = pod.lifetime.deadline, pod.lifetime.stated, job.seconds if job else None
    return min(filter(None, limits), default=None)


def allowed(cluster: Cluster, pod: Pod) -> TimeLimit | None:
    """Return the default and the maximum that apply to a pod that is not bound, if either does."""
    if not cluster.share_tree.has_time_limits or pod.node or is_service(pod):
        return None
    limit = cluster.share_tree.share_of(pod).time_limit
    return limit if limit.default or limit.max else None


def imposed(cluster: Cluster, pod: Pod) -> Deadline | None:
    """Return the deadline that the settings have written on the pod at its bind, if any."""
    limit = allowed(cluster, pod)
    if limit is None or cluster.no_deadlines:
        return None
    seconds: float | None
    if pod.lifetime.stated:  # or a false one would be a way round the settings
        seconds, source = pod.lifetime.stated, "its annotation, since timeLimit is set"
    elif limit.default and not asked(cluster, pod):
        seconds, source = limit.default, "timeLimit.default"
    else:  # a Job's own deadline is not enough, since its owner may raise that later
        seconds, source = limit.max, "timeLimit.max"
    if seconds and limit.max and seconds > limit.max:
        seconds, source = limit.max, "timeLimit.max"
    if not seconds or (pod.lifetime.deadline or UNKNOWN) <= math.ceil(seconds):
        return None
    return Deadline(min(math.ceil(seconds), LONGEST), source)


def certain_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """Return when the kubelet would stop the pod, by a deadline that nobody can raise."""
    written = imposed(cluster, pod)
    return start + ((written.seconds if written else pod.lifetime.deadline) or UNKNOWN)


def enforced_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """Return when Kubernetes would stop the pod, if it began at `start`."""
    of_job = job_deadline(cluster, pod)
    return min(certain_end(cluster, pod, start), UNKNOWN if of_job is None else of_job)


def promised_end(cluster: Cluster, pod: Pod, start: float) -> float:
    """Return when the pod would end by the limits that podyard can hold it to."""
    stated, end = pod.lifetime.stated, enforced_end(cluster, pod, start)
    return min(end, start + math.ceil(stated)) if stated and not cluster.no_deadlines else end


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
