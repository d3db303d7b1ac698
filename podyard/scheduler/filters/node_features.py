"""A node must declare each feature that the pod needs of its kubelet."""

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that do not declare a feature that the pod needs."""
    if not pod.shape.node_features:
        return []
    return [_lacking(cluster.table, feature) for feature in pod.shape.node_features]


def _lacking(table: NodeTable, feature: str) -> Rejection:
    grouping = table.grouped("features", lambda node: node.declared_features)
    nodes = grouping.where(lambda declared: feature not in declared)
    return Rejection(f"node(s) didn't declare the feature {feature}", nodes)


FILTER = Filter(
    "node_features",
    Flags.STATIC | Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.node_features,
)
