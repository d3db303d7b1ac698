"""Keeps the index of jobs up to date, and their order fresh at a small part of the loop's time."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from podyard.daemon.controllers.jobs.index import JobIndex
from podyard.daemon.controllers.jobs.listing import Listing
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http.replies import NotYet
from podyard.logs import Log
from podyard.tasks import SLICE_SECONDS, Tasks, wait_for_event

log = Log(__name__)

_GATHER_SECONDS = 0.25
_CHANGES_IN_A_STEP, _FEW_JOBS = 300, 1000
# After the jobs are ordered, they are not ordered again for so many times as long as that took.
_REST_WHEN_ASKED, _REST_UNASKED = 40, 100
_QUICK_SECONDS = 0.02  # an order that takes less is worth waiting for
_LISTINGS_KEPT = 4  # for callers who are paging through one


class ReadModel(Component):
    """Knows every job. A standby keeps one too, so that it has seen what a lost leader saw."""

    def __init__(self, context: DaemonContext) -> None:
        self._context, self._view = context, context.scheduler.view
        self.index = index = JobIndex(self._view, context.settings)
        self._listing: Listing | None = None
        self._paged: deque[Listing] = deque(maxlen=_LISTINGS_KEPT)
        self._ordering: asyncio.Task[None] | None = None
        self._newcomers: list[TrackedJob] = []  # since the ordering that is under way began
        self._ordered_at, self._took, self._changes_ordered = 0.0, 0.0, -1
        self._tasks, self._woken = Tasks(), asyncio.Event()
        self._catching_up = asyncio.Lock()
        self.on_change: Callable[[TrackedJob], None] = lambda job: None
        self._next: Listing | None = None  # the one that is being put in order
        index.on_begin, index.on_change = self._add, self._update
        context.pods.subscribe(index.pod_changed, index.pod_gone)
        context.jobs.subscribe(index.job_changed, index.job_gone)
        context.devices.claims.subscribe(index.claim_changed, lambda _: None)
        for informer in (context.pods, context.jobs):
            informer.subscribe(self._wake, self._wake)

    async def run(self) -> None:
        """Apply the watches' changes in batches."""
        await self._context.until_synced()
        while True:
            await self.catch_up()
            if not self.index.is_busy:
                await wait_for_event(self._woken)
            await asyncio.sleep(_GATHER_SECONDS)

    async def lead(self) -> None:
        """Keep the order from growing old, so that nobody has to wait for one."""
        try:
            await self.listing()
            while True:
                await asyncio.sleep(max(_REST_UNASKED * self._took, 10.0))
                if self._changes_ordered != self.index.changes:
                    await asyncio.wait([self._reorder()])
        finally:
            self._tasks.cancel()
            self._listing = self._next = None
            self._paged.clear()

    async def catch_up(self) -> None:
        """Return once the index has all that the watches had shown. Raises NotYet."""
        if not self._context.is_synced:
            raise NotYet("the cluster has not been read yet")
        self._context.scheduler.set_time(time.time())
        async with self._catching_up:  # one step in a round of the loop, however many wait
            while True:
                try:
                    if self.index.catch_up(time.time(), _CHANGES_IN_A_STEP):
                        return
                except Exception:  # it must cost only the job that it is about
                    log.exception("cannot follow a job")
                await asyncio.sleep(0)

    async def listing(self, number: int | None = None) -> Listing:
        """Return the listing with this number if it is still kept, or else the latest."""
        await self.catch_up()
        if kept := next((each for each in self._paged if each.number == number), None):
            return kept
        quick = self._took < _QUICK_SECONDS and len(self.index.live) <= _FEW_JOBS
        if self._listing is None or time.time() - self._ordered_at >= _REST_WHEN_ASKED * self._took:
            ordering = self._reorder()
            if self._listing is None or quick:
                await asyncio.wait([ordering])
        if self._listing is None:
            raise NotYet("the jobs have not been put in order yet")
        return self._listing

    def keep(self, listing: Listing) -> None:
        """Keep a listing for a while, because a caller has been sent on to its next page."""
        if listing not in self._paged:
            self._paged.append(listing)

    def _wake(self, _: object) -> None:
        self._woken.set()

    def _add(self, job: TrackedJob) -> None:
        if self._listing:
            self._listing.add(job)
        if self._ordering and not self._ordering.done():
            self._newcomers.append(job)

    def _update(self, job: TrackedJob) -> None:
        for listing in {self._listing, self._next, *self._paged}:
            if listing:
                listing.update(job)
        self.on_change(job)

    def _reorder(self) -> asyncio.Task[None]:
        if self._ordering is None or self._ordering.done():
            self._ordering = self._tasks.start(self._put_in_order())
        return self._ordering

    async def _put_in_order(self) -> None:
        now = time.time()
        number = max(int(now * 1000), self._listing.number + 1 if self._listing else 0)
        listing, took, began = Listing(self._view, number, now), 0.0, time.thread_time()
        self._next, self._newcomers, self._changes_ordered = listing, [], self.index.changes
        for _ in listing.fill(list(self.index.live.values())):
            if (spent := time.thread_time() - began) > SLICE_SECONDS:
                await asyncio.sleep(SLICE_SECONDS)
                took, began = took + spent, time.thread_time()
        for job in self._newcomers:
            listing.add(job)
        self._took = took + time.thread_time() - began
        self._listing, self._ordered_at, self._newcomers = listing, time.time(), []
