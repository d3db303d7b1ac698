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
        now = time.monotonic()
        earned = (now - self._counted_at) * self._per_second
        self._tokens = min(self._tokens + earned, self._burst) - count
        self._counted_at = now
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._per_second)
