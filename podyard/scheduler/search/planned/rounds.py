"""One round of planning for a set's waiting pods: where each goes, or why it is left to wait."""

from collections.abc import Mapping, Sequence

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters.planned_nodes import WAITING_FOR_PLAN
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.search.planned.drafts import Assignments
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.text import one_line


class Round(Value, frozen=True):
    nodes: Mapping[str, str]  # by UID; an empty name takes the pod out of the plan
    # For each pod that was considered, should the plan not hold it. None leaves it to the engine.
    otherwise: Mapping[str, Unschedulable | None]
    planner: str | None = None  # whose plan it is; None for the engine's own
    advised: frozenset[str] = frozenset()  # pods that may go elsewhere without a new plan


def of_engine(cluster: Cluster, pods: Sequence[Pod], kept: Assignments) -> Round:
    """With no planner to answer to, a pod goes as soon as there is room for it anywhere."""
    draft = drafts.own(cluster, pods, kept, {})
    nodes = {pod.uid: draft.nodes.get(pod.uid, "") for pod in pods}
    advised = frozenset(pod.uid for pod in pods if nodes[pod.uid] != kept.get(pod.name))
    return Round(nodes, dict.fromkeys(nodes), advised=advised)


def of_planners(cluster: Cluster, pods: Sequence[Pod], answers: Mapping[str, Assignments]) -> Round:
    checked = {name: drafts.checked(cluster, pods, answer) for name, answer in answers.items()}
    planner = drafts.best(cluster, checked)
    draft = checked[planner]

    def why(pod: Pod) -> Unschedulable:
        if wait := draft.left_out.get(pod.uid):
            return wait
        if pod.uid in draft.refused:
            node, cause = one_line(answers[planner][pod.name][:253]), draft.refused[pod.uid]
            rejection = f"planner {planner} chose node {node}, which cannot take it: {cause}"
            return Unschedulable(WAITING_FOR_PLAN, f"pod-cannot-be-assigned: {rejection}.")
        return Unschedulable(
            WAITING_FOR_PLAN, f"not-found: the plan of planner {planner} leaves it out."
        )

    nodes = {pod.uid: draft.nodes.get(pod.uid, "") for pod in pods}
    return Round(nodes, {pod.uid: why(pod) for pod in pods}, planner)


def failed(cluster: Cluster, pods: Sequence[Pod], problem: str) -> Round:
    """The plan stays as it is. A pod that fits nowhere says so instead, for autoscalers."""
    wait = Unschedulable(WAITING_FOR_PLAN, f"plan-build-failure: {problem}.")
    left_out = drafts.checked(cluster, pods, {}).left_out
    return Round({}, {uid: no_room or wait for uid, no_room in left_out.items()}, planner="")
