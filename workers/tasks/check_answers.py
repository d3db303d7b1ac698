"""A worker's replica of the leader's state, kept from Redis, and the answers that it gives."""

import time
from collections.abc import Callable, Collection

import msgspec

from podyard.broker import journal_pages
from podyard.broker.connection import Broker
from podyard.errors import BadInput
from podyard.scheduler.replica import SchedulerReplica, has_heavy_pod
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.feasibility import Feasibility
from podyard.scheduler.values.journal import JournalPage
from podyard.scheduler.values.question import Question
from podyard.settings.schema import Settings
from podyard.workers.tasks.check_replies import Answer, Answers

_SLICE_SECONDS = 0.01
_LONG_SECONDS = 0.1  # of this thread's processor time, for one check
_FRESH_SECONDS = 0.4
_DISK = "ephemeral-storage"

_page = msgspec.json.Decoder(JournalPage)
_question = msgspec.json.Decoder(Question)


class _Stopped(Exception):
    """A check is to go no further."""


class LongCheck:
    """One question with a snapshot of the state, which any thread may answer."""

    def __init__(self, replica: SchedulerReplica, question: Question) -> None:
        self._settings, self._question = replica.settings, question
        self._pages = replica.snapshot()

    def answer(self, unwanted: Callable[[], bool]) -> Answers:
        """Return the answer, or none as soon as it is `unwanted`."""
        replica = SchedulerReplica(self._settings)
        for page in self._pages:
            if unwanted():
                return Answers([])
            replica.replay(page)
        try:
            return Answers([_answer_unless(unwanted, replica, self._question)])
        except BadInput as error:
            return Answers([], str(error))
        except _Stopped:
            return Answers([])


class Checker:
    """Follows the journal and answers short checks. Only one thread may use it."""

    def __init__(self, settings: Settings, broker: Broker) -> None:
        self._settings, self._broker = settings, broker
        self._replica, self._at = SchedulerReplica(settings), journal_pages.Position("")
        self._read_at = 0.0

    def catch_up(self, end: journal_pages.Position) -> bool:
        """Read the journal at least to `end`. Return False if it is lost. Raises RedisDown.

        The leader goes on writing while it waits, so a slow read or a long list stays fresh.
        """
        behind = self._at.edition != end.edition or self._at.pages < end.pages
        for needed in (behind, False):  # a second time, for what changed during a slow first
            if needed or time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._read_at = time.monotonic()
                if not self._read_until(end):
                    return False
        return True

    def _read_until(self, end: journal_pages.Position) -> bool:
        start = self._at if self._at.edition == end.edition else journal_pages.Position(end.edition)
        with self._broker.faults():
            found = journal_pages.read(self._broker, start, end.pages)
        if found is None:
            return False
        if not start.pages:
            self._replica = SchedulerReplica(self._settings)
        self._at = journal_pages.Position("")  # a copy that is left half made is never used
        for page in found:
            self._replica.replay(_page.decode(journal_pages.unpack(page)))
        self._at = journal_pages.Position(end.edition, start.pages + len(found))
        return True

    def answer_some(self, requests: list[str]) -> Answers | LongCheck:
        """Answer for a short while only, so that no other caller is held up.

        If the first question needs longer than that, return it to be answered elsewhere.
        """
        deadline = time.monotonic() + _SLICE_SECONDS
        answers: list[Answer] = []
        for request in requests:
            question = _question.decode(request)
            try:
                answers.append(self._answer_quickly(question))
            except BadInput as error:
                return Answers(answers, str(error))
            except _Stopped:
                return Answers(answers) if answers else LongCheck(self._replica, question)
            if time.monotonic() > deadline:
                break
        return Answers(answers)

    def _answer_quickly(self, question: Question) -> Answer:
        if has_heavy_pod(question):
            raise _Stopped
        limit = time.thread_time() + _LONG_SECONDS
        return _answer_unless(lambda: time.thread_time() > limit, self._replica, question)


def _answer_unless(
    stop: Callable[[], bool], replica: SchedulerReplica, question: Question
) -> Answer:
    def on_step() -> None:
        if stop():
            raise _Stopped

    found = replica.check(question, time.time(), on_step)
    return as_answer(question, found, replica.capacity.resources())


def as_answer(question: Question, found: Feasibility, resources: Collection[str]) -> Answer:
    """Return the reply to a check, given the resources that the cluster's nodes offer."""
    start = None if found.start is None else as_date(found.start)
    warnings = question.warnings + found.warnings
    return Answer(found.verdict, _DISK in resources, found.error, found.reasons, warnings, start)
