"""The levels into which nodes are grouped, such as zones, blocks and racks.

A domain is one rack, or one block. It is known by its whole path, because racks in different blocks
often have the same name.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from podyard.model.gang_spec import ANYWHERE, Topology
from podyard.model.meta import Value
from podyard.model.node import Node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Grouping, Mask, NodeTable
from podyard.settings.topology import KNOWN_NETWORKS, REGION_AND_ZONE

HOSTNAME = "kubernetes.io/hostname"

Level = tuple[str, ...]  # the labels of the wider levels, and last its own
Path = tuple[str | None, ...]  # a node's values of those labels

_KNOWN = frozenset(REGION_AND_ZONE).union(*KNOWN_NETWORKS)


class Domains(Value, frozen=True, cache_hash=True):
    """Some domains of one level. Unlike a mask, it outlives a change to the nodes."""

    level: Level
    paths: frozenset[Path | None]  # None stands for the nodes that lack the level's label

    def nodes(self, table: NodeTable) -> Mask:
        """Return the nodes that are in any of the domains."""
        return table.fixed(("domains", self), lambda: grouping(table, self.level).among(self.paths))


class Request(NamedTuple):
    """A `Topology` in terms of the cluster's own levels."""

    labels: Level = ()  # of all the levels that bear on it; none if it asks for nothing
    required: Level = ()
    preferred: Level = ()  # always narrower than the required one

    def widening(self) -> list[Level]:
        """Return the levels to try, the narrowest first. An empty one stands for all nodes."""
        narrowest = len(self.preferred or self.required)
        return [self.labels[:depth] for depth in range(narrowest, len(self.required) - 1, -1)]

    @property
    def levels(self) -> list[Level]:
        """Return all the levels that bear on it, the widest first."""
        return [self.labels[: n + 1] for n in range(len(self.labels))]


NOTHING_ASKED = Request()


def labels_of(cluster: Cluster) -> tuple[str, ...]:
    """Return the labels of the levels above a node that any node has, the widest first."""
    table, listed = cluster.table, cluster.settings.topology.levels

    def compute() -> tuple[str, ...]:
        wanted = _KNOWN if listed is None else frozenset(listed) - {HOSTNAME}
        nodes_with = Counter(key for node in table.nodes for key in node.labels.keys() & wanted)
        network = max(KNOWN_NETWORKS, key=lambda keys: max(nodes_with[key] for key in keys))
        return tuple(key for key in listed or (*REGION_AND_ZONE, *network) if nodes_with[key])

    return table.fixed("levels", compute)


def request_for(cluster: Cluster, asked: Topology) -> Request:
    """Return what a gang or a role asks for. A preferred label that no node has is dropped."""
    if asked == ANYWHERE:
        return NOTHING_ASKED
    return cluster.table.fixed(("request", asked), lambda: _resolve(cluster, asked))


def grouping(table: NodeTable, level: Level) -> Grouping[Path | None]:
    """Return the nodes grouped by their domain, which is None where they lack the level's label."""
    return table.grouped(("level", level), lambda node: path_of(node, level))


def path_of(node: Node, level: Level) -> Path | None:
    """Return the node's domain, or None if it lacks the level's label."""
    return None if level and level[-1] not in node.labels else tuple(map(node.labels.get, level))


def domains_with(cluster: Cluster, nodes: Iterable[str], level: Level) -> Domains:
    """Return the domains that hold any of these nodes."""
    paths = {path_of(cluster.nodes[name], level) for name in nodes if name in cluster.nodes}
    return Domains(level, frozenset(paths - {None}))


def spell(path: Path) -> str:
    """Return a domain's name for people, such as `block-1/rack-4`."""
    return "/".join(filter(None, path))


def _resolve(cluster: Cluster, asked: Topology) -> Request:
    table, labels = cluster.table, list(labels_of(cluster))
    by_tier = dict(enumerate(reversed(labels), start=1))
    required = asked.required or by_tier.get(asked.required_tier, "")
    preferred = asked.preferred or by_tier.get(asked.preferred_tier, "")
    if preferred and not any(value is not None for value in table.label(preferred).code_of):
        preferred = ""
    if not (required or preferred):
        return NOTHING_ASKED
    depth = _insert(table, labels, required, 0)
    preferred_depth = _insert(table, labels, preferred, depth)
    return Request(
        tuple(labels),
        tuple(labels[:depth]),
        tuple(labels[:preferred_depth]) if preferred_depth > depth else (),
    )


def _insert(table: NodeTable, labels: list[str], key: str, at_least: int) -> int:
    """Return the depth of a label. One that is no level goes below those that enclose it."""
    if key and key not in labels:
        depth = at_least
        while depth < len(labels) and _encloses(table, labels[depth], key):
            depth += 1
        labels.insert(depth, key)
    return labels.index(key) + 1 if key else 0


def _encloses(table: NodeTable, outer: str, inner: str) -> bool:
    """Return whether the nodes that agree in the inner label also agree in the outer one."""
    labelled = ~table.label(inner).among([None])
    inner_codes, outer_codes = (table.label(key).codes[labelled] for key in (inner, outer))
    return len(np.unique(inner_codes * len(table) + outer_codes)) == len(np.unique(inner_codes))
