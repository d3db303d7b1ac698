"""The action that evicts other pods for a unit that does not fit."""

from collections import Counter
from collections.abc import Iterable

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry, volume_binding
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import nominations, preemption
from podyard.scheduler.search.progress import Progress
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.scope import DEFAULT_SCOPE
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision
from podyard.scheduler.values.events import CapacityFreed
from podyard.scheduler.values.preemptor import Preemptor
from podyard.scheduler.values.unschedulable import Unschedulable

_NOMINATIONS_IN_A_ROW = 2


class Preempt:
    """Chooses victims, and nominates the unit's pods for the capacity that they will free."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._cluster = backlog, backlog.cluster
        self._nominations: Counter[str] = Counter()  # by unit, since there was nothing to try
        self._overdue: set[str] = set()  # the pods that nominations have waited for too long

    def attempt(
        self, unit: Unit, why: Unschedulable, progress: Progress
    ) -> Decision | Unschedulable | None:
        """Nominate a unit that does not fit because of `why`, or return why it has to wait."""
        plan = unit.impediment or preemption.plan(self._cluster, unit, why, progress)
        if plan is None or isinstance(plan, Unschedulable):
            return plan
        return self.carry_out(unit, *plan) if self.may_nominate(unit) else why

    def carry_out(self, unit: Unit, places: list[tuple[Pod, str]], victims: list[Pod]) -> Decision:
        """Nominate the pods, or allocate at once if the victims only have to lose allocations."""
        backlog, cluster = self._backlog, self._cluster
        revoked = [pod.uid for pod in victims if cluster.is_revocable(pod.uid)]
        evicted = tuple(pod for pod in victims if not cluster.is_revocable(pod.uid))
        with cluster.begin() as tx:
            for uid in revoked:
                backlog.free(uid)
            if evicted:  # the first nomination names them all, so that they go all or none
                allocations = [
                    nominate(cluster, pod, node, () if n else evicted)
                    for n, (pod, node) in enumerate(places)
                ]
            else:
                allocations = [registry.allocate(cluster, pod, node) for pod, node in places]
            tx.commit()
        for uid in revoked:
            backlog.release(uid)
        mark_for_eviction(backlog, evicted)
        # A gang's search for victims is greedy, so it may succeed now that these are cheaper.
        for _, node in filter(None, (cluster.place_of(pod.uid) for pod in evicted)):
            cluster.events.emit(CapacityFreed(node))
        if unit.gang and evicted:
            order = {pod.uid: n for n, (pod, _) in enumerate(places)}
            backlog.gangs.of(unit).nomination_order = order
        return allocations

    def restore(self, records: Iterable[Preemptor]) -> None:
        """Go on with an earlier leader's records of the preemptors that still wait."""
        backlog = self._backlog
        for record in records:
            if self._still_waits(record.key):
                self._cluster.preemptions.restore(record)
                gang = backlog.gangs.named(record.key)
                for uid in gang.waiting if gang else [record.key]:
                    backlog.enqueue(uid)  # one that is barred leaves its equivalence class

    def forget_attempts(self) -> None:
        """Start counting each unit's nominations afresh."""
        self._nominations.clear()

    def tick(self) -> None:
        """Requeue everything once a victim is overdue, or a preemptor may evict again."""
        cluster = self._cluster
        overdue = nominations.overdue(cluster)
        unbarred = cluster.preemptions.expire(cluster.now, self._still_waits)
        if unbarred or not overdue <= self._overdue:
            self._backlog.requeue_all()
        self._overdue = overdue

    def may_nominate(self, unit: Unit) -> bool:
        """Count a nomination, and guard against units that void each other's without end.

        Each unit gets only a few in a row, and one more if it would have the only one. After that
        it is tried again in a moment.
        """
        self._nominations[unit.key] += 1
        beyond = self._nominations[unit.key] - _NOMINATIONS_IN_A_ROW
        if beyond <= 0 or (beyond == 1 and not self._cluster.nominations()):
            return True
        self._backlog.deferred.add(unit.equivalence_key)
        return False

    def _still_waits(self, key: str) -> bool:
        gang = self._backlog.gangs.named(key)
        return bool(gang.waiting) if gang else key in self._backlog.pending


def nominate(cluster: Cluster, pod: Pod, node: str, victims: tuple[Pod, ...] = ()) -> Allocation:
    """Give the pod a nomination, with the volumes that it will need on the node."""
    grants = volume_binding.assume(cluster, pod, node, DEFAULT_SCOPE)
    return cluster.allocate(pod, node, AllocationKind.NOMINATION, grants, victims)


def mark_for_eviction(backlog: Backlog, victims: Iterable[Pod]) -> None:
    """Count on these pods to leave, until they have gone or are spared."""
    for victim in victims:
        backlog.cluster.pending_eviction.add(victim.uid)
        backlog.gangs.touch(victim.uid)


def spare(backlog: Backlog, victims: Iterable[Pod]) -> None:
    """Call off the eviction of these pods, but for those that a standing nomination names."""
    cluster = backlog.cluster
    named = {pod.uid for allocation in cluster.allocations.values() for pod in allocation.victims}
    for victim in victims:
        if victim.uid not in named:
            cluster.pending_eviction.discard(victim.uid)
            backlog.gangs.touch(victim.uid)
            if place := cluster.place_of(victim.uid):  # the nominations there may now be void
                cluster.events.emit(CapacityFreed(place[1]))
