"""Names the version of an object in a write, and reads one from a reply."""

from typing import Any

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Wire


class _Reply(Wire, frozen=True):
    metadata: Metadata


def exactly(uid: str, version: int) -> dict[str, Any]:
    """Return metadata or preconditions that have a write to any other object or version refused."""
    return {"uid": uid, "resourceVersion": str(version)}


def version_in(reply: bytes) -> int:
    """Return the resource version of the object or list in a reply."""
    return decode(reply, _Reply).metadata.version
