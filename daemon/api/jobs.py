"""Serves pages of jobs: the live ones from the read model, and the ended ones from Redis."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace

from podyard.daemon.api.refreshing import refresh_seconds
from podyard.daemon.api.stepping import Stepper
from podyard.daemon.controllers.jobs.archive import Archive
from podyard.daemon.controllers.jobs.listing import SORTS, Listing, Owner
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import as_json
from podyard.daemon.http.rights import for_users, principal
from podyard.errors import BadInput
from podyard.history import jobs
from podyard.model.job_status import ENDED_STATES, LIVE_STATES, JobStatus
from podyard.model.meta import Wire
from podyard.scheduler.values.steps import Steps

ENDED = "ended"

_STATES = (*LIVE_STATES, *ENDED_STATES, ENDED)
_USUAL_PAGE, _LARGEST_PAGE = 100, 1000
_WORK_IN_A_STEP, _WORK_OF_A_ROW = 50_000, 400  # where counting a pod is one
_WATCH_SECONDS, _ROWS_PER_SECOND = 2, 50
_MOST_SEARCHED = 10_000  # ended jobs in one request; a page may be short for this


class JobQuery(NamedTuple):
    """Which jobs are wanted. An empty field selects all."""

    namespace: str = ""
    state: str = ""
    share: str = ""  # with the shares below it
    user: str = ""
    search: str = ""  # a part of the name
    sort: str = ""  # one of SORTS, with a minus before it to descend
    limit: int = _USUAL_PAGE
    after: str = ""

    @classmethod
    def of(cls, request: web.Request) -> "JobQuery":
        """Read a request's parameters. Raises BadInput."""
        given = {name: request.query.get(name, "") for name in cls._fields if name != "limit"}
        if given["state"] and given["state"] not in _STATES:
            raise BadInput(f"state: {given['state'][:40]!r} is not one of {', '.join(_STATES)}")
        queries.matching("namespace", given["namespace"], "[a-z0-9-]{0,63}", "a namespace")
        fields = f"one of {', '.join(SORTS)}, with or without a minus before it"
        queries.matching("sort", given["sort"], f"(-?({'|'.join(SORTS)}))?", fields)
        return cls(limit=queries.limit(request, _USUAL_PAGE, _LARGEST_PAGE), **given)

    async def visible_namespaces(self) -> Callable[[str], bool]:
        """Return a test for those that the present request's caller may see of the ones wanted."""
        return await principal().namespace_filter({self.namespace} if self.namespace else None)


class JobPage(Wire, frozen=True):
    """Some jobs, and the value of `after` that gives the next ones, if there may be more."""

    jobs: list[JobStatus]
    next: str | None
    refresh_seconds: int = 0  # how long a watcher should wait before it asks again


class JobPages(Component):
    """Serves /v1/jobs."""

    def __init__(self, context: DaemonContext, model: ReadModel, archive: Archive) -> None:
        self._context, self._model, self._archive = context, model, archive
        self._stepper = Stepper(context)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route that lists jobs."""
        return [web.get("/v1/jobs", self._list)]

    async def page(self, query: JobQuery) -> JobPage:
        """Return the page that the caller of the present request may see."""
        may_see = await query.visible_namespaces()
        if query.state == ENDED or query.state in ENDED_STATES:
            if query.sort:
                raise BadInput("sort: jobs that have ended are listed only by their end")
            return await self._ended(query, may_see)
        queries.matching("after", query.after, r"([0-9]{1,18}\.[0-9]{1,9})?", "a page's `next`")
        number, _, offset = query.after.partition(".")
        listing = await self._model.listing(int(number) if number else None)
        return await self._stepper.run(self._live(listing, int(offset or 0), query, may_see))

    async def counts(self, query: JobQuery) -> dict[str, int]:
        """Count by state the visible live jobs of the query's namespace, share and user."""
        wanted = self._owners(query, await query.visible_namespaces())
        return (await self._model.listing()).counts(wanted)

    @for_users
    async def _list(self, request: web.Request) -> web.Response:
        queries.only(request, *JobQuery._fields)
        page = await self.page(JobQuery.of(request))
        seconds = refresh_seconds(self._context.scheduler.view, _WATCH_SECONDS)
        seconds += len(page.jobs) // _ROWS_PER_SECOND
        return as_json(replace(page, refresh_seconds=seconds))

    def _live(
        self, listing: Listing, offset: int, query: JobQuery, may_see: Callable[[str], bool]
    ) -> Steps[JobPage]:
        if query.sort:
            yield from listing.sort(query.sort.removeprefix("-"))
        wanted, now = self._owners(query, may_see), time.time()
        rows: list[JobStatus] = []
        work = 0
        for own, job in listing.select(wanted, query.state, query.search, query.sort, offset):
            if len(rows) == query.limit:
                self._model.keep(listing)
                return JobPage(rows, f"{listing.number}.{own}")
            if not job.end:
                rows.append(listing.row(job, now))
            if (work := work + _WORK_OF_A_ROW + job.live) > _WORK_IN_A_STEP:
                work = 0
                yield
        return JobPage(rows, None)

    def _owners(self, query: JobQuery, may_see: Callable[[str], bool]) -> Callable[[Owner], bool]:
        namespace, user, shares = query.namespace, query.user, self._below(query.share)
        return lambda owner: (
            namespace in ("", owner.namespace)
            and user in ("", owner.user)
            and (not shares or owner.share in shares)
            and may_see(owner.namespace)
        )

    async def _ended(self, query: JobQuery, may_see: Callable[[str], bool]) -> JobPage:
        after = queries.matching("after", query.after, f"({jobs.CURSOR})?", "a page's `next`")
        await self._model.catch_up()
        await self._archive.save_ends()
        wanted, size = self._owners(query, may_see), min(query.limit + 1, jobs.PAGE)
        rows: list[JobStatus] = []
        for _ in range(_MOST_SEARCHED // jobs.PAGE):
            found = await self._context.broker.run(jobs.page, query.namespace, after, size)
            for cursor, job in found:
                if (
                    job
                    and query.state in (ENDED, job.state)
                    and query.search in job.name
                    and wanted(Owner(job.namespace, job.share, job.user or ""))
                ):
                    if len(rows) == query.limit:
                        return JobPage(rows, after)
                    rows.append(job)
                after = cursor
            if len(found) < size:
                return JobPage(rows, None)
            size = jobs.PAGE
        return JobPage(rows, after)

    def _below(self, name: str) -> set[str]:
        """Return the names of a share and of those below it, or none if no share is named."""
        if not name:
            return set()
        shares = self._context.scheduler.view.share_tree.shares.values()
        return {name, *(each.name for each in shares if any(s.name == name for s in each.path))}
