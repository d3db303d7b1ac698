"""The disks that each node has attached, and how many more each driver can attach there.

A node is counted again only when its pods change, or an object that its last count read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.model.storage_drivers import Attachment, CsiNode, StorageClass
from podyard.model.storage_migration import Disk, disk_of, in_tree_disk
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Column
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.state.volumes.claims import UsersByNode, claim_names
from podyard.scheduler.values.events import Event, ObjectChanged

T = TypeVar("T", bound=Stored)
Lookup = Callable[..., Any]  # like ObjectStore.get


def disks_of(pod: Pod, get: Lookup) -> list[Disk]:
    """Return the disks that the pod's node must attach, reading objects through `get`."""
    inline = (in_tree_disk(volume, {}) for volume in pod.shape.volumes)
    claims = (get(VolumeClaim, name, pod.namespace) for name in claim_names(pod))
    disks = *inline, *(_disk_for(claim, get) for claim in claims if claim)
    return [disk for disk in disks if disk]


def _disk_for(claim: VolumeClaim, get: Lookup) -> Disk | None:
    volume: PersistentVolume | None = get(PersistentVolume, claim.volume) if claim.volume else None
    if volume:
        return volume.disk
    if storage_class := get(StorageClass, claim.storage_class):
        # It has no handle yet. No real one begins with a NUL.
        return disk_of(storage_class.provisioner, f"\0{claim.namespace}/{claim.name}")
    return None


class Attached:
    """An index of the attached disks on each node that has a limit for them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table = cluster.table
        self._outdated: set[str] = set()
        self._readers: dict[Event, set[str]] = defaultdict(
            set
        )  # nodes, by the event of an object that they read
        self._attachments: dict[str, dict[str, Attachment]] = defaultdict(dict)  # by node, name
        self._mounted: dict[str, set[tuple[str, str]]] = {}  # drivers and handles, by node
        self._mounts = UsersByNode()  # the same, the other way round
        self._headroom: dict[str, dict[str, int]] = {}  # by node and driver
        self._columns: dict[str, Column] = {}  # the same, by driver
        for kind in (VolumeClaim, PersistentVolume, StorageClass):
            cluster.store.follow(kind, self._object_changed)
        cluster.store.follow(CsiNode, self._limits_changed)
        cluster.store.follow(Attachment, self._attachment_changed)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Mark the node for recounting if the pod has volumes."""
        if pod.shape.volumes:
            self._outdated.add(node)

    def headroom(self, driver: str) -> Column:
        """Return how many more disks the driver can attach to each node."""
        self._catch_up()
        if driver not in self._columns:
            left = [
                self._headroom.get(node.name, {}).get(driver, MOST) for node in self._table.nodes
            ]
            self._columns[driver] = np.array(left, dtype=np.int64)
        return self._columns[driver]

    def rows_mounting(self, driver: str, handle: str) -> list[int]:
        """Return the rows of the nodes on which a pod mounts this disk already."""
        self._catch_up()
        return self._mounts.rows(self._table, (driver, handle))

    def _object_changed(self, old: Any, new: Any) -> None:
        item = new or old
        changed = ObjectChanged(type(item), item.name, getattr(item, "namespace", ""))
        self._outdated.update(self._readers.pop(changed, ()))

    def _limits_changed(self, old: CsiNode | None, new: CsiNode | None) -> None:
        self._outdated.update(item.name for item in (old, new) if item)

    def _attachment_changed(self, old: Attachment | None, new: Attachment | None) -> None:
        if old:
            del self._attachments[old.node][old.name]
            if not self._attachments[old.node]:
                del self._attachments[old.node]
            self._outdated.add(old.node)
        if new:
            self._attachments[new.node][new.name] = new
            self._outdated.add(new.node)

    def _catch_up(self) -> None:
        if self._table is not self._cluster.table:
            self._table = self._cluster.table
            self._columns.clear()
        while self._outdated:
            node = self._outdated.pop()
            self._recount(node)
            if (row := self._table.row_of.get(node)) is not None:
                for driver, column in self._columns.items():
                    column[row] = self._headroom.get(node, {}).get(driver, MOST)

    def _recount(self, node: str) -> None:
        store = self._cluster.store
        self._headroom.pop(node, None)
        for disk_id in self._mounted.pop(node, ()):
            self._mounts.add(disk_id, node, -1)
        csi_node = store.get(CsiNode, node)
        if csi_node is None or not csi_node.limits:
            return

        def get(kind: type[T], name: str, namespace: str = "") -> T | None:
            self._readers[ObjectChanged(kind, name, namespace)].add(node)
            return store.get(kind, name, namespace)

        mounted = self._mounted[node] = {
            (disk.driver, disk.handle)
            for pod in self._cluster.occupants.get(node, {}).values()
            for disk in disks_of(pod, get)
            if not disk.needs_migration or disk.plugin in csi_node.migrated
        }
        for disk_id in mounted:
            self._mounts.add(disk_id, node, +1)
        attached = set(mounted)
        for attachment in self._attachments.get(node, {}).values():
            volume = get(PersistentVolume, attachment.volume)
            if volume and volume.disk and not volume.disk.plugin:
                attached.add((attachment.driver, volume.disk.handle))
        counts = Counter(driver for driver, _ in attached)
        self._headroom[node] = {
            name: limit - counts[name] for name, limit in csi_node.limits.items()
        }
