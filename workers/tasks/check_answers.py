"""A worker's copy of the leader's cluster state, and the answers that it gives. For one thread."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from podyard.broker import journal_pages
from podyard.broker.connection import Broker
from podyard.errors import BadInput
from podyard.model.gang import PodGroup
from podyard.scheduler.queries.check.effort import MeteredCluster, steps_for
from podyard.scheduler.queries.check.feasibility import feasibility_of
from podyard.scheduler.search.estimates import as_date
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.journal import STORED, Page, replay, snapshot
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.values.question import Question
from podyard.settings.schema import Settings
from podyard.workers.tasks.check import Answer, Answers

_SLICE_SECONDS = 0.01
_LONG_SECONDS = 0.1  # of this thread's processor time, for one check
_LONG_STEPS = 64  # for one pod, whose terms would also push all others out of the caches
_FRESH_SECONDS = 0.4
_DISK = "ephemeral-storage"

_decoder = msgspec.json.Decoder(Page)
_question = msgspec.json.Decoder(Question)


class _Stopped(Exception):
    """A check is to go no further."""


class LongCheck:
    """One question with a snapshot of the state, which any thread may answer."""

    def __init__(self, cluster: Cluster, question: Question) -> None:
        self._settings, self._question = cluster.settings, question
        self._pages = snapshot(cluster)

    def answer(self, unwanted: Callable[[], bool]) -> Answers:
        """Return the answer, or none as soon as it is `unwanted`."""
        cluster = MeteredCluster(self._settings)
        for page in self._pages:
            if unwanted():
                return Answers([])
            replay(cluster, page)
        try:
            return Answers([_answer_unless(unwanted, cluster, self._question)])
        except BadInput as error:
            return Answers([], str(error))
        except _Stopped:
            return Answers([])


class Desk:
    def __init__(self, settings: Settings, store: Broker) -> None:
        self._settings, self._store = settings, store
        self._cluster, self._at = MeteredCluster(settings), journal_pages.Position("")
        self._read_at = 0.0

    def catch_up(self, end: journal_pages.Position) -> bool:
        """To there or further. False if Redis no longer has the pages. Raises RedisDown.

        The leader goes on writing while it waits, so a slow read or a long list stays fresh.
        """
        behind = self._at.edition != end.edition or self._at.pages < end.pages
        for needed in (behind, False):  # a second time, for what changed during a slow first
            if needed or time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._read_at = time.monotonic()
                if not self._read_on(end):
                    return False
        return True

    def _read_on(self, end: journal_pages.Position) -> bool:
        start = self._at if self._at.edition == end.edition else journal_pages.Position(end.edition)
        with self._store.faults():
            found = journal_pages.read(self._store, start, end.pages)
        if found is None:
            return False
        if not start.pages:
            self._cluster = MeteredCluster(self._settings)
        self._at = journal_pages.Position("")  # a copy that is left half made is never used
        for page in found:
            replay(self._cluster, _decoder.decode(journal_pages.unpack(page)))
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
                return Answers(answers) if answers else LongCheck(self._cluster, question)
            if time.monotonic() > deadline:
                break
        return Answers(answers)

    def _answer_quickly(self, question: Question) -> Answer:
        if any(steps_for(batch.pod) > _LONG_STEPS for batch in question.batches):
            raise _Stopped
        limit = time.thread_time() + _LONG_SECONDS
        return _answer_unless(lambda: time.thread_time() > limit, self._cluster, question)


def _answer_unless(stop: Callable[[], bool], cluster: MeteredCluster, question: Question) -> Answer:
    def on_step() -> None:
        if stop():
            raise _Stopped

    cluster.now = time.time()
    with cluster.metering(on_step):
        return answer(cluster, question)


def answer(cluster: Cluster, question: Question) -> Answer:
    """Return the verdict, and leave the cluster as it was. Raises BadInput."""
    table = cluster.table
    ephemeral = table.fixed("disk", lambda: any(_DISK in node.allocatable for node in table.nodes))
    with _applied(cluster, question):
        found = feasibility_of(cluster, question.batches)
    start = None if found.start is None else as_date(found.start)
    return Answer(found.verdict, ephemeral, found.error, found.reasons, question.warnings, start)


@contextmanager
def _applied(cluster: Cluster, question: Question) -> Iterator[None]:
    """Add the question's other objects for a while. Of those that exist, only PodGroups change."""
    store, changed = cluster.store, []
    try:
        for kind, fields in question.stored:
            item: Stored = msgspec.convert(fields, STORED[kind])
            known = store.get(type(item), item.name, getattr(item, "namespace", ""))
            if known is None or isinstance(item, PodGroup):
                changed.append((item, known))
                store.put(item)
        yield
    finally:
        for item, known in reversed(changed):
            store.put(known) if known else store.remove(item)
        if changed:
            cluster.changed.clear()  # nothing waits in a copy
