"""Counts of some set of pods by topology domain, kept up to date one pod at a time."""

import weakref
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.state.node_table import Mask, NodeTable

Counts = NDArray[np.int32]
T = TypeVar("T", bound=np.generic)


class Domains:
    """Nodes grouped by a topology label, or each alone if `key` is None.

    Pods count only on nodes that have the label and are among the `eligible`.
    """

    def __init__(self, table: NodeTable, key: str | None, eligible: Mask | None = None) -> None:
        grouping = table.names() if key is None else table.label(key)
        self.row_of = table.row_of
        self.codes = grouping.codes
        self.unlabelled = grouping.among([None])
        self.counted = ~self.unlabelled if eligible is None else eligible & ~self.unlabelled
        self.size = len(grouping.code_of)
        self.in_use = np.flatnonzero(
            np.bincount(self.codes[self.counted])
        )  # those with such a node
        self._one_each = self.size == len(table)

    def by_node(self, by_domain: NDArray[T]) -> NDArray[T]:
        """Return the value of each node's domain. No code wraps, but that mode skips a check."""
        return by_domain if self._one_each else by_domain.take(self.codes, mode="wrap")


def domains_of(table: NodeTable, key: str | None) -> Domains:
    """Return the domains of a topology label, in which every node with the label counts."""
    return table.fixed(("domains", key), lambda: Domains(table, key))


@dataclass
class _Totals:
    domains: Domains
    counts: Counts

    def add(self, node: str, amount: int) -> None:
        row = self.domains.row_of.get(node)
        if row is not None and self.domains.counted[row]:
            self.counts[self.domains.codes[row]] += amount


class DomainCounts:
    """How many of some set of pods are on each node, and so in each domain."""

    def __init__(self) -> None:
        self.on_node: dict[str, int] = {}
        # The table's cache owns the arrays, which bounds them and ends them when nodes change.
        self._totals: list[weakref.ref[_Totals]] = []

    def add(self, node: str, sign: int) -> None:
        """Count a pod that comes to the node or leaves it."""
        if count := self.on_node.get(node, 0) + sign:
            self.on_node[node] = count
        else:
            del self.on_node[node]
        for reference in self._totals:
            if totals := reference():
                totals.add(node, sign)

    def by_domain(self, table: NodeTable, domains: Domains) -> Counts:
        """Return how many of the pods are in each domain."""

        def compute() -> _Totals:
            totals = _Totals(domains, np.zeros(domains.size, dtype=np.int32))
            for node, count in self.on_node.items():
                totals.add(node, count)
            self._totals = [*(live for live in self._totals if live()), weakref.ref(totals)]
            return totals

        return table.fixed(("totals", self, domains), compute).counts

    def around(self, table: NodeTable, key: str | None) -> Counts:
        """Return how many of the pods are in each node's domain, or 0 if it lacks the label."""
        domains = domains_of(table, key)
        return domains.by_node(self.by_domain(table, domains))
