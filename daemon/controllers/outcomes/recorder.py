"""Holds each final outcome in memory until a worker has saved it.

Those that need a log travel in tasks of their own, so that a slow node holds up no other outcome.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from podyard.broker.ledger import PodRef
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work
from podyard.history.outcomes import Ending
from podyard.model.outcome import PodOutcome
from podyard.tasks import wait_for_event
from podyard.workers.tasks.alive import SAVE

_PLAIN_BATCH, _LOG_BATCH, _LOG_TASKS = 500, 16, 8
_GATHER_SECONDS = 0.1
_RETRY_SECONDS = 5.0
_MAX_UNSAVED = 200_000  # past this the oldest are dropped
_LOG_TIMEOUT, _WORKER_TIMEOUT = 15.0, 5.0


@dataclass(slots=True, eq=False)
class UnsavedOutcome:
    """Holds a final outcome, and the pod's version, until it is saved."""

    outcome: PodOutcome
    version: int
    made: float = field(default_factory=time.monotonic)
    saved: asyncio.Event | None = None  # made for the first who waits for its log


class _Lane:
    def __init__(self, batch: int) -> None:
        self.batch = batch
        self.unsent: dict[str, UnsavedOutcome] = {}
        self.filled = asyncio.Event()


class Recorder:
    """Sends outcomes to the workers in batches, until each is saved."""

    def __init__(self, context: DaemonContext, on_saved: Callable[[str], None]) -> None:
        self.unsaved: dict[str, UnsavedOutcome] = {}
        self._context, self._on_saved = context, on_saved
        self._plain, self._with_logs = _Lane(_PLAIN_BATCH), _Lane(_LOG_BATCH)

    def add(self, outcome: PodOutcome, version: int) -> UnsavedOutcome:
        """Queue an outcome for saving, and return its entry. The first for a UID stands."""
        record = self.unsaved.get(outcome.uid)
        if record is None:
            record = self.unsaved[outcome.uid] = UnsavedOutcome(outcome, version)
            lane = self._with_logs if outcome.wants_logs else self._plain
            lane.unsent[outcome.uid] = record
            lane.filled.set()
        return record

    async def with_logs_or_reason(self, record: UnsavedOutcome) -> PodOutcome:
        """Wait for the outcome's log, and return the outcome with it or with why it is missing."""
        while record.outcome.wants_logs:
            if why := self._why_not_wait(time.monotonic() - record.made):
                return replace(record.outcome, logs_error=f"not collected yet: {why}")
            record.saved = record.saved or asyncio.Event()
            await wait_for_event(record.saved, 0.5)
        return record.outcome

    def _why_not_wait(self, waited: float) -> str | None:
        dispatcher = self._context.dispatcher
        if dispatcher.problem:
            return dispatcher.problem
        if waited > _WORKER_TIMEOUT and not dispatcher.workers:
            return "no worker is running"
        return "the workers are behind" if waited > _LOG_TIMEOUT else None

    async def run(self) -> None:
        """Keep sending outcomes. If cancelled, leave the unsaved ones for the next call."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_sending(self._plain, _GATHER_SECONDS))
                for _ in range(_LOG_TASKS):  # at once, since the pod may soon be deleted
                    group.create_task(self._keep_sending(self._with_logs, 0))
        finally:
            for uid, record in self.unsaved.items():
                (self._with_logs if record.outcome.wants_logs else self._plain).unsent[uid] = record

    def drop_overflow(self) -> int:
        """Drop the oldest outcomes past the limit, and return how many.

        This bounds the memory that a long outage takes.
        """
        oldest = list(itertools.islice(self.unsaved, max(len(self.unsaved) - _MAX_UNSAVED, 0)))
        for uid in oldest:
            del self.unsaved[uid]
            self._plain.unsent.pop(uid, None)
            self._with_logs.unsent.pop(uid, None)
        return len(oldest)

    async def _keep_sending(self, lane: _Lane, gather: float) -> None:
        while True:
            if not lane.unsent:
                await wait_for_event(lane.filled)
                await asyncio.sleep(gather)
            uids = list(itertools.islice(lane.unsent, lane.batch))
            batch = {uid: lane.unsent.pop(uid) for uid in uids}
            if batch and not await self._save(batch):
                lane.unsent |= batch
                await asyncio.sleep(_RETRY_SECONDS)

    async def _save(self, batch: dict[str, UnsavedOutcome]) -> bool:
        endings = [Ending(record.outcome, record.version) for record in batch.values()]
        outcomes = (ending.outcome for ending in endings)
        pods = [PodRef(each.uid, f"{each.namespace}/{each.name}") for each in outcomes]
        try:
            stored = await self._context.dispatcher.do(SAVE, Work(endings, pods))
        except TaskFailed:
            return False
        for outcome in stored:
            batch[outcome.uid].outcome = outcome
        for uid, record in batch.items():
            if record.saved:
                record.saved.set()
            self.unsaved.pop(uid, None)
            self._on_saved(uid)
        return True
