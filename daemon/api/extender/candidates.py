"""The nodes that one call names, as rows of the node table."""

from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable

UNKNOWN = -1  # in place of a row


class Candidates:
    """Looking up thousands of names is most of a call's cost, so it is done once for a table."""

    def __init__(self, cluster: Cluster, names: list[str]) -> None:
        self.names = names
        self._cluster = cluster
        self._found: tuple[NodeTable, NDArray[np.intp]] | None = None

    @property
    def rows(self) -> NDArray[np.intp]:
        table = self._cluster.table
        if self._found is None or self._found[0] is not table:
            rows = map(table.row_of.get, self.names, repeat(UNKNOWN))
            self._found = table, np.fromiter(rows, np.intp, len(self.names))
        return self._found[1]

    @property
    def unknown(self) -> list[str]:
        return self.named(np.flatnonzero(self.rows == UNKNOWN))

    def named(self, positions: NDArray[np.intp]) -> list[str]:
        return list(map(self.names.__getitem__, positions.tolist()))
