"""Questions about what the nodes offer, and about who may use them."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from podyard.model.meta import pairs
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import with_labels
from podyard.scheduler.state.node_table import Column, Mask
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.state.topology import levels


def closed(cluster: Cluster, node: Node) -> str | None:
    """Return the state of a node that takes no work now, or else None."""
    if not node.ready:
        return "notReady"
    if node.maintenance_flaw:
        return "badMaintenance"
    if node.maintenance and any(start <= cluster.now < end for start, end in node.maintenance):
        return "maintenance"
    if node.cordoned:
        return "cordoned"
    return None if cluster.settings.node_selector.items() <= node.labels.items() else "outsidePool"


def apportioned(cluster: Cluster, resource: str) -> Column:
    """Return each node's amount, such that a device which many nodes reach is in only one row.

    That is the row of a node that uses it, or else of the first open node that reaches it.
    """
    table = cluster.table
    if not (remote := table.remote(resource)):
        return table.allocatable(resource)
    size, used = table.own(resource), table.allocatable(resource) - table.free(resource)
    for amount, rows in sorted(remote, key=lambda each: len(each[1])):
        taken = np.minimum((used[rows] - size[rows]).clip(0).cumsum(), amount)
        size[rows] += np.diff(taken, prepend=0)
        home = next((row for row in rows if not closed(cluster, table.nodes[row])), rows[0])
        size[home] += amount - taken[-1]
    return size


class NodeQueries:
    """The part of the view that is about capacity. Columns follow the order of the nodes' names."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def resources(self) -> list[str]:
        """Return the names of the resources that any node offers, sorted."""
        table = self._cluster.table
        return table.fixed(
            "offered", lambda: sorted({r for n in table.nodes for r in n.allocatable})
        )

    def allocatable(self, resource: str) -> Column:
        """Return each node's allocatable amount. The array is shared: never write to it."""
        return apportioned(self._cluster, resource)

    def free(self, resource: str) -> Column:
        """Return the same less what is bound or allocated. It is negative on an overfull node."""
        table = self._cluster.table
        if not table.remote(resource):
            return table.free(resource)
        return table.free(resource) - table.allocatable(resource) + self.allocatable(resource)

    def offered(self) -> Counter[str]:
        """Return the total allocatable amounts of all nodes."""
        table, total = self._cluster.table, Counter[str]()
        for node in table.nodes:
            total.update(node.allocatable)
        every = np.ones(len(table), dtype=np.bool_)
        return total - Counter({name: table.counted_again(name, every) for name in total})

    def in_pool(self) -> Mask:
        """Return which nodes podyard may use, whether or not they take work now."""
        table, pool = self._cluster.table, self._cluster.settings.node_selector
        return with_labels(table, pairs(pool))

    def of_pool(self) -> Mapping[str, int]:
        """Return the total allocatable amounts of the nodes that podyard may use."""
        return self._cluster.index(Shares).capacity()

    def used(self) -> Counter[str]:
        """Return the total amounts that are bound or allocated on all nodes."""
        total: Counter[str] = Counter()
        for name in self._cluster.nodes:
            total.update(self._cluster.used.get(name, {}))
        return total

    def not_ready(self) -> int:
        """Return how many nodes are not ready."""
        table = self._cluster.table
        return table.fixed("not ready", lambda: sum(not node.ready for node in table.nodes))

    def levels(self) -> tuple[str, ...]:
        """Return the node labels of the topology's levels, the widest first. A node is no level."""
        return levels.labels_of(self._cluster)

    def closed(self, node: Node) -> str | None:
        """Return why the node takes no work now, as a state of `podyard nodes`, or else None."""
        return closed(self._cluster, node)

    def rack_of(self, node: Node) -> str:
        """Return the node's narrowest domain by its whole path, or else an empty string."""
        return levels.spell(tuple(map(node.labels.get, self.levels())))

    def eligible(self, pods: Iterable[Pod]) -> dict[int, Node]:
        """Return the nodes, by their index in a column, that any of the pods may use if free."""
        table = self._cluster.table
        usable = np.zeros(len(table), dtype=np.bool_)
        for pod in pods:
            usable |= ~registry.NODE_SELECTION.rejected_nodes(self._cluster, pod)
        return {row: table.nodes[row] for row in np.flatnonzero(usable).tolist()}
