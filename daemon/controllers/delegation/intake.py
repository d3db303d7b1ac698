"""Serves OSCAR's routes. A 201 means that a Job is stored here, and a 504 that one may be."""

import asyncio
import hmac
import re
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from aiohttp import web
from prometheus_client import Counter

from podyard.daemon.controllers.delegation import status
from podyard.daemon.controllers.delegation.admission import JobAdmission
from podyard.daemon.controllers.delegation.handovers import Handovers
from podyard.daemon.controllers.delegation.template import Template
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.http import credentials, queries
from podyard.daemon.http.replies import NotYet, Refused, as_json
from podyard.errors import BadInput
from podyard.kube.errors import ApiError
from podyard.model.names import DNS_LABEL
from podyard.peers import event
from podyard.peers.replica import FROM, JOB_ID, LOOP, VIA
from podyard.settings.delegation import Service
from podyard.tasks import Tasks
from podyard.token_file import read_token
from podyard.workers.tasks.delegate.job import HandoverRecord, HandoverStage, Json, LiveJob, jobs_in

_CREATE_TRIES = 3
_MAX_VISITED = 32
_TOKEN_HEADER = "Podyard-Token"  # for OSCAR, which puts its own caller's token in Authorization
_OSCAR_AGENT = "Go-http-client/"

SUBMITTED = Counter("podyard_submitted_jobs", "Jobs taken by POST /job.", ["service"])


class _Endpoint(NamedTuple):
    service: Service
    token: str
    template: Template


class Intake(Component):
    """Turns submitted events into Jobs, and tells OSCAR of the services and the free capacity."""

    def __init__(self, context: DaemonContext, handovers: Handovers) -> None:
        self._context, self._handovers = context, handovers
        self._settings = settings = context.settings.delegation
        self._admission = JobAdmission(context)
        self._creations = Tasks()
        self._login = settings.password_file and (
            f"{settings.user}:{read_token(settings.password_file)}".encode()
        )
        self._endpoints = {
            s.name: _Endpoint(
                s, read_token(s.token_file), Template(context.settings, s, s.job_template)
            )
            for s in settings.services
            if s.token_file and s.job_template
        }

    async def lead(self) -> None:
        """Release the capacity of admitted Jobs when we stop leading."""
        try:
            await asyncio.Future()
        finally:
            self._admission.release_all()

    def routes(self) -> Iterable[web.RouteDef]:
        """Return OSCAR's routes."""
        return [
            web.post("/job/{service}", self._submit),
            web.get("/system/services/{service}", self._describe),
            web.get("/system/status", self._status),
            web.get("/system/logs/{service}", self._list_jobs),
        ]

    async def _describe(self, request: web.Request) -> web.Response:
        if not self._is_logged_in(request):
            message = "this needs delegation.user, and the password in delegation.passwordFile"
            raise Refused(401, message, {"WWW-Authenticate": 'Basic realm="podyard services"'})
        endpoint = self._endpoint(request)
        about = {"name": endpoint.service.name, "cluster_id": self._settings.cluster_id}
        return web.json_response(
            about | {"token": endpoint.token}, headers={"Cache-Control": "no-store"}
        )

    async def _status(self, request: web.Request) -> web.Response:
        context, endpoints = self._context, self._authorize(request, self._endpoints.values())
        if not context.may_act:
            raise NotYet("no pod is being placed at the moment")
        pods = (endpoint.template.needs.pod for endpoint in endpoints)
        return as_json(status.status_info(context.scheduler.view, pods))

    async def _list_jobs(self, request: web.Request) -> web.Response:
        [endpoint] = self._authorize(request, [self._endpoint(request)])
        return as_json(status.unfinished_jobs(self._context.pods.items.values(), endpoint.service))

    async def _submit(self, request: web.Request) -> web.Response:
        [endpoint] = self._authorize(request, [self._endpoint(request)])
        given = request.headers.get(JOB_ID)
        if given and not DNS_LABEL.fullmatch(given):
            raise BadInput(f"{JOB_ID} must be at most 63 lower-case letters, digits and '-'")
        try:
            text = event.read(await request.read(), self._settings.cluster_id)
        except event.TooLarge as error:
            raise Refused(413, str(error)) from None
        visited = self._visited(request, text)
        success = _success_status(request, text)
        name = given or str(uuid.uuid4())
        if not (given and await self._has(endpoint.service, name)):
            record = HandoverRecord(
                self._stage(endpoint, name, visited), visited, named=bool(given)
            )
            # Shielded, so that a caller who hangs up leaves no allocation without a Job.
            creating = self._create(endpoint.service, endpoint.template.job(name, text, record))
            if refusal := await asyncio.shield(self._creations.start(creating)):
                raise refusal
        return web.Response(status=success, headers={JOB_ID: name})

    def _is_logged_in(self, request: web.Request) -> bool:
        return bool(self._login and hmac.compare_digest(credentials.basic(request), self._login))

    def _authorize(self, request: web.Request, endpoints: Iterable[_Endpoint]) -> list[_Endpoint]:
        """Return those of the services that the caller may use, or refuse it if there are none.

        Only the first Authorization header counts. OSCAR adds a second one after a 401, but then
        runs the job elsewhere whatever the answer.
        """
        if self._is_logged_in(request):
            return list(endpoints)
        own = request.headers.get(_TOKEN_HEADER, "").encode(errors="surrogateescape")
        offered = credentials.bearer(request), own
        allowed = [
            endpoint
            for endpoint in endpoints
            if any(hmac.compare_digest(token, endpoint.token.encode()) for token in offered)
        ]
        if not allowed:
            raise Refused(401, "this needs the service's token", {"WWW-Authenticate": "Bearer"})
        return allowed

    def _endpoint(self, request: web.Request) -> _Endpoint:
        if endpoint := self._endpoints.get(name := request.match_info["service"]):
            return endpoint
        raise Refused(404, f"no service named {name[:80]} takes jobs here")

    def _visited(self, request: web.Request, text: str) -> tuple[str, ...]:
        named = (request.headers.get(VIA) or request.headers.get(FROM, "")).split(",")
        stated = [name.strip() for name in named if name.strip()]
        if self._settings.cluster_id in stated:
            raise Refused(508, "this job has been in this cluster already", {LOOP: "true"})
        # OSCAR passes no list on, but the event tells where it was wrapped.
        names = stated if VIA in request.headers else [*event.wrappers(text), *stated]
        safe = (re.sub(r"[^A-Za-z0-9._-]", "_", name[:63]) or "_" for name in names)
        return tuple(dict.fromkeys(safe))[:_MAX_VISITED]

    async def _has(self, service: Service, name: str) -> bool:
        live = await LiveJob.read(self._context.api, service.namespace, name)
        if live and not (live.job.record.named and live.job.service == service.name):
            raise Refused(409, f"the name {name} belongs to another Job")
        return live is not None

    def _stage(self, endpoint: _Endpoint, name: str, visited: tuple[str, ...]) -> HandoverStage:
        service, settings = endpoint.service, self._settings
        if not settings.on_submit or self._context.leadership.paused:
            return HandoverStage.HERE
        if self._admission.admit(f"{service.namespace}/{name}", endpoint.template.needs):
            return HandoverStage.HERE
        elsewhere = settings.choices(service, visited, self._handovers.backed_off(service))
        return HandoverStage.SENDING if elsewhere else HandoverStage.HERE

    async def _create(self, service: Service, job: Json) -> Refused | None:
        unclear = False
        for tries in range(_CREATE_TRIES):
            await asyncio.sleep(0.2 * tries)
            try:
                await self._context.api.call("POST", jobs_in(service.namespace), job)
            except ApiError as error:
                failure = error
                unclear = unclear or error.status == 0 or error.status >= 500
                if error.transient:
                    continue
                if not (error.status == 409 and "already exists" in str(error)):
                    break
            SUBMITTED.labels(service.name).inc()
            return None
        if unclear:
            return Refused(504, f"the Job may or may not have been created: {failure}")
        self._admission.release(f"{service.namespace}/{job['metadata']['name']}")
        return Refused(503 if failure.transient else 500, f"cannot create the Job: {failure}")


def _success_status(request: web.Request, text: str) -> int:
    """Return the status that tells this sender that its job is taken.

    OSCAR runs the job again elsewhere unless it gets 200 from an `endpoint` and 201 from an `oscar`
    member. Without an id the two look alike, so the URL must say which.
    """
    stated = queries.matching("status", request.query.get("status", ""), "200|201|", "200 or 201")
    is_go = request.headers.get("User-Agent", "").startswith(_OSCAR_AGENT)
    if not text and (FROM in request.headers or (is_go and stated == "200")):
        raise BadInput("the event is empty; OSCAR 4.1 loses one that is not a JSON object")
    may_be_oscar = is_go and (not text or event.wrappers(text))
    if may_be_oscar and not stated and JOB_ID not in request.headers:
        raise BadInput(
            "end the URL with ?status=200 for OSCAR's replicas of type endpoint, "
            "or with ?status=201 for those of type oscar before version 4.1"
        )
    return int(stated or 201)
