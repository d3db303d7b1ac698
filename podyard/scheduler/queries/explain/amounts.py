"""Amounts of resources, as a person would write them."""

from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes
from podyard.text import counted

_MIB = 2**20


def rounded_down(resource: str, amount: int) -> int:
    """To a figure that a person would write."""
    step = _MIB if is_bytes(resource) and amount > _MIB else 1
    return max(amount - amount % step, 0)


def figure(resource: str, amount: int) -> str:
    """Exact, and still a quantity that a manifest would take."""
    if resource == "cpu" and amount > 1000:
        return f"{amount // 1000}.{amount % 1000:03}".rstrip("0").rstrip(".")
    return show_amount(resource, amount)


def in_words(resource: str, amount: int) -> str:
    if resource.endswith("/gpu"):
        return counted(amount, "GPU")
    if resource == "pods":
        return f"room for {counted(amount, 'pod')}"
    if resource == "cpu":
        return f"{figure(resource, amount)} CPU{'s' if amount > 1000 else ''}"
    return f"{show_amount(resource, amount)} of {resource}"
