"""Cutting many parked classes down to the few that could go first, with passes over columns.

Playing the tenants' turns gives the exact order, but costs too much for thousands of classes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.queue.ordering import Ordering
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.profile import Floats
from podyard.scheduler.state.shares import Shares

Rows = NDArray[np.intp]

FEW_ROWS = 12  # so many are sorted, without sifting them first


class Accounts:
    """Numbers the accounts of the parked classes, and gives their standings as columns."""

    def __init__(self, cluster: Cluster, ordering: Ordering) -> None:
        self._cluster, self._ordering = cluster, ordering
        self._code_of: dict[str, int] = {}
        self._names: list[str] = []
        # The standings of accounts that hold nothing. They last until the weights are replaced.
        self._idle: Floats = np.zeros((0, 2))
        self._weights: object = None

    def code(self, account: str) -> int:
        """Return the account's number."""
        if account not in self._code_of:
            self._code_of[account] = len(self._names)
            self._names.append(account)
        return self._code_of[account]

    def standings(self, codes: Rows) -> Floats:
        """Return the two terms of these accounts' standings, as two rows."""
        cluster, standings = self._cluster, self._ordering.standings()
        if self._weights is not (weights := cluster.index(PastUse).weights):
            self._weights, self._idle = weights, self._idle[:0]
        if new := self._names[len(self._idle) :]:
            self._idle = np.vstack([self._idle, [(0, standings.of(name)[1]) for name in new]])
        found, is_asked = self._idle.copy(), np.bincount(codes, minlength=len(self._names)) > 0
        for name in cluster.index(Shares).used.keys() & self._code_of.keys():
            if is_asked[code := self._code_of[name]]:
                found[code] = standings.of(name)
        return found[codes].T


def least_of_each(rows: Rows, groups: Floats, terms: Sequence[Floats], count: int) -> Rows:
    """Return rows among which are the least so many of each group, comparing term by term."""
    group = groups[rows]
    if group.min() != group.max():
        rows = rows[in_order([group, *(term[rows] for term in terms)])]
        return heads(rows, groups[rows], count)
    chosen = []
    for term in terms:
        if len(rows) <= max(count, FEW_ROWS):
            break
        values = term[rows]
        if values.min() == values.max():
            continue
        last = np.partition(values, count - 1)[count - 1]
        chosen.append(rows[values < last])
        rows, count = rows[values == last], count - len(chosen[-1])
    return np.concatenate([*chosen, rows])


def among_first(accounts: Rows, parents: Floats, terms: Sequence[Floats], count: int) -> Rows:
    """Return the indices of the items of each parent's first so many accounts.

    An account goes by the least of its items, comparing term by term.
    """
    order = in_order([parents, *terms])
    leading = order[np.sort(np.unique(accounts[order], return_index=True)[1])]
    is_chosen = np.zeros(accounts.max() + 1, dtype=np.bool_)
    is_chosen[accounts[heads(leading, parents[leading], count)]] = True
    return np.flatnonzero(is_chosen[accounts])


def in_order(terms: Sequence[Floats]) -> Rows:
    """Return the indices that sort by these terms. Most terms are level, and those are skipped."""
    varying = [term for term in reversed(terms) if term.min() != term.max()]
    return np.lexsort(varying) if varying else np.arange(len(terms[0]))


def heads(rows: Rows, groups: Floats, count: int) -> Rows:
    """Return the first so many rows of each group. The rows must be sorted by group."""
    return np.concatenate([rows[:count], rows[count:][groups[count:] != groups[:-count]]])
