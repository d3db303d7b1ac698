"""Decodes a PriorityClass, which a PodGroup may name for all its members."""

import msgspec

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Value, Wire


class PriorityClass(Value, frozen=True):
    """A named priority."""

    uid: str
    name: str
    version: int
    value: int
    may_preempt: bool


class _Manifest(Wire, frozen=True):
    metadata: Metadata
    value: int = 0
    preemption_policy: str = ""


def decode_priority_class(json: bytes | msgspec.Raw) -> PriorityClass:
    """Decode a PriorityClass from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, may_preempt = manifest.metadata, manifest.preemption_policy != "Never"
    return PriorityClass(metadata.uid, metadata.name, metadata.version, manifest.value, may_preempt)
