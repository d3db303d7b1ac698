"""A pod must share a domain with the pods that it requires, unless it is the first of them."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Filter, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.topology.domain_counts import domains_of
from podyard.scheduler.state.topology.selector_index import Selection, SelectorIndex
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.unschedulable import Rejection


def rejections(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> list[Rejection]:
    """Reject the nodes whose domains lack a pod that this one requires."""
    if not pod.shape.affinity.pod_affinity.required:
        return []
    table, terms = cluster.table, terms_of(pod.namespace, pod.shape).near
    # As in kube-scheduler, only a pod that matches every term satisfies any of them.
    selection = Selection(tuple(term.pods for term in terms))
    partners = cluster.index(SelectorIndex).of(selection)
    lacking = [partners.counts.around(table, term.topology_key) == 0 for term in terms]
    if all(nodes.all() for nodes in lacking) and selection.matches(pod, cluster.store):
        lacking = [domains_of(table, term.topology_key).unlabelled for term in terms]
    cause = "node(s) didn't match pod affinity rules"
    return [Rejection(cause, np.logical_or.reduce(lacking), partners.events)]


FILTER = Filter(
    "pod_affinity",
    Flags.LIFTED_BY_PEERS | Flags.LEFT_TO_KUBE_SCHEDULER,
    rejections=rejections,
    applies=lambda cluster, pod: pod.shape.affinity.pod_affinity.required,
)
