"""The nodes that have room for a pod, with their scores, kept up to date one row at a time.

Pods that differ only in their spread, pod affinity, ports or volumes share these columns.
"""

from collections.abc import Hashable

import numpy as np

from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.filters.registry import Applicable
from podyard.scheduler.scores import accelerators, fullness, images, ranking
from podyard.scheduler.state.by_kind import ByKind
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask, NodeTable, Scores

_MOST_KEPT = 64


class Candidates:
    """The nodes of one table that pass the static filters and have the requests free."""

    fits: Mask
    # The last tier of the ranking, or minus infinity where the pod does not fit, or where it would
    # waste accelerators.
    scores: Scores
    _seen: int  # the table's `touches` when these were brought up to date

    def __init__(self, cluster: Cluster, pod: Pod, suits: Mask) -> None:
        self._cluster, self._table, self._pod, self._suits = cluster, cluster.table, pod, suits
        self._requests = [(resource, min(n, MOST + 1)) for resource, n in pod.shape.requests]
        self._fullness = fullness.scorer(cluster, pod)
        self._images = images.scores(cluster, pod)
        self._unwanted = accelerators.unwanted(cluster, pod)
        self._may_starve = bool(accelerators.offered(cluster))
        self._work_out_all()

    def catch_up(self) -> None:
        """Follow the pods that have come or gone."""
        if self._seen == self._table.touches:
            return
        rows, self._seen = self._table.touched_since(self._seen), self._table.touches
        if rows is None:
            self._work_out_all()
        for row in rows or ():
            self.fits[row] = fits = self._fits_on(row)
            self.scores[row] = self._score_of(row) if fits else -np.inf

    def _work_out_all(self) -> None:
        cluster, table, pod = self._cluster, self._table, self._pod
        self._seen, self.fits = table.touches, self._suits.copy()
        for resource, amount in self._requests:
            self.fits &= table.free(resource) >= amount
        if not np.count_nonzero(self.fits):  # as in a full cluster, where most tries end here
            self.scores = np.full(len(table), -np.inf)
            return
        good = self.fits
        for waste in (self._unwanted, accelerators.starved(cluster, pod)):
            good = good if waste is None else good & (waste == 0)
        self.scores = np.where(good, ranking.last_scores(cluster, pod), -np.inf)

    def _fits_on(self, row: int) -> bool:
        free = self._table.free
        for resource, amount in self._requests:
            if free(resource)[row] < amount:
                return False
        return bool(self._suits[row])

    def _score_of(self, row: int) -> float:
        if self._unwanted is not None and self._unwanted[row]:
            return -np.inf
        if self._may_starve and accelerators.starved(self._cluster, self._pod, row):
            return -np.inf
        score: float = self._fullness(row)
        return score if self._images is None else score + self._images[row]


class _Suitable(ByKind[bytes]):
    """The nodes that the static filters allow each kind of pod, as bits, which can be a key."""

    def work_out(self, cluster: Cluster, pod: Pod) -> bytes:
        static = cluster.index(Applicable).of(pod).static
        return np.packbits(~static.rejected_nodes(cluster, pod)).tobytes()


class CandidateCache:
    """An index of the candidates for the pods that were last placed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._suitable = cluster.index(_Suitable)
        self._table: NodeTable | None = None
        self._sizes: dict[Amounts, str] = {}  # each with the UID of the first pod
        self._kept: dict[Hashable, Candidates] = {}

    def of(self, pod: Pod) -> Candidates | None:
        """Return the pod's candidates, or None if no pod of its size has been tried lately."""
        cluster, shape = self._cluster, pod.shape
        if self._sizes.setdefault(shape.requests, pod.uid) == pod.uid:
            if len(self._sizes) > _MOST_KEPT:
                del self._sizes[next(iter(self._sizes))]
            return None  # the columns would cost more than they save if no other pod used them
        suitable = self._suitable.of(pod)
        if self._table is not (table := cluster.table):
            self._table, self._kept = table, {}
        key = suitable, shape.requests, shape.images, cluster.images.revision
        if candidates := self._kept.get(key):
            candidates.catch_up()
            return candidates
        if len(self._kept) >= _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        suits = np.unpackbits(np.frombuffer(suitable, np.uint8), count=len(table)).view(np.bool_)
        candidates = self._kept[key] = Candidates(cluster, pod, suits)
        return candidates
