"""Describes how an evicted pod is kept out of its Job's count of failures.

The Job controller counts the end of a pod only if the pod has its tracking finalizer, and removes
that itself from the pods of a Job that is suspended or scaled down. podyard does the same to a
victim, and in the same write leaves a record from which any leader can finish the eviction.
"""

import msgspec

from podyard.model.meta import Labels, Wire

TRACKING = "batch.kubernetes.io/job-tracking"
REQUEUED = "podyard/requeued"


class RequeueRecord(Wire, frozen=True, omit_defaults=True):
    """The value of the annotation on a victim."""

    event: str  # ends the name of the event on the Job, so that writing it twice leaves one
    message: str
    gang_up_to: float | None = None  # the members of its gang that were created by then go too
    pod: str = ""  # the UID, so that a copy of the pod's manifest does not carry the record on


def record_in(annotations: Labels, uid: str) -> RequeueRecord | None:
    """Return the record on the pod with these annotations and this UID, if it has one."""
    try:
        record = msgspec.json.decode(annotations[REQUEUED], type=RequeueRecord)
    except (KeyError, ValueError, RecursionError):
        return None
    return record if record.pod == uid else None
