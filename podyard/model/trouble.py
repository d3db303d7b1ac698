"""Reads from a pod's status what has gone wrong with it. A healthy pod costs nothing here."""

import math
import re

from msgspec.structs import replace

from podyard.model.container_status import ContainerStatus, Terminated
from podyard.model.meta import Value, epoch_seconds
from podyard.model.pod_manifest import PodManifest, PodStatus

CRASH_LOOP = "CrashLoopBackOff"
OOM_KILLED = "OOMKilled"

_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
# The reasons that the kubelet gives a pod which it stops. The last two are a node's shutdown.
_STOPPED = ("Evicted", "Preempting", "DeadlineExceeded", "Terminated", "NodeShutdown")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# A registry that is down or rationing pulls, as opposed to one that has no such image.
_REGISTRY_OUTAGE = re.compile(
    r"RegistryUnavailable|QPS exceeded|too ?many ?requests|\b50[0234] [A-Z]|i/o timeout"
    r"|handshake timeout|deadline exceeded|connection re(fused|set)|server misbehaving"
    r"|network is unreachable|no route to host",
    re.IGNORECASE,
)
_LONGEST_TEXT = 1024


class Trouble(Value, frozen=True):
    """Why a pod failed, is being deleted, or cannot run."""

    reason: str
    message: str = ""
    container: str = ""
    exit_code: int | None = None
    last_words: str = ""  # the termination message, which is as private as the container's log
    deletable: bool = False  # it will not pass by itself, and deleting the pod loses no work


# The status is the same during an image pull, so only the pod's events can confirm this one.
NOT_SET_UP = Trouble("SetupStalled", "The kubelet has not set up the pod's volumes and sandbox.")


class Exit(Value, frozen=True):
    """The end of a pod's work, in the second or two before the kubelet gives it its last phase."""

    at: float
    failure: Trouble | None


def exit_of(manifest: PodManifest) -> Exit | None:
    """Return the exit of a running pod whose containers have all ended for good, and unasked."""
    metadata, spec, status = manifest.metadata, manifest.spec, manifest.status
    containers = status.container_statuses
    if status.phase != "Running" or not all(each.state.terminated for each in containers):
        return None
    at = status.ended
    if at is None or len(containers) < len(spec.containers) or _disruption(status):
        return None
    if due := metadata.deletion_timestamp:
        asked = epoch_seconds(due) - (metadata.deletion_grace_period_seconds or 0)
        if at > asked:
            return None
    for each in containers:
        policy = _restart_policy(manifest, each.name)
        if policy == "Always" or (policy == "OnFailure" and _crash(each)):
            return None
    return Exit(at, _failure(manifest) if any(map(_crash, containers)) else None)


def trouble_of(manifest: PodManifest) -> Trouble | None:
    """Return why it is being deleted, why it failed, or what keeps a container from running."""
    status = manifest.status
    if manifest.metadata.deletion_timestamp:
        return _disruption(status)
    if status.phase == "Failed":
        return _failure(manifest)
    if status.phase == "Succeeded":
        return _interruption(manifest)
    return _obstacle(manifest)


def _disruption(status: PodStatus) -> Trouble | None:
    cause = status.condition("DisruptionTarget")
    if cause and cause.status == "True":
        return Trouble(cause.reason, cause.message[:_LONGEST_TEXT])
    return None


def _interruption(manifest: PodManifest) -> Trouble | None:
    """Return what cut short the work of a pod whose containers all exited with 0."""
    status, disruption = manifest.status, _disruption(manifest.status)
    if status.reason in _STOPPED or any(map(_crash, _without_sidecars(manifest))):
        return _failure(manifest)
    # Other disruptions work by deletion, so a pod that was never deleted ran to its end.
    if disruption and disruption.reason == "TerminationByKubelet":
        message = disruption.message or "The kubelet stopped the pod."
        return Trouble(disruption.reason, message, _failure(manifest).container)
    return None


def _obstacle(manifest: PodManifest) -> Trouble | None:
    """Return what keeps a pod that has not ended from succeeding."""
    status = manifest.status
    for container in status.init_container_statuses + status.container_statuses:
        if trouble := _hindrance(container):
            return replace(trouble, deletable=False) if _main_has_run(manifest) else trouble
    for container in status.container_statuses:
        if (end := _crash(container)) and _restart_policy(manifest, container.name) == "Never":
            if all(each.state.terminated for each in status.container_statuses):
                return None  # the kubelet is about to end the pod
            trouble = _blame(container.name, end)
            message = f"{trouble.message} It will not be restarted, and the pod has not ended."
            deletable = container.name == _main_container(manifest)
            return replace(trouble, message=message, deletable=deletable)
    sandbox = status.condition("PodReadyToStartContainers")
    return NOT_SET_UP if sandbox and sandbox.status == "False" else None


def _main_container(manifest: PodManifest) -> str:
    """Return the name of the container that kubectl takes for the main one."""
    names = [container.name for container in manifest.spec.containers]
    chosen = manifest.metadata.annotations.get(_DEFAULT_CONTAINER, "")
    return chosen if chosen in names else next(iter(names), "")


def _main_has_run(manifest: PodManifest) -> bool:
    """Return whether the main container runs, or has done its work."""
    name = _main_container(manifest)
    return any(
        main.name == name and (main.state.running or (main.state.terminated and not _crash(main)))
        for main in manifest.status.container_statuses
    )


def _restart_policy(manifest: PodManifest, name: str) -> str:
    own = (each.restart_policy for each in manifest.spec.containers if each.name == name)
    return next(own, "") or manifest.spec.restart_policy


def _without_sidecars(manifest: PodManifest) -> list[ContainerStatus]:
    """Return the statuses of all containers but sidecars.

    Those are killed when the pod ends, so their exit codes explain nothing.
    """
    status = manifest.status
    sidecars = {each.name for each in manifest.spec.init_containers if each.is_sidecar}
    containers = status.init_container_statuses + status.container_statuses
    return [each for each in containers if each.name not in sidecars]


def _failure(manifest: PodManifest) -> Trouble:
    """Return why a pod failed.

    Its own reason, such as Evicted, says more than that of a container that was killed with it.
    """
    status = manifest.status
    message = status.message[:_LONGEST_TEXT]
    containers = _without_sidecars(manifest)
    crashes = [(end, each.name) for each in containers if (end := _crash(each))]
    if not crashes:
        ran = (c.name for c in reversed(containers) if c.state.running or c.state.terminated)
        return Trouble(status.reason or "Error", message, next(ran, ""))
    end, name = min(crashes, key=lambda crash: _blame_order(crash[0]))
    blamed = _blame(name, end)
    return replace(blamed, reason=status.reason or blamed.reason, message=message or blamed.message)


def _blame(name: str, end: Terminated) -> Trouble:
    """Return the trouble of a container that crashed.

    An exit code of 0 is left out, so that no caller takes it for the result.
    """
    how = "exited" if end.exit_code else "ran out of memory, though it exited"
    message = f"Container {name} {how} with code {end.exit_code}."
    last_words = end.message[-_LONGEST_TEXT:]
    return Trouble(end.reason or "Error", message, name, end.exit_code or None, last_words)


def _blame_order(end: Terminated) -> float:
    """Return a sort key by time of failure, in which one that never ran comes last."""
    return epoch_seconds(end.finished_at) if end.finished_at else math.inf


def _crash(container: ContainerStatus) -> Terminated | None:
    state = container.state
    end = container.last_state.terminated if state.waiting else state.terminated
    return end if end and (end.exit_code or end.reason == OOM_KILLED) else None


def _hindrance(container: ContainerStatus) -> Trouble | None:
    waiting, name = container.state.waiting, container.name
    if waiting and waiting.reason not in (*_ON_ITS_WAY, CRASH_LOOP):
        message = waiting.message[:_LONGEST_TEXT]
        outage = _REGISTRY_OUTAGE.search(f"{waiting.reason} {message}")
        return Trouble(waiting.reason, message, name, deletable=not outage)
    backing_off = waiting is not None and waiting.reason == CRASH_LOOP
    # Between restarts the kubelet may show the last exit in place of the back-off.
    last = container.last_state.terminated
    end = last if backing_off else last and _crash(container)
    if end:
        message = f"Container {name} keeps exiting, last with code {end.exit_code}"
        message += f" ({end.reason})." if end.reason else "."
        last_words = end.message[-_LONGEST_TEXT:]
        return Trouble(CRASH_LOOP, message, name, end.exit_code, last_words, deletable=True)
    if backing_off:
        return Trouble(CRASH_LOOP, f"Container {name} keeps exiting.", name, deletable=True)
    return None
