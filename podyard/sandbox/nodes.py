"""Describes the nodes of a sandbox. They have no address, so the API server never dials one."""

from collections.abc import Mapping
from typing import Any

from podyard.sandbox.programs import KUBERNETES_VERSION

GPU = "nvidia.com/gpu"
GPU_LABELS = {"nvidia.com/gpu.present": "true"}
ZONE = "topology.kubernetes.io/zone"
ZONES = ("zone-a", "zone-b", "zone-c")

_CPU_NODE = {"cpu": "16", "memory": "64Gi"}
_GPU_NODE = {"cpu": "32", "memory": "128Gi", GPU: "4"}


def sandbox_nodes(cpu_nodes: int, gpu_nodes: int) -> list[dict[str, Any]]:
    """Return the manifests of so many plain nodes and so many with GPUs."""
    return [node(f"cpu-{n + 1}", n, _CPU_NODE) for n in range(cpu_nodes)] + [
        node(f"gpu-{n + 1}", n, _GPU_NODE) for n in range(gpu_nodes)
    ]


def node(name: str, number: int, size: Mapping[str, str]) -> dict[str, Any]:
    """Return a node's manifest.

    `number` picks the zone, and GPUs bring a taint, as on most clouds.
    """
    capacity = {"pods": "110", "ephemeral-storage": "500Gi", **size}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        ZONE: ZONES[number % len(ZONES)],
        **(GPU_LABELS if GPU in size else {}),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}] if GPU in size else []},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}.0-simulated"},
        },
    }
