"""Reads what runs on a node, and what is planned for it."""

import math
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from podyard.daemon.console.frame import JobLink
from podyard.daemon.controllers.jobs.index import JobIndex
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.model.meta import Wire
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.view import SchedulerView

RUNNING, BACKFILL, RESERVED, EXPECTED = "running", "backfill", "reserved", "expected"

_MOST_STRETCHES = 6  # of running work on one node; the smallest are drawn as one
_MOST_TO_COME = 12


class Stretch(Wire, frozen=True):
    """A part of a node that some work has, or will have, for a time."""

    kind: str
    job: JobLink | None
    amount: int
    start: float | None  # a reservation may not know it
    end: float | None  # null with no time limit
    other: str = ""  # what it is, if it is not one job


class NodePlan(Wire, frozen=True):
    """One row of the schedule."""

    name: str
    resource: str
    size: int
    closed: str | None
    stretches: list[Stretch]
    windows: list[tuple[float, float]]


class Start(NamedTuple):
    """A start that is promised by a reservation, or only expected by the forecast."""

    kind: str
    job: TrackedJob
    slot: Reservation


class Plans:
    """The scheduler's plans as they stand, with their jobs named by the read model."""

    def __init__(self, view: SchedulerView, index: JobIndex) -> None:
        self._view, self._index = view, index
        # Where the two differ, the forecast counts: it gives a job's estimate on every other page.
        reserved, slots = {each.key: each for each in view.reservations}, []
        for slot in view.forecast.slots:
            kept = reserved.pop(slot.key, None)
            slots.append((RESERVED if kept and kept.nodes == slot.nodes else EXPECTED, slot))
        slots += [(RESERVED, each) for each in reserved.values()]
        self.starts = [
            Start(kind, job, slot)
            for kind, slot in sorted(slots, key=lambda pair: pair[1].start or math.inf)
            if (uid := next(iter(slot.pods))) in view.pending and (job := index.holding(uid))
        ]

    def of(self, node: Node, resource: str) -> NodePlan:
        """Return the node's plan for one resource."""
        size, now = node.allocatable.get(resource, 0), time.time()
        planned = [each for each in self.starts if node.name in each.slot.nodes]
        by_job: dict[TrackedJob | None, list[Pod]] = defaultdict(list)
        amounts: dict[TrackedJob | None, int] = defaultdict(int)
        for pod in self._view.occupants(node.name).values():
            if amount := dict(pod.shape.requests).get(resource):
                job = self._index.holding(pod.uid)
                by_job[job].append(pod)
                amounts[job] += amount
        jobs = sorted(by_job, key=amounts.__getitem__, reverse=True)
        rest = jobs[_MOST_STRETCHES - 1 :] if len(jobs) > _MOST_STRETCHES else []
        stretches = [
            self._running(job, by_job[job], amounts[job], planned)
            for job in jobs[: len(jobs) - len(rest)]
        ]
        if rest:
            start, end = self._times([pod for job in rest for pod in by_job[job]])
            amount = sum(amounts[job] for job in rest)
            stretches.append(Stretch(RUNNING, None, amount, start, end, f"{len(rest)} more jobs"))
        to_come: Counter[tuple[str, TrackedJob, float | None, float | None]] = Counter()
        for kind, job, slot in planned:  # the pods of an array each have a slot
            times = slot.start, slot.start and slot.end
            to_come[kind, job, *times] += slot.amounts[node.name].get(resource, 0)
        stretches += [
            Stretch(kind, self.link(job), amount, start, end)
            for (kind, job, start, end), amount in (+to_come).items()
        ][:_MOST_TO_COME]
        windows = [window for window in node.maintenance if window[1] > now]
        return NodePlan(
            node.name, resource, size, self._view.capacity.closed(node), stretches, windows
        )

    def link(self, job: TrackedJob | None) -> JobLink | None:
        """Return how a page names the job."""
        if job is None:
            return None
        share = job.payer(self._view.share_tree).share.name
        return JobLink(job.workload.namespace, job.workload.name, job.uid, share)

    def _running(
        self, job: TrackedJob | None, pods: list[Pod], amount: int, planned: list[Start]
    ) -> Stretch:
        start, end = self._times(pods)
        # It began while the holder of a reservation was waiting, and is to be gone in time.
        fills_in = end is not None and any(
            slot.start and end <= slot.start and holder.submitted < job.submitted
            for kind, holder, slot in planned
            if job and kind == RESERVED
        )
        other = "" if job else "other pods"
        return Stretch(BACKFILL if fills_in else RUNNING, self.link(job), amount, start, end, other)

    def _times(self, pods: list[Pod]) -> tuple[float, float | None]:
        now = time.time()
        starts = [pod.started or pod.lifetime.bound or now for pod in pods]
        end = max(self._view.ends(pod, at)[0] for pod, at in zip(pods, starts, strict=True))
        return min(*starts, now), None if end == math.inf else max(end, now)
