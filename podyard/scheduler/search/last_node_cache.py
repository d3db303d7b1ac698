"""A short cut for runs of equivalent pods, which gives the answer that ranking every node would.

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
    """An index that remembers the last pod's node until any other occupant comes or goes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._chosen: tuple[str, str] | None = None  # a UID and its node, until it is allocated
        self._node: str | None = None
        self._inputs: tuple[object, ...] | None = None
        self._has_accelerators = False  # of the node table that is among the inputs
        self._term_index = cluster.index(AffinityTermIndex)
        self._avoided = cluster.index(avoided.Avoided)

    def node_for(self, pod: Pod, is_planned: bool) -> str | None:
        """Return the pod's best node if it is known. The uncacheable filters must still run."""
        inputs, self._inputs = self._inputs, None if is_planned else self._inputs_of(pod)
        node, self._node, self._chosen = self._node, None, None
        if node is None or inputs is None or inputs != self._inputs:
            self._has_accelerators = bool(self._inputs and accelerators.offered(self._cluster))
            return None
        if node in self._cluster.reservations.on_node:
            return None  # one more pod there may delay the holder
        allocatable, used = self._cluster.nodes[node].allocatable, self._cluster.used[node]
        for resource, amount in pod.shape.requests:
            if used[resource] + amount > allocatable[resource]:
                return None
        if not self._has_accelerators:
            return node
        row = self._cluster.table.row_of[node]
        return None if accelerators.starved(self._cluster, pod, row) else node

    def chose(self, pod: Pod, node: str) -> None:
        """Note the pod's best node, which is remembered if the pod is allocated there next."""
        self._chosen = pod.uid, node

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Keep the node if this is the expected allocation, and forget it otherwise."""
        self._node = node if sign > 0 and self._chosen == (pod.uid, node) else None
        self._chosen = None

    def _inputs_of(self, pod: Pod) -> tuple[object, ...] | None:
        """Return what the choice depends on besides capacity, or None if that is other pods."""
        cluster, shape, term_index = self._cluster, pod.shape, self._term_index
        if (
            cluster.settings.scoring.strategy != "pack"
            or cluster.nominees.pods
            or shape.spreads
            or shape.volumes
            or shape.devices
            or shape.affinity.concerns_pods
            or replicas.set_of(pod)
            or term_index.preferred.selecting(pod)
            or term_index.apart.selecting(pod)
        ):
            return None
        plugin_key = plugins.equivalence_key(cluster, pod)
        avoided_key = self._avoided.key(pod)
        annotations = plugin_key and cluster.store.revision(NodeAnnotations)
        keys = plugin_key, annotations, avoided_key, pod.gang and (pod.gang.key, pod.gang.role)
        return shape, cluster.table, cluster.images.revision, keys
