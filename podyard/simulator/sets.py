"""Planned sets in a simulation, where the engine stands in for planners."""

from msgspec.structs import replace

from podyard.model.planning import SchedulePlan, Trigger
from podyard.model.pod import Pod
from podyard.scheduler.actions.planned_sets import PodSet, Sets
from podyard.scheduler.filters import registry
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.search.planned import drafts, rounds
from podyard.scheduler.search.planned.rounds import Round


class SimulatedSets:
    """Tell it of each object after the engine."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._cluster, self._sets = scheduler.cluster, Sets(scheduler)

    def observe(self, item: object, now: float = 0.0) -> list[float]:
        """The times at which a quiet time would now end."""
        if isinstance(item, Trigger | SchedulePlan) or (
            isinstance(item, Pod) and self._sets.concerns(item)
        ):
            ends = (pod_set.quiet_from(now) for pod_set in self._sets.observe(item, now))
            return [end for end in ends if end is not None]
        return []

    def forget(self, pod: Pod) -> None:
        self._sets.forget(pod)

    def pass_time(self, now: float) -> None:
        for pod_set in self._sets.all.values():
            if pod_set.trigger and (opens_at := pod_set.opens_at) is not None and opens_at <= now:
                self._sets.observe(replace(pod_set.trigger, open=True), now)

    def open_sets(self) -> list[PodSet]:
        return [each for each in self._sets.all.values() if each.open and each.pending()]

    def plan(self) -> None:
        """Plan the new pods, and those that a stored plan sends where they cannot go."""
        for pod_set in self.open_sets():
            if (kept := pod_set.assignments()) or any(map(pod_set.is_new, pod_set.pending())):
                self._adopt(pod_set, rounds.of_engine(self._cluster, pod_set.waiting(), kept))

    def one_by_one(self) -> None:
        """For judging each pod alone: it keeps to its stored node, if that could take it."""
        for pod_set in self.open_sets():
            stored, pods = pod_set.assignments(), pod_set.pending()
            with drafts.unsteered(self._cluster, pods):
                lost = [
                    p for p in pods if not registry.allows(self._cluster, p, stored.get(p.name, ""))
                ]
            self._adopt(pod_set, Round({pod.uid: "" for pod in lost}, {}))

    def _adopt(self, pod_set: PodSet, planned: Round) -> None:
        # A pod that some other hold keeps back for now must not wait for a round that never comes.
        planned = replace(planned, otherwise=dict.fromkeys(pod.uid for pod in pod_set.pending()))
        pod_set.propose(planned)
        where = pod_set.namespace, pod_set.plan_name
        pod_set.plan = SchedulePlan("", *where, 0, pod_set.wanted(planned.nodes))
        pod_set.conclude(planned)
