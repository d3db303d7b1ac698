"""How each node would serve a pod's unbound claims: with a volume that exists, or a new one.

Claims choose from the smallest up, and each takes the smallest volume that suits it. What one pod
is granted counts for the next at once, long before the API server shows it.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.volumes.claims import RowList, UsersByNode, claim_names, claims_of
from podyard.scheduler.state.volumes.volume_table import VolumeTable
from podyard.scheduler.values.allocation import VolumeGrant


@dataclass(frozen=True)
class Options:
    """The volume that one unbound claim would get on each node."""

    claim: VolumeClaim
    selected_node: str | None  # where a volume is already being provisioned for it
    offered: VolumeTable
    suited: Mask  # those of them that the claim could have
    choice: RowList  # for each node, an index into them

    @property
    def needs_new(self) -> Mask:
        """Return the nodes that have no existing volume for the claim."""
        lacking: Mask = self.choice == len(self.offered.volumes)
        return lacking

    @property
    def volumes(self) -> list[PersistentVolume]:
        """Return the existing volumes that the claim could have."""
        return [self.offered.volumes[index] for index in np.flatnonzero(self.suited)]

    def volume_on(self, row: int) -> PersistentVolume | None:
        """Return the volume that the claim would get on this node, or None for a new one."""
        return None if self.needs_new[row] else self.offered.volumes[self.choice[row]]


class VolumeIndex:
    """An index of free volumes, volumes that name a claim, and the claims that occupants use."""

    def __init__(self, cluster: Cluster) -> None:
        self.users = UsersByNode()  # by namespace and name
        self._cluster = cluster
        self._free: dict[str, dict[str, PersistentVolume]] = defaultdict(dict)  # by class and name
        self._tables: dict[str, VolumeTable] = {}  # the same, as arrays
        self._naming: dict[tuple[str, str], dict[str, PersistentVolume]] = defaultdict(dict)
        cluster.store.follow(PersistentVolume, self._changed)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the claims of a pod that comes or goes."""
        if pod.shape.volumes:
            for name in claim_names(pod):
                self.users.add((pod.namespace, name), node, sign)

    def free_volumes(self, storage_class: str) -> VolumeTable:
        """Return the free volumes of the class."""
        offered, table = self._tables.get(storage_class), self._cluster.table
        if offered is None or offered.table is not table:
            offered = self._tables[storage_class] = VolumeTable(
                table, self._free[storage_class].values()
            )
        return offered

    def kept_for(self, claim: VolumeClaim) -> PersistentVolume | None:
        """Return a volume that names the claim and can hold it, if there is one."""
        named = self._naming.get((claim.namespace, claim.name), {})
        kept = (named[name] for name in sorted(named))
        return next((each for each in kept if each.is_for(claim) and each.can_hold(claim)), None)

    def _changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old and old.claim:
            key = old.claim.namespace, old.claim.name
            del self._naming[key][old.name]
            if not self._naming[key]:
                del self._naming[key]
        elif old and old.available:
            del self._free[old.storage_class][old.name]
            if offered := self._tables.get(old.storage_class):
                offered.remove(old.name)
        if new and new.claim:
            self._naming[new.claim.namespace, new.claim.name][new.name] = new
        elif new and new.available:
            self._free[new.storage_class][new.name] = new
            self._tables.pop(new.storage_class, None)


def options(cluster: Cluster, pod: Pod) -> list[Options]:
    """Return the options of each of the pod's unbound claims, smallest claim first."""
    found: list[Options] = []
    for claim in sorted(claims_of(cluster, pod), key=lambda claim: claim.size):
        if claim.bound:
            continue
        node, volume = _settled(cluster, claim)
        if node is None and volume is None:
            offered = cluster.index(VolumeIndex).free_volumes(claim.storage_class)
            grants = cluster.grants(VolumeGrant) if offered.volumes else ()
            suited = offered.suiting(claim, (grant.volume for grant in grants))
        else:
            offered = VolumeTable(cluster.table, [volume] if volume else [])
            suited = np.ones(len(offered.volumes), dtype=np.bool_)
        earlier = [other.choice for other in found if other.offered is offered]
        found.append(Options(claim, node, offered, suited, offered.choose(suited, earlier)))
    return found


def _settled(cluster: Cluster, claim: VolumeClaim) -> tuple[str | None, PersistentVolume | None]:
    """Return the node or the volume that the claim has already been given, if either."""
    if claim.selected_node is not None:
        return claim.selected_node, None
    index = cluster.index(VolumeIndex)
    if kept := index.kept_for(claim):
        return None, kept
    identity = claim.namespace, claim.name, claim.uid
    shared = (claim.namespace, claim.name) in index.users
    for grant in cluster.grants(VolumeGrant) if shared else ():
        if (grant.namespace, grant.claim, grant.claim_uid) == identity:
            if not grant.volume:
                return grant.node, None
            granted = cluster.store.get(PersistentVolume, grant.volume)
            if granted and granted.available and granted.can_hold(claim):
                return None, granted
    return None, None
