"""Decodes DeviceClasses, and the rules that taint devices."""

from typing import Any

import msgspec

from podyard.model.constraints import Taint
from podyard.model.decoding import decode
from podyard.model.devices.requests import Selector
from podyard.model.meta import Metadata, Value, Wire

# A pod may ask for the devices of any class by this prefix and the class's name.
IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"


class DeviceClass(Value, frozen=True):
    """A DeviceClass, which may back an extended resource."""

    uid: str
    name: str
    version: int
    extended_resource: str = ""
    selectors: tuple[str, ...] = ()  # in CEL
    config: tuple[dict[str, Any], ...] = ()
    created: float = 0.0

    @property
    def resource(self) -> str:
        """Return the name of the resource by which a container can ask for its devices."""
        return self.extended_resource or IMPLICIT_PREFIX + self.name


class TaintSelector(Wire, frozen=True):
    """The devices that a rule taints. An empty field matches any."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""  # this and the next are gone since Kubernetes 1.35
    selectors: tuple[Selector, ...] = ()


class DeviceTaintRule(Value, frozen=True):
    """A DeviceTaintRule. With no selector it taints nothing."""

    uid: str
    name: str
    version: int
    selector: TaintSelector | None
    taint: Taint


class _Spec(Wire, frozen=True):
    extended_resource_name: str = ""
    selectors: tuple[Selector, ...] = ()
    config: tuple[dict[str, Any], ...] = ()
    device_selector: TaintSelector | None = None
    taint: Taint = Taint()


class _Manifest(Wire, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: _Spec = _Spec()


def decode_device_class(json: bytes | msgspec.Raw) -> DeviceClass:
    """Decode a DeviceClass from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, spec = manifest.metadata, manifest.spec
    return DeviceClass(
        metadata.uid,
        metadata.name,
        metadata.version,
        spec.extended_resource_name,
        tuple(selector.cel.expression for selector in spec.selectors),
        spec.config,
        metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0,
    )


def decode_taint_rule(json: bytes | msgspec.Raw) -> DeviceTaintRule:
    """Decode a DeviceTaintRule from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, spec = manifest.metadata, manifest.spec
    return DeviceTaintRule(
        metadata.uid, metadata.name, metadata.version, spec.device_selector, spec.taint
    )
