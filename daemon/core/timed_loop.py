"""An event loop that measures its steps: the stretches in which it hears of no I/O and no timer."""

import asyncio
import selectors
import time

from prometheus_client import Gauge

_WINDOW_SECONDS = 60

LONGEST_STEP = Gauge(
    "podyard_longest_step_seconds", "The event loop's longest step in the last minute or two."
)


class _TimedSelector(selectors.DefaultSelector):
    """Times what the loop does between two polls. Unlike a timer, that wakes no idle process."""

    def __init__(self) -> None:
        super().__init__()
        self._polled_at = time.monotonic()
        self._longest: dict[float, float] = {}  # by the number of the window

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        now = time.monotonic()
        window, step = now // _WINDOW_SECONDS, now - self._polled_at
        if step > self._longest.get(window, 0.0):
            self._longest = {window - 1: self._longest.get(window - 1, 0.0), window: step}
        ready = super().select(timeout)
        self._polled_at = time.monotonic()
        return ready

    def longest(self) -> float:
        return max(self._longest.values(), default=0.0)


def new_event_loop() -> asyncio.AbstractEventLoop:
    """Return a loop whose longest step is a metric."""
    selector = _TimedSelector()
    LONGEST_STEP.set_function(selector.longest)
    return asyncio.SelectorEventLoop(selector)
