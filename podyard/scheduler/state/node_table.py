"""One set of nodes as rows of NumPy columns, with caches for what is worked out from them.

A table lasts until a node changes, so whatever depends on nodes alone is computed once. What also
depends on their use is recomputed only for the rows whose use has changed. The table that
follows a change to one node takes over the columns that it can.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard.model.node import Node, RemoteDevices
from podyard.model.quantity import MOST as MOST
from podyard.model.requests import Amounts

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]
Codes = NDArray[np.intp]  # for each node, the number of its group
Scores = NDArray[np.floating[Any]]
Rows = int | slice
T = TypeVar("T")
V = TypeVar("V", bound=Hashable)

_NOTHING: Mapping[str, int] = {}
_FEW_VALUES = 32
_MAX_CACHED = 512
_MAX_TOUCHES = 8192
_WORTH_PATCHING = 6  # with more rows to patch than this, one pass over all is quicker
_TOUCHES_OF_A_ROW = 16  # when packing, many pods in turn go to one node


class Grouping(Generic[V]):
    """Nodes grouped by a value, so that a test runs once a value instead of once a node."""

    def __init__(self, values: Iterable[V]) -> None:
        self.code_of: dict[V, int] = {}
        codes = [self.code_of.setdefault(value, len(self.code_of)) for value in values]
        self.codes = np.array(codes, dtype=np.intp)

    @classmethod
    def of(cls, code_of: dict[V, int], codes: Codes) -> "Grouping[V]":
        """Return the grouping with these codes, which must go by first appearance."""
        grouping = cls(())
        grouping.code_of, grouping.codes = code_of, codes
        return grouping

    def patched(self, rows: slice, values: list[V]) -> "Grouping[V] | None":
        """Return the grouping with other values for these rows, or None if that is no quicker."""
        old = self.codes[rows].tolist()
        new = [self.code_of.get(value, len(self.code_of)) for value in values]
        if old == new:
            return self
        codes = _spliced(self.codes, rows, new)
        if max(old + new) <= codes[: rows.start].max(initial=-1):  # each value has appeared before
            return Grouping.of(self.code_of, codes)
        if len(self.code_of) > _FEW_VALUES:
            return None
        known = [*self.code_of, *values]
        order = sorted(np.flatnonzero(np.bincount(codes)), key=lambda c: (codes == c).argmax())
        renumbered = np.zeros(len(known), dtype=np.intp)
        renumbered[order] = range(len(order))
        return Grouping.of({known[code]: n for n, code in enumerate(order)}, renumbered[codes])

    def where(self, test: Callable[[V], bool]) -> Mask:
        """Return the nodes whose value passes the test."""
        return np.array([test(value) for value in self.code_of], dtype=np.bool_)[self.codes]

    def among(self, values: Iterable[V]) -> Mask:
        """Return the nodes whose value is one of these."""
        chosen = np.zeros(len(self.code_of), dtype=np.bool_)
        chosen[[self.code_of[value] for value in values if value in self.code_of]] = True
        return chosen[self.codes]


class NodeTable:
    """The nodes in order of name. The arrays that it returns are shared: never write to them."""

    def __init__(self, nodes: Iterable[Node], used: Mapping[str, Mapping[str, int]]) -> None:
        self.nodes = sorted(nodes, key=attrgetter("name"))  # so ties always fall the same way
        self.row_of = _rows_by_name([node.name for node in self.nodes])
        self._used = used
        self._allocatable: dict[str, Column] = {}
        self._free: dict[str, Column] = {}
        self._groupings: dict[Hashable, tuple[Grouping[Any], Callable[[Node], Any]]] = {}
        self._fixed: dict[Hashable, Any] = {}
        self._by_use: dict[Hashable, tuple[Any, int]] = {}
        self.touches = 0  # how often a pod has come or gone
        self._touched: list[int] = []  # the rows of the latest of those

    def __len__(self) -> int:
        return len(self.nodes)

    def patched(self, name: str, node: Node | None) -> "NodeTable":
        """Return a table in which one node is new, changed or gone. No other node is visited."""
        row = bisect_left(self.nodes, name, key=attrgetter("name"))
        old, new = slice(row, row + (name in self.row_of)), [node] if node else []
        table, used = NodeTable((), self._used), self._used.get(name, _NOTHING)
        table.nodes = self.nodes.copy()
        table.nodes[old] = new
        table.row_of = self.row_of
        if len(table) != len(self):
            names = list(self.row_of)
            names[old] = [name] * len(new)
            table.row_of = _rows_by_name(names)
        for resource, column in self._allocatable.items():
            amounts = [_clamped(each.allocatable.get(resource, 0)) for each in new]
            table._allocatable[resource] = _spliced(column, old, amounts)
        for resource, column in self._free.items():
            left = [each.allocatable.get(resource, 0) - used.get(resource, 0) for each in new]
            table._free[resource] = _spliced(column, old, list(map(_clamped, left)))
        for key, (grouping, value_of) in self._groupings.items():
            if kept := grouping.patched(old, list(map(value_of, new))):
                table._groupings[key] = kept, value_of
        return table

    def allocatable(self, resource: str) -> Column:
        """Return how much of the resource each node offers."""
        if resource not in self._allocatable:
            _evict_oldest_if_full(self._allocatable)
            amounts = [node.allocatable.get(resource, 0) for node in self.nodes]
            self._allocatable[resource] = _column(amounts)
        return self._allocatable[resource]

    def free(self, resource: str) -> Column:
        """Return what occupants leave of the resource. It is negative on an overfull node."""
        if resource not in self._free:
            _evict_oldest_if_full(self._free)
            used = self._used
            left = [
                node.allocatable.get(resource, 0) - used.get(node.name, _NOTHING).get(resource, 0)
                for node in self.nodes
            ]
            self._free[resource] = _column(left)
        return self._free[resource]

    def remote(self, resource: str) -> list[tuple[int, Codes]]:
        """Return each amount that belongs to no one node, with the rows that reach it."""

        def compute() -> list[tuple[int, Codes]]:
            reach = self.grouped("remote devices", lambda node: node.remote_devices)
            codes: dict[RemoteDevices, list[int]] = {}
            for devices, code in reach.code_of.items():
                for each in devices:
                    codes.setdefault(each, []).append(code)
            return [
                (each.amount, np.flatnonzero(np.isin(reach.codes, among)))
                for each, among in codes.items()
                if each.resource == resource
            ]

        return self.fixed(("remote", resource), compute)

    def own(self, resource: str) -> Column:
        """Return a new column of what each node offers, less the devices that it only reaches."""
        column = self.allocatable(resource).copy()
        for amount, rows in self.remote(resource):
            column[rows] -= amount
        return column

    def counted_again(self, resource: str, nodes: Mask) -> int:
        """Return by how much a sum over these nodes is too high, as several reach one device."""
        return sum(n * max(int(nodes[rows].sum()) - 1, 0) for n, rows in self.remote(resource))

    def divisor(self, resource: str) -> Scores:
        """Return what is allocatable, but at least 1, for working out shares of it."""
        return self.fixed(("divisor", resource), lambda: self.allocatable(resource).clip(1.0))

    def grouped(self, key: Hashable, value_of: Callable[[Node], V]) -> Grouping[V]:
        """Return the nodes grouped by a value, cached under the key."""
        if key not in self._groupings:
            _evict_oldest_if_full(self._groupings)
            self._groupings[key] = Grouping(map(value_of, self.nodes)), value_of
        return self._groupings[key][0]

    def label(self, key: str) -> Grouping[str | None]:
        """Return the nodes grouped by a label's value, which is None where they lack it."""
        return self.grouped(("label", key), lambda node: node.labels.get(key))

    def sizes(self) -> Grouping[Amounts]:
        """Return the nodes grouped by all that they offer."""
        return self.grouped("size", lambda node: tuple(node.allocatable.items()))

    def names(self) -> Grouping[str | None]:
        """Return the nodes grouped by name."""
        row_of: dict[Any, int] = self.row_of
        return self.fixed("names", lambda: Grouping.of(row_of, np.arange(len(self))))

    def fixed(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache what depends on the nodes alone. Begin the key with a name for its kind."""
        try:
            found: T = self._fixed[key]
        except KeyError:
            _evict_oldest_if_full(self._fixed)
            found = self._fixed[key] = compute()
        return found

    def by_use(self, key: Hashable, compute: Callable[[Rows], Any]) -> NDArray[Any]:
        """Cache a column in which each row depends on that node and its pods alone.

        `compute` gets a slice for a new array of all rows, or one row for its value.
        """
        column, seen = self._by_use.get(key, (None, 0))
        if column is None or (rows := self.touched_since(seen)) is None:
            _evict_oldest_if_full(self._by_use)
            column = compute(slice(None))
        else:
            for row in rows:
                column[row] = compute(row)
        self._by_use[key] = column, self.touches
        return column  # type: ignore[no-any-return]

    def by_node(self, key: Hashable, compute: Callable[[str], int]) -> Column:
        """Cache a column as `by_use` does, computing each row from its node's name."""
        column, seen = self._by_use.get(key, (None, 0))
        if column is None or (rows := self.touched_since(seen, _MAX_TOUCHES)) is None:
            _evict_oldest_if_full(self._by_use)
            column = np.array([compute(node.name) for node in self.nodes], dtype=np.int64)
        else:
            for row in rows:
                column[row] = compute(self.nodes[row].name)
        self._by_use[key] = column, self.touches
        return column  # type: ignore[no-any-return]

    def touched_since(self, touches: int, most: int = _WORTH_PATCHING) -> set[int] | None:
        """Return the rows whose use has changed since then, or None if they are too many."""
        count = self.touches - touches
        if count > len(self._touched) or count > most * _TOUCHES_OF_A_ROW:
            return None
        rows = set(self.latest_touches(touches))
        return rows if len(rows) <= most else None

    def latest_touches(self, since: int) -> list[int]:
        """Return the row of each change since then. A few thousand are remembered."""
        return self._touched[since - self.touches :] if since < self.touches else []

    def use_changed(self, node: str, requests: Amounts) -> None:
        """Bring a node's row up to date after a pod with these requests came or went."""
        row = self.row_of.get(node)
        if row is None:
            return
        allocatable, used = self.nodes[row].allocatable, self._used.get(node, _NOTHING)
        for resource, _ in requests:
            if (column := self._free.get(resource)) is not None:
                free = allocatable.get(resource, 0) - used.get(resource, 0)
                column[row] = free if -MOST <= free <= MOST else _clamped(free)
        if len(self._touched) >= _MAX_TOUCHES:
            del self._touched[: _MAX_TOUCHES // 2]
        self._touched.append(row)
        self.touches += 1


def _rows_by_name(names: list[str]) -> dict[str, int]:
    return dict(zip(names, range(len(names)), strict=True))


def _spliced(column: NDArray[Any], rows: slice, values: list[int]) -> NDArray[Any]:
    middle = np.array(values, dtype=column.dtype)
    return np.concatenate([column[: rows.start], middle, column[rows.stop :]])


def _column(amounts: list[int]) -> Column:
    try:
        return np.array(amounts, dtype=np.int64).clip(-MOST, MOST)
    except OverflowError:
        return np.array(list(map(_clamped, amounts)), dtype=np.int64)


def _clamped(amount: int) -> int:
    return max(-MOST, min(amount, MOST))


def _evict_oldest_if_full(cache: dict[Any, Any]) -> None:
    if len(cache) >= _MAX_CACHED:
        del cache[next(iter(cache))]
