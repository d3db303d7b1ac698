"""The nodes' maintenance windows, as columns of the node table."""

import bisect
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask, NodeTable


class Calendar:
    """When the nodes of one table are closed."""

    def __init__(self, table: NodeTable) -> None:
        self._windows = table.grouped("maintenance", lambda node: node.maintenance)
        self.unreadable = np.array([bool(node.maintenance_flaw) for node in table.nodes])
        self.windows = sorted({each for windows in self._windows.code_of for each in windows})
        self._ends = sorted({end for _, end in self.windows})
        self._starts: tuple[float, NDArray[np.float64]] | None = None  # and until when they hold

    def next_end(self, after: float) -> float:
        """Return the first end of a window that is later than this time, or infinity."""
        at = bisect.bisect_right(self._ends, after)
        return self._ends[at] if at < len(self._ends) else math.inf

    def next_starts(self, now: float) -> NDArray[np.float64]:
        """Return for each node the start of its first window that is not over, or infinity."""
        until = self.next_end(now)
        if self._starts is None or self._starts[0] != until:
            starts = [
                next((start for start, end in windows if end > now), math.inf)
                for windows in self._windows.code_of
            ]
            self._starts = until, np.array(starts, dtype=np.float64)[self._windows.codes]
        return self._starts[1]

    def closed(self, start: float, end: float, drain_ahead: float) -> Mask:
        """Return the nodes that work which runs from `start` to `end` must keep off."""
        each = [is_closed(windows, start, end, drain_ahead) for windows in self._windows.code_of]
        return np.array(each, dtype=np.bool_)[self._windows.codes]


def is_closed(
    windows: Iterable[tuple[float, float]], start: float, end: float, drain_ahead: float
) -> bool:
    """Return whether these windows keep off work that runs from `start` to `end`."""
    return any(
        start < closes and (opens < end if end < math.inf else opens <= start + drain_ahead)
        for opens, closes in windows
    )


def calendar_of(cluster: Cluster) -> Calendar | None:
    """Return the calendar of the cluster's nodes, or None if none has the annotation."""
    table = cluster.table

    def build() -> Calendar | None:
        marked = table.grouped("marked", lambda n: bool(n.maintenance or n.maintenance_flaw))
        return Calendar(table) if True in marked.code_of else None

    return table.fixed("calendar", build)
