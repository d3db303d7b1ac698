"""Decodes the parts of PersistentVolumes and their claims that scheduling reads."""

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.meta import Labels, Metadata, Value, Wire
from podyard.model.quantity import Quantity, to_amount, to_capacity
from podyard.model.selectors import LabelSelector, NodeSelector
from podyard.model.storage_migration import Disk, Terms, in_tree_disk
from podyard.model.volumes import InTreeSources

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"  # it overrides the field


class ClaimResources(Wire, frozen=True):
    """The storage that a claim requests."""

    requests: dict[str, Quantity] = field(default_factory=dict)


class ClaimSpec(Wire, frozen=True):
    """A PersistentVolumeClaim's spec."""

    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = field(default_factory=ClaimResources)
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Phase(Wire, frozen=True):
    """The status of a claim or a volume, of which only the phase is read."""

    phase: str = ""


class ClaimManifest(Wire, frozen=True):
    """A PersistentVolumeClaim as the API spells it."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = Phase()


class VolumeClaim(Value, frozen=True):
    """A PersistentVolumeClaim."""

    uid: str
    namespace: str
    name: str
    version: int
    owner_uid: str | None
    storage_class: str
    attributes_class: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    selector: LabelSelector | None
    volume: str  # it may name one before it is bound
    bound: bool
    selected_node: str | None
    lost: bool
    terminating: bool


def decode_claim(json: bytes | msgspec.Raw) -> VolumeClaim:
    """Decode a PersistentVolumeClaim from the API's JSON."""
    manifest = decode(json, ClaimManifest)
    metadata, spec = manifest.metadata, manifest.spec
    return VolumeClaim(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        version=metadata.version,
        owner_uid=metadata.controller.uid if metadata.controller else None,
        storage_class=metadata.annotations.get(_BETA_CLASS, spec.storage_class_name or ""),
        attributes_class=spec.volume_attributes_class_name or "",
        size=to_amount("storage", spec.resources.requests.get("storage", 0)),
        access_modes=frozenset(spec.access_modes),
        volume_mode=spec.volume_mode,
        selector=spec.selector,
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and BIND_COMPLETED in metadata.annotations,
        selected_node=metadata.annotations.get(SELECTED_NODE),
        lost=manifest.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
    )


class ClaimRef(Wire, frozen=True):
    """A volume's reference to its claim."""

    namespace: str = ""
    name: str = ""
    uid: str = ""  # empty if a user pre-bound the volume to a claim of this name


class CsiSource(Wire, frozen=True):
    """The CSI driver of a volume, and the driver's ID for it."""

    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(Wire, frozen=True):
    """A volume's node affinity."""

    required: NodeSelector | None = None


class VolumeSpec(InTreeSources, frozen=True):
    """A PersistentVolume's spec."""

    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = field(default_factory=dict)
    claim_ref: ClaimRef | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class VolumeManifest(Wire, frozen=True):
    """A PersistentVolume as the API spells it."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Phase = Phase()


class PersistentVolume(Value, frozen=True):
    """A PersistentVolume."""

    uid: str
    name: str
    version: int
    labels: Labels
    storage_class: str
    attributes_class: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    affinity: Terms | None  # None if every node can reach it
    disk: Disk | None
    claim: ClaimRef | None
    available: bool
    terminating: bool

    def is_for(self, claim: VolumeClaim) -> bool:
        """Return whether the volume is bound or pre-bound to the claim."""
        ref = self.claim
        return (
            ref is not None
            and (ref.namespace, ref.name) == (claim.namespace, claim.name)
            and ref.uid in ("", claim.uid)
        )

    def can_hold(self, claim: VolumeClaim) -> bool:
        """Return whether it suits the claim in the ways that even a pre-bound volume must."""
        return (
            self.size >= claim.size
            and self.storage_class == claim.storage_class
            and self.volume_mode == claim.volume_mode
            and self.attributes_class == claim.attributes_class
            and not self.terminating
        )


def decode_volume(json: bytes | msgspec.Raw) -> PersistentVolume:
    """Decode a PersistentVolume from the API's JSON."""
    manifest = decode(json, VolumeManifest)
    metadata, spec = manifest.metadata, manifest.spec
    required, csi = spec.node_affinity.required, spec.csi
    # Only a volume from a file has no phase, and in a cluster it would become available.
    unclaimed = spec.claim_ref is None and manifest.status.phase in ("Available", "")
    terminating = metadata.deletion_timestamp is not None
    return PersistentVolume(
        uid=metadata.uid,
        name=metadata.name,
        version=metadata.version,
        labels=metadata.labels,
        storage_class=metadata.annotations.get(_BETA_CLASS, spec.storage_class_name),
        attributes_class=spec.volume_attributes_class_name or "",
        size=to_capacity("storage", spec.capacity.get("storage", 0)),
        access_modes=frozenset(spec.access_modes),
        volume_mode=spec.volume_mode,
        affinity=(required.node_selector_terms or ()) if required else None,
        disk=Disk(csi.driver, csi.volume_handle) if csi else in_tree_disk(spec, metadata.labels),
        claim=spec.claim_ref,
        available=unclaimed and not terminating,
        terminating=terminating,
    )
