"""The cluster at its emptiest: every node back in service, and all work that can end ended."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from podyard.model.constraints import Taint
from podyard.model.features import NODE_FEATURES
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.quantity import to_capacity
from podyard.scheduler.filters.node_affinity import HOSTNAME
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import ByPriority, Evictable
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.time_limits import is_permanent
from podyard.settings.node_shapes import NodeShape

_KUBELET_PODS = "110"
_PLENTY = 2**31


class Site(NamedTuple):
    """Some empty nodes: the cluster's own, or one that an autoscaler could add."""

    cluster: Cluster
    max_nodes: int | None  # how many like it there could be; None for any number


class EmptyClusterView:
    """An index of the live cluster that keeps only the pods that last as long as their nodes."""

    def __init__(self, live: Cluster) -> None:
        self.revision = 0  # it rises as those pods and the added nodes come and go
        self.live = live
        self._followed: NodeTable | None = None
        self._nodes: dict[str, Node] = {}  # as they were when last copied
        self._added: Mapping[str, Node] = {}
        self._own = self._sibling()
        self._sites = [Site(self._own, 1)]
        for number, shape in enumerate(live.settings.node_shapes):
            self._sites.append(Site(self._sibling(), shape.max_nodes))
            self._sites[-1].cluster.unbuilt = True
            self._sites[-1].cluster.set_node(_node_of(shape, f"node-shape-{number}"))

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Copy the coming or going of a DaemonSet's pod or a static pod."""
        if is_permanent(pod) and not pod.terminating:
            self.revision += 1
            if sign > 0:
                self._own.add_bound(replace(pod, node=node))
            else:
                self._own.remove(pod.uid)
            self._own.events.clear()  # nothing waits here

    def add_nodes(self, nodes: Mapping[str, Node]) -> None:
        """Count these nodes beside the live ones, in place of any that were added before."""
        self._added, self._followed = nodes, None
        self.revision += 1

    @contextmanager
    def sites_for(self, pods: Sequence[Pod]) -> Iterator[list[Site]]:
        """Yield the cluster's own nodes, and then one new node of each shape.

        The daemons that these pods may preempt, or are to replace, are left out.
        """
        self._follow_nodes()
        live, occupants = self.live, self._own.bound.values()
        owners = {p.controller for p in pods if p.controller and p.controller.kind == "DaemonSet"}
        leaving = [other.uid for other in occupants if other.controller in owners] if owners else []
        ours = (pod for pod in pods if pod.scheduler == live.settings.scheduler_name)
        first = max((p for p in ours if p.may_preempt), key=lambda p: p.priority, default=None)
        if first and live.settings.preemption.victims != "none":
            policy, evictable = ByPriority(self._own, first.priority), self._own.index(Evictable)
            if policy.tiers():
                leaving += [o.uid for o in occupants if policy.allows(o) and evictable.includes(o)]
        with self._own.begin() as tx:
            tx.remove(*leaving)
            yield self._sites

    def _follow_nodes(self) -> None:
        if self._followed is self.live.table:
            return
        self._followed, nodes = self.live.table, {**self._added, **self.live.nodes}
        for name in self._nodes.keys() - nodes.keys():
            self._own.remove_node(name)
        for name, node in nodes.items():
            if self._nodes.get(name) is not node or node.ailing_devices:
                self._own.set_node(
                    _in_service(node, self._own.nodes.get(name, node), self._followed)
                )
        self._nodes = nodes

    def _sibling(self) -> Cluster:
        # A plug-in may change its mind at any time, so none is asked here.
        cluster = Cluster(replace(self.live.settings, plugins=()))
        cluster.store, cluster.emptied = self.live.store, True
        return cluster


def _in_service(node: Node, before: Node, table: NodeTable) -> Node:
    """Return the node with its devices healthy, and without the taints that will be lifted."""
    # A node that has lost count of a device has as many as before, or else as many as any other.
    devices = {
        name: count or before.allocatable.get(name) or int(table.allocatable(name).max()) or _PLENTY
        for name, count in node.ailing_devices
    }
    return replace(
        node,
        allocatable=node.allocatable | devices,
        taints=tuple(taint for taint in node.taints if not taint.is_passing),
        cordoned=False,
        ready=True,
        images=(),
    )


def _node_of(shape: NodeShape, name: str) -> Node:
    allocatable = {"pods": _KUBELET_PODS} | shape.allocatable
    return Node(
        uid=name,
        name=name,
        version=0,
        labels={HOSTNAME: name, "kubernetes.io/os": "linux"} | shape.labels,
        allocatable={resource: to_capacity(resource, q) for resource, q in allocatable.items()},
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in shape.taints),
        cordoned=False,
        ready=True,
        declared_features=frozenset(NODE_FEATURES),  # a new node may declare any
    )
