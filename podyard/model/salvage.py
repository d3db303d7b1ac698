"""Reads what it can of an object that does not decode, and makes that safe to act on."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from podyard.model.budget import DisruptionBudget
from podyard.model.constraints import Taint
from podyard.model.decoding import normalized
from podyard.model.job import Job
from podyard.model.namespace import Namespace
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.storage_drivers import Attachment, CsiDriver, CsiNode

T = TypeVar("T")

_UNREADABLE = Taint("podyard/unreadable", effect="NoSchedule")
_DROPPED = object()


def salvage(decode: Callable[[bytes], T], json: bytes | msgspec.Raw) -> tuple[T | None, str | None]:
    """Return a safe substitute for the object, and the first field that had to be left out.

    The substitute is None where the safe course is to act as if the object did not exist.
    """
    lost: list[str] = []

    def readable(value: Any, path: str, embed: Callable[[Any], Any]) -> Any:
        """Return what decodes of a value. `embed` makes an object that holds only that value."""
        if accepts(embed(value)):
            return value
        if isinstance(value, dict) and accepts(embed({})):
            fields = {
                key: readable(item, f"{path}.{key[:80]}", lambda v, k=key: embed({k: v}))  # type: ignore[misc]
                for key, item in value.items()
            }
            return {key: item for key, item in fields.items() if item is not _DROPPED}
        if isinstance(value, list) and accepts(embed([])):
            items = (readable(item, path, lambda v: embed([v])) for item in value)
            return [item for item in items if item is not _DROPPED]
        lost.append(path.removeprefix("."))
        return _DROPPED

    def accepts(body: Any) -> bool:
        return attempt({"metadata": {}} | body) is not None

    def attempt(body: Any) -> T | None:
        try:
            return decode(msgspec.json.encode(body))
        except Exception:  # even a fault in a decoder must stay with the one object
            return None

    item = attempt(readable(normalized(json), "", lambda body: body))
    return (_made_safe(item, lost[0]), lost[0]) if lost else (item, None)


def _made_safe(item: Any, field: str) -> Any:
    match item:
        case Pod():
            return replace(item, shape=replace(item.shape, unreadable=field))
        case Node():  # the taint says why, and having no `pods` stops pods that tolerate it
            allocatable = item.allocatable | {"pods": 0}
            return replace(item, taints=(_UNREADABLE, *item.taints), allocatable=allocatable)
        case DisruptionBudget():
            return replace(item, allowed=0)
        case CsiNode():
            return replace(item, limits=dict.fromkeys(item.drivers, 0))
        case CsiDriver():
            return replace(item, required_on_node=True)
        case Attachment() | Job() | Namespace():
            return item
    return None  # the pods that need such an object wait for it
