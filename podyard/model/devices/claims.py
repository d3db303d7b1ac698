"""Decodes ResourceClaims, with the devices that they are allocated, and their templates."""

from typing import Any, NamedTuple

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.devices.requests import Capacities, ClaimSpec, capacities, decode_spec
from podyard.model.meta import Condition, Metadata, Owner, Value, Wire
from podyard.model.quantity import Quantity
from podyard.model.selectors import NodeSelector

FINALIZER = "resource.kubernetes.io/delete-protection"
INTENT = "podyard/allocating"  # an annotation
MAX_CONSUMERS, MAX_DEVICES = 256, 32  # of one claim

ClaimKey = tuple[str, str]  # namespace and name
_NO_SPEC = msgspec.Raw(b"{}")


class DeviceId(NamedTuple):
    """What identifies a device in the whole cluster."""

    driver: str
    pool: str
    name: str


class Use(Value, frozen=True, omit_defaults=True):
    """One device that is given to one request."""

    request: str
    device: DeviceId
    share: Capacities | None = None  # what it consumes, unless it has the device to itself
    admin_access: bool = False


class DeviceAllocation(Value, frozen=True):
    """The devices of a claim, and the nodes from which all of them can be reached."""

    uses: tuple[Use, ...]
    node_selector: NodeSelector | None = None  # None for every node


class Intent(Value, frozen=True):
    """The allocation that a scheduler has announced on a claim, before it writes it."""

    scheduler: str
    pod: str  # its UID
    uses: tuple[Use, ...]


class Consumer(Wire, frozen=True, omit_defaults=True):
    """An entry of `status.reservedFor`."""

    resource: str
    name: str
    uid: str
    api_group: str = ""


class ResourceClaim(Value, frozen=True):
    """A ResourceClaim."""

    uid: str
    namespace: str
    name: str
    version: int
    spec: ClaimSpec
    config: tuple[dict[str, Any], ...] = ()
    owner: Owner | None = None
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    intent: Intent | None = None
    allocation: DeviceAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    awaited: tuple[str, ...] = ()  # the binding conditions that are not true yet
    failed: tuple[str, ...] = ()  # the binding failure conditions that are true

    @property
    def key(self) -> ClaimKey:
        """Return the namespace and name."""
        return self.namespace, self.name

    @property
    def protected(self) -> bool:
        """Return whether it has the finalizer, without which no controller frees its devices."""
        return FINALIZER in self.finalizers

    @property
    def written(self) -> tuple[Use, ...]:
        """Return the devices that it has, or that a write which may still land would give it."""
        if self.allocation:
            return self.allocation.uses
        return self.intent.uses if self.intent and self.protected and not self.terminating else ()


class ClaimTemplate(Value, frozen=True):
    """A ResourceClaimTemplate."""

    uid: str
    namespace: str
    name: str
    version: int
    spec: ClaimSpec


class _Result(Wire, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = field(default_factory=dict)
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()  # in an entry of `status.devices`

    @property
    def device_id(self) -> DeviceId:
        return DeviceId(self.driver, self.pool, self.device)


class _Results(Wire, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Status(Wire, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[_Result, ...] = ()


class _Metadata(Metadata, frozen=True):
    finalizers: tuple[str, ...] = ()


class _Claim(Wire, frozen=True):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: msgspec.Raw = _NO_SPEC
    status: _Status = _Status()


class _Template(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Claim = field(default_factory=_Claim)


def decode_claim(json: bytes | msgspec.Raw) -> ResourceClaim:
    """Decode a ResourceClaim from the API's JSON."""
    manifest = decode(json, _Claim)
    metadata, status = manifest.metadata, manifest.status
    results = status.allocation.devices.results if status.allocation else ()
    true = {
        (device.device_id, condition.type)
        for device in status.devices
        for condition in device.conditions
        if condition.status == "True"
    }
    return ResourceClaim(
        metadata.uid,
        metadata.namespace,
        metadata.name,
        metadata.version,
        *decode_spec(bytes(manifest.spec)),
        owner=metadata.controller,
        terminating=metadata.deletion_timestamp is not None,
        finalizers=metadata.finalizers,
        intent=_intent(metadata.annotations.get(INTENT)),
        allocation=DeviceAllocation(tuple(map(_use, results)), status.allocation.node_selector)
        if status.allocation
        else None,
        reserved_for=status.reserved_for,
        awaited=tuple(
            c for r in results for c in r.binding_conditions if (r.device_id, c) not in true
        ),
        failed=tuple(
            c for r in results for c in r.binding_failure_conditions if (r.device_id, c) in true
        ),
    )


def decode_template(json: bytes | msgspec.Raw) -> ClaimTemplate:
    """Decode a ResourceClaimTemplate from the API's JSON."""
    manifest = decode(json, _Template)
    metadata, (spec, _) = manifest.metadata, decode_spec(bytes(manifest.spec.spec))
    return ClaimTemplate(metadata.uid, metadata.namespace, metadata.name, metadata.version, spec)


def _use(result: _Result) -> Use:
    share = capacities(result.consumed_capacity) if result.share_id else None
    return Use(result.request, result.device_id, share, result.admin_access)


def _intent(text: str | None) -> Intent | None:
    try:
        return msgspec.json.decode(text, type=Intent) if text else None
    except (ValueError, RecursionError):  # a claim's owner can write anything there
        return None
