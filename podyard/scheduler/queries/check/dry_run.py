"""Place a check's pods as the scheduler would, in a transaction that is rolled back."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.scheduler.filters import caps, headroom, registry
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check.causes import causes_of
from podyard.scheduler.queries.check.effort import spend, steps_for
from podyard.scheduler.queue.gangs import no_quorum
from podyard.scheduler.search.copies import entangled, fitting
from podyard.scheduler.search.gangs import placement
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, GangIndex, role_of
from podyard.scheduler.values.question import Batch, original_uid
from podyard.scheduler.values.unschedulable import Unschedulable

Reasons = tuple[str, ...]

_MAX_SPARE_MEMBERS = 10_000


class GangBatches(NamedTuple):
    """The batches that belong to one gang."""

    gang: Gang
    batches: list[Batch]

    @property
    def need(self) -> int | Unschedulable:
        """Return how many must be placed at once, or why it is no use to look for nodes."""
        gang, minimum = self.gang, self.gang.placeable_minimum
        if isinstance(minimum, Unschedulable):
            return minimum
        given: Counter[str] = Counter()
        for batch in self.batches:
            given[role_of(batch.pod)] += batch.copies
        return no_quorum(gang, minimum, given, {}) or gang.missing(minimum)

    def candidates(self, cluster: Cluster, need: int) -> list[Pod]:
        """Return the members. Those beyond `need` bear on which topology domain is chosen."""
        pods: list[Pod] = []
        for batch in self.batches:
            spend(cluster, count := min(batch.copies, need + _MAX_SPARE_MEMBERS))
            pods += map(batch.copy, range(count))
        return pods


@contextmanager
def joining_gangs(cluster: Cluster, batches: Sequence[Batch]) -> Iterator[dict[str, GangBatches]]:
    """Add one pod of each batch to its gang, so that the gang knows its minimum and topology."""
    gangs: dict[str, GangBatches] = {}
    try:
        for batch in batches:
            if membership := batch.pod.gang:
                gang = cluster.index(GangIndex).get_or_create(batch.pod, membership)
                gang.update(None, batch.pod)
                gangs.setdefault(gang.key, GangBatches(gang, [])).batches.append(batch)
        yield gangs
    finally:
        for gang, members in gangs.values():
            for batch in members:
                gang.update(batch.pod, None)
            cluster.index(GangIndex).discard_if_empty(gang)


def why_not_now(
    cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
) -> Reasons:
    """Return why some pod would not be placed at once, or nothing if all would be."""
    with cluster.begin():
        return _DryRun(cluster, batches, gangs).run()


class _DryRun:
    """A scheduling queue of batches, which ends at the first pod that would have to wait."""

    def __init__(
        self, cluster: Cluster, batches: Sequence[Batch], gangs: dict[str, GangBatches]
    ) -> None:
        self._cluster, self._batches = cluster, batches
        self._unstarted = dict(gangs)
        self._placed: Counter[str] = Counter()  # by the UID of the batch's pod
        self._next_copy: Counter[str] = Counter()

    def run(self) -> Reasons:
        """Place the batches in order. One that waits for other pods is requeued after each."""
        queue = list(range(len(self._batches)))
        parked: dict[int, Reasons] = {}
        while queue:
            batch = self._batches[queue[0]]
            if self._placed[batch.pod.uid] == batch.copies:
                heapq.heappop(queue)
            elif not (why := self._take_turn(batch, last=len(queue) == 1 and not parked)):
                while parked:
                    heapq.heappush(queue, parked.popitem()[0])
            elif batch.pod.gang or _may_follow_others(batch.pod):
                parked[heapq.heappop(queue)] = tuple(map(batch.says, why))
            else:
                return tuple(map(batch.says, why))
        return parked[min(parked)] if parked else ()

    def _take_turn(self, batch: Batch, last: bool) -> Reasons:
        """Place one or more of the batch's pods, or return why none can be placed."""
        cluster, pod = self._cluster, batch.pod
        if SET_LABEL in pod.labels:
            return ("It is in a planned set, and waits for the set's trigger and plan.",)
        if pod.gang and pod.gang.key in self._unstarted:
            return self._start_gang(self._unstarted[pod.gang.key])
        if unschedulable := FILTERS.pre_filter(cluster, pod):
            return (unschedulable.message,)
        left = batch.copies - self._placed[pod.uid]
        if over_cap := caps.excess(cluster, pod, left):
            return (over_cap,)
        if kept := headroom.excess(cluster, pod, left):
            return (kept.message,)
        if not last or (left > 1 and (entangled(pod) or pod.gang)):
            return () if self._place_one(batch) else self._why_not_placed(batch)
        # Nothing comes after this batch, so counting will do.
        fit = fitting(cluster, pod, left)
        self._placed[pod.uid] += fit
        return () if fit == left else self._why_not_placed(batch)

    def _place_one(self, batch: Batch) -> bool:
        cluster, uid = self._cluster, batch.pod.uid
        while (pod := batch.copy(self._next_copy[uid])).uid in cluster.allocations:
            self._next_copy[uid] += 1
        node = select_node(cluster, pod)
        if isinstance(node, Unschedulable):
            spend(cluster, steps_for(pod))
            return False
        registry.allocate(cluster, pod, node)
        self._placed[uid] += 1
        return True

    def _start_gang(self, members: GangBatches) -> Reasons:
        gang, need = members.gang, members.need
        if isinstance(need, Unschedulable):
            return (need.message,)
        if need:
            found = placement.take(self._cluster, members.candidates(self._cluster, need), need)
            if why := found.why_waiting(gang, need):
                return (why.message,)
            self._placed.update(original_uid(pod) for pod, _ in found.places)
        del self._unstarted[gang.key]
        return ()

    def _why_not_placed(self, batch: Batch) -> Reasons:
        if placed := self._placed[batch.pod.uid]:
            return (f"only {placed} of the {batch.copies} copies fit the free room",)
        return causes_of(self._cluster, batch.pod)


def _may_follow_others(pod: Pod) -> bool:
    """Return whether placing another pod could lift a rejection of this one."""
    return bool(pod.shape.spreads or pod.shape.affinity.pod_affinity.required)
