"""A node must declare each feature that the pod needs of its kubelet."""

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.values.unschedulable import Refusal


def refusals(cluster: Cluster, pod: Pod) -> list[Refusal]:
    if not pod.shape.node_features:
        return []
    return [_lacking(cluster.table, feature) for feature in pod.shape.node_features]


def _lacking(table: NodeTable, feature: str) -> Refusal:
    grouping = table.grouped("features", lambda node: node.declared_features)
    nodes = grouping.where(lambda declared: feature not in declared)
    return Refusal(f"node(s) didn't declare the feature {feature}", nodes)
