"""What is on the cluster when a scheduler is launched. Every contender gets the same manifests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from podyard.sandbox import devices
from podyard.sandbox.cluster import Manifest
from podyard.sandbox.nodes import ZONE, node

SCHEDULER_NAME = "podyard"
PODS_PER_NODE = 16
APPS = 10
DEVICES_PER_NODE = 8

_NODE = {"cpu": str(PODS_PER_NODE), "memory": "64Gi"}
_POD = {"cpu": "1", "memory": "2Gi"}


@dataclass(frozen=True)
class Workload:
    nodes: list[Manifest]
    pods: list[Manifest]
    all_fit: bool = True
    devices: Sequence[Manifest] = ()  # the objects of dynamic resource allocation


def plain(nodes: int, pods: int = 0) -> Workload:
    """Equal nodes and equal pods. CPU is what runs out."""
    return Workload(_nodes(nodes), [pod(f"pod-{n:05}", _POD) for n in range(pods)])


def spread(nodes: int, pods: int) -> Workload:
    """Ten apps, each held to a skew of 1 over three zones."""

    def rule(selector: Manifest) -> Manifest:
        hard = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [{**hard, "labelSelector": selector}]}

    return _apps(nodes, pods, rule)


def anti_affine(nodes: int, pods: int) -> Workload:
    """Ten apps, each with at most one pod on a node."""

    def rule(selector: Manifest) -> Manifest:
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        return {"affinity": {"podAntiAffinity": required}}

    return _apps(nodes, pods, rule)


def with_devices(nodes: int, pods: int) -> Workload:
    """Nodes with 8 devices, and pods that each claim one from a template."""
    request = {"name": "gpu", "exactly": {"deviceClassName": devices.DRIVER}}
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "gpu", "namespace": "default"},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }
    slices = (devices.resource_slice(node_name(n), DEVICES_PER_NODE) for n in range(nodes))
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    waiting = [pod(f"pod-{n:05}", _POD, resourceClaims=claims) for n in range(pods)]
    return Workload(_nodes(nodes), waiting, devices=[devices.device_class(), template, *slices])


def too_large(nodes: int, pods: int) -> Workload:
    """Each pod asks for more CPU than a node has. No two ask the same, so none can be grouped."""
    asks = (f"{PODS_PER_NODE * 1000 + 1 + n}m" for n in range(pods))
    waiting = [pod(f"large-{n:05}", {**_POD, "cpu": cpu}) for n, cpu in enumerate(asks)]
    return Workload(_nodes(nodes), waiting, all_fit=False)


def small_pod(number: int) -> Manifest:
    """For adding to a running cluster, which a great many of them will not fill."""
    return pod(f"new-{number:06}", {"cpu": "100m", "memory": "128Mi"})


def pod(name: str, requests: dict[str, str], **spec: object) -> dict:
    container = {"name": "main", "image": "busybox", "resources": {"requests": requests}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }


def node_name(number: int) -> str:
    return f"node-{number:05}"


def _nodes(count: int) -> list[Manifest]:
    return [node(node_name(n), n, _NODE) for n in range(count)]


def _apps(nodes: int, pods: int, rule: Callable[[Manifest], Manifest]) -> Workload:
    def member(number: int) -> Manifest:
        labels = {"app": f"app-{number % APPS}"}
        manifest = pod(f"pod-{number:05}", _POD, **rule({"matchLabels": labels}))
        manifest["metadata"]["labels"] = labels
        return manifest

    return Workload(_nodes(nodes), [member(n) for n in range(pods)])
