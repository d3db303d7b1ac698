"""Serves the list of jobs, and the page of one job."""

from collections.abc import Iterable

from aiohttp import web

from podyard.daemon.api.job_details import JobDetails, JobName
from podyard.daemon.api.jobs import JobPages, JobQuery
from podyard.daemon.console.frame import Frame, Page
from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http.rights import for_users
from podyard.model.job_status import LIVE_STATES

_JOBS_SHOWN, _PODS_SHOWN = 50, 64
_LATEST_LISTING = "0."  # no listing has this number, so a page that stays open follows the order


class JobsPage(Page):
    """Shows what `podyard jobs`, `history` and `explain` print."""

    def __init__(self, context: DaemonContext, pages: JobPages, details: JobDetails) -> None:
        super().__init__(context)
        self._pages, self._details = pages, details

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the two pages' routes."""
        return [web.get("/jobs", self._list), web.get("/jobs/{namespace}/{name}", self._one)]

    @for_users
    async def _list(self, request: web.Request) -> web.Response:
        query = JobQuery.of(request)._replace(limit=_JOBS_SHOWN, after=Frame(request).after)
        is_live = query.state in ("", *LIVE_STATES)
        found = await self._pages.page(query if is_live else query._replace(sort=""))
        following = found.next
        if following and is_live:
            following = _LATEST_LISTING + following.partition(".")[2]
        counts = {} if query.search else await self._pages.counts(query)
        values = {"jobs": found.jobs, "counts": counts, "is_live": is_live}
        return await self._show(request, "jobs.html", values, following=following)

    @for_users
    async def _one(self, request: web.Request) -> web.Response:
        path, query = request.match_info, request.query
        kind, uid = query.get("kind", "").lower(), query.get("uid", "")
        name = JobName(path["namespace"], path["name"], kind, uid)
        job = await self._details.detail(name, _PODS_SHOWN, Frame(request).after, recent=True)
        return await self._show(request, "job.html", {"job": job})
