"""The `check` queue. Checks run on threads of their own, so that none holds up a bind.

One thread answers them in short slices. A check that outlasts its slice begins again on another
thread, with a copy of the state to itself, and stops there if its caller goes.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from podyard.broker import cancellations
from podyard.broker.connection import RedisDown
from podyard.broker.journal_pages import Position
from podyard.model.meta import Value
from podyard.workers.task import Task, WorkerContext
from podyard.workers.tasks.check_replies import Answer, Answers

if TYPE_CHECKING:
    from podyard.workers.tasks.check_answers import Checker, LongCheck

_LONG_AT_ONCE = 2
_LONG_ADMITTED = 6  # running or waiting; more would take up the task slots that short checks need
_POLL_SECONDS = 0.1


class Questions(Value, frozen=True):
    """The payload of a check task."""

    state: Position  # how far the journal must have been read
    requests: list[str]  # each a Question, as JSON
    ticket: str  # by which they are cancelled


class _CheckRunner:
    """Runs check tasks on threads that it keeps between them."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="check")
        self._long = ThreadPoolExecutor(_LONG_AT_ONCE, thread_name_prefix="long-check")
        self._admitted = asyncio.Semaphore(_LONG_ADMITTED)
        self._checker: Checker | None = None

    async def __call__(self, context: WorkerContext, questions: Questions) -> Answers:
        run, gone = asyncio.get_running_loop().run_in_executor, threading.Event()
        watcher = asyncio.create_task(_watch_for_cancellation(context, questions.ticket, gone))
        answers: list[Answer] = []
        try:
            while len(answers) < len(questions.requests) and not gone.is_set():
                more = await run(self._thread, self._answer, context, questions, len(answers))
                if not isinstance(more, Answers):
                    if self._admitted.locked():
                        return Answers(answers, busy=True)
                    async with self._admitted:
                        more = await run(self._long, more.answer, gone.is_set)
                answers += more.answers
                if more.mistake or not more.answers:
                    return Answers(answers, more.mistake)
            return Answers(answers)
        finally:
            gone.set()  # as when the task's deadline has passed
            watcher.cancel()

    def _answer(
        self, context: WorkerContext, questions: Questions, done: int
    ) -> "Answers | LongCheck":
        if self._checker is None:
            # Imported here, since loading NumPy would delay the first bind.
            from podyard.workers.tasks.check_answers import Checker

            self._checker = Checker(context.settings, context.broker)
        if not self._checker.catch_up(questions.state):
            return Answers([])
        return self._checker.answer_some(questions.requests[done:])


async def _watch_for_cancellation(
    context: WorkerContext, ticket: str, gone: threading.Event
) -> None:
    """Set `gone` once the caller has cancelled its questions."""
    while not gone.is_set():
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(RedisDown):
            if await context.broker.run(cancellations.is_cancelled, ticket):
                gone.set()


CHECK = Task("check", "check", _CheckRunner(), Questions, Answers, deadline=10.0)
