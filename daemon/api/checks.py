"""Serves POST /v1/check. Workers answer, from a journal that is written only when someone asks."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
from aiohttp import web
from prometheus_client import Counter

from podyard import documents
from podyard.broker import cancellations, journal_pages
from podyard.broker.connection import RedisDown
from podyard.daemon.api.check_manifests import ClusterFacts
from podyard.daemon.api.check_request import fields_of, has_manifests, question_from
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import Work
from podyard.daemon.http.replies import NotYet, Refused, as_json
from podyard.daemon.http.rights import for_users, principal
from podyard.errors import BadInput, PodyardError
from podyard.kube.list_cache import ListCache
from podyard.model.namespace import Namespace
from podyard.model.storage_drivers import StorageClass
from podyard.tasks import Tasks, until
from podyard.workers.tasks.check import CHECK, Questions
from podyard.workers.tasks.check_replies import Answer

MAX_REQUESTS = 10_000

_NAMESPACE = re.compile(r'"namespace"\s*:\s*"([a-z0-9-]+)"')  # one that it misses is refused
_PER_TASK = 250
_READ_IN_ONE_STEP = 50
_TASKS_AT_ONCE = 16
_TASKS_PER_CALL = 4  # so that a long list leaves slots for other callers
_FRESH_SECONDS = 0.1
_TIMEOUT_SECONDS = 9.0  # for each task of a call
_WORKER_START_SECONDS = 2.0

CHECKS = Counter("podyard_checks", "Requirement checks answered.", ["verdict"])


class Checks(Component):
    """Splits a call into tasks, and keeps the journal in Redis fresh while they run."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._slots = asyncio.Semaphore(_TASKS_AT_ONCE)
        self._writing = asyncio.Lock()
        # The end of the journal, if Redis is known to hold it.
        self._end: journal_pages.Position | None = None
        self._written_at = 0.0
        self._readers = ThreadPoolExecutor(max_workers=2, thread_name_prefix="manifests")
        self._lists = ListCache(context.api)
        self._cancellations = Tasks()

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the check route."""
        return [web.post("/v1/check", self._check)]

    @for_users
    async def _check(self, request: web.Request) -> web.Response:
        requests, is_list = _split(await request.read())
        answers = await self.answer(requests, is_list=is_list)
        return as_json(answers if is_list else answers[0])

    async def answer(self, requests: list[str], *, is_list: bool = False) -> list[Answer]:
        """Answer requests, each in JSON, for the caller of the present call. Raises BadInput."""
        if self._context.settings.threadiness:  # our own may be starting, or being replaced
            await until(lambda: self._context.dispatcher.workers, _WORKER_START_SECONDS)
        self._require_service()
        named = {name for each in requests for name in _NAMESPACE.findall(each)}
        may_see = await principal().namespace_filter(named | {"default"})
        own_slots, reading = asyncio.Semaphore(_TASKS_PER_CALL), asyncio.Lock()

        async def ask(at: int) -> list[Answer]:
            offset = at if is_list else None
            async with own_slots:
                async with reading:
                    questions = await self._read(requests[at : at + _PER_TASK], offset, may_see)
                async with self._slots:
                    return await self._ask(questions, offset)

        tasks = [asyncio.create_task(ask(at)) for at in range(0, len(requests), _PER_TASK)]
        try:
            answers = [answer for task in tasks for answer in await self._result(task)]
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # only the first is reported
        for answer in answers:
            CHECKS.labels(answer.verdict).inc()
        return answers

    def _require_service(self) -> None:
        if problems := self._context.problems:
            raise NotYet(f"not ready: {'; '.join(problems)}")
        if not self._context.dispatcher.workers:
            raise NotYet("no worker is running to answer checks")

    async def _result(self, task: asyncio.Future[list[Answer]]) -> list[Answer]:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (await asyncio.wait([task], timeout=_FRESH_SECONDS))[0]:
            self._require_service()
            await self._fresh_state()  # a worker reads on while it is slow to answer
            if time.monotonic() > deadline:
                raise NotYet(f"no worker answered in {_TIMEOUT_SECONDS:.0f} s")
        return task.result()

    async def _read(
        self, requests: list[str], offset: int | None, may_see: Callable[[str], bool]
    ) -> list[str]:
        """Return each request's question as JSON. Manifests are read off the loop."""
        view, questions = self._context.scheduler.view, []
        nodes, classes = list(view.nodes.values()), list(view.objects(StorageClass).values())
        settings, preempts = self._context.settings, not view.no_preemption
        namespaces = list(view.objects(Namespace).values())
        cluster_facts = ClusterFacts(
            settings, nodes, classes, namespaces, preempts=preempts, may_see=may_see
        )
        for index, request in enumerate(requests):
            try:
                if has_manifests(given := fields_of(request)):
                    facts = await cluster_facts.with_policies(self._lists, given)
                    reading = self._readers.submit(question_from, given, facts)
                    question = await asyncio.wrap_future(reading)
                else:
                    question = question_from(given, cluster_facts)
            except BadInput as error:
                raise _mistake(str(error), offset, index) from None
            questions.append(msgspec.json.encode(question).decode())
            if len(questions) % _READ_IN_ONE_STEP == 0:
                await asyncio.sleep(0)
        return questions

    async def _cancel(self, ticket: str) -> None:
        with suppress(RedisDown):  # then the task's deadline ends it
            await self._context.broker.run(cancellations.cancel, ticket)

    async def _ask(self, requests: list[str], offset: int | None) -> list[Answer]:
        ticket = secrets.token_hex(8)
        while True:
            work = Work(Questions(await self._fresh_state(), requests, ticket))
            try:
                reply = await self._context.dispatcher.do(CHECK, work)
            except asyncio.CancelledError:
                self._cancellations.start(self._cancel(ticket))
                raise
            if reply.mistake:
                raise _mistake(reply.mistake, offset, len(reply.answers))
            if reply.busy:
                raise NotYet("too many long checks are under way; try again shortly")
            if len(reply.answers) == len(requests):
                return reply.answers
            if self._end and self._end.edition == work.payload.state.edition:  # Redis has lost it
                self._end = None

    async def _fresh_state(self) -> journal_pages.Position:
        # Shielded: if a caller that hangs up cut a write short, all would have to be written again.
        state = await asyncio.shield(self._write_changes())
        if isinstance(state, PodyardError):
            raise state
        return state

    async def _write_changes(self) -> journal_pages.Position | PodyardError:
        journal = self._context.scheduler.view.journal
        async with self._writing:
            if self._end and time.monotonic() - self._written_at < _FRESH_SECONDS:
                return self._end
            try:
                while True:
                    self._written_at = time.monotonic()
                    end, self._end = self._end, None
                    if end and journal.open:
                        new = journal.changes()
                    else:
                        end, new = journal_pages.Position(secrets.token_hex(8)), journal.begin()
                    self._end = (
                        await self._context.broker.run(journal_pages.append, end, new)
                        if new
                        else end
                    )
                    if self._end and end.pages:  # the whole state is slow to write, so top it up
                        return self._end
            except PodyardError as error:
                return error


def _mistake(problem: str, offset: int | None, index: int) -> BadInput:
    return BadInput(problem if offset is None else f"request [{offset + index}]: {problem}")


def _split(body: bytes) -> tuple[list[str], bool]:
    """Return the requests, each as JSON, and whether they came as a list."""
    text = documents.decode(body, "the body").strip()
    try:
        if not text.startswith("["):
            msgspec.json.decode(text, type=msgspec.Raw)
            return [text], False
        requests = msgspec.json.decode(text, type=list[msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the body is not JSON: {error}") from None
    if len(requests) > MAX_REQUESTS:
        raise Refused(413, f"a list may hold at most {MAX_REQUESTS:,} requests")
    return [bytes(request).decode() for request in requests], True
