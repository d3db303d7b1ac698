"""Prefer the nodes that serve a claim's `firstAvailable` from higher up its list."""

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.verdicts import VerdictCache, problem_of
from podyard.scheduler.state.topology.domain_counts import Counts


def passed_over(cluster: Cluster, pod: Pod) -> Counts | None:
    """Return how many alternatives each node could not serve, if the pod has any."""
    needs = pod.shape.devices
    if needs is None or all(len(r) == 1 for need in needs.claims for r in need.spec.requests):
        return None
    ranks = np.zeros(len(cluster.table), dtype=np.int32)
    for verdict, nodes in cluster.index(VerdictCache).of(problem_of(cluster, pod, needs)):
        ranks[nodes] = verdict.rank
    return ranks
