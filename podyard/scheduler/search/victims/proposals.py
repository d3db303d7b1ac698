"""Judge the victims that kube-scheduler proposes for an extender pod, as we would our own."""

from collections.abc import Iterable, Mapping

from podyard.model.pod import Pod
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.cost import cost_of
from podyard.scheduler.state.cluster import Cluster

Proposals = Mapping[str, Iterable[str]]  # the UIDs of victims, by node


def permitted(cluster: Cluster, pod: Pod, proposals: Proposals) -> Proposals:
    """Return the proposals, less those with a victim whose deletion would free no capacity."""
    if cluster.preemptions.bars(pod):
        return {}
    return {
        node: uids
        for node, uids in proposals.items()
        if not any(each.mirror or cluster.is_overdue(each) for each in _bound(cluster, uids))
    }


def preferred(cluster: Cluster, pod: Pod, proposals: Proposals) -> list[str]:
    """Return the nodes, cheapest first, less those with penalties that kube-scheduler can't see."""
    budgets = DisruptionBudgets(cluster)
    costs = {
        node: cost_of(cluster, pod, node, _bound(cluster, uids), budgets)
        for node, uids in proposals.items()
    }
    nodes = sorted(costs, key=costs.__getitem__)
    # kube-scheduler weighs budgets, priorities and ages itself.
    unseen = {
        node: cost._replace(budgets_broken=0, top_priority=0, total=0, seniority=0)
        for node, cost in costs.items()
    }
    return [node for node in nodes if unseen[node] == unseen[nodes[0]]]


def _bound(cluster: Cluster, uids: Iterable[str]) -> list[Pod]:
    return [cluster.bound[uid] for uid in uids if uid in cluster.bound]
