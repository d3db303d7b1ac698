"""Writes to pods. They name the pod's UID and version, so a late one is refused, not applied."""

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
    """One pod, at one version."""

    namespace: str
    name: str
    uid: str
    version: int

    @classmethod
    def of(cls, pod: Pod) -> "Target":
        return cls(pod.namespace, pod.name, pod.uid, pod.version)

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def precondition(self) -> dict[str, Any]:
        return exactly(self.uid, self.version)


async def bind(api: Api, pod: Target, node: str, annotations: Pairs = ()) -> None:
    """The pod gets the annotations in the same write as its node."""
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
    """The API server lets activeDeadlineSeconds be set or lowered, and never raised."""
    patch = {"metadata": pod.precondition, "spec": {"activeDeadlineSeconds": seconds}}
    await api.call("PATCH", pod.path, patch, content_type=MERGE_PATCH)


async def delete(api: Api, pod: Target) -> None:
    await api.call("DELETE", pod.path, {"preconditions": pod.precondition}, tries=3)


async def annotate(
    api: Api, pod: Target, annotations: Labels, *, any_version: bool = False, tries: int = 1
) -> None:
    """Through the status, which needs no right to change a pod's spec."""
    which = {"uid": pod.uid} if any_version else pod.precondition
    patch = {"metadata": {**which, "annotations": annotations}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH, tries=tries)


async def reset(api: Api, pod: Target) -> None:
    """Move the pod to a later version, which voids every Binding sent for this one."""
    await annotate(api, pod, {RESET_ANNOTATION: uuid.uuid4().hex})


async def wake(api: Api, pod: Target, node: str) -> None:
    """Have kube-scheduler try the pod now, and on this node first, unless that is empty."""
    metadata = {**pod.precondition, "annotations": {WAKE_ANNOTATION: uuid.uuid4().hex}}
    patch = {"metadata": metadata, "status": {"nominatedNodeName": node or None}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=MERGE_PATCH)


async def mark_unscheduled(
    api: Api, pod: Target, reason: str, message: str, first: bool, tries: int = 3
) -> None:
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    if first:
        condition["lastTransitionTime"] = timestamp()
    patch = {"metadata": pod.precondition, "status": {"conditions": [condition]}}
    await api.call("PATCH", f"{pod.path}/status", patch, content_type=STRATEGIC_PATCH, tries=tries)


async def current_version(api: Api) -> int:
    """A version that no write to any pod so far is later than."""
    return version_in(await api.call("GET", "/api/v1/pods", query={"limit": 1}))
