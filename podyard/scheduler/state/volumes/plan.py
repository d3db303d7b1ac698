"""How each node would serve a pod's unbound claims: with a volume that exists, or a new one.

Claims choose from the smallest up, and each takes the smallest volume that suits it. What one pod
is promised counts for the next at once, long before the API server shows it.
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
from podyard.scheduler.values.allocation import VolumeGrant as VolumeGrant
from podyard.scheduler.values.volumes import Declined as Declined  # TRANSITION


@dataclass(frozen=True)
class Options:
    claim: VolumeClaim
    selected_node: str | None  # where a volume is already being provisioned for it
    shelf: VolumeTable
    suited: Mask  # the volumes on it that the claim could have
    choice: RowList  # each node's index on it

    @property
    def needs_new(self) -> Mask:
        """The nodes that have no volume for it."""
        lacking: Mask = self.choice == len(self.shelf.volumes)
        return lacking

    @property
    def volumes(self) -> list[PersistentVolume]:
        return [self.shelf.volumes[index] for index in np.flatnonzero(self.suited)]

    def volume_on(self, row: int) -> PersistentVolume | None:
        return None if self.needs_new[row] else self.shelf.volumes[self.choice[row]]


class Stock:
    """The volumes that are free, those that name a claim, and the claims that occupants use."""

    def __init__(self, cluster: Cluster) -> None:
        self.users = UsersByNode()  # by namespace and name
        self._cluster = cluster
        self._free: dict[str, dict[str, PersistentVolume]] = defaultdict(dict)  # by class and name
        self._shelves: dict[str, VolumeTable] = {}  # the same, as arrays
        self._naming: dict[tuple[str, str], dict[str, PersistentVolume]] = defaultdict(dict)
        cluster.store.follow(PersistentVolume, self._changed)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if pod.shape.volumes:
            for name in claim_names(pod):
                self.users.add((pod.namespace, name), node, sign)

    def shelf(self, storage_class: str) -> VolumeTable:
        shelf, table = self._shelves.get(storage_class), self._cluster.table
        if shelf is None or shelf.table is not table:
            shelf = self._shelves[storage_class] = VolumeTable(
                table, self._free[storage_class].values()
            )
        return shelf

    def kept_for(self, claim: VolumeClaim) -> PersistentVolume | None:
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
            if shelf := self._shelves.get(old.storage_class):
                shelf.remove(old.name)
        if new and new.claim:
            self._naming[new.claim.namespace, new.claim.name][new.name] = new
        elif new and new.available:
            self._free[new.storage_class][new.name] = new
            self._shelves.pop(new.storage_class, None)


def options(cluster: Cluster, pod: Pod) -> list[Options]:
    found: list[Options] = []
    for claim in sorted(claims_of(cluster, pod), key=lambda claim: claim.size):
        if claim.bound:
            continue
        node, volume = _settled(cluster, claim)
        if node is None and volume is None:
            shelf = cluster.index(Stock).shelf(claim.storage_class)
            steps = cluster.grants(VolumeGrant) if shelf.volumes else ()
            suited = shelf.suiting(claim, (step.volume for step in steps))
        else:
            shelf = VolumeTable(cluster.table, [volume] if volume else [])
            suited = np.ones(len(shelf.volumes), dtype=np.bool_)
        earlier = [other.choice for other in found if other.shelf is shelf]
        found.append(Options(claim, node, shelf, suited, shelf.choose(suited, earlier)))
    return found


def _settled(cluster: Cluster, claim: VolumeClaim) -> tuple[str | None, PersistentVolume | None]:
    """The node or the volume that the claim has already been given, if either."""
    if claim.selected_node is not None:
        return claim.selected_node, None
    stock = cluster.index(Stock)
    if kept := stock.kept_for(claim):
        return None, kept
    shared = (claim.namespace, claim.name) in stock.users
    for step in cluster.grants(VolumeGrant) if shared else ():
        if (step.namespace, step.claim, step.claim_uid) == (claim.namespace, claim.name, claim.uid):
            if not step.volume:
                return step.node, None
            promised = cluster.store.get(PersistentVolume, step.volume)
            if promised and promised.available and promised.can_hold(claim):
                return None, promised
    return None, None
