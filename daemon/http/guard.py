"""The one place that every request passes through, and every reply to it.

It learns who calls, admits them to the route, leaves the work to the leader, and redacts the reply.
"""

import asyncio
import time

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from podyard.daemon.core.context import DaemonContext
from podyard.daemon.http import bodies
from podyard.daemon.http.access import Access, RouteGroup
from podyard.daemon.http.clients import Clients
from podyard.daemon.http.forward import Forwarder
from podyard.daemon.http.redaction import HIDDEN, Owners, Redaction, public_metrics
from podyard.daemon.http.replies import Deferred, NotYet, Refused, errors_as_json
from podyard.daemon.http.reviewer import Reviewer
from podyard.daemon.http.rights import PRINCIPAL, Principal, is_for_users
from podyard.daemon.http.users import ClusterUser
from podyard.logs import Log
from podyard.model.kinds import NAMESPACES
from podyard.model.pod import Pod
from podyard.scheduler.values.share_tree import ShareTree
from podyard.tasks import in_thread

log = Log(__name__)

_READING = ("GET", "HEAD")
_LONG_CALL_SECONDS = 5.0  # after which a user's rights are checked again before the reply
_LARGE_REPLY = 200_000  # bytes; a smaller one is redacted sooner than a busy loop lets a thread run
_OUR_PREFIX = "podyard"  # of annotations, which sentences name too


class Guard:
    """Stands between callers and the routes."""

    def __init__(
        self,
        context: DaemonContext,
        access: Access,
        clients: Clients,
        forwarder: Forwarder,
        reviewer: Reviewer | None,
    ) -> None:
        self._context, self._access, self._clients = context, access, clients
        self._forwarder, self._reviewer = forwarder, reviewer
        self._unredacted: set[object] = set()  # the tasks in which a route is answering a user
        self._namespaces: set[str] = set()  # deleted ones too, which a message may still name
        self._covered: dict[str, set[str]] = {}  # by share: its namespaces, and its children's
        self._tree: ShareTree | None = None  # from which that was worked out,
        self._mapped = 0  # and for how many namespaces
        self._own_pods: dict[str, str] = {}  # by UID: the names of those in namespace podyard
        if reviewer:
            context.pods.subscribe(self._pod_changed, self._pod_gone)
            namespaces = context.informers[NAMESPACES.name]
            namespaces.subscribe(lambda each: self._namespaces.add(each.name), lambda _: None)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Serve one request."""
        context, group = self._context, RouteGroup.of(request.path)
        if request.path == "/readyz" and not (context.leadership.leading or context.problems):
            # A standby can serve only what its leader can, by the way that API calls take.
            leader = context.leadership.leader_address
            return await self._forwarder.forward(request, leader, RouteGroup.API)
        if request.match_info.http_exception:
            return await handler(request)
        if group is RouteGroup.OPEN:
            reply = await handler(request)
            if request.path == "/metrics" and not await self._may_read_all_metrics(request):
                assert isinstance(reply, web.Response)
                reply.body = public_metrics(reply.text or "").encode()
            return reply
        if group is RouteGroup.SELF_GUARDED:
            return await self._serve(request, handler, group, None)
        caller = await self._identify(request, group)
        PRINCIPAL.set(caller)
        if group is RouteGroup.SCHEDULER or not _is_action(request):
            return await self._serve(request, handler, group, caller)
        status = None  # if the caller hangs up
        try:
            reply = await errors_as_json(request, lambda r: self._serve(r, handler, group, caller))
            status = reply.status
            return reply
        finally:
            call = f"{request.method} {request.path[:200]}"
            log.warning("operator action", user=caller.name, call=call, status=status)

    async def forbid_streaming(self, request: web.Request, _: web.StreamResponse) -> None:
        """Fail a route that begins to send to a user by itself, where nothing could redact it."""
        if asyncio.current_task() in self._unredacted:
            raise RuntimeError(f"{request.path} must return its reply, not send it")

    def _pod_changed(self, pod: Pod) -> None:
        if pod.namespace == _OUR_PREFIX:
            self._own_pods[pod.uid] = pod.name

    def _pod_gone(self, pod: Pod) -> None:
        self._own_pods.pop(pod.uid, None)

    async def _identify(self, request: web.Request, group: RouteGroup) -> Principal:
        self._clients.require_current(request)
        found = await self._access.identify(request, group, self._reviewer)
        if isinstance(found, Principal):
            return found
        if self._reviewer is None:
            raise Refused(403, "the leader does not accept Kubernetes credentials")
        return ClusterUser(found, self._reviewer, self._context)

    async def _serve(
        self, request: web.Request, handler: Handler, group: RouteGroup, caller: Principal | None
    ) -> web.StreamResponse:
        context, began = self._context, time.monotonic()
        user = caller if isinstance(caller, ClusterUser) else None
        if user:
            await _admit(request, user)
        request = await bodies.receive(request, group)
        if context.stopping:
            raise NotYet("this supervisor is stopping")

        async def admit_again() -> None:
            if user and time.monotonic() - began > _LONG_CALL_SECONDS and not _is_action(request):
                await self._identify(request, group)
                await _admit(request, user)

        if not context.leadership.leading:
            leader = context.leadership.leader_address
            on_behalf = user.info if user else None
            return await self._forwarder.forward(request, leader, group, on_behalf, admit_again)
        if user:
            self._unredacted.add(task := asyncio.current_task())
            try:
                reply = await errors_as_json(request, handler)
            finally:
                self._unredacted.discard(task)
            await admit_again()
            await self._redact(reply, user)
        else:
            reply = await handler(request)
        return await reply.render(reply.value) if isinstance(reply, Deferred) else reply

    async def _redact(self, reply: web.StreamResponse, user: ClusterUser) -> None:
        if isinstance(reply, Deferred):
            reply.value = await self._redacted(reply.value, reply.size, user)
        elif isinstance(reply, web.Response) and reply.content_type == "application/json":
            text = reply.text or ""
            shown = await self._redacted(msgspec.json.decode(text), len(text), user)
            reply.body = msgspec.json.encode(shown)
        elif not await user.sees_everything():
            raise Refused(403, "this reply is only for those who may see every namespace")

    async def _redacted(self, value: object, size: int, user: ClusterUser) -> object:
        """Walk the value twice: to learn which namespaces to review, and to hide those denied."""

        async def apply(redaction: Redaction) -> object:
            if size > _LARGE_REPLY:
                return await in_thread(lambda: redaction.apply(value))
            return redaction.apply(value)

        owners = self._owners()
        survey = Redaction(owners, None, None)
        await apply(survey)
        logs = await user.with_logs(survey.with_logs)
        everything = await user.sees_everything()
        redaction = Redaction(
            owners, None if everything else await user.visible(survey.mentioned), logs
        )
        shown = await apply(redaction)
        if shown is HIDDEN:
            raise Refused(403, "this belongs to another group")
        return shown

    def _owners(self) -> Owners:
        context = self._context
        tree = context.scheduler.view.share_tree
        if tree is not self._tree or len(self._namespaces) != self._mapped:
            self._tree, self._mapped = tree, len(self._namespaces)
            self._covered = {name: set() for name in tree.shares}
            for namespace in self._namespaces:
                for share in (above for each in tree.covering(namespace) for above in each.path):
                    self._covered.setdefault(share.name, set()).add(namespace)

        def names_object(namespace: str, name: str) -> bool:
            if namespace != _OUR_PREFIX:
                return True
            return any(own.startswith(name) for own in list(self._own_pods.values()))

        return Owners(self._namespaces, self._covered, names_object)

    async def _may_read_all_metrics(self, request: web.Request) -> bool:
        reviewer = self._reviewer
        if not (reviewer and reviewer.permitted) or self._context.settings.access.public_metrics:
            return True
        try:
            caller = await self._identify(request, RouteGroup.API)
            return not isinstance(caller, ClusterUser) or await caller.may_read_all_metrics()
        except Refused:  # the alerts need the rest, above all while the API server is away
            return False


async def _admit(request: web.Request, user: ClusterUser) -> None:
    """Raise Refused unless the user may call the route."""
    if not is_for_users(request.match_info.handler):
        await user.require_operator("get" if request.method in _READING else "update")
        return
    named = [request.match_info.get("namespace"), request.query.get("namespace")]
    for namespace in filter(None, named):
        await user.require(namespace)
    if not any(named):
        await user.require_any_namespace()


def _is_action(request: web.Request) -> bool:
    return request.method not in _READING and not is_for_users(request.match_info.handler)
