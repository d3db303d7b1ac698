"""Decodes namespaces, whose labels pod affinity reads."""

import msgspec

from podyard.model.decoding import decode
from podyard.model.meta import Labels, Metadata, Value, Wire

NAME_LABEL = "kubernetes.io/metadata.name"  # the API server puts it on every namespace


class Namespace(Value, frozen=True):
    """A namespace and its labels."""

    uid: str
    name: str
    version: int
    labels: Labels


class _Manifest(Wire, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


def decode_namespace(json: bytes | msgspec.Raw) -> Namespace:
    """Decode a Namespace from the API's JSON."""
    metadata = decode(json, _Manifest).metadata
    labels = {**metadata.labels, NAME_LABEL: metadata.name}
    return Namespace(metadata.uid, metadata.name, metadata.version, labels)
