"""Amounts of resources, as a person would write them."""

from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes, is_gpu
from podyard.text import counted

_MIB = 2**20


def rounded_down(resource: str, amount: int) -> int:
    """Round the amount down to one that a person would write: whole MiB, and not below 0."""
    step = _MIB if is_bytes(resource) and amount > _MIB else 1
    return max(amount - amount % step, 0)


def figure(resource: str, amount: int) -> str:
    """Return the exact amount, as a quantity that a manifest would take."""
    if resource == "cpu" and amount > 1000:
        return f"{amount // 1000}.{amount % 1000:03}".rstrip("0").rstrip(".")
    return show_amount(resource, amount)


def plural(resource: str) -> str:
    """Return what people call the resource, such as `GPUs` or `memory`."""
    return "GPUs" if is_gpu(resource) else "CPUs" if resource == "cpu" else resource


def in_words(resource: str, amount: int) -> str:
    """Return the amount with its resource, such as `2 GPUs` or `8Gi of memory`."""
    if is_gpu(resource):
        return counted(amount, "GPU")
    if resource == "pods":
        return f"room for {counted(amount, 'pod')}"
    if resource == "cpu":
        return f"{figure(resource, amount)} CPU{'s' if amount > 1000 else ''}"
    return f"{show_amount(resource, amount)} of {resource}"
