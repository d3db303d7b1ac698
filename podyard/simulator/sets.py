"""Planned sets in a simulation, where the scheduler stands in for planners."""

from msgspec.structs import replace

from podyard.model.planning import SchedulePlan, Trigger
from podyard.model.pod import Pod
from podyard.scheduler.planned_sets import PodSet
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.round import Round
from podyard.scheduler.values.steps import to_the_end


class SimulatedSets:
    """Does the daemon's part for planned sets. Tell it of each object after the scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._sets = scheduler.sets

    def observe(self, item: object, now: float = 0.0) -> list[float]:
        """Take in an object, and return the times at which a quiet time would now end."""
        if isinstance(item, Trigger | SchedulePlan) or (
            isinstance(item, Pod) and self._sets.concerns(item)
        ):
            ends = (pod_set.quiet_from(now) for pod_set in self._sets.observe(item, now))
            return [end for end in ends if end is not None]
        return []

    def forget(self, pod: Pod) -> None:
        """Forget a pod that has ended."""
        self._sets.forget(pod)

    def pass_time(self, now: float) -> None:
        """Open the triggers whose quiet time has ended."""
        for pod_set in self._sets.all.values():
            if pod_set.trigger and (opens_at := pod_set.opens_at) is not None and opens_at <= now:
                self._sets.observe(replace(pod_set.trigger, open=True), now)

    def _open_sets(self) -> list[PodSet]:
        return [each for each in self._sets.all.values() if each.open and each.pending()]

    def plan(self) -> None:
        """Plan the new pods, and those that a stored plan sends where they cannot go."""
        for pod_set in self._open_sets():
            if pod_set.assignments() or any(map(pod_set.is_new, pod_set.pending())):
                self._adopt(pod_set, to_the_end(pod_set.round_by_scheduler(pod_set.waiting())))

    def one_by_one(self) -> None:
        """Prepare to judge each pod alone: it keeps to its stored node, if that could take it."""
        for pod_set in self._open_sets():
            self._adopt(pod_set, Round({pod.uid: "" for pod in pod_set.misplaced()}, {}))

    def _adopt(self, pod_set: PodSet, planned: Round) -> None:
        # A pod that a pre-filter keeps back for now must not wait for a round that never comes.
        planned = replace(planned, otherwise=dict.fromkeys(pod.uid for pod in pod_set.pending()))
        pod_set.propose(planned)
        where = pod_set.namespace, pod_set.plan_name
        pod_set.plan = SchedulePlan("", *where, 0, pod_set.wanted(planned.nodes))
        pod_set.conclude(planned)
