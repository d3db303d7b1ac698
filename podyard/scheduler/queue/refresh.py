"""Keeping the reasons of parked units current.

A change that cannot help a parked unit may still change why it waits. So parked classes are tried
again now and then, seldom enough to keep the cost to a few percent of a core.
"""

from collections.abc import Hashable

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER

_LEAST_SECONDS, _SECONDS_PER_CLASS = 1.0, 0.005  # between two refreshes
_SHARE_OF_TIME, _MOST_SECONDS = 0.03, 300.0  # for gangs, whose attempts cost far more
_AT_ONCE = 32  # classes, so that a new pod never waits behind thousands


class Refresh:
    """Requeues the parked classes a few at a time, while there is nothing else to try."""

    def __init__(self, backlog: Backlog) -> None:
        self.spent = 0.0  # seconds of attempts that placed nothing, since the last refresh began
        self._backlog, self._queue = backlog, backlog.queue
        self._began = 0.0
        self._pod_changes = 0  # as they stood then
        self._left: list[Hashable] = []  # equivalence keys, the best ranked last

    def tick(self, now: float) -> float:
        """Requeue the next few classes if that is due, and return when to be called again."""
        if not self._left:
            if (due := self._due(now)) > now:
                return due
            self._begin(now)
        if not self._queue.has_active():
            for equivalence_key in self._left[-_AT_ONCE:]:
                self._queue.requeue_class(equivalence_key)
            del self._left[-_AT_ONCE:]
        return now

    def _due(self, now: float) -> float:
        classes = len(self._queue.parked)
        if not classes:  # whatever is parked next has current reasons
            self._began, self._pod_changes = now, self._backlog.pod_changes
        if self._pod_changes == self._backlog.pod_changes:
            return NEVER
        earned = min(self.spent / _SHARE_OF_TIME, _MOST_SECONDS)
        return self._began + max(_LEAST_SECONDS, classes * _SECONDS_PER_CLASS, earned)

    def _begin(self, now: float) -> None:
        self._began, self._pod_changes, self.spent = now, self._backlog.pod_changes, 0.0
        parked = sorted(self._queue.parked.values(), key=lambda class_: class_.heap[0])
        self._left = [class_.key for class_ in reversed(parked)]
