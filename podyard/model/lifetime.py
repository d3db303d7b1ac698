"""Reads whether a pod will end, and the time limits that it and its Job state."""

from podyard.model.duration import Duration
from podyard.model.meta import Value, shared
from podyard.model.pod_manifest import PodManifest

TIME_LIMIT = "podyard/time-limit"
LONGEST = 2**31 - 1  # the most seconds that activeDeadlineSeconds can hold

SERVICE_OWNERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node")
# Dask's operator makes a Deployment for each worker, and labels all of a cluster's pods with this.
DASK_LABEL = "dask.org/cluster-name"


class Lifetime(Value, frozen=True):
    """Whether a pod ends by itself, and its time limits."""

    ends: bool
    deadline: int | None = None  # activeDeadlineSeconds, which the kubelet enforces
    stated: float | None = None  # the annotation, which nothing enforces
    bound: float | None = None  # when it got its node, if it has either limit


_SERVICE, _UNLIMITED = Lifetime(ends=False), Lifetime(ends=True)


def lifetime_of(pod: PodManifest) -> Lifetime:
    """Return a pod's lifetime. An annotation that cannot be read counts as no limit."""
    metadata, deadline = pod.metadata, pod.spec.active_deadline_seconds
    completes = pod.spec.restart_policy != "Always"
    stated = None
    if (text := metadata.annotations.get(TIME_LIMIT)) is not None and not flaw_in(text):
        owner = metadata.controller
        is_batch = completes or DASK_LABEL in metadata.labels  # though it is kept by a Deployment
        if is_batch or not (owner and owner.kind in SERVICE_OWNERS):
            stated = float(Duration.parse(text))
    if not deadline and not stated:
        return _UNLIMITED if completes else _SERVICE
    return shared(Lifetime(True, deadline or None, stated, pod.bound))


def flaw_in(time_limit: str) -> str | None:
    """Return what is wrong with the text of a time limit, or None if it is valid."""
    try:
        seconds = Duration.parse(time_limit)
    except ValueError as error:
        return str(error)
    return None if 0 < seconds <= LONGEST else "it must be above zero and under 68 years"
