"""Run the scheduler through simulated time. Pods arrive, run and end; binds take no time."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from podyard.errors import BadInput
from podyard.model.devices.needs import imagined
from podyard.model.duration import Duration
from podyard.model.pod import Pod
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.expired_gang import ExpiredGang
from podyard.settings.schema import Settings
from podyard.simulator import binding, devices
from podyard.simulator.sets import SimulatedSets

ARRIVES_AFTER, RUNS_FOR = "podyard/arrives-after", "podyard/runs-for"
DEFAULT_RETRIES = 6  # a Job's backoffLimit

_MAX_ATTEMPTS = 100  # at one pod's work, so that every timeline ends


@dataclass(slots=True)
class Run:
    """What happened to one pod, and when."""

    pod: Pod  # as it was given
    arrived: float | None  # None if it was running already
    started: float | None = None
    ended: float | None = None
    node: str | None = None
    backfilled: bool = False
    reason: str | None = None  # why it never started, or was cut short
    attempt: int = 1


class Timeline:
    """Drives the scheduler as the daemon does, and plays the kubelets and controllers too."""

    def __init__(
        self,
        settings: Settings,
        objects: Iterable[Any],
        origin: float,
        refused: Mapping[str, str],
        further: Mapping[str, int],
        retries: Mapping[str, int] | None = None,
    ) -> None:
        """Load the objects. A pending pod arrives when it is `created`. Raises BadInput.

        `refused` says why some, by UID, would never reach the scheduler. `further` is how many
        more pods each Job, by UID, makes as others succeed, and `retries` how many as others fail.
        """
        self.scheduler = Scheduler(settings)
        self._view, self._settings = self.scheduler.view, settings
        self._sets = SimulatedSets(self.scheduler)
        self.scheduler.on_gang_expired = self._gang_expired
        self._volumes = self.scheduler.provisioning
        self.runs: dict[str, Run] = {}
        self.origin = self._now = origin
        self.scheduler.set_time(origin)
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
            if pod.occupies_node:
                self._track(Run(pod, None))
                self._start(replace(pod, started=pod.started or origin))
            elif pod.uid in refused:
                self.runs[pod.uid] = Run(pod, pod.created, reason=refused[pod.uid])
            elif pod.needs_node:
                self._expect(
                    replace(pod, created=pod.created + (_duration(pod, ARRIVES_AFTER) or 0))
                )

    def play(self, until: float = math.inf) -> None:
        """Run until that time, or until nothing more can happen."""
        scheduler, events, due = self.scheduler, self._events, math.inf
        while (now := min(due, events[0][0] if events else math.inf)) <= until and now < math.inf:
            self._now = now
            scheduler.set_time(now)
            while events and events[0][0] == now:
                heapq.heappop(events)[2]()
            scheduler.tick(now)
            self._decide()
            # The decisions may have started timers, and this tick may requeue pods in its turn.
            next_due = scheduler.tick(now)
            due = math.inf if next_due is None else max(next_due, now)
        scheduler.requeue_all()  # for the reasons as they stand at the end
        self._decide()
        for uid in self._view.pending:
            why = self._view.why_waiting(uid)
            self.runs[uid].reason = why.message if why else None

    @property
    def end(self) -> float:
        """Return when the last pod came, started or ended."""
        times = (at for run in self.runs.values() for at in (run.arrived, run.started, run.ended))
        return max([self.origin, *filter(None, times)])

    def use(self, start: float, end: float) -> dict[str, dict[str, float]]:
        """Return the mean amounts held between the two times, by namespace and resource."""
        held: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for run in self.runs.values():
            left = math.inf if run.ended is None else run.ended
            if run.started is not None and run.started <= end and left > start:
                part = (
                    (min(left, end) - max(run.started, start)) / (end - start) if end > start else 1
                )
                for resource, amount in run.pod.shape.requests:
                    held[run.pod.namespace][resource] += part * amount
        return held

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        if time < math.inf:
            entry = max(time, self._now), next(self._serial), happen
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
        job = self._view.job_of(pod)
        if job and job.started is None:
            self.scheduler.observe(
                replace(job, started=self._now, created=job.created or self._now)
            )
        self.scheduler.observe(pod)
        for quiet_ends in self._sets.observe(pod, self._now):
            self._at(quiet_ends, lambda: None)
        if (deadline := self._job_deadline(pod)) is not None:
            self._at(deadline, partial(self._give_up, pod.uid))

    def _decide(self) -> None:
        self._sets.pass_time(self._now)
        # A pod may lose its planned node to one that goes before it.
        for _ in range(2 if self.scheduler.sets.all else 1):
            self._sets.plan()
            for allocation in binding.allocations(self.scheduler):
                self._bind(allocation)

    def _bind(self, allocation: Allocation) -> None:
        pod = allocation.pod
        for victim in allocation.victims:
            how = "moved for" if self._view.move_of(victim, pod) else "preempted by"
            self._fail(victim.uid, f"It was {how} {pod.full_name}.", evicted=True)
        if allocation.kind is AllocationKind.NOMINATION:
            return
        if deadline := allocation.deadline:
            lifetime = replace(pod.lifetime, ends=True, deadline=deadline.seconds)
            pod = replace(pod, lifetime=lifetime)
        for grant in allocation.volume_grants:
            self._volumes.bind(grant)
        for claimed in allocation.device_grants:
            pod = devices.allocate(self.scheduler, pod, claimed)
        self.runs[pod.uid].backfilled = allocation.backfills
        self._start(replace(pod, node=allocation.node, started=self._now, phase="Running"))

    def _start(self, pod: Pod) -> None:
        run, start = self.runs[pod.uid], pod.started or 0
        run.node, run.started = pod.node, start
        self.scheduler.observe(pod)
        if pod.devices:  # they count in its use
            run.pod = replace(run.pod, shape=self._view.bound[pod.uid].shape, devices=pod.devices)
        self._sets.observe(pod, start)
        if self._view.is_overdue(pod):  # its node has not let it go, and may never do so
            return
        takes = 0 if pod.terminating else _duration(pod, RUNS_FOR)
        stated, cut = self._view.ends(pod, start)
        done = stated if takes is None else start + takes
        if cut < done:
            self._at(cut, partial(self._fail, pod.uid, "It was stopped at its deadline."))
        else:
            self._at(done, partial(self._stop, pod.uid, None))

    def _job_deadline(self, pod: Pod) -> float | None:
        job = self._view.job_of(pod)
        return job.deadline if job else None

    def _gang_expired(self, gang: ExpiredGang) -> None:
        for pod in gang.members if gang.evict else ():
            self._fail(pod.uid, gang.message, evicted=True)

    def _give_up(self, uid: str) -> None:
        if uid in self._view.pending:
            self._stop(uid, "Its Job's deadline passed while it waited.")

    def _fail(self, uid: str, reason: str, evicted: bool = False) -> None:
        """Stop a pod, and do what its controller would: replace it, or give up the Job."""
        run = self.runs[uid]
        if run.ended is not None:
            return
        self._stop(uid, reason)
        owner, deadline = run.pod.controller, self._job_deadline(run.pod)
        if owner is None or run.pod.terminating or (deadline or math.inf) <= self._now:
            return
        job = self._view.job_of(run.pod)
        if owner.kind == "Job" and (not evicted or (job and job.counts_evictions)):
            self._retries[owner.uid] = self._retries.get(owner.uid, DEFAULT_RETRIES) - 1
            if self._retries[owner.uid] < 0:
                for sibling in self._pods_of.pop(owner.uid, ()):
                    self._stop(sibling, "Its Job reached its backoffLimit.")
                return
        if run.attempt < _MAX_ATTEMPTS:
            self._replace(run.pod, owner.name, run.attempt + 1)

    def _stop(self, uid: str, reason: str | None) -> None:
        run = self.runs[uid]
        if run.ended is not None:
            return
        run.ended, run.reason, pod = self._now, reason, run.pod
        self._sets.forget(pod)
        self._volumes.release(pod)
        devices.release(self.scheduler, pod)
        if reason:
            self.scheduler.forget(pod)
            return
        self.scheduler.observe(replace(pod, node=run.node or "", phase="Succeeded"))
        job = pod.controller
        if job and self._further[job.uid] > 0:
            self._further[job.uid] -= 1
            self._replace(pod, job.name)

    def _replace(self, ended: Pod, owner: str, attempt: int = 1) -> None:
        """Make a new pod like one that has ended."""
        self._made[owner] += 1
        name = f"{owner}-next-{self._made[owner]}"
        successor = replace(
            ended,
            uid=f"Pod/{ended.namespace}/{name}/next",
            name=name,
            node="",
            started=None,
            phase="Pending",
            created=self._now,
            devices=imagined(ended.devices, afresh=True),
            scheduler=self._settings.scheduler_name,
        )
        self._volumes.hand_on(ended, successor)
        self._expect(successor, attempt)


def _duration(pod: Pod, annotation: str) -> float | None:
    text = pod.annotations.get(annotation)
    try:
        return None if text is None else Duration.parse(text)
    except ValueError as error:
        raise BadInput(f"Pod {pod.full_name}: {annotation}: {error}") from None
