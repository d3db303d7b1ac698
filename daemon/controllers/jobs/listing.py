"""The live jobs in the order in which they are listed, as that stood at one moment."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from podyard.daemon.controllers.jobs import rows
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.model.job_status import JobStatus
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.view import SchedulerView

_JOBS_IN_A_STEP = 2000
_ROW_SECONDS = 1.0  # for which a row is used again, if its job has not changed


class Listing:
    """Running jobs come first, the oldest at the top, then the line, and then jobs that are held.

    Only the order is fixed. A row shows its job as it now is, and a new job goes at the end.
    """

    def __init__(self, view: SchedulerView, number: int, at: float) -> None:
        self.number, self.at = number, at
        self.jobs: list[TrackedJob] = []
        self.line: list[TrackedJob] = []
        self._view = view
        self._listed: set[TrackedJob] = set()
        self._in_namespace: dict[str, list[TrackedJob]] = defaultdict(list)
        self._positions: dict[TrackedJob, int] = {}
        self._rows: dict[TrackedJob, tuple[int, float, JobStatus]] = {}

    def fill(self, jobs: list[TrackedJob]) -> Steps[None]:
        """Put these jobs in order."""
        line = yield from self._view.in_order((job, job.waiting.values()) for job in jobs)
        self.line = line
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
        if job not in self._listed:
            self._listed.add(job)
            self.jobs.append(job)
            self._in_namespace[job.workload.namespace].append(job)

    def after(self, offset: int, namespace: str = "") -> Iterator[tuple[int, TrackedJob]]:
        """Yield the jobs past an offset, each with the offset that follows it."""
        jobs = self._in_namespace.get(namespace, []) if namespace else self.jobs
        return enumerate(itertools.islice(jobs, offset, None), offset + 1)

    def position(self, job: TrackedJob) -> int | None:
        """Return its place in the line. One that has only just joined is taken to be last."""
        if job.end or not job.waiting:
            return None
        return self._positions.setdefault(job, len(self._positions) + 1)

    def row(self, job: TrackedJob, now: float) -> JobStatus:
        """Return the job's row."""
        revision, made, row = self._rows.get(job) or (-1, 0.0, None)
        if row is None or revision != job.revision or now - made > _ROW_SECONDS:
            row = rows.row(self._view, job, self.position(job))
            self._rows[job] = job.revision, now, row
        return row
