"""A cordoned node takes only pods that tolerate the cordon."""

from podyard.model.constraints import Taint
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Refusal

CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def refusals(cluster: Cluster, pod: Pod) -> list[Refusal]:
    table, tolerations = cluster.table, pod.shape.tolerations

    def compute() -> list[Refusal]:
        cordoned = table.grouped("cordoned", lambda node: node.cordoned).among([True])
        if not cordoned.any() or any(t.tolerates(CORDON) for t in tolerations):
            return []
        return [Refusal("node(s) were cordoned (unschedulable)", cordoned)]

    return table.fixed(("cordon", tolerations), compute)
