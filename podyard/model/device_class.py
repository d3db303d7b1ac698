"""Decodes the DeviceClasses of dynamic resource allocation (DRA)."""

import msgspec

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Value, Wire

# A pod may ask for the devices of any class by this prefix and the class's name.
IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"


class DeviceClass(Value, frozen=True):
    """A DeviceClass, which may back an extended resource."""

    uid: str
    name: str
    version: int
    resource: str  # its extendedResourceName, if it has one


class _Spec(Wire, frozen=True):
    extended_resource_name: str = ""


class _Manifest(Wire, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _Spec = _Spec()


def decode_device_class(json: bytes | msgspec.Raw) -> DeviceClass:
    """Decode a DeviceClass from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, resource = manifest.metadata, manifest.spec.extended_resource_name
    return DeviceClass(metadata.uid, metadata.name, metadata.version, resource)
