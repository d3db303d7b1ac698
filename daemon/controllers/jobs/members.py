"""Reads what a pod is to its job: its rank, its role and its state."""

from msgspec.structs import asdict

from podyard.model.job_status import CANCELLED, HELD, RUNNING, WAITING, FirstFailure, Member
from podyard.model.outcome import FAILED, SUCCEEDED, troubled
from podyard.model.pod import Pod
from podyard.model.trouble import Trouble
from podyard.text import timestamp

EVICTED = "evicted"

_RANKS = (
    "jobset.sigs.k8s.io/job-global-index",  # used only where a Job has no index of its own
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
    "batch.kubernetes.io/job-completion-index",
)
_ROLES = (
    "spark-role",
    "ray.io/node-type",
    "volcano.sh/task-spec",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "podyard/role",
)


def state_of(pod: Pod) -> str:
    """Return the pod's state. Once its deletion is asked for, its phase no longer counts."""
    if pod.terminating:
        return EVICTED if pod.trouble else CANCELLED
    if pod.finished:
        return SUCCEEDED if pod.phase == "Succeeded" and not pod.trouble else FAILED
    return RUNNING if pod.node else HELD if pod.workload.hold else WAITING


def rank_of(pod: Pod) -> int | None:
    """Return the index that the pod's controller gave it, if it gave one."""
    text = _label(pod, _RANKS)
    return int(text) if text and text.isdecimal() else None


def member(pod: Pod, state: str | None = None) -> Member:
    """Return the pod as a member of its job."""
    trouble = pod.trouble
    return Member(
        name=pod.name,
        uid=pod.uid,
        rank=rank_of(pod),
        role=_label(pod, _ROLES),
        state=state or state_of(pod),
        node=pod.node or None,
        started=timestamp(pod.started) if pod.started else None,
        ended=timestamp(pod.ended) if pod.ended else None,
        reason=trouble.reason if trouble and pod.phase != "Pending" else None,
        exit_code=trouble.exit_code if trouble else None,
    )


def failure(pod: Pod, at: float) -> FirstFailure:
    """Return how the pod failed, with nothing that its containers wrote."""
    outcome = asdict(troubled(pod, FAILED, pod.trouble or Trouble("Error"), may_read=False))
    outcome |= {"time": timestamp(at), "logs_error": None}
    return FirstFailure(**outcome, rank=rank_of(pod), role=_label(pod, _ROLES))


def _label(pod: Pod, keys: tuple[str, ...]) -> str | None:
    """Return the value of the last of these labels that the pod has."""
    return next((pod.labels[key] for key in reversed(keys) if key in pod.labels), None)
