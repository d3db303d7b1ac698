"""Plans tried out on the cluster, which is left as it was found.

A draft holds only assignments that pass every hard rule together, on free room or by preemption.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.gangs import placeholders, placement
from podyard.scheduler.search.gangs.bounds import classes_of
from podyard.scheduler.search.victims import preemption
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.values.unschedulable import Unschedulable

Assignments = Mapping[str, str]  # a pod's name to a node's


class Draft(Value, frozen=True):
    nodes: Mapping[str, str]  # by UID
    victims: int
    # The rest, by UID. A pod has a Wait if no node at all could take it beside the others.
    left_out: Mapping[str, Unschedulable | None]
    refused: Mapping[str, str]  # what is wrong with the node that each was assigned, by UID


@contextmanager
def steered(cluster: Cluster, courses: Mapping[str, tuple[str, ...] | None]) -> Iterator[None]:
    """Confine these pods, by UID, to other nodes than their plan says. None lifts the plan."""
    before = {
        uid: cluster.planned_node_of.pop(uid) for uid in courses if uid in cluster.planned_node_of
    }
    cluster.planned_node_of.update({uid: nodes for uid, nodes in courses.items() if nodes})
    try:
        yield
    finally:
        for uid in courses:
            cluster.planned_node_of.pop(uid, None)
        cluster.planned_node_of.update(before)


def unsteered(cluster: Cluster, pods: Sequence[Pod]) -> AbstractContextManager[None]:
    return steered(cluster, dict.fromkeys(pod.uid for pod in pods))


@contextmanager
def _afresh(cluster: Cluster, pods: Sequence[Pod]) -> Iterator[None]:
    """With no plan for them, and with the room that is kept for their gangs free to be planned."""
    gangs = {cluster.index(GangIndex).of(pod) for pod in pods if pod.gang}
    kept = [uid for gang in gangs if gang for uid in placeholders.kept_for(cluster, gang)]
    with unsteered(cluster, pods), cluster.without(*kept):
        yield


def first_eligible(cluster: Cluster, pods: Sequence[Pod]) -> tuple[Pod, list[str]] | None:
    """The first pod that has anywhere to go: free room, or else the cheapest node to preempt on."""
    progress = preemption.Progress()
    with _afresh(cluster, pods):
        for pod, *_ in classes_of(cluster, pods):
            if len(rows := np.flatnonzero(~registry.rejected_nodes(cluster, pod))):
                return pod, [cluster.table.nodes[row].name for row in rows]
            if plan := preemption.plan_at_once(cluster, pod, progress):
                return pod, [plan.node]
    return None


def checked(cluster: Cluster, pods: Sequence[Pod], assignments: Assignments) -> Draft:
    """What stands of a planner's answer. Where it asks too much, the earlier pods win."""
    with _afresh(cluster, pods), _Trial(cluster, pods) as trial:
        trial.follow(assignments)
        return trial.draft(assignments)


def best(cluster: Cluster, drafts: Mapping[str, Draft]) -> str:
    """The planner whose draft wins, by the measure that docs/planned-sets.md states."""
    sign = 1 if cluster.settings.scoring.strategy == "pack" else -1

    def measure(planner: str) -> tuple[int, int, int, str]:
        draft = drafts[planner]
        return -len(draft.nodes), draft.victims, sign * len(set(draft.nodes.values())), planner

    return min(drafts, key=measure)


def own(
    cluster: Cluster,
    pods: Sequence[Pod],
    kept: Assignments,
    eligible: Mapping[str, tuple[str, ...]],
) -> Draft:
    """The engine's plan around what stands of `kept`. `eligible` confines some pods, by UID."""
    with _afresh(cluster, pods), steered(cluster, eligible), _Trial(cluster, pods) as trial:
        trial.follow(kept)
        trial.choose()
        return trial.draft({})


def _domains_in_turn(cluster: Cluster, pods: list[Pod], assignments: Assignments) -> list[Pod]:
    """Taken one domain after another, a hard spread would let only a few through on each pass."""
    taken: Counter[Hashable] = Counter()

    def turn(pod: Pod) -> int:
        labels = cluster.nodes[assignments[pod.name]].labels
        domains = tuple(labels.get(s.topology_key) for s in pod.shape.spreads if s.is_hard)
        taken[domains] += bool(domains)
        return taken[domains]

    return sorted(pods, key=turn)


class _Trial(ExitStack):
    """Claims for some pods and the absence of their victims, all undone when it ends."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod]) -> None:
        super().__init__()
        self._cluster = cluster
        self._left = {pod.uid: pod for pod in pods}
        self._nodes: dict[str, str] = {}
        self._victims = 0
        self._progress = preemption.Progress()
        self.enter_context(cluster.trial())

    def follow(self, assignments: Assignments) -> None:
        cluster = self._cluster

        def assigned() -> list[Pod]:
            return [p for p in self._left.values() if assignments.get(p.name) in cluster.nodes]

        def on_free_room(candidates: list[Pod]) -> None:
            for pods in map(list, classes_of(cluster, candidates)):
                # A spread may allow these only in another order than the one that they came in.
                rows = np.array([cluster.table.row_of[assignments[pod.name]] for pod in pods])
                while pods and not registry.held(cluster, pods[0]):
                    if (refused := registry.rejected_nodes(cluster, pods[0])[rows]).all():
                        break
                    first = int(refused.argmin())
                    pod, rows = pods.pop(first), np.delete(rows, first)
                    self._claim(pod, assignments[pod.name])

        def by_preemption(candidates: list[Pod]) -> None:
            hopeless = set()
            for pod in candidates:
                node = assignments[pod.name]
                with steered(cluster, {pod.uid: (node,)}):
                    equivalence_key = registry.equivalence_key(cluster, pod)
                    if equivalence_key not in hopeless and not self._make_room(pod):
                        hopeless.add(equivalence_key)

        on_free_room(assigned())
        self._repeat(lambda: on_free_room(_domains_in_turn(cluster, assigned(), assignments)))
        self._repeat(lambda: by_preemption(_domains_in_turn(cluster, assigned(), assignments)))

    def choose(self) -> None:
        """Search for a way to place them all. Failing that, they go one by one in their order."""
        by_gang: dict[str, list[Pod]] = defaultdict(list)  # a search keeps one gang's topology
        for pod in self._left.values():
            by_gang[pod.gang.key if pod.gang else ""].append(pod)
        for pods in by_gang.values():
            for pod, node in placement.find(self._cluster, pods, len(pods)).places:
                self._claim(pod, node)
        self._repeat(lambda: self._try_each(self._take_free_room))
        self._repeat(lambda: self._try_each(self._make_room))

    def draft(self, assignments: Assignments) -> Draft:
        left_out: dict[str, Unschedulable | None] = {}
        refused = {}
        for pods in classes_of(self._cluster, self._left.values()):
            choice = registry.select_node(self._cluster, pods[0])
            wait = (
                Unschedulable(choice.reason, choice.message)
                if isinstance(choice, Unschedulable)
                else None
            )
            rejections = [no for rule in registry.RULES for no in rule(self._cluster, pods[0])]
            for pod in pods:
                left_out[pod.uid] = wait
                if pod.name in assignments:
                    row = self._cluster.table.row_of.get(assignments[pod.name])
                    causes = (no.cause for no in rejections if row is not None and no.nodes[row])
                    refused[pod.uid] = next(causes, "there is no such node")
        return Draft(self._nodes, self._victims, left_out, refused)

    def _repeat(self, attempt: Callable[[], None]) -> None:
        """One pod's place may be what another needs."""
        before = None
        while self._left and len(self._left) != before:
            before = len(self._left)
            attempt()

    def _try_each(self, place: Callable[[Pod], bool]) -> None:
        hopeless = set()
        for pod in list(self._left.values()):
            equivalence_key = registry.equivalence_key(self._cluster, pod)
            if equivalence_key not in hopeless and not place(pod):
                hopeless.add(equivalence_key)

    def _take_free_room(self, pod: Pod) -> bool:
        choice = registry.select_node(self._cluster, pod)
        if isinstance(choice, str):
            self._claim(pod, choice)
        return isinstance(choice, str)

    def _make_room(self, pod: Pod) -> bool:
        if self._take_free_room(pod):  # an earlier pod's victims may have left enough
            return True
        plan = preemption.plan_at_once(self._cluster, pod, self._progress)
        if plan is None or any(victim.uid in self._nodes for victim in plan.victims):
            return False
        self._victims += len(plan.victims)
        self.enter_context(self._cluster.without(*(victim.uid for victim in plan.victims)))
        self._claim(pod, plan.node)
        return True

    def _claim(self, pod: Pod, node: str) -> None:
        self._cluster.allocate(pod, node, *registry.grants_for(self._cluster, pod, node))
        self.callback(self._cluster.remove, pod.uid)
        self._nodes[pod.uid] = node
        del self._left[pod.uid]
