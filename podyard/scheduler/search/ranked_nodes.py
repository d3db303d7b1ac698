"""One class's ranking of the nodes, which follows the placements of a run."""

from functools import reduce
from operator import or_

import numpy as np

from podyard.scheduler.search.candidates import Candidates
from podyard.scheduler.state.node_table import NodeTable, Scores
from podyard.scheduler.state.topology.limits import Limit

_MOST_STRUCK = 4  # after this, it is quicker to mask all closed nodes than to strike out more


class RankedNodes:
    """Finds the best candidate that no limit closes. It holds for as long as no pod leaves."""

    def __init__(self, table: NodeTable, candidates: Candidates, limits: list[Limit]) -> None:
        self._table, self._candidates, self._limits = table, candidates, limits
        self._seen = table.touches
        self._struck: list[int] = []  # the rows that were closed last time, and may have opened
        self._scores = candidates.scores
        if closed := [limit.closed() for limit in limits if limit.is_lasting]:
            self._scores = np.where(reduce(or_, closed), -np.inf, self._scores)
        elif limits:
            self._scores = self._scores.copy()

    def best_row(self) -> int | None:
        """Return the row of the best node, or None if each is closed or has a penalty."""
        self._candidates.catch_up()
        scores = self._own_scores() if self._limits else self._candidates.scores
        row = int(scores.argmax())
        for _ in range(_MOST_STRUCK):
            if not self._strike_if_closed(row):
                break
            row = int(scores.argmax())
        else:
            closed = reduce(or_, [limit.closed() for limit in self._limits])
            scores = np.where(closed, -np.inf, scores)
            row = int(scores.argmax())
        return row if scores[row] > -np.inf else None

    def _strike_if_closed(self, row: int) -> bool:
        for limit in self._limits:
            if limit.closes(row):
                self._scores[row] = -np.inf
                if not limit.is_lasting:
                    self._struck.append(row)
                return True
        return False

    def _own_scores(self) -> Scores:
        """Return the candidates' present scores, less some rows that are closed for good."""
        table, latest = self._table, self._candidates.scores
        for row in {*self._struck, *table.latest_touches(self._seen)}:
            self._scores[row] = latest[row]
        self._seen, self._struck = table.touches, []
        return self._scores
