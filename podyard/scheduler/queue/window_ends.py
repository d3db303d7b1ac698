"""Gives the parked units another try whenever a maintenance window ends."""

from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.state.maintenance import calendar_of


class WindowEnds:
    """Follows the cluster's own time, since windows are dates and not delays."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._looked_at = 0.0

    def tick(self, clock: float) -> float:
        """Requeue everything if a window has ended, and return when on `clock` the next does."""
        cluster = self._backlog.cluster
        since, self._looked_at = self._looked_at, cluster.now
        calendar = calendar_of(cluster) if self._backlog.queue.parked else None
        if calendar is None:
            return NEVER
        if calendar.next_end(since) <= cluster.now:
            self._backlog.requeue_all()
        return clock + (calendar.next_end(cluster.now) - cluster.now)
