"""The live jobs in the order in which they are listed, as that stood at one moment."""

import itertools
from array import array
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.daemon.controllers.jobs import rows
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.model.job_status import LIVE_STATES, JobStatus
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.view import SchedulerView

SORTS = ("name", "user", "share", "pods", "gpus", "age")

_JOBS_IN_A_STEP, _KEYS_IN_A_STEP, _SEARCHES_KEPT = 1000, 5000, 64
# For how long a row is used again if its job has not changed: longer where more people watch.
_LEAST_ROW_SECONDS, _MOST_ROW_SECONDS, _ROW_SECONDS_PER_JOB = 1.0, 10.0, 0.0005
_ENDED = len(LIVE_STATES)


class Owner(NamedTuple):
    """Whose a job is. Many jobs have the same, so a filter judges each owner only once."""

    namespace: str
    share: str
    user: str


class Listing:
    """Running jobs come first, the oldest at the top, then the line, and then jobs that are held.

    Only the order is fixed. A row shows its job as it now is, and a new job goes at the end.
    States and owners are kept as columns, so that a filter need not visit the jobs.
    """

    def __init__(self, view: SchedulerView, number: int, at: float) -> None:
        self.number, self.at = number, at
        self.jobs: list[TrackedJob] = []
        self.line: list[TrackedJob] = []
        self._view = view
        self._index: dict[TrackedJob, int] = {}
        self._names: list[str] = []
        self._states, self._owners = array("b"), array("i")
        self._owner_codes: dict[tuple[str, str, str], int] = {}
        self._distinct_owners: list[Owner] = []
        self._sorted: dict[str, NDArray[np.intp]] = {}
        self._searches: dict[str, NDArray[np.bool_]] = {}
        self._positions: dict[TrackedJob, int] = {}
        self._row_seconds = _LEAST_ROW_SECONDS
        self._rows: dict[TrackedJob, tuple[int, float, JobStatus]] = {}

    def fill(self, jobs: list[TrackedJob]) -> Steps[None]:
        """Put these jobs in order."""
        lasts = max(len(jobs) * _ROW_SECONDS_PER_JOB, _LEAST_ROW_SECONDS)
        self._row_seconds = min(lasts, _MOST_ROW_SECONDS)
        waiting = ((job, job.waiting.values()) for job in jobs if job.waiting)
        self.line = line = yield from self._view.in_order(waiting)
        self._positions = dict(zip(line, itertools.count(1)))
        yield
        rest = sorted((j for j in jobs if j not in self._positions), key=attrgetter("submitted"))
        yield
        ordered = [*filter(attrgetter("running"), rest), *line]
        ordered += itertools.filterfalse(attrgetter("running"), rest)
        for count, job in enumerate(ordered, 1):
            self.add(job)
            if count % _JOBS_IN_A_STEP == 0:
                yield

    def add(self, job: TrackedJob) -> None:
        """Put a job at the end."""
        if job not in self._index:
            self._index[job] = len(self.jobs)
            self.jobs.append(job)
            self._names.append(job.workload.name)
            self._states.append(_ENDED)
            self._owners.append(0)
        self.update(job)

    def update(self, job: TrackedJob) -> None:
        """Take in a job's present state and owner, if it is listed."""
        if (index := self._index.get(job)) is None:
            return
        payer = job.payer(self._view.share_tree)
        owner = job.workload.namespace, payer.share.name, payer.user
        if (code := self._owner_codes.get(owner)) is None:
            code = self._owner_codes[owner] = len(self._distinct_owners)
            self._distinct_owners.append(Owner(*owner))
        self._owners[index] = code
        self._states[index] = _ENDED if job.end else LIVE_STATES.index(job.state)

    def counts(self, wanted: Callable[[Owner], bool]) -> dict[str, int]:
        """Count these owners' jobs by state."""
        counted = np.bincount(np.array(self._states)[self._owned(wanted)], minlength=_ENDED)
        return dict(zip(LIVE_STATES, counted.tolist(), strict=False))

    def sort(self, field: str) -> Steps[None]:
        """Work out the order by one of SORTS, unless it is known."""
        if field in self._sorted:
            return
        key, values = self._key(field), list[Any]()
        while len(values) < len(self.jobs):
            values += map(key, self.jobs[len(values) : len(values) + _KEYS_IN_A_STEP])
            yield
        self._sorted[field] = np.array(sorted(range(len(values)), key=values.__getitem__), np.intp)

    def select(
        self, wanted: Callable[[Owner], bool], state: str, search: str, sort: str, offset: int
    ) -> Iterator[tuple[int, TrackedJob]]:
        """Yield the live jobs that match, from an offset on, each with its own offset.

        `sort` is empty, or a field that has been sorted, with a minus before it to descend.
        """
        states, order = np.array(self._states), np.arange(len(self.jobs))
        matches = states == LIVE_STATES.index(state) if state else states != _ENDED
        matches &= self._owned(wanted)
        if search:
            matches &= self._named(search)
        if sort:
            known = self._sorted[sort.removeprefix("-")]
            order[: len(known)] = known[::-1] if sort.startswith("-") else known
        offsets = np.flatnonzero(matches[order][offset:]) + offset
        for at in range(0, len(offsets), _JOBS_IN_A_STEP):
            some = offsets[at : at + _JOBS_IN_A_STEP]
            pairs = zip(some.tolist(), order[some].tolist(), strict=True)
            yield from ((own, self.jobs[index]) for own, index in pairs)

    def position(self, job: TrackedJob) -> int | None:
        """Return its place in the line. One that has only just joined is taken to be last."""
        if job.end or not job.waiting:
            return None
        return self._positions.setdefault(job, len(self._positions) + 1)

    def row(self, job: TrackedJob, now: float) -> JobStatus:
        """Return the job's row."""
        revision, made, row = self._rows.get(job) or (-1, 0.0, None)
        if row is None or revision != job.revision or now - made > self._row_seconds:
            row = rows.row(self._view, job, self.position(job))
            self._rows[job] = job.revision, now, row
        return row

    def _named(self, search: str) -> NDArray[np.bool_]:
        """Return which jobs have this in their names. Whoever watches asks the same again."""
        known = self._searches.pop(search, np.zeros(0, np.bool_))
        more = np.array([search in name for name in self._names[len(known) :]], np.bool_)
        if len(self._searches) >= _SEARCHES_KEPT:
            del self._searches[next(iter(self._searches))]
        found = self._searches[search] = np.concatenate([known, more])
        return found

    def _owned(self, wanted: Callable[[Owner], bool]) -> NDArray[np.bool_]:
        by_owner: NDArray[np.bool_] = np.fromiter(map(wanted, self._distinct_owners), np.bool_)
        return by_owner.take(np.array(self._owners))

    def _key(self, field: str) -> Callable[[TrackedJob], Any]:
        def owner(job: TrackedJob) -> Owner:
            return self._distinct_owners[self._owners[self._index[job]]]

        keys: dict[str, Callable[[TrackedJob], Any]] = {
            "name": lambda job: f"{job.workload.namespace} {job.workload.name}",
            "user": lambda job: owner(job).user,
            "share": lambda job: owner(job).share,
            "pods": attrgetter("live"),
            "gpus": attrgetter("gpus"),
            "age": lambda job: -job.submitted,
        }
        return keys[field]
