"""Playing the engine over a fixed set of objects, as if every bind and eviction took no time."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from podyard.model.budget import DisruptionBudget
from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings
from podyard.simulator import binding
from podyard.simulator.sets import SimulatedSets


class Outcome(Value, frozen=True):
    pod: Pod
    node: str | None
    reason: str | None = None  # why it has no node
    feasible: tuple[str, ...] | None = None  # only for a pod that was judged alone
    victims: tuple[Pod, ...] = ()


class Use(Value, frozen=True):
    """Of one resource, over all nodes."""

    resource: str
    allocatable: int
    before: int
    after: int
    unplaced: int  # what the pods without a node ask for


class Simulation:
    def __init__(
        self, settings: Settings, objects: Iterable[Any], refused: Mapping[str, str], now: float
    ) -> None:
        """`refused` says why some of the pods, by UID, would never reach the scheduler."""
        self.scheduler = Scheduler(settings)
        self.scheduler.cluster.now = now
        self._sets = SimulatedSets(self.scheduler)
        for item in objects:
            self.scheduler.observe(item)
            self._sets.observe(item)
        self._pending = sorted(self.scheduler.pending.values(), key=lambda pod: pod.version)
        self._refused = refused
        for pod in self._pending:
            if pod.uid in refused:
                self.scheduler.forget(pod)
        self._before = self._used()
        self._sets.pass_time(math.inf)

    def place_all(self) -> list[Outcome]:
        """Place the pending pods in their order, each taking room from the rest."""
        scheduler = self.scheduler
        victims: dict[str, list[Pod]] = defaultdict(list)
        lost = dict(self._refused)
        for _ in range(2):  # the second pass gives the reasons as they stand at the end
            self._sets.plan()
            scheduler.reconsider()
            while (allocations := binding.schedule_one(scheduler)) is not None:
                for allocation in allocations:
                    for victim in allocation.victims:
                        self._evict(victim)
                        if victim.node:
                            victims[allocation.pod.uid].append(victim)
                        else:  # it was placed here, while the other still waited for something
                            lost[victim.uid] = (
                                f"It would be preempted by {allocation.pod.full_name}."
                            )
            for gang in scheduler.gangs.degraded.values():  # room is not kept for it for ever
                scheduler.gangs.expire(gang)

        def outcome(pod: Pod) -> Outcome:
            evicted = tuple(victims.get(pod.uid, ()))
            if pod.uid in lost:
                return Outcome(pod, None, lost[pod.uid], victims=evicted)
            if wait := scheduler.wait_of(pod.uid):
                return Outcome(pod, None, wait.message, victims=evicted)
            return Outcome(pod, scheduler.cluster.allocations[pod.uid].node, victims=evicted)

        return [outcome(pod) for pod in self._pending]

    def judge_each(self) -> list[Outcome]:
        """Judge each pending pod as if it were the only one, and evict none."""
        self._sets.one_by_one()
        cluster = self.scheduler.cluster
        feasible: dict[Hashable, tuple[str, ...]] = {}
        outcomes = []
        for pod in self._pending:
            rejection = self._refused.get(pod.uid)
            choice = (
                Unschedulable("Refused", rejection)
                if rejection
                else registry.select_node(cluster, pod)
            )
            if isinstance(choice, str):
                answer = before_bind.ask(cluster, pod, choice)
                choice = answer if isinstance(answer, Unschedulable) else choice
            if isinstance(choice, Unschedulable):
                outcomes.append(Outcome(pod, None, choice.message, ()))
                continue
            equivalence_key = registry.equivalence_key(cluster, pod)
            if equivalence_key not in feasible:
                rows = (~registry.rejected_nodes(cluster, pod)).nonzero()[0]
                feasible[equivalence_key] = tuple(cluster.table.nodes[row].name for row in rows)
            outcomes.append(Outcome(pod, choice, None, feasible[equivalence_key]))
        return outcomes

    def use(self, outcomes: Iterable[Outcome]) -> list[Use]:
        allocatable: Counter[str] = Counter()
        for node in self.scheduler.cluster.nodes.values():
            allocatable.update(node.allocatable)
        unplaced: Counter[str] = Counter()
        for outcome in outcomes:
            if outcome.node is None:
                unplaced.update(dict(outcome.pod.shape.requests))
        after = self._used()
        return [
            Use(name, allocatable[name], self._before[name], after[name], unplaced[name])
            for name in sorted(allocatable + unplaced + after)
        ]

    def _evict(self, victim: Pod) -> None:
        self.scheduler.forget(victim)
        for budget in list(self.scheduler.cluster.store.all(DisruptionBudget).values()):
            if budget.covers(victim) and not victim.terminating:
                self.scheduler.observe(replace(budget, allowed=max(budget.allowed - 1, 0)))

    def _used(self) -> Counter[str]:
        cluster = self.scheduler.cluster
        used: Counter[str] = Counter()
        for name in cluster.nodes:
            used.update(cluster.used.get(name, {}))
        return used
