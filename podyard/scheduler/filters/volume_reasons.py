"""The reasons for a pod whose volumes no new node could serve, so that no autoscaler buys one."""

import re

from podyard.model.pod import Pod
from podyard.model.storage import PersistentVolume
from podyard.model.storage_drivers import StorageClass
from podyard.model.storage_migration import Terms
from podyard.scheduler.filters.node_affinity import HOSTNAME
from podyard.scheduler.filters.volume_sharing import taken_claims
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.state.volumes.claims import claims_of
from podyard.scheduler.state.volumes.plan import options
from podyard.scheduler.values.unschedulable import WAITING_FOR_NAMED_NODE, WAITING_FOR_VOLUME
from podyard.scheduler.values.volumes import Declined

_NODE_LABEL = re.compile(r"(node|host)[-_.]?(name|id)?$", re.IGNORECASE)


def reason(cluster: Cluster, pod: Pod) -> str | None:
    """Return such a reason for a pod that fits nowhere, or None if a new node could help."""
    if not pod.shape.volumes:
        return None
    if any(taken_claims(cluster, pod)):
        return WAITING_FOR_VOLUME
    store = cluster.store
    bound = (store.get(PersistentVolume, claim.volume) for claim in claims_of(cluster, pod))
    tied = any(_names_nodes(cluster.table, volume.affinity) for volume in bound if volume)
    needs = 0
    candidates: set[str] = set()
    for option in options(cluster, pod):
        if store.get(Declined, option.claim.name, pod.namespace):
            return WAITING_FOR_VOLUME
        storage_class = store.get(StorageClass, option.claim.storage_class)
        if storage_class and storage_class.provisions:
            tied |= option.selected_node is not None or _names_nodes(
                cluster.table, storage_class.topologies
            )
            continue
        needs, volumes = needs + 1, option.volumes
        candidates.update(volume.name for volume in volumes)
        if not volumes or len(candidates) < needs:
            return WAITING_FOR_VOLUME
        tied |= all(_names_nodes(cluster.table, volume.affinity) for volume in volumes)
    return WAITING_FOR_NAMED_NODE if tied else None


def _names_nodes(table: NodeTable, affinity: Terms | None) -> bool:
    return affinity is not None and all(
        any(r.operator == "In" and _identifies_nodes(table, r.key) for r in term.match_expressions)
        for term in affinity
    )


def _identifies_nodes(table: NodeTable, key: str) -> bool:
    """Return whether each value of the label stands for one node, which no new node could be.

    Drivers of local storage have labels of their own for that. It is not enough that the values
    differ, since a zone or a node pool may have only one node for now.
    """

    def compute() -> bool:
        labelled = [node for node in table.nodes if key in node.labels]
        if len({node.labels[key] for node in labelled}) < len(labelled):
            return False
        names = (node.labels[key] in (node.name, node.labels.get(HOSTNAME)) for node in labelled)
        return bool(_NODE_LABEL.search(key)) or (bool(labelled) and all(names))

    return key == HOSTNAME or table.fixed(("identifies nodes", key), compute)
