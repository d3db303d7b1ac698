"""A limit on the calls in flight."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_TIMES_THE_USUAL, _MOST_PATIENCE = 4, 2.0


class Lanes:
    """More calls at once would only queue in the API server, each on a TLS connection of its own.

    A call gives up its lane after `patience` seconds, so calls that hang cannot stop the rest.
    While all calls are slow it waits longer, or a busy server would be sent ever more at once.
    """

    def __init__(self, count: int, patience: float = 0.25) -> None:
        self._free = asyncio.Semaphore(count)
        self._least_patience = patience
        # A moving average over the calls that succeeded. The first are slow, for they must connect.
        self._usual = patience

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        await self._free.acquire()
        loop, held = asyncio.get_running_loop(), True

        def leave() -> None:
            nonlocal held
            if held:
                held = False
                self._free.release()

        patience = max(self._least_patience, min(_TIMES_THE_USUAL * self._usual, _MOST_PATIENCE))
        began, timer = loop.time(), loop.call_later(patience, leave)
        try:
            yield
            self._usual += (loop.time() - began - self._usual) / 8
        finally:
            timer.cancel()
            leave()
