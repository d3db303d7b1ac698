"""Limits the rate of calls with a token bucket."""

import asyncio
import time


class RateLimit:
    """Lets `burst` through at once and `per_second` after that, first come first served."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()

    async def take(self, count: int = 1) -> None:
        """Wait until `count` tokens are available, and use them."""
        self._earn()
        self._tokens -= count
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._per_second)

    def try_take(self) -> bool:
        """Use a token if one is available now, and return whether it was."""
        self._earn()
        available = self._tokens >= 1
        self._tokens -= available
        return available

    def give_back(self) -> None:
        """Return a token that turned out not to be needed."""
        self._tokens += 1

    def _earn(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted_at) * self._per_second, self._burst)
        self._counted_at = now
