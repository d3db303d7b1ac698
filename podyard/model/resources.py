"""Knows the names of the resources that a pod can request."""

from podyard.text import suggest

NATIVE = ("cpu", "memory", "ephemeral-storage")

_GPU_CLASS = "deviceclass.resource.kubernetes.io/gpu."  # as in gpu.nvidia.com and gpu.amd.com


def is_resource(name: str) -> bool:
    """Return whether a container may request it. `pods` is counted, but never requested."""
    return "/" in name or name in NATIVE or name.startswith("hugepages-")


def is_gpu(name: str) -> bool:
    """Return whether the resource is some maker's whole GPUs, from a device plug-in or a class."""
    return name.endswith("/gpu") or (name.startswith(_GPU_CLASS) and not name.endswith("-milli"))


def is_bytes(name: str) -> bool:
    """Return whether the resource is measured in bytes."""
    return name.startswith(("memory", "ephemeral-storage", "hugepages-"))


def no_such_resource(name: str, *also_known: str) -> str:
    """Return the message for an unknown resource, with the name that may have been meant."""
    if name.lower().startswith("gpu"):  # by its letters, the nearest would be cpu
        hint = "; write nvidia.com/gpu"
    else:
        near = suggest(name, (*NATIVE, *also_known))
        hint = near or "; a device has a name like nvidia.com/gpu"
    return f"there is no resource named {name[:80]}{hint}"
