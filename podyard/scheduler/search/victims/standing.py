"""Keeping a new preemption from undoing the nominations that stand.

A nomination counts on its node, so its room is safe. But a new pod can upset its spread, and a new
victim can be its affinity partner. Its own victims would then have gone for nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.gangs.first_fit import Places, first_refusing
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.topology.selector_index import Selection

_MOST_CHECKED = 8  # pods and gangs, for one plan


class Standing:
    """The nominations of at least a preemptor's priority that depend on where other pods are."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        self._cluster = cluster
        units: dict[str, list[Allocation]] = defaultdict(list)
        for uid, allocation in cluster.allocations.items():
            if allocation.kind is AllocationKind.NOMINATION:
                units[allocation.pod.gang.key if allocation.pod.gang else uid].append(allocation)
        units.pop(preemptor.gang.key if preemptor.gang else preemptor.uid, None)
        self._units: list[tuple[list[Allocation], set[Selection]]] = []
        for _, allocations in sorted(units.items()):
            outranked = all(
                allocation.pod.priority < preemptor.priority for allocation in allocations
            )
            if not outranked and (counted := terminating.selections(c.pod for c in allocations)):
                self._units.append((allocations, counted))
        nominated = (allocation.pod for allocations, _ in self._units for allocation in allocations)
        self._partners = set(filter(None, map(terminating.partners_of, nominated)))

    def is_partner(self, pod: Pod) -> bool:
        """Return whether the required affinity of a nominated pod selects this one."""
        return self._any_counted(self._partners, [pod])

    def events(self) -> tuple[Hashable, ...]:
        """Return the topics of the changes after which a refused plan may be allowed."""
        if not self._units:
            return ()
        pods = {
            allocation.pod.shape: allocation.pod
            for allocations, _ in self._units
            for allocation in allocations
        }
        some = islice(pods.values(), _MOST_CHECKED)
        return AllocationKind.NOMINATION, *{
            t for pod in some for t in registry.events(self._cluster, pod)
        }

    def undone_by(self, places: Places, victims: Sequence[Pod]) -> bool:
        """Return whether placing these pods and evicting those would void a nomination."""
        cluster, uids = self._cluster, {victim.uid for victim in victims}
        moving = [*victims, *(pod for pod, _ in places)]
        touched = (
            allocations
            for allocations, counted in self._units
            if self._any_counted(counted, moving)
        )
        for allocations in islice(touched, _MOST_CHECKED):
            with cluster.supposing(places):
                holds = self._holds(allocations, uids)
                with cluster.without(*uids):
                    holds = holds and self._holds(allocations, set())
            if not holds and self._holds(allocations, set()):
                return True
        return False

    def _any_counted(self, selections: set[Selection], pods: Sequence[Pod]) -> bool:
        return any(each.matches(pod, self._cluster.store) for each in selections for pod in pods)

    def _holds(self, allocations: list[Allocation], also_leaving: set[str]) -> bool:
        cluster = self._cluster
        gang = cluster.index(GangIndex).of(allocations[0].pod) if allocations[0].pod.gang else None
        turn = gang.nomination_order if gang else {}
        places = [
            (c.pod, c.node) for c in sorted(allocations, key=lambda c: turn.get(c.pod.uid, 0))
        ]
        with cluster.without(*(pod.uid for pod, _ in places)):
            for gone in terminating.awaited_by(cluster, allocations, also_leaving):
                with cluster.without(*gone):
                    if first_refusing(cluster, places) is None:
                        return True
        return False
