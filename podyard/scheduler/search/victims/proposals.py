"""Judging the victims that kube-scheduler proposes for a guest, as we would our own."""

from collections.abc import Iterable, Mapping

from podyard.model.pod import Pod
from podyard.scheduler.search.victims.budgets import Budgets
from podyard.scheduler.search.victims.cost import cost_of
from podyard.scheduler.state.cluster import Cluster

Proposals = Mapping[str, Iterable[str]]  # the UIDs of victims, by node


def permitted(cluster: Cluster, pod: Pod, proposals: Proposals) -> Proposals:
    """Leave out those that name a victim whose deletion would free no room."""
    if cluster.preemptions.bars(pod):
        return {}
    return {
        node: uids
        for node, uids in proposals.items()
        if not any(each.mirror or cluster.is_overdue(each) for each in _bound(cluster, uids))
    }


def preferred(cluster: Cluster, pod: Pod, proposals: Proposals) -> list[str]:
    """Return the nodes, cheapest first, less those with drawbacks that kube-scheduler can't see."""
    budgets = Budgets(cluster)
    costs = {
        node: cost_of(cluster, pod, node, _bound(cluster, uids), budgets)
        for node, uids in proposals.items()
    }
    nodes = sorted(costs, key=costs.__getitem__)
    unseen = {n: (c.rejections, c.avoided, c.daemons, c.dependents) for n, c in costs.items()}
    return [node for node in nodes if unseen[node] == unseen[nodes[0]]]


def _bound(cluster: Cluster, uids: Iterable[str]) -> list[Pod]:
    return [cluster.bound[uid] for uid in uids if uid in cluster.bound]
