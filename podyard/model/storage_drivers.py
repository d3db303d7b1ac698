"""Decodes the objects of storage.k8s.io, which say what provisioners and CSI drivers can do."""

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Value, Wire
from podyard.model.quantity import Quantity, to_capacity
from podyard.model.selectors import LabelSelector, NodeSelectorTerm, Requirement
from podyard.model.storage_migration import Terms

_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
_DEFAULT_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class _Manifest(Wire, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def identity(self) -> tuple[str, str, int]:
        return self.metadata.uid, self.metadata.name, self.metadata.version


class _Object(Value, frozen=True):
    uid: str
    name: str
    version: int


class _Topology(Wire, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()  # with no operator


class _ClassManifest(_Manifest, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class StorageClass(_Object, frozen=True):
    """A StorageClass."""

    provisioner: str
    waits_for_consumer: bool
    topologies: Terms | None  # None if it provisions anywhere
    is_default: bool = False

    @property
    def provisions(self) -> bool:
        """Return whether it can make new volumes."""
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


def decode_class(json: bytes | msgspec.Raw) -> StorageClass:
    """Decode a StorageClass from the API's JSON."""
    manifest = decode(json, _ClassManifest)
    terms = tuple(
        NodeSelectorTerm(
            tuple(Requirement(r.key, "In", r.values) for r in t.match_label_expressions)
        )
        for t in manifest.allowed_topologies
    )
    waits = manifest.volume_binding_mode == "WaitForFirstConsumer"
    default = any(manifest.metadata.annotations.get(key) == "true" for key in _DEFAULT_MARKS)
    return StorageClass(*manifest.identity, manifest.provisioner, waits, terms or None, default)


class _DriverSpec(Wire, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class _DriverManifest(_Manifest, frozen=True):
    spec: _DriverSpec = _DriverSpec()


class CsiDriver(_Object, frozen=True):
    """A CSIDriver."""

    reports_capacity: bool
    required_on_node: bool = False  # its volumes need a node whose CSINode lists it


def decode_driver(json: bytes | msgspec.Raw) -> CsiDriver:
    """Decode a CSIDriver from the API's JSON."""
    manifest = decode(json, _DriverManifest)
    spec = manifest.spec
    required = spec.prevent_pod_scheduling_if_missing
    return CsiDriver(*manifest.identity, spec.storage_capacity, required)


class _CapacityManifest(_Manifest, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class StorageCapacity(_Object, frozen=True):
    """A CSIStorageCapacity."""

    namespace: str
    storage_class: str
    nodes: LabelSelector | None  # None if no node can reach it
    largest: int  # the largest volume that it can make


def decode_capacity(json: bytes | msgspec.Raw) -> StorageCapacity:
    """Decode a CSIStorageCapacity from the API's JSON."""
    manifest = decode(json, _CapacityManifest)
    largest = manifest.maximum_volume_size
    return StorageCapacity(
        *manifest.identity,
        manifest.metadata.namespace,
        manifest.storage_class_name,
        manifest.node_topology,
        to_capacity("storage", (manifest.capacity or 0) if largest is None else largest),
    )


class _Allocatable(Wire, frozen=True):
    count: int | None = None


class _NodeDriver(Wire, frozen=True):
    name: str = ""
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class _CsiNodeManifest(_Manifest, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()


class CsiNode(_Object, frozen=True):
    """A CSINode, which has the name of its node."""

    limits: dict[str, int]  # how many disks each driver can attach
    migrated: frozenset[str]  # the in-tree plugins whose work CSI drivers do there
    drivers: frozenset[str] = frozenset()


def decode_csi_node(json: bytes | msgspec.Raw) -> CsiNode:
    """Decode a CSINode from the API's JSON."""
    manifest = decode(json, _CsiNodeManifest)
    counts = {driver.name: driver.allocatable.count for driver in manifest.spec.drivers or ()}
    limits = {driver: count for driver, count in counts.items() if count is not None}
    migrated = manifest.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",")
    return CsiNode(*manifest.identity, limits, frozenset(filter(None, migrated)), frozenset(counts))


class _AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class _AttachmentManifest(_Manifest, frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()


class Attachment(_Object, frozen=True):
    """A VolumeAttachment. It outlasts the pod that it was made for, until the disk is detached."""

    driver: str
    node: str
    volume: str


def decode_attachment(json: bytes | msgspec.Raw) -> Attachment:
    """Decode a VolumeAttachment from the API's JSON."""
    manifest = decode(json, _AttachmentManifest)
    spec = manifest.spec
    volume = spec.source.persistent_volume_name
    return Attachment(*manifest.identity, spec.attacher, spec.node_name, volume)
