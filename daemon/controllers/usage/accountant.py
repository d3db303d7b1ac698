"""Keeps the totals in Redis up to date, through restarts, changes of leader and losses of data.

The checkpoint says up to which version the changes to pods are counted. Whenever Redis holds
another checkpoint than the one expected, the leader drops what it has worked out, and counts again
from the one that is there.
"""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Metric

from podyard.broker.connection import RedisDown
from podyard.daemon.binding.binder import Binder
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.daemon.controllers.outcomes.replay import replay
from podyard.daemon.controllers.usage import ledgers
from podyard.daemon.controllers.usage.counters import Counters
from podyard.daemon.controllers.usage.meter import Meter, Sighting
from podyard.daemon.controllers.usage.recent import BEAT_SECONDS, RecentChanges
from podyard.daemon.controllers.usage.report import sum_up_past
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http.replies import NotYet
from podyard.history import usage
from podyard.history.usage import Changes, Slot
from podyard.kube.watch import WatchEvent
from podyard.logs import Log
from podyard.model.calendar import Calendar
from podyard.model.pod import Pod
from podyard.model.usage import Account, Checkpoint, Ledger, Run, Totals
from podyard.tasks import in_steps, in_thread, to_tick, until

log = Log(__name__)

_SAVE_SECONDS, _QUIET_SAVE_SECONDS = 5.0, 30.0
_YIELD_SECONDS = 15.0  # for which a save gives way to binds that are backed up
_TIDY_SECONDS = 300.0
_BEHIND_SECONDS = 60.0  # for which our watch may lag the last leader's


class _Write(NamedTuple):
    after: str | None
    checkpoint: Checkpoint
    changes: Changes


class Accountant(Component):
    """Charges every pod from its bind to its end."""

    def __init__(self, context: DaemonContext, jobs: ReadModel, binder: Binder) -> None:
        self.calendar = Calendar(context.settings.usage.time_zone)
        self._context, self._jobs, self._binder = context, jobs, binder
        self._recent, self._counters = RecentChanges(context), Counters()
        self._saving = asyncio.Lock()
        self._meter: Meter | None = None
        self._checkpoint: Checkpoint  # as it will be once the meter's changes are written
        self._revision: str | None = None  # the one that is stored, as far as we know
        self._unconfirmed: _Write | None = None
        self._compared = False  # the meter's pods with those that exist
        self._tracked: dict[str, TrackedJob] = {}  # the index forgets a job with its objects
        self._claiming: set[str] = set()  # the UIDs of running pods that have ResourceClaims
        self._saved_at = self._tidied_at = 0.0

    async def run(self) -> None:
        """Keep the recent changes, so as to be ready to lead."""
        while True:
            await asyncio.sleep(to_tick(BEAT_SECONDS))
            self._recent.beat()
            self._recent.trim(self._saved_at if self._context.leadership.leading else time.time())

    async def lead(self) -> None:
        """Save every few seconds while pods change, and less often while none does."""
        while True:
            await self._binder.until_keeping_up(_YIELD_SECONDS)
            news = not self._meter or self._checkpoint.newest < self._context.pods.newest
            if news or time.time() - self._saved_at >= _QUIET_SAVE_SECONDS:
                with suppress(RedisDown, NotYet):
                    await self.save()
                    await self._tidy()
            await asyncio.sleep(_SAVE_SECONDS if self._meter else BEAT_SECONDS)

    async def finish(self) -> None:
        """Save what is left. If the next leader has begun, that changes nothing."""
        with suppress(RedisDown, NotYet):
            async with self._saving:
                if self._meter:
                    await self._save_once()

    def metrics(self) -> Iterable[Metric]:
        """Return what this supervisor has counted while it led."""
        return self._counters.metrics()

    def running(self) -> list[Run]:
        """Return the pods that are being charged."""
        return list(filter(None, self._meter.runs.values())) if self._meter else []

    def _first_day(self) -> str:
        """Return the earliest day that is kept."""
        return self._day_before(self._context.settings.usage.keep_for)

    def _first_day_of_jobs(self) -> str:
        """Return the earliest day for which the figures of single jobs are kept."""
        return max(self._day_before(self._context.settings.history.keep_for), self._first_day())

    async def save(
        self, imported: Sequence[Ledger] = (), entries: Mapping[Slot, Totals] | None = None
    ) -> Checkpoint:
        """Count up to now, and take in any imported entries. Raises NotYet or RedisDown."""
        try:
            async with asyncio.timeout(5):
                await self._saving.acquire()
        except TimeoutError:
            raise NotYet("usage is being brought up to date") from None
        try:
            for _ in range(3):
                if not self._context.leadership.valid:
                    break
                if await self._save_once(imported, entries):
                    return self._checkpoint
            raise NotYet("another supervisor may be leading")
        finally:
            self._saving.release()

    async def _save_once(
        self, imported: Sequence[Ledger] = (), entries: Mapping[Slot, Totals] | None = None
    ) -> bool:
        if self._unconfirmed and not await self._write(self._unconfirmed):
            return False
        meter = self._meter or await self._load()
        first_day = self._first_day()
        meter.kept_since = self.calendar.bounds(first_day)[0]
        meter.jobs_kept_since = self.calendar.bounds(self._first_day_of_jobs())[0]
        await self._jobs.catch_up()
        self._meter = None  # one that is interrupted halfway must not be used again
        await self._count(meter)
        self._meter = meter

        checkpoint = self._checkpoint
        checkpoint = replace(checkpoint, ledger=replace(checkpoint.ledger, until=meter.until))
        checkpoint = ledgers.with_imported(checkpoint, imported)
        changes, meter.changes = meter.changes, Changes()
        if entries:
            changes.at_least = ledgers.missing(checkpoint, entries, self.calendar)
            self._tidied_at = 0.0
        changes.expired = usage.days_to_drop(checkpoint, first_day)
        checkpoint = ledgers.kept_from(checkpoint, first_day, self.calendar)
        self._checkpoint = replace(checkpoint, revision=secrets.token_hex(8))
        return await self._write(_Write(self._revision, self._checkpoint, changes))

    async def _write(self, write: _Write) -> bool:
        """Return whether the write applied. If that is not known, it stays to be tried again."""
        self._unconfirmed = write
        applied = await self._context.broker.run(usage.commit, *write)
        self._unconfirmed = None
        if applied:
            self._revision, self._saved_at = write.checkpoint.revision, time.time()
            self._counters.add(write.changes.added, self._context.scheduler.view.share_tree.shares)
        else:
            self._meter = None
        return applied

    async def _load(self) -> Meter:
        broker, pods = self._context.broker, self._context.pods
        stored, runs, started = await broker.run(usage.load)
        now = int(time.time())
        if stored is None:
            if pods.problem:  # a new ledger would charge pods that may have gone up to its start
                raise NotYet(pods.problem)
            if self._revision:
                log.warning("Redis has lost the totals of usage; import the last export")
            origin = f"{broker.cluster}/{broker.name}"
            checkpoint = Checkpoint("", Ledger(secrets.token_hex(4), origin, now, now))
            runs, started = dict.fromkeys(runs), {}
        else:
            checkpoint = stored
        if not await until(lambda: pods.version >= checkpoint.newest, _BEHIND_SECONDS):
            if pods.problem:
                raise NotYet(pods.problem)
            log.warning("the cluster's versions have gone back, as after a restore of etcd")
            ledger = ledgers.with_gap(checkpoint.ledger, checkpoint.ledger.until, int(time.time()))
            checkpoint = replace(checkpoint, ledger=ledger, version=pods.version, newest=0)
        ledger = ledgers.in_zone(checkpoint.ledger, self.calendar.zone)
        self._checkpoint, self._compared = replace(checkpoint, ledger=ledger), False
        self._revision = stored.revision if stored else None
        return await in_thread(
            lambda: Meter(ledger, runs, started, self.calendar, self._account_of)
        )

    # Counting

    async def _count(self, meter: Meter) -> None:
        """Show the meter every change since the checkpoint."""
        pods, recent, version = self._context.pods, self._recent, self._checkpoint.version
        # All of this is of one instant, since the watch goes on while we work.
        reached, newest, complete_after = pods.version, pods.newest, recent.complete_after
        sightings, current, now = recent.after(version), recent.current_at(), int(time.time())
        is_missing_some = version < complete_after
        existing = dict(pods.items) if is_missing_some or not self._compared else None

        is_whole = True
        if version and is_missing_some:
            is_whole, version = await self._replay(meter, version, complete_after, sightings)
        # A pod that is new to the meter is not known to have run up to `until`.
        last_seen = {s.pod.uid: s.seen for s in sightings if s.pod.uid not in meter.runs}
        async for sighting in in_steps(sightings):
            if sighting.pod.version > version:
                self._show(meter, sighting)
        if existing is not None:
            is_whole &= await self._compare(meter, existing, last_seen, now)
            self._compared, current = True, max(current, 0 if pods.problem else now)
        self._recheck_devices(meter, now)

        checkpoint = self._checkpoint
        ledger = checkpoint.ledger
        self._checkpoint = replace(
            checkpoint,
            ledger=ledger if is_whole else ledgers.with_gap(ledger, meter.until, now),
            version=max(checkpoint.version, reached),
            newest=max(checkpoint.newest, newest),
        )
        meter.advance(current)
        await self._close_jobs(meter, is_new=existing is not None)

    async def _close_jobs(self, meter: Meter, *, is_new: bool) -> None:
        """Have the ended jobs counted, and keep hold of the others. Few change in a round."""
        index, tracked = self._jobs.index, self._tracked
        keys = (*meter.started, *tracked) if is_new else (*meter.changes.started, *meter.idle)
        async for key in in_steps(keys):
            if job := index.get(key):
                tracked[key] = job
        meter.close_jobs(lambda key: tracked[key].state if key in tracked else None)
        async for key in in_steps(keys):
            if not (started := meter.started.get(key)) or started.closed:
                tracked.pop(key, None)

    async def _replay(
        self, meter: Meter, after: int, up_to: int, sightings: Sequence[Sighting]
    ) -> tuple[bool, int]:
        """Ask the API server for missed changes. Return whether it had all, and how far we got."""
        # Those that we saw ourselves are better, since we know when they came.
        own = {sighting.pod.version: sighting for sighting in sightings}
        last = after

        def see(event: WatchEvent[Pod]) -> None:
            nonlocal last
            pod, last = event.item, event.version
            if last in own:
                self._show(meter, own[last])
            elif pod and (pod.uid in meter.runs or self._recent.is_charged(pod)):
                pod = self._recent.completed(pod)
                self._show(meter, Sighting(pod, event.deleted, meter.until, int(time.time())))

        return await replay(self._context.api, after, up_to, see), last

    async def _compare(
        self, meter: Meter, existing: Mapping[str, Pod], last_seen: Mapping[str, int], now: int
    ) -> bool:
        """Make the meter agree with the pods that exist. Return whether none had gone unseen."""

        def known_until(uid: str) -> int:
            return min(last_seen.get(uid, meter.until), meter.until)

        vanished = meter.runs.keys() - existing.keys()
        async for uid in in_steps(vanished):
            meter.vanish(uid, known_until(uid), now)
        pods = in_steps(existing.values())
        charged = [p async for p in pods if p.uid in meter.runs or self._recent.is_charged(p)]
        async for pod in in_steps(sorted(charged, key=lambda pod: pod.bound or 0)):
            after = known_until(pod.uid) if pod.uid in meter.runs else 0
            self._show(meter, Sighting(self._recent.completed(pod), False, after, now))
        return not vanished

    def _recheck_devices(self, meter: Meter, now: int) -> None:
        """Follow the devices of running pods, which change with their claims and not with them."""
        bound = self._context.scheduler.view.bound
        self._claiming = {uid for uid in self._claiming if meter.runs.get(uid)}
        for uid in self._claiming.intersection(bound):
            if run := meter.runs[uid]:
                start = run.sizes[0][0]  # just after the bind, the watch of claims was only behind
                at = start if now - start <= 2 * _SAVE_SECONDS else now
                meter.see(Sighting(bound[uid], False, at, at))

    def _show(self, meter: Meter, sighting: Sighting) -> None:
        if sighting.pod.shape.devices:
            self._claiming.add(sighting.pod.uid)
        meter.see(sighting)

    def _account_of(self, pod: Pod) -> Account:
        payer = self._context.scheduler.view.share_tree.payer(pod)
        return Account(payer.share.name, pod.namespace, payer.user)

    async def _tidy(self) -> None:
        """Drop old figures of single jobs, and sum up the days and months that are over."""
        if time.time() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at, broker = time.time(), self._context.broker
            most = self._context.settings.usage.max_bytes
            await broker.run(usage.trim_jobs, self._first_day_of_jobs(), most)
            await broker.run(sum_up_past, self._checkpoint, self._day_before(0))

    def _day_before(self, seconds: float) -> str:
        return self.calendar.day_of(max(int(time.time() - seconds), 0))
