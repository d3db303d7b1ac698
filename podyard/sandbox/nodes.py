"""Describes the nodes of a sandbox. They have no address, so the API server never dials one."""

from collections.abc import Mapping
from typing import Any

from podyard.sandbox import devices
from podyard.sandbox.programs import KUBERNETES_VERSION

GPU = "nvidia.com/gpu"
GPU_LABELS = {"nvidia.com/gpu.present": "true"}
ZONE = "topology.kubernetes.io/zone"
ZONES = ("zone-a", "zone-b", "zone-c")

_CPU_NODE = {"cpu": "16", "memory": "64Gi"}
_DRA_NODE = {"cpu": "32", "memory": "128Gi"}
_GPU_NODE = _DRA_NODE | {GPU: "4"}
_GPU_TAINT = {"key": GPU, "effect": "NoSchedule"}


def sandbox_nodes(cpu_nodes: int, gpu_nodes: int) -> list[dict[str, Any]]:
    """Return the manifests of so many plain nodes and so many with GPUs."""
    return [node(f"cpu-{n + 1}", n, _CPU_NODE) for n in range(cpu_nodes)] + [
        node(f"gpu-{n + 1}", n, _GPU_NODE) for n in range(gpu_nodes)
    ]


def dra_objects(count: int) -> list[dict[str, Any]]:
    """Return so many nodes whose GPUs are allocated through claims, with their slices and class."""
    names = [f"dra-{n + 1}" for n in range(count)]
    tainted = {"spec": {"taints": [_GPU_TAINT]}}
    nodes = [node(name, number, _DRA_NODE) | tainted for number, name in enumerate(names)]
    return [*nodes, *map(devices.resource_slice, names), devices.device_class()] if count else []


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
        "spec": {"taints": [_GPU_TAINT] if GPU in size else []},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}.0-simulated"},
        },
    }
