"""A short cut for runs of alike pods, which gives the answer that ranking every node would.

When packing, a pod only raises the score of the node that it takes. So if nothing else has changed,
that node is the best for the next such pod too, for as long as it fits and starves no accelerator.
"""

from podyard.model.node import NodeAnnotations
from podyard.model.pod import Pod
from podyard.scheduler.filters import plugins
from podyard.scheduler.scores import accelerators, avoided, replicas
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex


class LastNodeCache:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._chosen: tuple[str, str] | None = None  # a UID and its best node, until it is claimed
        self._node: str | None = None
        self._setting: tuple[object, ...] | None = None

    def node_for(self, pod: Pod) -> str | None:
        """The best node for the pod, provided that the rules besides resources allow it there."""
        setting, self._setting = self._setting, self._setting_of(pod)
        node, self._node, self._chosen = self._node, None, None
        if node is None or setting is None or setting != self._setting:
            return None
        allocatable, used = self._cluster.nodes[node].allocatable, self._cluster.used[node]
        for resource, amount in pod.shape.requests:
            if used[resource] + amount > allocatable[resource]:
                return None
        row = self._cluster.table.row_of[node]
        return None if accelerators.starved(self._cluster, pod, row) else node

    def chose(self, pod: Pod, node: str) -> None:
        self._chosen = pod.uid, node

    def count(self, pod: Pod, node: str, sign: int) -> None:
        self._node = node if sign > 0 and self._chosen == (pod.uid, node) else None
        self._chosen = None

    def _setting_of(self, pod: Pod) -> tuple[object, ...] | None:
        """All that the choice depends on besides room, or None if it depends on other pods."""
        cluster, shape = self._cluster, pod.shape
        term_index = cluster.index(AffinityTermIndex)
        if (
            cluster.settings.scoring.strategy != "pack"
            or pod.uid in cluster.planned_node_of
            or cluster.nominees.pods
            or shape.spreads
            or shape.volumes
            or shape.affinity.concerns_pods
            or replicas.set_of(pod)
            or term_index.preferred.selecting(pod)
            or term_index.apart.selecting(pod)
        ):
            return None
        looks, last = plugins.trait(cluster, pod), avoided.key(cluster, pod)
        readings = looks and cluster.store.revision(NodeAnnotations)
        return shape, cluster.table, cluster.images.revision, looks, readings, last
