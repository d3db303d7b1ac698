"""Tells people who have only kubectl when their pods should start, in events."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from podyard.daemon.core.context import Component, DaemonContext
from podyard.scheduler.values.explanation import as_date

_ROUND_SECONDS, _EVENTS_IN_A_ROUND = 5.0, 25
_SOON = 30.0  # a pod that starts within so many seconds needs no event
# An estimate is news once it has moved by a minute, and by a fifth of the wait that is left.
_LEAST_MOVE, _PART_OF_WAIT = 60.0, 0.2
_LEAST_SECONDS, _REPEAT_SECONDS = 120.0, 3000.0  # between two on a pod; events last an hour
_UNKNOWN = "Its start can no longer be estimated."


class _Told(NamedTuple):
    start: float | None
    at: float


class StartTimes(Component):
    """Writes `EstimatedStart` events, a bounded number in each round."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self._told: dict[str, _Told] = {}  # by UID

    async def lead(self) -> None:
        """Keep telling the waiting pods of estimates that are new or have moved."""
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            if len(self._context.events) < _EVENTS_IN_A_ROUND:  # other events matter more
                self._tell(time.time())

    def _tell(self, now: float) -> None:
        pending, starts = self._view.pending, self._view.forecast.starts
        self._told = {uid: told for uid, told in self._told.items() if uid in pending}
        seen: Counter[str] = Counter()
        due = []
        for uid in starts | self._told:
            if uid in pending and self._is_news(uid, starts.get(uid), now):
                # Each namespace has its turn, so a large gang keeps nobody else uninformed.
                seen[pending[uid].namespace] += 1
                due.append((seen[pending[uid].namespace], uid))
        for _, uid in sorted(due)[:_EVENTS_IN_A_ROUND]:
            start = starts.get(uid)
            self._told[uid] = _Told(start, now)
            message = _UNKNOWN if start is None else _message(start)
            self._context.record_event(pending[uid], "Normal", "EstimatedStart", message)

    def _is_news(self, uid: str, start: float | None, now: float) -> bool:
        told = self._told.get(uid)
        if uid in self._view.allocations or (told and now - told.at < _LEAST_SECONDS):
            return False
        if start is None:
            return told is not None and told.start is not None
        if start < now + _SOON:
            return False
        if told is None or told.start is None or now - told.at >= _REPEAT_SECONDS:
            return True
        return abs(start - told.start) > max(_LEAST_MOVE, _PART_OF_WAIT * (start - now))


def _message(start: float) -> str:
    return f"It should start at {as_date(start)}, if the work ahead of it runs to its time limits."
