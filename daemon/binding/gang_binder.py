"""Holding a gang's claims back from the binder until binding them is likely to make the minimum.

No Binding has been sent for a claim that is held here, so its room can be given back at once.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from prometheus_client import Counter

from podyard.daemon.binding.binder import Binder
from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import JobFailed, Work, ref
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.tasks import Tasks, to_tick, wait_for_event
from podyard.workers.tasks.bind import Binding, Failure
from podyard.workers.tasks.dry_run_bind import REHEARSE

log = Log(__name__)

_BATCH = 64
_REVIEW_SECONDS = 0.5

REHEARSALS = Counter(
    "podyard_gang_rehearsals", "Binds of gang members tried with dryRun=All.", ["result"]
)


@dataclass(slots=True, eq=False)
class _Held:
    allocation: Allocation
    table: NodeTable  # the nodes as they were when it was placed
    arrivals: int  # how many had been seen by then, on any node
    crowded: bool = False  # another pod has come to its node since
    asked: bool = False
    passed: bool = False


class GangBinder(Component):
    def __init__(self, context: DaemonContext, binder: Binder) -> None:
        self._context, self._binder, self._scheduler = context, binder, context.scheduler
        self._batch = max(1, min(_BATCH, int(context.settings.api.qps)))
        self._held: dict[str, _Held] = {}  # by the pod's UID
        self._backoff = PodBackoff(context, longest=30.0)
        self._due = asyncio.Event()
        self._tasks = Tasks()
        self._arrivals = 0
        context.arrivals.subscribe(self._pod_arrived)
        context.scheduler.cluster.held_back = self._holds_back

    def take(self, allocation: Allocation) -> None:
        """The claim of a member of a gang."""
        if self._context.settings.dry_run:
            self._binder.take(allocation)
        else:
            self._held[allocation.pod.uid] = _Held(
                allocation, self._scheduler.cluster.table, self._arrivals
            )
            self._due.set()

    async def lead(self) -> None:
        try:
            while True:
                await wait_for_event(self._due, to_tick(_REVIEW_SECONDS))
                if self._scheduler.gangs.of_pod or self._held:
                    self._review_all()
        finally:  # the binder gives every claim back
            self._tasks.cancel()
            self._held.clear()

    def _holds_back(self, allocation: Allocation) -> bool:
        held = self._held.get(allocation.pod.uid)
        return held is not None and held.allocation is allocation

    def _pod_arrived(self, node: str) -> None:
        self._arrivals += 1
        for uid in self._scheduler.cluster.occupants.get(node, {}).keys() & self._held.keys():
            self._held[uid].crowded = True

    def _review_all(self) -> None:
        self._context.arrivals.announce()
        allocations, gang_of = self._scheduler.cluster.allocations, self._scheduler.gangs.of_pod
        self._held = {
            uid: h for uid, h in self._held.items() if allocations.get(uid) is h.allocation
        }
        unsent: dict[Gang | None, list[str]] = defaultdict(list)
        for uid, allocation in allocations.items():
            if uid in self._held or (allocation.kind is AllocationKind.VOLUMES and uid in gang_of):
                unsent[gang_of.get(uid)].append(uid)
        # A job has one namespace's pods, so that no gang waits for another's webhook.
        unasked: dict[str, list[_Held]] = defaultdict(list)
        for gang, uids in unsent.items():
            try:
                for held in self._review(gang, uids):
                    unasked[held.allocation.pod.namespace].append(held)
            except Exception as error:
                for uid in uids:
                    if uid in allocations and not self._binder.is_binding(uid):
                        self._backoff.crashed(allocations[uid].pod, error)
        for namespace, members in unasked.items():
            for start in range(0, len(members), self._batch):
                self._tasks.start(self._rehearse(namespace, members[start : start + self._batch]))

    def _review(self, gang: Gang | None, uids: list[str]) -> list[_Held]:
        """Bind the held members, give back their room, or name those to be rehearsed first."""
        held = [self._held[uid] for uid in uids if uid in self._held]
        minimum = gang.terms if gang else None
        if gang is None or not isinstance(minimum, int) or gang.missing(minimum):
            self._give_back(uids)
            return []
        if not self._context.may_act:
            self._give_back([each.allocation.pod.uid for each in held])
            return []
        awaiting_volumes = len(uids) - len(held)
        if gang.missing(minimum + awaiting_volumes):
            return []
        # One bind is atomic by itself, and those beyond the minimum can break nothing.
        if len(held) > 1 and gang.bound < minimum and not all(each.passed for each in held):
            unasked = [each for each in held if not each.asked]
            for each in unasked:
                each.asked = True
            return unasked
        if unfit := [each.allocation.pod.uid for each in held if not self._still_allowed(each)]:
            self._give_back(unfit)
            self._due.set()
            return []
        vetted = [
            (each.allocation, a)
            for each in held
            if (a := self._binder.vet(each.allocation)) is not None
        ]
        if len(vetted) < len(held):  # the next review sees whether the rest make the minimum
            self._due.set()
            return []
        for allocation, annotations in vetted:
            del self._held[allocation.pod.uid]
            self._binder.take_vetted(allocation, annotations)
        return []

    def _still_allowed(self, held: _Held) -> bool:
        scheduler, pod = self._scheduler, held.allocation.pod
        now = scheduler.pending[pod.uid]
        unchanged = (now.shape, now.annotations) == (pod.shape, pod.annotations)
        unchanged &= not self._context.settings.plugins  # they read more than the table holds
        unchanged &= held.table is scheduler.cluster.table and not held.crowded
        if pod.shape.affinity.concerns_pods:  # a pod on another node of its zone may matter too
            unchanged &= held.arrivals == self._arrivals
        return unchanged or self._context.still_allowed(pod.uid)

    def _give_back(self, uids: list[str]) -> None:
        for uid in uids:
            self._held.pop(uid, None)
            self._scheduler.release(uid)
        self._context.changed.set()

    async def _rehearse(self, namespace: str, batch: list[_Held]) -> None:
        allocations = [held.allocation for held in batch]
        bindings = [
            Binding(Target.of(allocation.pod), allocation.node) for allocation in allocations
        ]
        work = Work(bindings, [ref(allocation.pod, allocation.node) for allocation in allocations])
        throttle = self._context.throttle
        task = throttle.route(REHEARSE, namespace)
        for held in batch:
            throttle.begin(namespace, held)
        try:
            failures = await self._context.dispatcher.do(task, work)
        except JobFailed as error:
            failures = {
                allocation.pod.uid: Failure(400, str(error), 0) for allocation in allocations
            }
        for held in batch:
            failure = failures.get(held.allocation.pod.uid)
            REHEARSALS.labels("refused" if failure else "passed").inc()
            held.passed = failure is None
            if failure and not failure.error.outdated:
                throttle.failed(namespace, held, failure.error)
            throttle.end(namespace, held, succeeded=held.passed)
            if (
                failure
                and self._scheduler.cluster.allocations.get(held.allocation.pod.uid)
                is held.allocation
            ):
                self._stand_aside(held.allocation, failure)
        self._due.set()

    def _stand_aside(self, allocation: Allocation, failure: Failure) -> None:
        pod = allocation.pod
        log.warning(
            "bind would fail", pod=pod.full_name, node=allocation.node, error=failure.message
        )
        if not failure.error.transient:
            self._scheduler.cluster.index(Avoided).refused(pod.uid, allocation.node)
        wait = Unschedulable(SCHEDULER_ERROR, f"A trial of the bind failed: {failure.message}")
        self._backoff.stand_aside(pod, wait, at_least=failure.retry_after)
