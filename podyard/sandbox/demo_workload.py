"""Defines the demo's work: more than the sandbox holds at once, and one pod that never fits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from podyard.sandbox.nodes import GPU, GPU_LABELS, ZONE

CPU_NODES, GPU_NODES = 6, 2
LABEL = "app"
_ON_GPU_NODES = {"nodeSelector": GPU_LABELS, "tolerations": [{"key": GPU, "operator": "Exists"}]}

URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
    "preemptionPolicy": "Never",
}


@dataclass(frozen=True)
class DemoWorkload:
    """One workload of the demo."""

    name: str
    kind: Literal["Job", "Deployment", "Pod"]
    count: int
    requests: Mapping[str, str]
    seconds: float | None  # how long each pod runs; None is for ever
    note: str = ""
    spec: Mapping[str, Any] = field(default_factory=dict)
    fits: bool = True

    def manifest(self) -> dict[str, Any]:
        """Return the manifest that creates it."""
        labels = {LABEL: self.name}
        metadata = {"name": self.name, "namespace": "default", "labels": labels}
        template = {"metadata": {"labels": labels}, "spec": self._pod_spec()}
        spec: dict[str, Any]
        if self.kind == "Job":
            version = "batch/v1"
            spec = {"parallelism": self.count, "completions": self.count, "template": template}
        elif self.kind == "Deployment":
            version = "apps/v1"
            selector = {"matchLabels": labels}
            spec = {"replicas": self.count, "selector": selector, "template": template}
        else:
            version, spec = "v1", self._pod_spec()
        return {"apiVersion": version, "kind": self.kind, "metadata": metadata, "spec": spec}

    def _pod_spec(self) -> dict[str, Any]:
        container = {
            "name": "main",
            "image": "busybox",
            "command": ["sleep", str(self.seconds or "infinity")],
            "resources": {"limits": self.requests},  # the requests default to these
        }
        return {
            "schedulerName": "podyard",
            "restartPolicy": "Always" if self.kind == "Deployment" else "Never",
            "containers": [container],
            **(_ON_GPU_NODES if GPU in self.requests else {}),
            **self.spec,
        }


WORKLOAD = (
    DemoWorkload(
        "notebook",
        "Deployment",
        3,
        {"cpu": "1", "memory": "2Gi"},
        None,
        "zone-c only",
        {"nodeSelector": {ZONE: "zone-c"}},
    ),
    DemoWorkload("align", "Job", 48, {"cpu": "4", "memory": "8Gi"}, 2),
    DemoWorkload("assemble", "Job", 3, {"cpu": "2", "memory": "48Gi"}, 3),
    DemoWorkload("train", "Job", 6, {"cpu": "8", "memory": "32Gi", GPU: "2"}, 3),
    DemoWorkload(
        "report",
        "Job",
        2,
        {"cpu": "4", "memory": "4Gi"},
        1,
        "high priority",
        {"priorityClassName": "urgent"},
    ),
    DemoWorkload("too-big", "Pod", 1, {"cpu": "8", "memory": "64Gi", GPU: "8"}, 1, fits=False),
)
