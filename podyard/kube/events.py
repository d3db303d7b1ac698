"""Writes the events on pods that `kubectl describe` shows."""

import secrets
from datetime import UTC, datetime
from typing import Literal

from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.text import timestamp

Severity = Literal["Normal", "Warning"]

MAX_MESSAGE = 1024


class PodEvent(Value, frozen=True):
    """An event that is to be written."""

    pod: Target
    severity: Severity
    reason: str
    message: str
    time: str
    suffix: str  # of its name; fixed now, so that writing it twice leaves one

    @classmethod
    def now(cls, pod: Pod, severity: Severity, reason: str, message: str) -> "PodEvent":
        """Return an event that is dated now."""
        short = message[:MAX_MESSAGE]
        return cls(Target.of(pod), severity, reason, short, timestamp(), secrets.token_hex(8))

    @property
    def age(self) -> float:
        """Return the seconds since the event happened."""
        return (datetime.now(UTC) - datetime.fromisoformat(self.time)).total_seconds()


async def record(
    api: Api, event: PodEvent, component: str, api_version: str = "v1", kind: str = "Pod"
) -> None:
    """Write an event on a pod, or on an object of another kind. Writing it twice leaves one."""
    pod = event.pod
    body = {
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{event.suffix}"},
        "involvedObject": {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
        "type": event.severity,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": component},
        "reportingComponent": component,
        "firstTimestamp": event.time,
        "lastTimestamp": event.time,
        "count": 1,
    }
    try:
        await api.call("POST", f"/api/v1/namespaces/{pod.namespace}/events", body, tries=3)
    except ApiError as error:
        # It is there already, or its namespace is going or gone.
        if not error.outdated and "being terminated" not in str(error):
            raise
