"""Defines the volumes of a pod, and the disk sources that it shares with PersistentVolumes."""

from msgspec import field

from podyard.model.meta import Wire


class ClaimSource(Wire, frozen=True):
    """A volume that comes from a PersistentVolumeClaim."""

    claim_name: str = ""


class Present(Wire, frozen=True):
    """A field of which only the presence matters."""


class DiskById(Wire, frozen=True):
    """An AWS, Cinder or Portworx disk."""

    volume_id: str = field(default="", name="volumeID")


class AzureDisk(Wire, frozen=True):
    """An Azure disk."""

    disk_uri: str = field(default="", name="diskURI")


class GceDisk(Wire, frozen=True):
    """A GCE persistent disk."""

    pd_name: str = ""
    read_only: bool = False


class IscsiTarget(Wire, frozen=True):
    """An iSCSI target."""

    iqn: str = ""
    read_only: bool = False


class RbdImage(Wire, frozen=True):
    """A Ceph RBD image."""

    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class InTreeSources(Wire, frozen=True):
    """The built-in kinds of disk that a CSI driver now attaches, and that count against it."""

    aws_elastic_block_store: DiskById | None = None
    azure_disk: AzureDisk | None = None
    cinder: DiskById | None = None
    gce_persistent_disk: GceDisk | None = None
    portworx_volume: DiskById | None = None


class Volume(InTreeSources, frozen=True):
    """An entry of a pod's `volumes`."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    iscsi: IscsiTarget | None = None
    rbd: RbdImage | None = None

    @property
    def limits_placement(self) -> bool:
        """Return whether it can rule out a node, as ConfigMaps, Secrets and the like cannot."""
        return self != Volume(name=self.name)

    def claim_name(self, pod_name: str) -> str | None:
        """Return the name of the claim that the volume uses in this pod, if any."""
        if self.ephemeral:
            return f"{pod_name}-{self.name}"
        return self.persistent_volume_claim.claim_name if self.persistent_volume_claim else None
