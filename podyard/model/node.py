"""Decodes the parts of a node that we act on, so that a heartbeat changes only the version."""

from functools import lru_cache

import msgspec
from msgspec import field

from podyard.model import kept
from podyard.model.constraints import Taint
from podyard.model.decoding import decode
from podyard.model.maintenance import MAINTENANCE, Window, closures
from podyard.model.meta import Condition, Labels, Metadata, Value, Wire
from podyard.model.quantity import Quantity, to_capacity

SMALLEST_IMAGE = 23 * 2**20  # a smaller one is pulled too quickly to matter

_LARGEST_IMAGE = 2**50
_NO_ANNOTATIONS: Labels = {}
_GPU = "nvidia.com/gpu"
_GPU_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


class Image(Wire, frozen=True):
    """A container image that a node holds."""

    names: tuple[str, ...] | None = ()
    size_bytes: int = 0


class NodeSpec(Wire, frozen=True):
    """The parts of a Node's spec that we read."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Wire, frozen=True):
    """The parts of a Node's status that we read."""

    allocatable: dict[str, Quantity] = field(default_factory=dict)
    capacity: dict[str, Quantity] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    images: tuple[Image, ...] = ()
    declared_features: frozenset[str] = frozenset()


class NodeManifest(Wire, frozen=True):
    """A Node as the API spells it."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)


class RemoteDevices(Value, frozen=True):
    """Some devices that a node reaches, and that other nodes may reach too."""

    key: tuple[str, str, int]  # their driver, their pool, and which part of it they are
    resource: str
    amount: int


class Node(Value, frozen=True):
    """A node, with its allocatable resources as integer amounts."""

    uid: str
    name: str
    version: int
    labels: Labels
    allocatable: dict[str, int]
    taints: tuple[Taint, ...]
    cordoned: bool
    ready: bool  # for reports only: placement goes by taints, as kube-scheduler's does
    images: tuple[Image, ...] = ()
    annotations: Labels = field(default_factory=lambda: _NO_ANNOTATIONS)  # those that plug-ins read
    declared_features: frozenset[str] = frozenset()
    # The capacity of each device that is out of service in part or in whole. The kubelet reports
    # a capacity of 0 while it waits for a device plug-in to come back.
    ailing_devices: tuple[tuple[str, int], ...] = ()
    maintenance: tuple[Window, ...] = ()  # in order and apart; past ones too
    maintenance_flaw: str = ""  # why its annotation cannot be read, which closes the node
    # The part of `allocatable` that the scheduler has added for the devices of ResourceSlices.
    devices: tuple[tuple[str, int], ...] = ()
    remote_devices: tuple[RemoteDevices, ...] = ()  # the part of that which is not its own
    # Until devices are counted, the resources that its own would be, to judge by their drivers.
    uncounted: frozenset[str] = frozenset()

    def reported(self, resource: str) -> int:
        """Return how much of the resource the kubelet itself offers."""
        return self.allocatable.get(resource, 0) - dict(self.devices).get(resource, 0)

    def same_as(self, other: "Node") -> bool:
        """Return whether the two are equal in all that the node table holds."""
        return other == msgspec.structs.replace(
            self, version=other.version, images=other.images, annotations=other.annotations
        )


class NodeAnnotations(Value, frozen=True):
    """A node's latest annotations, which take the place of those on its Node.

    They may be readings that change every few seconds, so the scheduler gets them as a separate
    object, and need not rebuild its node table.
    """

    name: str
    version: int
    annotations: Labels

    @classmethod
    def of(cls, node: Node) -> "NodeAnnotations":
        """Return the annotations of a node."""
        return cls(node.name, node.version, node.annotations)


def node_from(manifest: NodeManifest) -> Node:
    """Build a node from its manifest. Raises ValueError for a quantity that does not parse."""
    status, annotations = manifest.status, manifest.metadata.annotations
    allocatable = {name: to_capacity(name, q) for name, q in status.allocatable.items()}
    devices = {name: to_capacity(name, q) for name, q in status.capacity.items() if "/" in name}
    if _awaits_gpu_driver(manifest.metadata.labels, devices):
        devices[_GPU] = 0
    ailing = ((name, n) for name, n in devices.items() if not n or allocatable.get(name, 0) < n)
    windows, flaw = closures(annotations.get(MAINTENANCE, ""))
    return Node(
        uid=manifest.metadata.uid,
        name=manifest.metadata.name,
        version=manifest.metadata.version,
        labels=manifest.metadata.labels,
        allocatable=allocatable,
        taints=manifest.spec.taints,
        cordoned=manifest.spec.unschedulable,
        ready=all(c.status == "True" for c in status.conditions if c.type == "Ready"),
        images=tuple(_shared(i) for i in status.images if i.size_bytes >= SMALLEST_IMAGE),
        annotations={k: annotations[k] for k in kept.ON_NODES if k in annotations}
        or _NO_ANNOTATIONS,
        declared_features=status.declared_features,
        ailing_devices=tuple(sorted(ailing)),
        maintenance=windows,
        maintenance_flaw=flaw,
    )


def _awaits_gpu_driver(labels: Labels, devices: dict[str, int]) -> bool:
    """Return whether it has GPUs that it does not report yet, as a new node does for minutes."""
    on_gke = labels.get("cloud.google.com/gke-accelerator", "").startswith("nvidia")
    has_gpus = on_gke or any(labels.get(key) == "true" for key in _GPU_LABELS)
    return has_gpus and not any(name.startswith("nvidia.com/") for name in devices)


@lru_cache(maxsize=4096)
def _shared(image: Image) -> Image:
    """Return one shared copy of an image, since most nodes list the same ones."""
    return msgspec.structs.replace(image, size_bytes=min(image.size_bytes, _LARGEST_IMAGE))


def decode_node(json: bytes | msgspec.Raw) -> Node:
    """Decode a Node from the API's JSON."""
    return node_from(decode(json, NodeManifest))
