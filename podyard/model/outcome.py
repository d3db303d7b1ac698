"""Works out how a pod ended, only from what was seen of it.

The JSON of an Outcome is both the API's reply and what Redis keeps, so a field can be added, with
a default, but never renamed or given another meaning.
"""

from typing import Protocol

from msgspec import field
from msgspec.structs import replace

from podyard.model.meta import Wire
from podyard.model.pod import Pod
from podyard.model.trouble import OOM_KILLED, Trouble
from podyard.text import timestamp

SUCCEEDED, FAILED, DELETED, DELEGATED = "succeeded", "failed", "deleted", "delegated"
STUCK = "stuck"  # the only one that is not final
END_NOT_SEEN = "EndNotSeen"


class HasName(Protocol):
    """Anything that has a namespace and a name."""

    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


class PodOutcome(Wire, frozen=True):
    """How a pod ended, or why it is stuck."""

    outcome: str
    namespace: str
    name: str
    uid: str
    time: str = field(default_factory=timestamp)  # when we learnt of it
    node: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    container: str | None = None
    logs: str | None = None
    logs_error: str | None = None
    delegated_to: str | None = None

    @property
    def wants_logs(self) -> bool:
        """Return whether a container's log should be fetched and has not been."""
        return self.outcome in (FAILED, STUCK) and self.logs is None and not self.logs_error


def has_ended(pod: Pod) -> bool:
    """Return whether a pod's outcome is settled.

    Once its deletion is asked for, nothing that its containers do can change that. The outcome of a
    withdrawn pod is open until a replica has taken its Job, or the pod is released.
    """
    return (pod.finished or pod.terminating) and not pod.withdrawn


def outcome_of(pod: Pod, may_read: bool, stuck: PodOutcome | None = None) -> PodOutcome:
    """Return the outcome of a pod that has ended.

    Give the first state in which it had ended, or the last that was seen before it vanished.
    """
    if pod.withdrawn:
        message = "Its Job was being delegated, and was then resumed here with new pods or deleted."
        return replace(about(pod, DELETED), reason="Withdrawn", message=message)
    pod = pod.as_exited() if pod.terminating else pod
    if pod.finished == pod.terminating:  # with both, which came first is unknown
        return replace(end_not_seen(pod, pod.uid), node=pod.node or None)
    if pod.phase == "Succeeded" and not pod.trouble:
        return replace(about(pod, SUCCEEDED), exit_code=0)
    if pod.finished:
        return troubled(pod, FAILED, pod.trouble or Trouble("Error"), may_read)
    if stuck and not pod.trouble:
        message = f"{stuck.reason}: {stuck.message}"
        return replace(
            stuck, outcome=DELETED, time=timestamp(), reason="DeletedWhileStuck", message=message
        )
    cause = pod.trouble or Trouble("Deleted", "The pod was deleted before it finished.")
    return replace(about(pod, DELETED), reason=cause.reason, message=cause.message)


def troubled(pod: Pod, outcome: str, trouble: Trouble, may_read: bool) -> PodOutcome:
    """Return an outcome that describes a trouble.

    `may_read` says whether what the container wrote may be shown.
    """
    if not may_read:
        no_logs = "logs are collected only for podyard's pods and those that match monitor.selector"
    elif not trouble.container:
        no_logs = "no container is at fault" if outcome == STUCK else "no container was started"
    elif outcome == STUCK and trouble.exit_code is None and trouble.reason != OOM_KILLED:
        no_logs = "the container has not started"
    else:
        no_logs = None
    return replace(
        about(pod, outcome),
        exit_code=trouble.exit_code,
        reason=trouble.reason,
        message=f"{trouble.message} {trouble.last_words if may_read else ''}".strip(),
        container=trouble.container or None,
        logs_error=no_logs,
    )


def end_not_seen(pod: HasName, uid: str) -> PodOutcome:
    """Return the outcome of a pod that was deleted with no record of how it ended."""
    message = "The pod was deleted, and there is no record of whether it finished first."
    return PodOutcome(DELETED, pod.namespace, pod.name, uid, reason=END_NOT_SEEN, message=message)


def about(pod: Pod, outcome: str) -> PodOutcome:
    """Return an outcome that names the pod and has no details."""
    return PodOutcome(outcome, pod.namespace, pod.name, pod.uid, node=pod.node or None)
