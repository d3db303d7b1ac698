"""Runs the scheduler's longer answers in steps, so that scheduling goes on in between."""

import asyncio
import time
from typing import TypeVar

from podyard.daemon.core.context import DaemonContext
from podyard.scheduler.values.steps import Steps

T = TypeVar("T")


class Stepper:
    """Takes one step of one answer in each round of the loop, however many callers ask."""

    def __init__(self, context: DaemonContext) -> None:
        self._scheduler, self._turn = context.scheduler, asyncio.Lock()

    async def run(self, steps: Steps[T], rest: float = 0.0) -> T:
        """Take all the steps, with so many seconds' rest between them, and return their result."""
        while True:
            async with self._turn:
                await asyncio.sleep(0)
                self._scheduler.set_time(time.time())
                try:
                    next(steps)
                except StopIteration as end:
                    result: T = end.value
                    return result
            if rest:
                await asyncio.sleep(rest)
