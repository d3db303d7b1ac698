"""Describes what a DRA driver would publish for a sandbox's nodes."""

from typing import Any

DRIVER = "gpu.example.com"  # and the name of its DeviceClass
RESOURCE = "example.com/gpu"
# The parts of dynamic resource allocation that Kubernetes has on by itself from 1.36.
DEVICE_FLAGS = (
    "--feature-gates=DRAExtendedResource=true,DRAPartitionableDevices=true,DRADeviceTaints=true,"
    "DRAConsumableCapacity=true,DRADeviceBindingConditions=true",
)
DEVICE_API_FLAGS = (*DEVICE_FLAGS, "--runtime-config=resource.k8s.io/v1alpha3=true")  # taint rules

_API_VERSION = "resource.k8s.io/v1"
_GPUS = (("large", "80Gi"), ("large", "80Gi"), ("small", "40Gi"), ("small", "40Gi"))


def device_class() -> dict[str, Any]:
    """Return the class of all the driver's devices, which also backs an extended resource."""
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    spec = {"selectors": [selector], "extendedResourceName": RESOURCE}
    return _manifest("DeviceClass", DRIVER, spec)


def resource_slice(node: str, count: int = len(_GPUS)) -> dict[str, Any]:
    """Return a node's GPUs, of which each pair is one model on one NUMA node."""
    devices = []
    for number in range(count):
        model, memory = _GPUS[number % len(_GPUS)]
        attributes = {"model": {"string": model}, "numa": {"int": number // 2}}
        capacity = {"memory": {"value": memory}}
        devices.append({"name": f"gpu-{number}", "attributes": attributes, "capacity": capacity})
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return _manifest("ResourceSlice", f"{node}-{DRIVER}", spec)


def _manifest(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
