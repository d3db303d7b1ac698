"""Has the units that guarantees or `minRunTime` keep from evicting tried again.

Whether a pod may be evicted turns on the time and on what its whole share holds. That changes with
every pod, so these units are not requeued at each change, but at a bounded rate.
"""

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.values.events import BorrowersChanged

_LEAST_SECONDS, _SECONDS_PER_CLASS = 1.0, 0.05  # between two rounds


class ReclaimRetries:
    """Requeues those units once pods have changed, or a borrower has run for long enough."""

    def __init__(self, backlog: Backlog, *, in_real_time: bool) -> None:
        self._backlog, self._in_real_time = backlog, in_real_time
        self._pod_changes = 0
        self._not_before = 0.0

    def tick(self, now: float) -> float:
        """Requeue them if that is due, and return when to be called again."""
        backlog, cluster = self._backlog, self._backlog.cluster
        if not (classes := backlog.queue.listeners(BorrowersChanged())):
            self._pod_changes = backlog.pod_changes
            return NEVER
        wait = cluster.preemptions.next_of_age - cluster.now
        if wait > 0 and self._pod_changes == backlog.pod_changes:
            return now + wait
        if now < self._not_before:
            return self._not_before
        if self._in_real_time:
            self._not_before = now + max(_LEAST_SECONDS, classes * _SECONDS_PER_CLASS)
        self._pod_changes, cluster.preemptions.next_of_age = backlog.pod_changes, NEVER
        cluster.events.emit(BorrowersChanged())
        return now
