"""Timers for a scheduler that reads no clock."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable

NEVER = math.inf

_Call = Callable[[], None]


class Timers:
    """Calls that are due later. A delay counts from the next tick, since the last may be old."""

    def __init__(self) -> None:
        self._unstarted: deque[tuple[float, _Call]] = deque()
        self._heap: list[tuple[float, int, _Call]] = []
        self._serial = itertools.count()

    def after(self, seconds: float, call: _Call) -> None:
        """Have `call` made once so many seconds have passed."""
        self._unstarted.append((seconds, call))

    def tick(self, now: float) -> float:
        """Make the calls that are due, and return when the next one is."""
        heap = self._heap
        while self._unstarted or (heap and heap[0][0] <= now):
            if self._unstarted:
                seconds, call = self._unstarted.popleft()
                heapq.heappush(heap, (now + seconds, next(self._serial), call))
            else:
                heapq.heappop(heap)[2]()
        return heap[0][0] if heap else NEVER
