"""Try out plans for a planned set. The cluster is left as it was found.

A draft holds only assignments that pass every filter together, on free capacity or by preemption.
It is made in steps, between which the cluster may change. That needs no recheck, because the
filters judge each pod again when its turn comes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search import preemption, work
from podyard.scheduler.search.gangs import placeholders, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass, classes_of
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.search.progress import Seen
from podyard.scheduler.search.victims.for_pod import WORK_FOR_MANY, VictimSearch
from podyard.scheduler.search.victims.node_victims import Candidate
from podyard.scheduler.search.work import WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

Assignments = Mapping[str, str]  # a pod's name to a node's
Confinement = Mapping[str, tuple[str, ...]]  # by UID: the only nodes that a pod may use


class Draft(Value, frozen=True):
    """The part of a plan that holds, and why the rest does not. Its mappings are by UID."""

    nodes: Mapping[str, str]
    victims: int
    # Each pod that has no node, with a reason if no node at all could take it beside the others.
    left_out: Mapping[str, Unschedulable | None]
    rejected: Mapping[str, str]  # what is wrong with the node that each was assigned


def without_plan(pods: Sequence[Pod]) -> Scope:
    """Return a scope in which nothing is planned for these pods."""
    return DEFAULT_SCOPE.with_planned(dict.fromkeys(pod.uid for pod in pods))


def find_eligible(cluster: Cluster, pods: Sequence[Pod]) -> Steps[tuple[Pod, list[str]] | None]:
    """Return the first pod that has anywhere to go, with its free nodes or one to preempt on."""
    drafter = _Drafter(cluster, pods, {})
    return drafter.plan.run_in_steps(drafter.find_eligible())


def check(cluster: Cluster, pods: Sequence[Pod], assignments: Assignments) -> Steps[Draft]:
    """Return what holds of a planner's answer. Where it asks too much, the earlier pods win."""
    drafter = _Drafter(cluster, pods, {})
    return drafter.plan.run_in_steps(drafter.check(assignments))


def complete(
    cluster: Cluster, pods: Sequence[Pod], kept: Assignments, confined: Confinement
) -> Steps[Draft]:
    """Return the scheduler's own plan, around what holds of `kept`."""
    drafter = _Drafter(cluster, pods, confined)
    return drafter.plan.run_in_steps(drafter.complete(kept))


def best(cluster: Cluster, drafts: Mapping[str, Draft]) -> str:
    """Return the planner whose draft wins, by the measure that docs/planned-sets.md states."""
    sign = 1 if cluster.settings.scoring.strategy == "pack" else -1

    def measure(planner: str) -> tuple[int, int, int, str]:
        draft = drafts[planner]
        return -len(draft.nodes), draft.victims, sign * len(set(draft.nodes.values())), planner

    return min(drafts, key=measure)


class _Drafter:
    """Places pods with no plan for them, and with their gangs' placeholders out of the way."""

    def __init__(self, cluster: Cluster, pods: Sequence[Pod], confined: Confinement) -> None:
        gangs = {cluster.index(GangIndex).of(pod) for pod in pods if pod.gang}
        kept = [uid for gang in gangs if gang for uid in placeholders.kept_for(cluster, gang)]
        self.plan = PartialPlan(cluster, absent=kept)
        self._cluster, self._scope = cluster, without_plan(pods).with_planned(confined)
        self._left = {pod.uid: pod for pod in pods}
        self._nodes: dict[str, str] = {}
        self._for_victims = WorkBudget(WORK_FOR_MANY, part_of=self.plan.work)

    def find_eligible(self) -> Steps[tuple[Pod, list[str]] | None]:
        cluster = self._cluster
        for pod, *_ in classes_of(cluster, self._left.values(), self._scope):
            yield from self._before_pass(pod)
            if len(rows := np.flatnonzero(~FILTERS.rejected_nodes(cluster, pod, self._scope))):
                return pod, [cluster.table.nodes[row].name for row in rows]
            if candidate := (yield from self._cheapest_victims(pod, self._scope)):
                return pod, [candidate.node]
        return None

    def check(self, assignments: Assignments) -> Steps[Draft]:
        yield from self._follow(assignments)
        return (yield from self._draft(assignments))

    def complete(self, kept: Assignments) -> Steps[Draft]:
        """Search for a way to place all the rest. Failing that, they go one by one in order."""
        yield from self._follow(kept)
        by_gang: dict[str, list[Pod]] = defaultdict(list)  # A search keeps one gang's topology.
        for pod in self._left.values():
            by_gang[pod.gang.key if pod.gang else ""].append(pod)
        for pods in by_gang.values():
            found = yield from placement.search(self.plan, pods, len(pods), self._scope)
            for pod, node in found.places:
                self._note(pod, node)
        yield from self._repeat(lambda: self._each([*self._left.values()], evicting=False))
        yield from self._repeat(lambda: self._each([*self._left.values()], evicting=True))
        return (yield from self._draft({}))

    def _follow(self, assignments: Assignments) -> Steps[None]:
        def assigned() -> list[Pod]:
            nodes = self._cluster.nodes
            return [pod for pod in self._left.values() if assignments.get(pod.name) in nodes]

        def on_free_capacity(pods: list[Pod]) -> Steps[None]:
            for members in classes_of(self._cluster, pods, self._scope):
                yield from self._follow_class(members, assignments)

        def interleaved() -> list[Pod]:
            return _domains_in_turn(self._cluster, assigned(), assignments)

        yield from on_free_capacity(assigned())
        yield from self._repeat(lambda: on_free_capacity(interleaved()))
        yield from self._repeat(lambda: self._each(interleaved(), evicting=True, on=assignments))

    def _follow_class(self, members: EquivalenceClass, assignments: Assignments) -> Steps[None]:
        """Keep placing the first that fits, since a spread may allow them only in some orders."""
        cluster, scope, pods = self._cluster, self._scope, list(members)
        table, rows = None, np.empty(0, dtype=np.intp)
        while pods:
            yield from self._before_pass(pods[0])
            if table is not cluster.table:
                table = cluster.table
                pods = [pod for pod in pods if assignments[pod.name] in table.row_of]
                rows = np.array([table.row_of[assignments[pod.name]] for pod in pods], np.intp)
            if not pods or FILTERS.pre_filter(cluster, pods[0], scope):
                return
            if (rejected := FILTERS.rejected_nodes(cluster, pods[0], scope)[rows]).all():
                return
            first = int(rejected.argmin())
            pod, rows = pods.pop(first), np.delete(rows, first)
            self._put(pod, assignments[pod.name], scope)

    def _repeat(self, attempt: Callable[[], Steps[None]]) -> Steps[None]:
        """Repeat while that places any pod, since one pod's place may be what another needs."""
        before = None
        while self._left and len(self._left) != before:
            before = len(self._left)
            yield from attempt()

    def _each(self, pods: list[Pod], evicting: bool, on: Assignments | None = None) -> Steps[None]:
        """Try each pod, on its assigned node if `on` is given, unless an equivalent one failed."""
        failed = set()
        for pod in pods:
            scope = self._scope.with_planned({pod.uid: (on[pod.name],)}) if on else self._scope
            key = FILTERS.equivalence_key(self._cluster, pod, scope)
            if key not in failed and not (yield from self._place(pod, scope, evicting)):
                failed.add(key)

    def _place(self, pod: Pod, scope: Scope, evicting: bool) -> Steps[bool]:
        yield from self._before_pass(pod)
        if isinstance(node := select_node(self._cluster, pod, scope), str):
            self._put(pod, node, scope)
            return True
        found = (yield from self._cheapest_victims(pod, scope)) if evicting else None
        if found is None or any(victim.uid in self._nodes for victim in found.victims):
            return False
        self._put(pod, found.node, scope, found.victims)
        return True

    def _cheapest_victims(self, pod: Pod, scope: Scope) -> Steps[Candidate | None]:
        cluster, seen = self._cluster, Seen()
        if not preemption.may_try(cluster, pod, scope) or preemption.why_barred(cluster, pod):
            return None
        while True:
            search = VictimSearch(cluster, pod, scope.without_backfill(), seen, self._for_victims)
            self.plan.work.spend(len(cluster.allocations) // 50)  # It looks through them all.
            found = search.best(pod)
            if not search.is_unfinished:
                return found
            yield from self.plan.pause_if_due()

    def _draft(self, assignments: Assignments) -> Steps[Draft]:
        cluster, scope = self._cluster, self._scope
        left_out: dict[str, Unschedulable | None] = {}
        rejected = {}
        for pods in classes_of(cluster, self._left.values(), scope):
            yield from self._before_pass(pods[0])
            choice = select_node(cluster, pods[0], scope)
            why = None if isinstance(choice, str) else Unschedulable(choice.reason, choice.message)
            rejections = FILTERS.rejections(cluster, pods[0], scope)
            for pod in pods:
                left_out[pod.uid] = why
                if pod.name in assignments:
                    row = cluster.table.row_of.get(assignments[pod.name])
                    causes = (no.cause for no in rejections if row is not None and no.nodes[row])
                    rejected[pod.uid] = next(causes, "there is no such node")
        return Draft(self._nodes, len(self.plan.victims()), left_out, rejected)

    def _before_pass(self, pod: Pod) -> Steps[None]:
        yield from self.plan.pause_if_due()
        self.plan.work.spend(work.of_pass(pod))

    def _put(self, pod: Pod, node: str, scope: Scope, victims: Sequence[Pod] = ()) -> None:
        self.plan.put(pod, node, scope, victims)
        self._note(pod, node)

    def _note(self, pod: Pod, node: str) -> None:
        self._nodes[pod.uid] = node
        del self._left[pod.uid]


def _domains_in_turn(cluster: Cluster, pods: list[Pod], assignments: Assignments) -> list[Pod]:
    """Interleave the pods by domain, or a hard spread would let only a few through on each pass."""
    taken: Counter[Hashable] = Counter()

    def turn(pod: Pod) -> int:
        labels = cluster.nodes[assignments[pod.name]].labels
        domains = tuple(labels.get(s.topology_key) for s in pod.shape.spreads if s.is_hard)
        taken[domains] += bool(domains)
        return taken[domains]

    return sorted(pods, key=turn)
