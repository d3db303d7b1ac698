"""Serves one job: its pods, what has happened to it, and why it waits or failed."""

import heapq
import itertools
import time
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import asdict, replace

from podyard.broker.connection import RedisDown
from podyard.daemon.api.explain import global_reasons
from podyard.daemon.api.explanations import Explanations
from podyard.daemon.api.stepping import Stepper
from podyard.daemon.controllers.jobs.archive import Archive
from podyard.daemon.controllers.jobs.index import MERGED
from podyard.daemon.controllers.jobs.listing import Listing
from podyard.daemon.controllers.jobs.members import member
from podyard.daemon.controllers.jobs.read_model import ReadModel
from podyard.daemon.controllers.jobs.tracked import TrackedJob
from podyard.daemon.controllers.outcomes.monitor import Monitor
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import queries
from podyard.daemon.http.replies import NotYet, Refused, as_json
from podyard.daemon.http.rights import for_users
from podyard.history import jobs, outcomes
from podyard.kube.errors import ApiError
from podyard.model.job_status import FirstFailure, JobEvent, JobRecord, JobStatus, Member
from podyard.model.workload import GANG, POD
from podyard.scheduler.values.job_explanation import Blocker, JobExplanation

_USUAL_PAGE, _LARGEST_PAGE = 200, 1000
_AHEAD_NAMED = 5
_BEING_WORKED_OUT = "the details are being worked out, and will show when this page refreshes"


class JobDetail(JobStatus, frozen=True, kw_only=True):
    """A job's row, and all else that is known of it."""

    message: str | None = None
    facts: tuple[str, ...] = ()
    waits_for: tuple[Blocker, ...] = ()
    changes: tuple[str, ...] = ()
    ahead: tuple[str, ...] = ()  # the jobs just before it in the line, as namespace/name
    first_failure: FirstFailure | None = None
    events: tuple[JobEvent, ...] = ()
    members: tuple[Member, ...] = ()  # by name
    next: str | None = None  # the value of `after` that gives more of them


class JobName(NamedTuple):
    """Names a job. Of several that fit, the one that is meant is live, or else the latest."""

    namespace: str
    name: str
    kind: str = ""  # "job" for any kind of owner, or a kind in any case
    uid: str = ""

    def fits(self, kind: str, uid: str) -> bool:
        """Return whether a job of this name is one that may be meant."""
        owned = self.kind == "job" and kind not in (GANG, POD)
        return (owned or self.kind in ("", kind.lower())) and self.uid in ("", uid)


class JobDetails(Component):
    """Serves /v1/jobs/NAMESPACE/NAME."""

    def __init__(
        self, context: DaemonContext, model: ReadModel, archive: Archive, monitor: Monitor
    ) -> None:
        self._context, self._model, self._archive, self._monitor = context, model, archive, monitor
        self._view, self._stepper = context.scheduler.view, Stepper(context)
        self._explanations = Explanations(context, self._stepper)

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the route of one job."""
        return [web.get("/v1/jobs/{namespace}/{name}", self._get)]

    async def detail(
        self,
        name: JobName,
        limit: int = _USUAL_PAGE,
        after: str = "",
        *,
        explain: bool = True,
        recent: bool = False,
    ) -> JobDetail:
        """Return the job, with a page of its members. Raises Refused if there is none.

        With `recent`, the explanation may be an earlier one, or be left for a later call.
        """
        listing = await self._model.listing()
        job = await self._find(name)
        if job and not job.end:
            detail = _detail(self._in_memory(listing, job))
            if explain:
                detail = await self._explained(detail, listing, job, recent)
        else:
            detail = _detail(await self._ended(name, listing, job))
        if detail.first_failure and explain:
            detail = replace(detail, first_failure=await self._with_logs(detail.first_failure))
        return _paged(detail, job, limit, after)

    @for_users
    async def _get(self, request: web.Request) -> web.Response:
        queries.only(request, "kind", "uid", "explain", "limit", "after")
        query, path = request.query, request.match_info
        explain = queries.matching(
            "explain", query.get("explain", "true"), "true|false", "a boolean"
        )
        kind, uid = query.get("kind", "").lower(), query.get("uid", "")
        name = JobName(path["namespace"], path["name"], kind, uid)
        limit, after = queries.limit(request, _USUAL_PAGE, _LARGEST_PAGE), query.get("after", "")
        return as_json(await self.detail(name, limit, after, explain=explain == "true"))

    def _tracked(self, name: JobName, found: Iterable[TrackedJob]) -> TrackedJob | None:
        fitting = (j for j in found if j.state != MERGED and name.fits(j.workload.kind, j.uid))
        return max(
            fitting, key=lambda j: (not j.end, j.workload.kind != POD, j.submitted), default=None
        )

    def _in_memory(self, listing: Listing, job: TrackedJob) -> JobRecord:
        message = job.end.message if job.end else None
        return JobRecord(
            listing.row(job, time.time()), message, job.events, job.earlier, job.failure
        )

    async def _ended(self, name: JobName, listing: Listing, job: TrackedJob | None) -> JobRecord:
        """Return the stored record, which a restart has not thinned, or else the one in memory."""
        try:
            if not job:
                await self._archive.save_ends()
            elif self._context.dispatcher.problem:
                return self._in_memory(listing, job)
            uid = job.uid if job else name.uid
            stored = await self._context.broker.run(jobs.named, name.namespace, name.name, uid)
        except RedisDown:
            if not job:
                raise
            stored = []
        record = next((each for each in stored if name.fits(each.job.kind, each.job.uid)), None)
        if job and not (record and record.job.state == job.state):
            return self._in_memory(listing, job)
        if record:
            return record
        what = name.kind or "job"
        raise Refused(404, f"there is no {what[:40]} {name.name} in namespace {name.namespace}")

    async def _find(self, name: JobName) -> TrackedJob | None:
        """Return the job if it is in memory. A Job that has only just been created is looked up."""
        model, watch, names = self._model, self._context.jobs, (name.namespace, name.name)
        job = self._tracked(name, model.index.named(*names))
        if job and (name.uid or not job.end):
            return job
        if not watch.missing and name.kind in ("", "job"):
            try:  # or a Job that has just taken an ended one's name would be given its result
                await watch.look_up(name.name, name.namespace)
            except ApiError as error:
                if error.transient:
                    raise NotYet(f"cannot look for a newer Job of this name: {error}") from None
            await model.catch_up()
        return self._tracked(name, (*model.index.named(*names), *self._archive.unsaved(*names)))

    async def _explained(
        self, detail: JobDetail, listing: Listing, job: TrackedJob, recent: bool
    ) -> JobDetail:
        pods = itertools.chain(job.waiting, job.held)
        pod = next(filter(None, map(self._view.pending.get, itertools.islice(pods, 100))), None)
        if pod is None:
            return replace(detail, message=_without_waiting_pods(detail))
        why: JobExplanation | None
        if not recent:
            why = await self._stepper.run(self._view.explain_job(pod))
        elif not (why := await self._explanations.recent(pod)):
            return replace(detail, facts=(_BEING_WORKED_OUT, *global_reasons(self._context)))
        last = min((detail.position or 1) - 1, len(listing.line))
        before = (each for each in listing.line[max(last - _AHEAD_NAMED, 0) : last] if each.waiting)
        return replace(
            detail,
            reason=why.reason,
            message=why.message,
            facts=(*why.facts, *global_reasons(self._context)),
            waits_for=why.waits_for,
            changes=why.changes,
            ahead=tuple(f"{each.workload.namespace}/{each.workload.name}" for each in before),
        )

    async def _with_logs(self, failure: FirstFailure) -> FirstFailure:
        recorder, outcome = self._monitor.recorder, None
        if unsaved := recorder.unsaved.get(failure.uid):
            outcome = await recorder.with_logs_or_reason(unsaved)
        elif watched := self._monitor.watched.get(failure.uid):
            outcome = watched.stuck
        elif not self._context.dispatcher.problem:
            with suppress(RedisDown):
                [outcome] = await self._context.broker.run(outcomes.read, [failure.uid])
        if outcome is None or not (outcome.logs is not None or outcome.logs_error):
            return replace(failure, logs_error="podyard does not have it, or no longer does")
        return replace(failure, logs=outcome.logs, logs_error=outcome.logs_error)


def _detail(record: JobRecord) -> JobDetail:
    return JobDetail(
        **asdict(record.job),
        message=record.message,
        events=record.events,
        members=record.members,
        first_failure=record.first_failure,
    )


def _paged(detail: JobDetail, job: TrackedJob | None, limit: int, after: str) -> JobDetail:
    """Return the detail with one page of the pods that are known, from memory or from Redis."""
    by_name = attrgetter("name")
    pods = {pod.name: pod for pod in reversed(list(job.pods())) if pod.name > after} if job else {}
    first = [member(pods[name]) for name in heapq.nsmallest(limit + 1, pods)]
    stored = (each for each in detail.members if each.name > after and each.name not in pods)
    members = sorted([*first, *stored], key=by_name)
    following = members[limit - 1].name if len(members) > limit else None
    return replace(detail, members=tuple(members[:limit]), next=following)


def _without_waiting_pods(job: JobStatus) -> str | None:
    return {
        "Suspended": "Its Job is suspended, so it has no pods.",
        "Held": "It is held by the annotation podyard/hold.",
        "NoPods": "Its Job has made no pod yet. If that lasts, the Job's events say why.",
        "OtherScheduler": "Its pods are left to another scheduler.",
    }.get(job.reason or "")
