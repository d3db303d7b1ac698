"""Translates in-tree disks to the form of the CSI drivers that took them over."""

from msgspec.structs import replace

from podyard.model.meta import Labels, Value
from podyard.model.selectors import NodeSelectorTerm, Requirement
from podyard.model.volumes import InTreeSources

ZONE, BETA_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
REGION, BETA_REGION = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"
ZONE_SEPARATOR = "__"

_AWS = "kubernetes.io/aws-ebs"
_AZURE = "kubernetes.io/azure-disk"
_CINDER = "kubernetes.io/cinder"
_GCE = "kubernetes.io/gce-pd"
_PORTWORX = "kubernetes.io/portworx-volume"

_DRIVER_OF = {
    _AWS: "ebs.csi.aws.com",
    _AZURE: "disk.csi.azure.com",
    _CINDER: "cinder.csi.openstack.org",
    _GCE: "pd.csi.storage.gke.io",
    _PORTWORX: "pxd.portworx.com",
}
_ZONE_LABEL_OF = {
    _AWS: "topology.ebs.csi.aws.com/zone",
    _CINDER: "topology.cinder.csi.openstack.org/zone",
    _GCE: "topology.gke.io/zone",
}

Terms = tuple[NodeSelectorTerm, ...]


class Disk(Value, frozen=True):
    """Something that a CSI driver attaches to a node."""

    driver: str
    handle: str
    plugin: str = ""  # the in-tree plugin that its source names, if any

    @property
    def needs_migration(self) -> bool:
        """Return whether it counts only on nodes that have migrated its plugin."""
        return self.plugin == _PORTWORX


def disk_of(provisioner: str, handle: str) -> Disk:
    """Return the disk with this handle, under the CSI driver that serves the provisioner."""
    driver = _DRIVER_OF.get(provisioner)
    return Disk(driver, handle, provisioner) if driver else Disk(provisioner, handle)


def in_tree_disk(source: InTreeSources, labels: Labels) -> Disk | None:
    """Return the disk of an in-tree source, if any. `labels` are the PersistentVolume's."""
    if source.aws_elastic_block_store:  # spelled vol-1 or aws://zone/vol-1
        return disk_of(_AWS, source.aws_elastic_block_store.volume_id.rpartition("/")[2])
    if source.azure_disk:
        return disk_of(_AZURE, source.azure_disk.disk_uri)
    if source.cinder:
        return disk_of(_CINDER, source.cinder.volume_id)
    if source.gce_persistent_disk:
        zone = labels.get(BETA_ZONE) or labels.get(ZONE) or "UNSPECIFIED"
        place = f"regions/{zone.rpartition(ZONE_SEPARATOR)[2].rpartition('-')[0]}"
        place = place if ZONE_SEPARATOR in zone else f"zones/{zone}"
        name = source.gce_persistent_disk.pd_name
        return disk_of(_GCE, f"projects/UNSPECIFIED/{place}/disks/{name}")
    if source.portworx_volume:
        return disk_of(_PORTWORX, source.portworx_volume.volume_id)
    return None


def migrated_terms(plugin: str, terms: Terms | None, labels: Labels) -> Terms | None:
    """Return a volume's node affinity, with its zone put in the driver's own label."""
    own = _ZONE_LABEL_OF.get(plugin)
    if own is None:
        return terms
    keys = {r.key for term in terms or () for r in term.match_expressions}
    zone = next((k for among in (keys, labels) for k in (ZONE, BETA_ZONE) if k in among), ZONE)
    renamed = {BETA_REGION: REGION} if zone == BETA_ZONE else {}
    added: tuple[Requirement, ...] = ()
    if any(r.key == zone and r.values for term in terms or () for r in term.match_expressions):
        renamed[zone] = own
    elif zones := tuple(filter(None, labels.get(zone, "").split(ZONE_SEPARATOR))):
        added = (Requirement(own, "In", zones),)
    elif terms is None:
        return None

    def migrate(term: NodeSelectorTerm) -> NodeSelectorTerm:
        kept = tuple(replace(r, key=renamed.get(r.key, r.key)) for r in term.match_expressions)
        return replace(term, match_expressions=kept + added)

    return tuple(map(migrate, terms or (NodeSelectorTerm(),)))
