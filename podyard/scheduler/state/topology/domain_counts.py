"""Counts of some set of pods by topology domain, kept up to date one pod at a time."""

import weakref
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard.scheduler.state.node_table import Mask, NodeTable

Counts = NDArray[np.int32]
T = TypeVar("T", bound=np.generic)

_FEW_DOMAINS = 6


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
        self.all_labelled = None not in grouping.code_of
        # The domains that have a node which counts.
        self.in_use = np.flatnonzero(np.bincount(self.codes[self.counted]))
        self._one_each = self.size == len(table)
        self._nodes_in: dict[bytes, Mask] = {}

    def by_node(self, by_domain: NDArray[T]) -> NDArray[T]:
        """Return the value of each node's domain. No code wraps, but that mode skips a check."""
        return by_domain if self._one_each else by_domain.take(self.codes, mode="wrap")

    def nodes_in(self, chosen: Mask) -> Mask:
        """Return the nodes of the chosen domains. Of a few, such as zones, every choice is kept."""
        if self.size > _FEW_DOMAINS:
            return self.by_node(chosen)
        if (nodes := self._nodes_in.get(key := chosen.tobytes())) is None:
            nodes = self._nodes_in[key] = self.by_node(chosen)
        return nodes


def domains_of(table: NodeTable, key: str | None) -> Domains:
    """Return the domains of a topology label, in which every node with the label counts."""
    return table.fixed(("domains", key), lambda: Domains(table, key))


class Totals:
    """How many of some set of pods are in each domain. The counts change as pods come and go."""

    def __init__(self, domains: Domains) -> None:
        self.domains = domains
        self.counts: Counts = np.zeros(domains.size, dtype=np.int32)

    def add(self, node: str, amount: int) -> None:
        """Count pods that come to the node or leave it."""
        domains = self.domains
        row = domains.row_of.get(node)
        if row is not None and domains.counted[row]:
            code = domains.codes.item(row)
            self.counts[code] = self.counts.item(code) + amount


class DomainCounts:
    """How many of some set of pods are on each node, and so in each domain."""

    def __init__(self) -> None:
        self.on_node: dict[str, int] = {}
        # The table's cache owns the arrays, which bounds them and ends them when nodes change.
        self._totals: list[weakref.ref[Totals]] = []

    def add(self, node: str, sign: int) -> None:
        """Count a pod that comes to the node or leaves it."""
        if count := self.on_node.get(node, 0) + sign:
            self.on_node[node] = count
        else:
            del self.on_node[node]
        for reference in self._totals:
            if totals := reference():
                totals.add(node, sign)

    def totals(self, table: NodeTable, domains: Domains) -> Totals:
        """Return how many of the pods are in each domain."""
        return table.fixed(("totals", self, domains), lambda: self._follow(domains))

    def by_label(self, table: NodeTable, key: str | None) -> Totals:
        """Return the totals by a topology label, or by node if it is None."""
        return table.fixed(("totals", self, key), lambda: self._follow(domains_of(table, key)))

    def around(self, table: NodeTable, key: str | None) -> Counts:
        """Return how many of the pods are in each node's domain, or 0 if it lacks the label."""
        totals = self.by_label(table, key)
        return totals.domains.by_node(totals.counts)

    def _follow(self, domains: Domains) -> Totals:
        totals = Totals(domains)
        for node, count in self.on_node.items():
            totals.add(node, count)
        self._totals = [*(live for live in self._totals if live()), weakref.ref(totals)]
        return totals
