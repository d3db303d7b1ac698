"""Writes to pods. Each write names the pod's UID and version, so a late one is refused."""

import uuid
from typing import Any

from podyard.kube.api import MERGE_PATCH, STRATEGIC_PATCH, Api
from podyard.kube.versions import exactly, version_in
from podyard.model.meta import Labels, Pairs, Value
from podyard.model.pod import Pod
from podyard.text import timestamp

RESET_ANNOTATION = "podyard/reset"
WAKE_ANNOTATION = "podyard/wake"


class Target(Value, frozen=True):
    """A reference to one pod at one version."""

    namespace: str
    name: str
    uid: str
    version: int

    @classmethod
    def of(cls, pod: Pod) -> "Target":
        """Return a reference to the pod as it is now."""
        return cls(pod.namespace, pod.name, pod.uid, pod.version)

    @property
    def path(self) -> str:
        """Return the pod's API path."""
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def precondition(self) -> dict[str, Any]:
        """Return the fields that confine a write to this pod and version."""
        return exactly(self.uid, self.version)


async def bind(api: Api, pod: Target, node: str, annotations: Pairs = ()) -> None:
    """Bind a pod to a node. It gets the annotations in the same write."""
    metadata = {"name": pod.name, **pod.precondition}
    if annotations:
        metadata["annotations"] = dict(annotations)
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"kind": "Node", "name": node},
    }
    await api.call("POST", f"{pod.path}/binding", binding)


async def set_deadline(api: Api, pod: Target, seconds: int) -> None:
    """Set a pod's activeDeadlineSeconds, which the API server never lets anyone raise."""
    patch = {"metadata": pod.precondition, "spec": {"activeDeadlineSeconds": seconds}}
    await api.call("PATCH", pod.path, patch, content_type=MERGE_PATCH)


async def delete(api: Api, pod: Target) -> None:
    """Delete a pod, unless it has changed."""
    await api.call("DELETE", pod.path, {"preconditions": pod.precondition}, tries=3)


async def annotate(
    api: Api, pod: Target, annotations: Labels, *, any_version: bool = False, tries: int = 1
) -> None:
    """Annotate a pod through its status, which needs no right to change its spec."""
    which = {"uid": pod.uid} if any_version else pod.precondition
    patch = {"metadata": {**which, "annotations": annotations}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH, tries=tries)


async def reset(api: Api, pod: Target) -> None:
    """Move the pod to a later version, which voids every Binding sent for this one."""
    await annotate(api, pod, {RESET_ANNOTATION: uuid.uuid4().hex})


async def request_retry(api: Api, pod: Target, node: str) -> None:
    """Have kube-scheduler try the pod now, and on this node first, unless that is empty."""
    metadata = {**pod.precondition, "annotations": {WAKE_ANNOTATION: uuid.uuid4().hex}}
    patch = {"metadata": metadata, "status": {"nominatedNodeName": node or None}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH)


async def mark_unscheduled(
    api: Api, pod: Target, reason: str, message: str, first: bool, tries: int = 3
) -> None:
    """Set a pod's PodScheduled condition to False. `first` also sets the time of transition."""
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    if first:
        condition["lastTransitionTime"] = timestamp()
    patch = {"metadata": pod.precondition, "status": {"conditions": [condition]}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=STRATEGIC_PATCH, tries=tries)


async def current_version(api: Api) -> int:
    """Return a version that is at least as late as every write to a pod so far."""
    return version_in(await api.call("GET", "/api/v1/pods", query={"limit": 1}))
