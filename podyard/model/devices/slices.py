"""Decodes the ResourceSlices in which drivers publish their devices."""

import builtins
from collections.abc import Iterator

import msgspec
from msgspec import field

from podyard.model.constraints import Taint
from podyard.model.decoding import decode
from podyard.model.devices.requests import Strict, thousandths
from podyard.model.meta import Metadata, Value, Wire
from podyard.model.quantity import Quantity
from podyard.model.selectors import NodeSelector


class Attribute(Strict, frozen=True, omit_defaults=True):
    """A device's attribute, of which one field is set."""

    int: builtins.int | None = None
    bool: builtins.bool | None = None
    string: str | None = None
    version: str | None = None


class ValidRange(Strict, frozen=True):
    """The amounts that may be taken of a capacity."""

    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Strict, frozen=True):
    """How requests for a capacity are rounded up, and what one takes that does not ask."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Strict, frozen=True):
    """A capacity of a device, or a counter that several devices draw on."""

    value: Quantity
    request_policy: RequestPolicy | None = None

    def __post_init__(self) -> None:
        self.taken_by(None), self.taken_by(0), self.taken_by(self.size)  # so that all of it parses

    @property
    def size(self) -> int:
        """Return the whole, in thousandths."""
        return thousandths(self.value)

    def taken_by(self, asked: int | None) -> int | None:
        """Return how much a request for so many thousandths takes, or None if it is not allowed."""
        policy = self.request_policy
        if asked is None:
            return (
                thousandths(policy.default) if policy and policy.default is not None else self.size
            )
        if policy and policy.valid_values:
            return min(
                (v for v in map(thousandths, policy.valid_values) if v >= asked), default=None
            )
        if policy and (bounds := policy.valid_range):
            least, step = thousandths(bounds.min), thousandths(bounds.step or 0) or 1
            asked = max(least, asked + (least - asked) % step)
            return asked if bounds.max is None or asked <= thousandths(bounds.max) else None
        return asked


class Counters(Strict, frozen=True):
    """A set of counters, or what a device consumes of one."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, Capacity] = field(default_factory=dict)


class Device(Strict, frozen=True, omit_defaults=True):
    """A device. The fields that say which nodes reach it are set only if its slice's are not."""

    name: str
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)
    consumes_counters: tuple[Counters, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    unsupported: str = ""  # ours: what is wrong with a field that could not be read


class Pool(Wire, frozen=True):
    """The pool to which a slice belongs."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSlice(Value, frozen=True):
    """A ResourceSlice."""

    uid: str
    name: str
    version: int
    driver: str
    pool: Pool
    node_name: str
    node_selector: NodeSelector | None
    all_nodes: bool
    devices: tuple[Device, ...]
    shared_counters: tuple[Counters, ...]


class _Spec(Wire, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    devices: tuple[msgspec.Raw, ...] = ()
    shared_counters: tuple[Counters, ...] = ()


class _Manifest(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = _Spec()


class _Whereabouts(Wire, frozen=True):
    name: str = ""
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


def decode_slice(json: bytes | msgspec.Raw) -> ResourceSlice:
    """Decode a ResourceSlice from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, spec = manifest.metadata, manifest.spec
    return ResourceSlice(
        metadata.uid,
        metadata.name,
        metadata.version,
        spec.driver,
        spec.pool,
        spec.node_name,
        spec.node_selector,
        spec.all_nodes,
        tuple(_devices(spec)),
        spec.shared_counters,
    )


def _devices(spec: _Spec) -> Iterator[Device]:
    for json in spec.devices:
        try:
            yield decode(json, Device)
        except ValueError as error:
            known = msgspec.structs.asdict(decode(json, _Whereabouts))
            yield Device(**known, unsupported=str(error).replace("`$.", "`")[:200])
