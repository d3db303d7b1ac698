"""Spreads the first search for a unit's devices over several turns, so that it holds up nobody.

The filters keep what is found, and later search only the nodes that have changed.
"""

from collections import Counter

from podyard.scheduler.filters import devices
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.values.unschedulable import Unschedulable

_WORK_PER_TURN = 10_000
_TURNS_IN_A_ROW = 20
_SEARCHING = Unschedulable(
    "SearchingForDevices", "The search for its devices is long, and goes on."
)


class DeviceSearch:
    """Gives each unit some turns, and then has it wait for a second while others go first."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._turns: Counter[str] = Counter()  # of the last unit

    def is_done(self, unit: Unit) -> bool:
        """Do a turn's work for the unit, and return whether the filters can now answer at once."""
        pods = {pod.shape.devices: pod for pod in unit.pods}.values()
        if all(devices.search_some(self._backlog.cluster, pod, _WORK_PER_TURN) for pod in pods):
            self._turns.clear()
            return True
        return False

    def pause(self, unit: Unit) -> Unschedulable | None:
        """Return None if the search may go on at the next turn, or else why the unit waits."""
        self._turns[unit.key] += 1
        if self._turns[unit.key] < _TURNS_IN_A_ROW:
            return None
        self._turns.clear()
        self._backlog.deferred.add(unit.equivalence_key)
        return _SEARCHING
