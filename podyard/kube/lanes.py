"""Limits the concurrent API calls, for each namespace and for all together."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from podyard.kube.errors import ApiError

_TIMES_THE_USUAL, _MOST_PATIENCE = 4, 2.0
_QUICK_ANSWER_COUNTS = 10.0  # seconds for which it shows that the server is not slow for all
_FIRST_WINDOW = 4
_MAX_IDLE_WINDOWS = 1024


class _Window:
    """The number of calls that one namespace may have in flight, which grows with each success."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._size = min(_FIRST_WINDOW, most)
        self._waiters: deque[asyncio.Future[ApiError | None]] = deque()
        self.in_flight = 0
        self.hanging = False
        self.succeeded_at = float("-inf")

    async def enter(self) -> None:
        if self.in_flight < self._size:
            self.in_flight += 1
            return
        turn: asyncio.Future[ApiError | None] = asyncio.Future()
        self._waiters.append(turn)
        try:
            error = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.result() is None:
                self.leave()
            raise
        if error:
            raise ApiError(error.status, f"not sent, since a call before it hung: {error}")

    def leave(self) -> None:
        self.in_flight -= 1
        while self._waiters and self.in_flight < self._size:
            if not (turn := self._waiters.popleft()).done():
                self.in_flight += 1
                turn.set_result(None)

    def succeeded(self, now: float) -> None:
        self.succeeded_at, self.hanging = now, False
        self._size = min(self._size + 1, self._most)

    def hung(self, error: ApiError) -> None:
        """Shrink, and fail the calls that wait, which would each hang as long in their turn."""
        self._size, self.hanging = min(_FIRST_WINDOW, self._most), True
        while self._waiters:
            if not (turn := self._waiters.popleft()).done():
                turn.set_result(error)


class Lanes:
    """A limit on concurrent calls, each of which takes one lane.

    More calls at once would only queue in the API server, each on a TLS connection of its own.

    One namespace has at most `count` calls in flight, and half as many lanes again are left for
    the rest. A call gives up its lane after `patience` seconds, so calls that hang cannot stop
    those of other namespaces. While all calls are slow it waits longer, or a busy server would be
    sent ever more at once.
    """

    def __init__(self, count: int, patience: float = 0.25) -> None:
        self._count = count
        self._free = asyncio.Semaphore(count + count // 2)
        self._windows: dict[str, _Window] = {}
        self._least_patience = patience
        # A moving average over the calls that succeeded. The first are slow, for they must connect.
        self._usual = patience
        self._quick_at = float("-inf")

    @asynccontextmanager
    async def one(self, namespace: str = "") -> AsyncIterator[None]:
        """Wait for a lane. Raise ApiError if the namespace's calls are found to hang meanwhile."""
        loop, window = asyncio.get_running_loop(), self._window(namespace)
        await window.enter()
        held, timer = False, None

        def leave() -> None:
            nonlocal held
            if held:
                held = False
                self._free.release()

        try:
            if not window.hanging:
                held = await self._free.acquire()
            began = loop.time()
            patience = self._patience(began)
            timer = loop.call_later(patience, leave)
            try:
                yield
            except ApiError as error:
                late = loop.time() - began > patience and window.succeeded_at < began
                if late and error.transient and not error.is_about_us:
                    window.hung(error)
                raise
            now = loop.time()
            window.succeeded(now)
            self._usual += (now - began - self._usual) / 8
            if now - began < self._least_patience / _TIMES_THE_USUAL:
                self._quick_at = now
        finally:
            if timer:
                timer.cancel()
            leave()
            window.leave()

    def _patience(self, now: float) -> float:
        if now - self._quick_at < _QUICK_ANSWER_COUNTS:
            return self._least_patience
        return max(self._least_patience, min(_TIMES_THE_USUAL * self._usual, _MOST_PATIENCE))

    def _window(self, namespace: str) -> _Window:
        if namespace not in self._windows:
            if len(self._windows) % _MAX_IDLE_WINDOWS == 0:
                self._windows = {name: w for name, w in self._windows.items() if w.in_flight}
            self._windows[namespace] = _Window(self._count)
        return self._windows[namespace]
