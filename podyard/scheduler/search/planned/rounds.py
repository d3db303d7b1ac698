"""One round of planning for a set's waiting pods: where each goes, or why it is left to wait."""

from collections.abc import Mapping, Sequence

from podyard.model.pod import Pod
from podyard.scheduler.filters.planned_nodes import WAITING_FOR_PLAN
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.search.planned.drafts import Assignments
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.round import Round
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.text import one_line


def by_scheduler(cluster: Cluster, pods: Sequence[Pod], kept: Assignments) -> Steps[Round]:
    """Return the round of a set with no planner, whose pods go wherever capacity comes first."""
    draft = yield from drafts.complete(cluster, pods, kept, {})
    nodes = {pod.uid: draft.nodes.get(pod.uid, "") for pod in pods}
    advised = frozenset(pod.uid for pod in pods if nodes[pod.uid] != kept.get(pod.name))
    return Round(nodes, dict.fromkeys(nodes), advised=advised)


def by_planners(
    cluster: Cluster, pods: Sequence[Pod], answers: Mapping[str, Assignments]
) -> Steps[Round]:
    """Return the round that follows the best of the planners' answers."""
    checked = {}
    for name, answer in answers.items():
        checked[name] = yield from drafts.check(cluster, pods, answer)
    planner = drafts.best(cluster, checked)
    draft = checked[planner]

    def why(pod: Pod) -> Unschedulable:
        if no_node := draft.left_out.get(pod.uid):
            return no_node
        if pod.uid in draft.rejected:
            node, cause = one_line(answers[planner][pod.name][:253]), draft.rejected[pod.uid]
            rejection = f"planner {planner} chose node {node}, which cannot take it: {cause}"
            return Unschedulable(WAITING_FOR_PLAN, f"pod-cannot-be-assigned: {rejection}.")
        return Unschedulable(
            WAITING_FOR_PLAN, f"not-found: the plan of planner {planner} leaves it out."
        )

    nodes = {pod.uid: draft.nodes.get(pod.uid, "") for pod in pods}
    return Round(nodes, {pod.uid: why(pod) for pod in pods}, planner)


def after_failure(cluster: Cluster, pods: Sequence[Pod], problem: str) -> Steps[Round]:
    """Return a round that changes no plan. A pod that fits nowhere says so, for autoscalers."""
    failure = Unschedulable(WAITING_FOR_PLAN, f"plan-build-failure: {problem}.")
    draft = yield from drafts.check(cluster, pods, {})
    return Round({}, {uid: why or failure for uid, why in draft.left_out.items()}, planner="")
