"""What a topology spread constraint counts, whether it is required or only preferred."""

from collections.abc import Sequence

import numpy as np

from podyard.model.constraints import Spread
from podyard.model.pod import Pod
from podyard.model.selectors import LabelSelector, Requirement
from podyard.scheduler.filters import node_affinity, pool, taints
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.domain_counts import Domains, domains_of
from podyard.scheduler.state.topology.selector_index import Selection
from podyard.scheduler.state.topology.terms import PodFilter


def selector_of(spread: Spread, pod: Pod) -> LabelSelector | None:
    """Return the constraint's label selector, with the pod's values for matchLabelKeys added."""
    selector = spread.label_selector
    if selector is None or not spread.match_label_keys:
        return selector
    same = (
        Requirement(key, "In", (pod.labels[key],))
        for key in spread.match_label_keys
        if key in pod.labels
    )
    return LabelSelector(selector.match_labels, (*selector.match_expressions, *same))


def peers_of(spread: Spread, pod: Pod) -> Selection:
    """Return the pods that the constraint counts.

    To kube-scheduler an empty selector counts no pods, though the pod itself matches it.
    """
    selector = selector_of(spread, pod)
    pods = PodFilter(selector if selector and selector.keys else None, (pod.namespace,))
    return Selection((pods,), terminating=False)


def eligible_domains(cluster: Cluster, pod: Pod, spreads: Sequence[Spread]) -> list[Domains]:
    """Return each constraint's domains. A node counts in none unless it has the keys of all."""
    table, shape = cluster.table, pod.shape
    keys = tuple(spread.topology_key for spread in spreads)

    def domains(key: str, by_affinity: bool, by_taints: bool) -> Domains:
        def compute() -> Domains:
            left_out = [domains_of(table, other).unlabelled for other in keys]
            filters = [pool, node_affinity] * by_affinity + [taints] * by_taints
            left_out += [no.nodes for each in filters for no in each.rejections(cluster, pod)]
            return Domains(table, key, ~np.logical_or.reduce(left_out))

        affinity = by_affinity and (shape.node_selector, shape.affinity.node_affinity.required)
        tolerations = by_taints and shape.tolerations
        return table.fixed(("eligible domains", key, keys, affinity, tolerations), compute)

    return [
        domains(s.topology_key, s.node_affinity_policy == "Honor", s.node_taints_policy == "Honor")
        for s in spreads
    ]
