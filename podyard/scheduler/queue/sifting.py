"""Cutting many parked classes down to the few that could go first, with passes over columns.

Playing the tenants' turns gives the exact order, but costs too much for thousands of classes.
"""

from array import array
from bisect import bisect, bisect_left
from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.queue.ordering import Ordering
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.profile import Floats
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.share_tree import Tenant

Rows = NDArray[np.intp]
_Terms = tuple[float | str, ...]
_Key = tuple[_Terms, _Terms, int]

_FEW_ROWS = 24  # so many are put in order, without sifting them by account first
_AGES = "submitted", "created", "first seen"  # the last terms of a rank
_AGE_TERMS = len(_AGES)


class Sifter:
    """Keeps the rows of the parked classes in each tenant's order, and sifts them by standing."""

    def __init__(
        self, cluster: Cluster, ordering: Ordering, columns: Mapping[Hashable, Floats]
    ) -> None:
        """It writes the rows' tenants, accounts, priorities and ages in `columns`."""
        self._cluster, self._ordering, self._columns = cluster, ordering, columns
        self._by_rank = _SortedRows()
        self._tenants: dict[Tenant, int] = {}
        self._leaves: dict[str, int] = {}  # the accounts that users take turns within
        self._accounts = _Accounts(cluster, ordering)

    def put(self, row: int, unit: Unit) -> None:
        """Record a class's first unit."""
        tenant, rank = self._ordering.tenant(unit), self._ordering.rank(unit)
        code, columns = self._tenants.setdefault(tenant, len(self._tenants)), self._columns
        if not self._by_rank.put(row, (code, *rank[:-_AGE_TERMS]), (*rank[-_AGE_TERMS:], unit.key)):
            return
        columns["tenant"][row], columns["priority"][row] = code, unit.pods[0].priority
        columns["share"][row] = self._accounts.code(tenant[0])  # at the top of the tree
        columns["leaf"][row] = self._leaves.setdefault(tenant[-2], len(self._leaves))
        columns["user"][row] = self._accounts.code(tenant[-1])
        for name, value in zip(_AGES, rank[-_AGE_TERMS:], strict=True):
            columns[name][row] = value

    def remove(self, row: int) -> None:
        """Forget a row."""
        self._by_rank.remove(row)
        self._columns["priority"][row] = 0

    def first_of(self, chosen: Mask, count: int) -> Rows:
        """Return some of the chosen rows, among which are the first so many in line."""
        rows = self._by_rank.among(chosen)
        if len(self._tenants) == 1:
            return rows[:count]
        rows, many = _heads(rows, self._columns["tenant"][rows], count), max(2 * count, _FEW_ROWS)
        if len(rows) > many and len(self._tenants) > len(self._leaves):
            rows = self._of_first_accounts(rows, "user", "leaf", count)
        if len(rows) > many and not self._cluster.share_tree.has_guarantees:
            rows = self._of_first_accounts(rows, "share", "cluster", count)
        return rows

    def peers_of(self, row: int, chosen: Mask) -> Rows:
        """Return the chosen rows that only age sets apart from this one, the oldest first."""
        return self._by_rank.among(chosen, beside=row)

    def _of_first_accounts(self, rows: Rows, level: str, above: str, count: int) -> Rows:
        """Return the rows of the so many accounts whose turns come first, in each one above."""
        columns = self._columns
        accounts, parents = columns[level][rows].astype(np.intp), columns[above][rows]
        standings, ages = self._accounts.standings(accounts), [columns[a][rows] for a in _AGES]
        order = _in_order([parents, -columns["priority"][rows], *standings, *ages])
        leading = order[np.sort(np.unique(accounts[order], return_index=True)[1])]
        is_chosen = np.zeros(accounts.max() + 1, dtype=np.bool_)
        is_chosen[accounts[_heads(leading, parents[leading], count)]] = True
        return rows[is_chosen[accounts]]


class _SortedRows:
    """Rows in the order of their groups, and within each in the order of their ages."""

    def __init__(self) -> None:
        self._key_of: dict[int, _Key] = {}
        self._keys: list[_Key] = []
        self._rows = array("q")

    def put(self, row: int, group: _Terms, age: _Terms) -> bool:
        """Put the row in its place, and return whether that is a change."""
        key = group, age, row
        if self._key_of.get(row) == key:
            return False
        self.remove(row)
        self._key_of[row], at = key, bisect_left(self._keys, key)
        self._keys.insert(at, key)
        self._rows.insert(at, row)
        return True

    def remove(self, row: int) -> None:
        if key := self._key_of.pop(row, None):
            at = bisect_left(self._keys, key)
            del self._keys[at], self._rows[at]

    def among(self, chosen: Mask, beside: int | None = None) -> Rows:
        """Return the chosen rows in order: all of them, or those in the group of one."""
        rows = np.array(self._rows, dtype=np.intp)
        if beside is not None:
            group, keys, group_of = self._key_of[beside][0], self._keys, itemgetter(0)
            rows = rows[bisect_left(keys, group, key=group_of) : bisect(keys, group, key=group_of)]
        return rows[chosen[rows]]


class _Accounts:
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


def _in_order(terms: Sequence[Floats]) -> Rows:
    """Return the indices that sort by these terms. Most terms are level, and those are skipped."""
    stacked = np.array(terms[::-1])
    varying = stacked[(stacked != stacked[:, :1]).any(axis=1)]
    return np.lexsort(varying) if len(varying) else np.arange(len(terms[0]))


def _heads(rows: Rows, groups: Floats, count: int) -> Rows:
    """Return the first so many rows of each group. The rows must be sorted by group."""
    return np.concatenate([rows[:count], rows[count:][groups[count:] != groups[:-count]]])
