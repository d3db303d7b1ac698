"""Playing the engine through simulated time. Pods arrive, run and end; binds take no time."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from podyard.errors import BadInput
from podyard.model.duration import Duration
from podyard.model.pod import Pod
from podyard.scheduler.filters import reservations
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.state.cluster import Allocation, AllocationKind
from podyard.scheduler.state.time_limits import (
    UNKNOWN,
    enforced_end,
    job_deadline,
    job_of,
    stated_end,
)
from podyard.scheduler.state.volumes.plan import VolumeGrant
from podyard.scheduler.values.reservation import Deadline
from podyard.settings.schema import Settings
from podyard.simulator import binding
from podyard.simulator.sets import SimulatedSets
from podyard.simulator.volumes import Volumes

ARRIVES_AFTER, RUNS_FOR = "podyard/arrives-after", "podyard/runs-for"
DEFAULT_RETRIES = 6  # a Job's backoffLimit

_MAX_ATTEMPTS = 100  # at one pod's work, so that every timeline ends


@dataclass(slots=True)
class Run:
    pod: Pod  # as it was given
    arrived: float | None  # None if it was running already
    started: float | None = None
    ended: float | None = None
    node: str | None = None
    backfilled: bool = False
    reason: str | None = None  # why it never started, or was cut short
    attempt: int = 1


class Timeline:
    def __init__(
        self,
        settings: Settings,
        objects: Iterable[Any],
        origin: float,
        refused: Mapping[str, str],
        further: Mapping[str, int],
        retries: Mapping[str, int] | None = None,
    ) -> None:
        """A pending pod arrives when it is `created`. Raises BadInput.

        `refused` says why some, by UID, would never reach the scheduler. `further` is how many
        more pods each Job, by UID, makes as others succeed, and `retries` how many as others fail.
        """
        self.scheduler = Scheduler(settings)
        self._sets = SimulatedSets(self.scheduler)
        self._volumes = Volumes(self.scheduler)
        self.runs: dict[str, Run] = {}
        self.origin = self.scheduler.cluster.now = origin
        self._further = Counter(further)
        self._retries = dict(retries or {})
        self._pods_of: dict[str, list[str]] = defaultdict(list)  # UIDs, by their controller's
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = itertools.count()
        self._made: Counter[str] = Counter()
        pods = []
        for item in objects:
            if isinstance(item, Pod) and not item.finished:
                pods.append(item)
            else:
                self.scheduler.observe(item)
                self._sets.observe(item, origin)
        for pod in sorted(pods, key=lambda pod: pod.version):
            _duration(pod, RUNS_FOR)  # so that a mistake is found before the run
            if pod.holds_room:
                self._track(Run(pod, None))
                self._start(replace(pod, started=pod.started or origin))
            elif pod.uid in refused:
                self.runs[pod.uid] = Run(pod, pod.created, reason=refused[pod.uid])
            elif pod.needs_node:
                self._expect(
                    replace(pod, created=pod.created + (_duration(pod, ARRIVES_AFTER) or 0))
                )

    def play(self, until: float = UNKNOWN) -> None:
        """To that time, or until nothing more can happen."""
        scheduler, events = self.scheduler, self._events
        while events and events[0][0] <= until:
            now = scheduler.cluster.now = events[0][0]
            while events and events[0][0] == now:
                heapq.heappop(events)[2]()
            scheduler.backfill.review()
            self._decide()
        scheduler.reconsider()  # for the reasons as they stand at the end
        self._decide()
        for uid in scheduler.pending:
            wait = scheduler.wait_of(uid)
            self.runs[uid].reason = wait.message if wait else None

    @property
    def end(self) -> float:
        """When the last pod came, started or ended."""
        times = (at for run in self.runs.values() for at in (run.arrived, run.started, run.ended))
        return max([self.origin, *filter(None, times)])

    def use(self, start: float, end: float) -> dict[str, dict[str, float]]:
        """By namespace and resource: the mean amount that was held between the two times."""
        held: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for run in self.runs.values():
            left = UNKNOWN if run.ended is None else run.ended
            if run.started is not None and run.started <= end and left > start:
                part = (
                    (min(left, end) - max(run.started, start)) / (end - start) if end > start else 1
                )
                for resource, amount in run.pod.shape.requests:
                    held[run.pod.namespace][resource] += part * amount
        return held

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        if time < UNKNOWN:
            entry = max(time, self.scheduler.cluster.now), next(self._serial), happen
            heapq.heappush(self._events, entry)

    def _track(self, run: Run) -> None:
        self.runs[run.pod.uid] = run
        if run.pod.controller:
            self._pods_of[run.pod.controller.uid].append(run.pod.uid)

    def _expect(self, pod: Pod, attempt: int = 1) -> None:
        self._track(Run(pod, pod.created, attempt=attempt))
        self._at(pod.created, partial(self._arrive, pod))

    def _arrive(self, pod: Pod) -> None:
        if self.runs[pod.uid].ended is not None:
            return
        cluster = self.scheduler.cluster
        job = job_of(cluster, pod)
        if job and job.started is None:
            self.scheduler.observe(replace(job, started=cluster.now))
        self.scheduler.observe(pod)
        for quiet_ends in self._sets.observe(pod, cluster.now):
            self._at(quiet_ends, lambda: None)
        self._at(pod.created + cluster.settings.backfill.reserve_after, lambda: None)
        if (deadline := job_deadline(cluster, pod)) is not None:
            self._at(deadline, partial(self._give_up, pod.uid))

    def _decide(self) -> None:
        self._sets.pass_time(self.scheduler.cluster.now)
        for _ in range(2):  # a pod may lose its planned node to one that goes before it
            self._sets.plan()
            while (allocations := binding.schedule_one(self.scheduler)) is not None:
                for allocation in allocations:
                    self._take(allocation)

    def _take(self, allocation: Allocation) -> None:
        cluster, pod = self.scheduler.cluster, allocation.pod
        for victim in allocation.victims:
            self._fail(victim.uid, f"It was preempted by {pod.full_name}.")
        if allocation.kind is AllocationKind.NOMINATION:
            return
        for thing in allocation.grants:
            if isinstance(thing, Deadline):
                pod = replace(pod, lifetime=replace(pod.lifetime, deadline=thing.seconds))
            elif isinstance(thing, VolumeGrant):
                self._volumes.bind(thing)
        self.runs[pod.uid].backfilled = reservations.backfills(cluster, pod, allocation.node)
        self._start(replace(pod, node=allocation.node, started=cluster.now, phase="Running"))

    def _start(self, pod: Pod) -> None:
        cluster, run, start = self.scheduler.cluster, self.runs[pod.uid], pod.started or 0
        run.node, run.started = pod.node, start
        self.scheduler.observe(pod)
        self._sets.observe(pod, start)
        if cluster.is_overdue(pod):  # its node has not let it go, and may never do so
            return
        takes = 0 if pod.terminating else _duration(pod, RUNS_FOR)
        done = stated_end(cluster, pod, start) if takes is None else start + takes
        cut = enforced_end(cluster, pod, start)
        if cut < done:
            self._at(cut, partial(self._fail, pod.uid, "It was stopped at its deadline."))
        else:
            self._at(done, partial(self._stop, pod.uid, None))

    def _give_up(self, uid: str) -> None:
        if uid in self.scheduler.pending:
            self._stop(uid, "Its Job's deadline passed while it waited.")

    def _fail(self, uid: str, reason: str) -> None:
        """Stop a pod, and do what its controller would: replace it, or give up the Job."""
        cluster, run = self.scheduler.cluster, self.runs[uid]
        if run.ended is not None:
            return
        self._stop(uid, reason)
        owner, deadline = run.pod.controller, job_deadline(cluster, run.pod)
        if owner is None or run.pod.terminating or (deadline or UNKNOWN) <= cluster.now:
            return
        if owner.kind == "Job":
            self._retries[owner.uid] = self._retries.get(owner.uid, DEFAULT_RETRIES) - 1
            if self._retries[owner.uid] < 0:
                for sibling in self._pods_of.pop(owner.uid, ()):
                    self._stop(sibling, "Its Job reached its backoffLimit.")
                return
        if run.attempt < _MAX_ATTEMPTS:
            self._follow(run.pod, owner.name, run.attempt + 1)

    def _stop(self, uid: str, reason: str | None) -> None:
        cluster, run = self.scheduler.cluster, self.runs[uid]
        if run.ended is not None:
            return
        run.ended, run.reason, pod = cluster.now, reason, run.pod
        self._sets.forget(pod)
        self._volumes.release(pod)
        if reason:
            self.scheduler.forget(pod)
            return
        self.scheduler.observe(replace(pod, node=run.node or "", phase="Succeeded"))
        job = pod.controller
        if job and self._further[job.uid] > 0:
            self._further[job.uid] -= 1
            self._follow(pod, job.name)

    def _follow(self, ended: Pod, owner: str, attempt: int = 1) -> None:
        """Make a new pod like one that has ended."""
        cluster = self.scheduler.cluster
        self._made[owner] += 1
        name = f"{owner}-next-{self._made[owner]}"
        successor = replace(
            ended,
            uid=f"Pod/{ended.namespace}/{name}/next",
            name=name,
            node="",
            started=None,
            phase="Pending",
            created=cluster.now,
            scheduler=cluster.settings.scheduler_name,
        )
        self._volumes.hand_on(ended, successor)
        self._expect(successor, attempt)


def _duration(pod: Pod, annotation: str) -> float | None:
    text = pod.annotations.get(annotation)
    try:
        return None if text is None else Duration.parse(text)
    except ValueError as error:
        raise BadInput(f"Pod {pod.full_name}: {annotation}: {error}") from None
