"""Writes and serves the stream of notices. Posting one never waits and never fails.

The supervisor writes them itself, since some tell of work that the workers cannot do.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from aiohttp import web
from msgspec.structs import replace

from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import NotYet, as_json
from podyard.daemon.http.rights import for_users
from podyard.history import notices
from podyard.history.notices import Notice, Posting
from podyard.model.outcome import PodOutcome
from podyard.model.pod import Pod
from podyard.tasks import wait_for_event

Kind = Literal["error", "unschedulable", "badPod", "badNode"]

_BATCH = 500
_GATHER_SECONDS = 0.1
_LONGEST_MESSAGE = 1024
_MAX_UNWRITTEN = 50_000  # past this the oldest are dropped


class Notices(Component):
    """Buffers notices, writes them to Redis, and serves /v1/notices."""

    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._unwritten: deque[Posting] = deque(maxlen=_MAX_UNWRITTEN)
        self._posted = asyncio.Event()
        self._written = asyncio.Event()  # set and replaced, to wake all who follow
        self._writing = asyncio.Lock()
        context.dispatcher.on_failure.append(
            lambda message: self.post("error", "JobFailed", message)
        )
        context.on_unresettable.append(
            lambda pod, text: self.post("error", "CannotReset", text, pod)
        )

    def post(
        self,
        kind: Kind,
        reason: str,
        message: str,
        pod: Pod | PodOutcome | None = None,
        node: str = "",
        once: str = "",
    ) -> None:
        """Queue a notice. Of those with the same `once`, only the first is kept, whoever leads."""
        notice = Notice(
            kind=kind,
            reason=reason,
            message=message[:_LONGEST_MESSAGE],
            namespace=pod.namespace if pod else None,
            name=pod.name if pod else None,
            uid=pod.uid if pod else None,
            node=node or (pod.node if pod else None) or None,
        )
        self._unwritten.append(Posting(once, notice))
        self._posted.set()

    def subject(self, uid: str) -> str:
        """Return the part of a `once` that names a pod, or the whole gang with which it waits."""
        view = self._context.scheduler.view
        if (gang := view.waiting_gang(uid)) and (pod := view.pending.get(uid)):
            return f"{gang.key}:{pod.workload.submitted:.0f}"
        return uid

    def rearm(self, once: str) -> None:
        """Let the key be posted again, because the problem that it reported is over."""
        self._unwritten.append(Posting(once, None))
        self._posted.set()

    async def flush(self) -> None:
        """Write all that has been posted. May raise RedisDown."""
        async with self._writing:
            while unwritten := self._unwritten:
                batch = [unwritten.popleft() for _ in range(min(_BATCH, len(unwritten)))]
                try:
                    await self._context.broker.run(notices.append, batch)
                except (RedisDown, asyncio.CancelledError):
                    unwritten.extendleft(reversed(batch))
                    raise
                self._written.set()
                self._written = asyncio.Event()

    async def run(self) -> None:
        """Keep writing posted notices, in batches."""
        while True:
            await wait_for_event(self._posted, 1.0 if self._unwritten else None)
            await asyncio.sleep(_GATHER_SECONDS)
            if not self._context.dispatcher.problem:
                with suppress(RedisDown):
                    await self.flush()

    async def finish(self) -> None:
        """Write the notices that are left."""
        with suppress(RedisDown):
            await self.flush()

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route that reads the stream."""
        return [web.get("/v1/notices", self._read)]

    @for_users
    async def _read(self, request: web.Request) -> web.Response:
        queries.only(request, "after", "timeout", "namespace")
        after = request.query.get("after") or notices.START
        queries.matching("after", after, r"0|[0-9]{1,18}-[0-9]{1,18}", "the id of a notice")
        deadline = time.monotonic() + queries.timeout(request, default=0)
        while True:
            if problem := self._context.dispatcher.problem:
                raise NotYet(problem)
            written = self._written
            page = await self._context.broker.run(notices.read, after)
            left = deadline - time.monotonic()
            if page.next != after or left <= 0:
                if namespace := request.query.get("namespace"):
                    page = replace(
                        page, notices=[n for n in page.notices if n.namespace == namespace]
                    )
                return as_json(page)
            with suppress(TimeoutError):  # now and then too, in case another leads by now
                await asyncio.wait_for(written.wait(), min(left, 2.0))
