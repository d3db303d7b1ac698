"""Writes jobs to Redis as they change and end, and gives a new leader what the last one knew."""

import asyncio
import itertools
import time
from contextlib import suppress

from msgspec.structs import replace

from podyard.broker.connection import RedisDown
from podyard.daemon.controllers.jobs import rows
from podyard.daemon.controllers.jobs.index import MERGED
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http.replies import NotYet
from podyard.history import jobs, outcomes
from podyard.history.jobs import Change
from podyard.model.job_status import CANCELLED, JobRecord, PodCounts
from podyard.model.outcome import END_NOT_SEEN, FAILED, SUCCEEDED, PodOutcome
from podyard.model.workload import POD
from podyard.tasks import to_tick, until, wait_for_event
from podyard.text import timestamp

_GATHER_SECONDS = 0.5
_TIDY_SECONDS = 60.0
_YOUNG_POD_SECONDS = 10.0  # many a lone pod ends sooner, and so is written only once
_BATCH = 100
_MAX_UNSAVED = 100_000  # past this the oldest ends are dropped
_STANDBY_SECONDS = 600.0  # for which a standby keeps an end, in case the leader has not saved it


class Archive(Component):
    """Keeps the history of jobs. It holds each change in memory until Redis has taken it."""

    def __init__(self, context: DaemonContext, model: ReadModel, monitor: Monitor) -> None:
        self._context, self._model, self._monitor = context, model, monitor
        self._changed: dict[TrackedJob, float] = {}  # live jobs, and since when; the oldest first
        self._young_pods: dict[TrackedJob, float] = {}
        self._ended: dict[TrackedJob, float] = {}
        self._woken, self._writing = asyncio.Event(), asyncio.Lock()
        self.restored = False  # the index has what earlier leaders stored
        self._was_restored = False
        model.on_change = self._job_changed

    def unsaved(self, namespace: str, name: str) -> list[TrackedJob]:
        """Return the jobs of this name whose ends are not in Redis yet."""
        names = namespace, name
        return [job for job in self._ended if (job.workload.namespace, job.workload.name) == names]

    async def lead(self) -> None:
        """Take over the last leader's records, and then keep writing changes."""
        try:
            while not self.restored:
                with suppress(RedisDown):
                    await self._restore()
                await asyncio.sleep(0 if self.restored else _GATHER_SECONDS)
            while True:
                if not self._context.dispatcher.problem:
                    with suppress(RedisDown):
                        await self.save_ends()
                        await self._save_all(self._changed, time.time())
                        await self._save_all(self._young_pods, time.time() - _YOUNG_POD_SECONDS)
                if not (self._changed or self._young_pods or self._ended):
                    await wait_for_event(self._woken, _TIDY_SECONDS)
                    if not (self._changed or self._young_pods or self._ended):
                        with suppress(RedisDown):
                            await self._write([])
                await asyncio.sleep(to_tick(_GATHER_SECONDS))
        finally:
            self._was_restored, self.restored = self.restored, False

    async def finish(self) -> None:
        """Write what is left."""
        if self._was_restored:
            await self._model.catch_up()
            with suppress(RedisDown):
                for unsaved in (self._ended, self._changed, self._young_pods):
                    await self._save_all(unsaved, time.time())

    async def save_ends(self) -> None:
        """Write the jobs that have ended so far. Raises NotYet or RedisDown."""
        if problem := self._context.dispatcher.problem:
            raise NotYet(problem)
        if not await until(lambda: self.restored, 1.0):
            raise NotYet("the history of jobs is being read")
        await self._save_all(self._ended, time.time())

    def _job_changed(self, job: TrackedJob) -> None:
        now, ended = time.time(), self._ended
        self._woken.set()
        if not job.end:
            ended.pop(job, None)
            (self._young_pods if job.workload.kind == POD else self._changed).setdefault(job, now)
            return
        self._changed.pop(job, None)
        self._young_pods.pop(job, None)
        if job.end.at > now - self._context.settings.history.keep_for:
            ended[job] = now
        leading = self._context.leadership.leading
        while ended and (not leading or len(ended) > _MAX_UNSAVED):
            oldest, since = next(iter(ended.items()))
            if len(ended) <= _MAX_UNSAVED and since > now - _STANDBY_SECONDS:
                break
            del ended[oldest]

    async def _save_all(self, unsaved: dict[TrackedJob, float], before: float) -> None:
        """Write the jobs that changed before a time."""
        view = self._context.scheduler.view
        async with self._writing:
            while batch := {
                job: job.revision
                for job, since in itertools.islice(unsaved.items(), _BATCH)
                if since <= before
            }:
                changes = [
                    Change(job.key, None)
                    if job.end and job.end.state == MERGED
                    else Change(job.key, rows.record(view, job), job.newest, job.end and job.end.at)
                    for job in batch
                ]
                await self._write(changes)
                for job, revision in batch.items():
                    if unsaved.pop(job, None) and job.revision != revision:
                        unsaved[job] = max(time.time(), before) + 0.001

    async def _write(self, changes: list[Change]) -> None:
        settings = self._context.settings.history
        drop_before = max(time.time() - settings.keep_for, 0)
        await self._context.broker.run(jobs.save, changes, drop_before, settings.max_bytes)

    async def _restore(self) -> None:
        index, cursor = self._model.index, 0
        vanished: dict[str, JobRecord] = {}
        await self._model.catch_up()
        while True:
            cursor, records = await self._context.broker.run(jobs.read_live, cursor)
            for key, record in records.items():
                if job := index.get(key):
                    job.restore(record)
                    self._job_changed(job)
                else:
                    vanished[key] = record
            if not cursor:
                break
        for job in self._ended:
            if job.key in vanished:
                job.restore(vanished.pop(job.key))
        if vanished:
            await self._end_vanished(vanished)
        self.restored = True

    async def _end_vanished(self, records: dict[str, JobRecord]) -> None:
        """End the jobs whose objects went while no supervisor watched, by their pods' outcomes."""
        monitor, index = self._monitor, self._model.index
        await until(lambda: monitor.caught_up and not monitor.recorder.unsaved, 10.0)
        await self._model.catch_up()  # our watches may have been behind the last leader's
        left = iter([item for item in records.items() if not index.get(item[0])])
        while batch := list(itertools.islice(left, _BATCH)):
            uids = [member.uid for _, record in batch for member in record.members]
            found = await self._context.broker.run(outcomes.read, uids) if uids else []
            known, now = {each.uid: each for each in found if each}, time.time()
            await self._write(
                [Change(key, _ended(each, known, now), 0, now) for key, each in batch]
            )


def _ended(record: JobRecord, known: dict[str, PodOutcome], now: float) -> JobRecord:
    """Return the record with the end that the outcomes of its last pods imply."""
    counts = record.job.pods
    last = [known.get(m.uid) for m in record.members[: counts.waiting + counts.running]]
    results = [each.outcome if each else None for each in last]
    failed, succeeded = results.count(FAILED), results.count(SUCCEEDED)
    counts = PodCounts(0, 0, counts.succeeded + succeeded, counts.failed + failed)
    if record.completions:
        whole = counts.succeeded >= record.completions
    else:
        tries = [event.type for event in record.events if event.type in ("started", FAILED)]
        unreplaced = tries[-1:] == [FAILED]
        whole = succeeded == len(results) and counts.succeeded > 0 and not unreplaced
    state = SUCCEEDED if whole else FAILED if counts.failed else CANCELLED
    ends = {"reason": END_NOT_SEEN, "why": "its end was not seen", "ended": timestamp(now)}
    job = replace(record.job, state=state, pods=counts, expected_end=None, **ends)
    members = tuple(
        replace(m, state=o.outcome if o.outcome in (FAILED, SUCCEEDED) else CANCELLED)
        if (o := known.get(m.uid)) and m.ended is None
        else m
        for m in record.members
    )
    message = (
        "It was deleted while podyard was not running, so its state is inferred from its pods."
    )
    return replace(record, job=job, members=members, message=message)
