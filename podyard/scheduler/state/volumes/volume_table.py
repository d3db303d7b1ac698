"""Volumes as arrays, so that one pass finds every node's best among thousands."""

from collections.abc import Iterable, Sequence

import numpy as np

from podyard.model.meta import pairs
from podyard.model.storage import PersistentVolume, VolumeClaim
from podyard.scheduler.state.node_table import MOST, Grouping, Mask, NodeTable
from podyard.scheduler.state.volumes.claims import RowList, rows_reaching


class VolumeTable:
    """Volumes of one class, smallest first. An index one past the end stands for none."""

    def __init__(self, table: NodeTable, volumes: Iterable[PersistentVolume]) -> None:
        self.table = table
        self.volumes = sorted(volumes, key=lambda volume: (volume.size, volume.name))
        self._index_of = {volume.name: index for index, volume in enumerate(self.volumes)}
        self._present = np.ones(len(self.volumes), dtype=np.bool_)
        self._sizes = np.array([min(volume.size, MOST) for volume in self.volumes], dtype=np.int64)
        self._modes = Grouping((v.volume_mode, v.attributes_class) for v in self.volumes)
        self._access = Grouping(volume.access_modes for volume in self.volumes)
        self._labels = Grouping(pairs(volume.labels) for volume in self.volumes)
        self._affinities = Grouping(volume.affinity for volume in self.volumes)
        # Every pair of an affinity and a node that it reaches.
        reach = [rows_reaching(table, affinity) for affinity in self._affinities.code_of]
        self._pair_rows = np.concatenate([np.empty(0, dtype=np.intp), *reach])
        self._pair_codes = np.repeat(np.arange(len(reach)), [len(rows) for rows in reach])

    def remove(self, name: str) -> None:
        """Stop offering the volume."""
        self._present[self._index_of[name]] = False

    def suiting(self, claim: VolumeClaim, taken: Iterable[str]) -> Mask:
        """Return the volumes that could serve the claim, but for those named in `taken`."""
        suited = self._present & (self._sizes >= min(claim.size, MOST + 1))
        suited &= self._modes.among([(claim.volume_mode, claim.attributes_class)])
        suited &= self._access.where(claim.access_modes.issubset)
        if selector := claim.selector:
            suited &= self._labels.where(lambda labels: selector.matches(dict(labels)))
        suited[[self._index_of[name] for name in taken if name in self._index_of]] = False
        return suited

    def choose(self, suited: Mask, earlier: Sequence[RowList]) -> RowList:
        """Return each node's first suited volume that none of the earlier choices took there."""
        none = len(self.volumes)
        choice = np.full(len(self.table), none, dtype=np.intp)
        left, codes = np.flatnonzero(suited), self._affinities.codes
        # Each round tries the best that is left of every affinity. An earlier choice spoils one.
        for _ in range(len(earlier) + 1):
            best = np.full(len(self._affinities.code_of), none, dtype=np.intp)
            np.minimum.at(best, codes[left], left)
            left = left[best[codes[left]] != left]
            offered = best[self._pair_codes]
            for other in earlier:
                offered[offered == other[self._pair_rows]] = none
            np.minimum.at(choice, self._pair_rows, offered)
        return choice
