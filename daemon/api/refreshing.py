"""Says how often those who watch a page or a list should ask for it again."""

from podyard.scheduler.view import SchedulerView

_PODS_PER_SECOND = 10_000
_MOST_SLOWED = 4  # times


def refresh_seconds(view: SchedulerView, usual: int) -> int:
    """Return the usual seconds, or more in a large cluster, where answers cost more."""
    slower = (len(view.bound) + len(view.pending)) // _PODS_PER_SECOND
    return min(usual + slower, usual * _MOST_SLOWED)
