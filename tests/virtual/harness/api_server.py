"""The fake API server's HTTP side: podyard's roles, watches, and injected faults."""

import asyncio
import json
import socket
import threading
import time
from contextlib import suppress
from importlib.resources import files

import yaml
from aiohttp import web

from podyard.sandbox.scratch import free_port
from tests.cluster.kube import Kube, Refused
from tests.cluster.proxy import Call, Fault
from tests.virtual.harness.objects import Address, Failure, copied, selects

_RBAC = "rbac.authorization.k8s.io/v1"
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}
_SHIPPED_ROLES = [
    manifest
    for file in files("podyard.config").iterdir()
    if file.name.startswith("rbac")
    for manifest in yaml.safe_load_all(file.read_text())
    if manifest["apiVersion"] == _RBAC
]


class Administrator(Kube):
    """The tests' client. Its calls take no time, and meet no faults."""

    def __init__(self, objects):
        self._objects, self._resources, self._created = objects, {}, []
        self.create_many(_SHIPPED_ROLES)

    def call(self, method, path, body=None, content_type="application/json", **query):
        try:
            return copied(self._objects.handle(method, path, query, copied(body), content_type))
        except Failure as failure:
            raise Refused(failure.status, str(failure)) from None

    def create_many(self, manifests):
        return [self.create(manifest) for manifest in manifests]

    def watch(self, path, timeout=30, *, resourceVersion):
        resource, changed = self._objects.resource(Address.of(path)), threading.Event()
        seen, wake = resourceVersion, lambda which: which == resource and changed.set()
        self._objects.on_change.add(wake)
        try:
            while True:
                changed.clear()
                news, seen = self._objects.history[seen:], self._objects.version
                yield from ((c.type, c.object) for c in news if c.resource == resource)
                if not changed.wait(timeout):
                    return
        finally:
            self._objects.on_change.discard(wake)


def _allows(objects, verb, resource, group="", namespace="", name="", subresource="", user=None):
    """Return whether a role that is bound to the user, or else to any account, allows the call."""
    bound = {
        (binding["roleRef"]["kind"], binding["roleRef"]["name"])
        for plural in ("clusterrolebindings", "rolebindings")
        for binding in objects.all(_RBAC, plural)
        if binding["metadata"].get("namespace") in (None, namespace)
        for subject in binding.get("subjects") or ()
        if user == (subject["name"] if subject["kind"] == "User" else None)
    }
    return any(
        verb in rule["verbs"]
        and group in rule["apiGroups"]
        and f"{resource}/{subresource}".rstrip("/") in rule["resources"]
        and name in rule.get("resourceNames", [name])
        for plural in ("clusterroles", "roles")
        for role in objects.all(_RBAC, plural)
        if (role["kind"], role["metadata"]["name"]) in bound
        for rule in role["rules"]
    )


class ApiServer:
    """Serves the objects to podyard, with the interface of `tests.cluster.proxy.Proxy`.

    Set `choose` to a function from a Call to a Fault or None. Several servers may share the
    objects, so that each daemon meets faults of its own.
    """

    def __init__(self, kernel, objects, folder):
        self.choose = lambda call: None
        self.calls = []
        self.users = {}  # by token
        self._kernel, self._objects, self._port = kernel, objects, free_port()
        self._watches = {}  # reply: path
        self._silenced = set()
        self.kubeconfig = folder / f"kubeconfig-{self._port}"
        parts = {
            "cluster": {"server": f"http://127.0.0.1:{self._port}"},
            "user": {"token": "podyard"},
            "context": {"cluster": "virtual", "user": "virtual"},
        }
        lists = {f"{key}s": [{"name": "virtual", key: value}] for key, value in parts.items()}
        self.kubeconfig.write_text(json.dumps({"current-context": "virtual", **lists}))
        self.start()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self._port))

        async def serve():
            self._loop = asyncio.get_running_loop()
            server = web.Server(self._serve, access_log=None)
            async with await self._loop.create_server(server, sock=listener):
                await asyncio.Future()

        self.process = self._kernel.start_process(lambda: asyncio.run(serve()))
        self.process.sockets.add(listener)

    def stop(self):
        self.process.kill()

    def silence_watches(self):
        """Those now open stay open, and never carry another byte."""
        self._silenced.update(self._watches)

    def expire_watches(self):
        self.inject(json.dumps(_EXPIRED))

    def inject(self, line, path=""):
        """Add a line to the open watches whose path ends so."""

        async def write():
            for reply, watched in list(self._watches.items()):
                if watched.endswith(path):
                    with suppress(OSError):
                        await reply.write(line.encode() + b"\n")

        asyncio.run_coroutine_threadsafe(write(), self._loop).result()

    async def _serve(self, request):
        call = Call(time.monotonic(), request.method, request.path, dict(request.query))
        self.calls.append(call)
        fault = self.choose(call) or Fault()
        if fault.status:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            return web.json_response({"message": "injected"}, status=fault.status, headers=headers)
        with suppress(OSError):
            body = json.loads(await request.content.read() or "{}")
            await asyncio.sleep(fault.delay)
            if fault.gate:
                await asyncio.to_thread(fault.gate.wait)
            if not fault.drop:
                reply = await self._answer(request, call, body)
                if not fault.lose_reply:
                    return reply
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _answer(self, request, call, body):
        if call.path.endswith("/selfsubjectaccessreviews"):
            allowed = _allows(self._objects, **body["spec"]["resourceAttributes"])
            return web.json_response({"status": {"allowed": allowed}})
        if call.path.endswith("/tokenreviews"):
            user = self.users.get(body["spec"]["token"])
            status = {"authenticated": True, "user": {"username": user}} if user else {}
            return web.json_response({"status": status})
        if call.path.endswith("/subjectaccessreviews"):
            user, asked = body["spec"]["user"], body["spec"]["resourceAttributes"]
            allowed = _allows(self._objects, **asked, user=user)
            return web.json_response({"status": {"allowed": allowed}})
        if call.path == "/version":
            return web.json_response({"major": "1", "minor": "35", "gitVersion": "v1.35.0"})
        try:
            address = Address.of(call.path)
            self._authorize(call, address)
            if "watch" in call.query:
                return await self._watch(request, call, address)
            reply = self._objects.handle(*call[1:4], body, request.content_type)
        except Failure as failure:
            return web.json_response({"message": str(failure)}, status=failure.status)
        if isinstance(reply, str):
            return web.Response(text=reply)
        return web.json_response(reply, status=201 if call.method == "POST" else 200)

    def _authorize(self, call, address):
        verb, name = _VERBS[call.method], address.name
        if verb == "get" and not name:
            verb = "watch" if "watch" in call.query else "list"
            name = call.query.get("fieldSelector", "").removeprefix("metadata.name=")
        group = address.api_version.rpartition("/")[0]
        asked = verb, address.plural, group, address.namespace, name, address.subresource
        if address.plural and not _allows(self._objects, *asked):
            raise Failure(403, f"{address.plural} is forbidden: podyard cannot {verb} them")

    async def _watch(self, request, call, address):
        objects, changed = self._objects, asyncio.Event()
        resource, seen = objects.resource(address), int(call.query["resourceVersion"])
        reply = web.StreamResponse()

        def wake(which):
            if which == resource:
                self._loop.call_soon_threadsafe(changed.set)

        def concerns(change):
            within = address.namespace in ("", change.object["metadata"].get("namespace"))
            return change.resource == resource and within and selects(call.query, change.object)

        async def send(events):
            if events and reply not in self._silenced:
                lines = (json.dumps({"type": kind, "object": item}) for kind, item in events)
                await reply.write("".join(f"{line}\n" for line in lines).encode())

        await reply.prepare(request)
        self._watches[reply] = call.path
        objects.on_change.add(wake)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(int(call.query["timeoutSeconds"])):
                    while True:
                        changed.clear()
                        news, seen = objects.history[seen:], objects.version
                        await send([(c.type, c.object) for c in news if concerns(c)])
                        await changed.wait()
            await send([("BOOKMARK", {"metadata": {"resourceVersion": str(seen)}})])
            while reply in self._silenced and request.transport:  # noqa: ASYNC110
                await asyncio.sleep(1)
        finally:
            objects.on_change.discard(wake)
            del self._watches[reply]
        return reply
