"""Run the scheduler over a fixed set of objects, as if every bind and eviction took no time."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from podyard.model.budget import DisruptionBudget
from podyard.model.duration import Duration
from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings
from podyard.simulator import binding, devices
from podyard.simulator.sets import SimulatedSets


class PodResult(Value, frozen=True):
    """What became of one pending pod."""

    pod: Pod
    node: str | None
    reason: str | None = None  # why it has no node
    feasible: tuple[str, ...] | None = None  # only for a pod that was judged alone
    victims: tuple[Pod, ...] = ()


class ResourceUse(Value, frozen=True):
    """How much of one resource is used, over all nodes."""

    resource: str
    allocatable: int
    before: int
    after: int
    unplaced: int  # what the pods without a node ask for


class Simulation:
    """One run of the scheduler in which no time passes and no pod ends."""

    def __init__(
        self, settings: Settings, objects: Iterable[Any], refused: Mapping[str, str], now: float
    ) -> None:
        """Load the objects. `refused` says why some pods, by UID, never reach the scheduler."""
        at_once = replace(settings.defragmentation, after=Duration(0))  # since no time passes
        self._scheduler = Scheduler(replace(settings, defragmentation=at_once))
        self._scheduler.set_time(now)
        self.view = self._scheduler.view
        self._sets = SimulatedSets(self._scheduler)
        for item in objects:
            self._scheduler.observe(item)
            self._sets.observe(item)
        while self.view.devices.catching_up:
            self._scheduler.update_queue()
        self._pending = sorted(self.view.pending.values(), key=lambda pod: pod.version)
        self._refused = refused
        for pod in self._pending:
            if pod.uid in refused:
                self._scheduler.forget(pod)
        self._before = self.view.capacity.used()
        self._sets.pass_time(math.inf)

    def place_all(self) -> list[PodResult]:
        """Place the pending pods in their order, each taking capacity from the rest."""
        scheduler = self._scheduler
        victims: dict[str, list[Pod]] = defaultdict(list)
        lost = dict(self._refused)
        for _ in range(2):  # the second pass gives the reasons as they stand at the end
            self._sets.plan()
            scheduler.requeue_all()
            for allocation in binding.allocations(scheduler):
                for victim in allocation.victims:
                    self._evict(victim)
                    if victim.node:
                        victims[allocation.pod.uid].append(victim)
                    else:  # it was placed here, while the other still waited for something
                        lost[victim.uid] = f"It would be preempted by {allocation.pod.full_name}."
            scheduler.expire_gangs()  # capacity is not kept for a degraded gang for ever

        def result(pod: Pod) -> PodResult:
            evicted = tuple(victims.get(pod.uid, ()))
            if pod.uid in lost:
                return PodResult(pod, None, lost[pod.uid], victims=evicted)
            if why := self.view.why_waiting(pod.uid):
                return PodResult(pod, None, why.message, victims=evicted)
            return PodResult(pod, self.view.allocations[pod.uid].node, victims=evicted)

        return [result(pod) for pod in self._pending]

    def judge_each(self) -> list[PodResult]:
        """Judge each pending pod as if it were the only one, and evict none."""
        self._sets.one_by_one()
        what_if = self.view.what_if
        feasible: dict[Hashable, tuple[str, ...]] = {}
        results = []
        for pod in self._pending:
            refusal = self._refused.get(pod.uid)
            choice = Unschedulable("Refused", refusal) if refusal else what_if.best_node(pod)
            if isinstance(choice, str):
                answer = self.view.before_bind(pod, choice)
                choice = answer if isinstance(answer, Unschedulable) else choice
            if isinstance(choice, Unschedulable):
                results.append(PodResult(pod, None, choice.message, ()))
                continue
            if (key := what_if.equivalence_key(pod)) not in feasible:
                feasible[key] = what_if.feasible_nodes(pod)
            results.append(PodResult(pod, choice, None, feasible[key]))
        return results

    def use(self, results: Iterable[PodResult]) -> list[ResourceUse]:
        """Return each resource's use before and after, and what the unplaced pods ask for."""
        allocatable = self.view.capacity.offered()
        unplaced: Counter[str] = Counter()
        for result in results:
            if result.node is None:
                unplaced.update(dict(result.pod.shape.requests))
        after = self.view.capacity.used()
        return [
            ResourceUse(name, allocatable[name], self._before[name], after[name], unplaced[name])
            for name in sorted(allocatable + unplaced + after)
        ]

    def moved_to(self, victim: Pod, result: PodResult) -> str | None:
        """Return the node that is kept for a victim's replacement, if the victim is moved."""
        move = self.view.move_of(victim, result.pod)
        return move.to if move else None

    def _evict(self, victim: Pod) -> None:
        self._scheduler.forget(victim)
        devices.release(self._scheduler, victim)
        for budget in list(self.view.objects(DisruptionBudget).values()):
            if budget.covers(victim) and not victim.terminating:
                self._scheduler.observe(replace(budget, allowed=max(budget.allowed - 1, 0)))
