"""`podyard planner`: the scheduler behind Pallet's gRPC call. It only reads the cluster.

It remembers nothing between calls, so any number of copies can stand behind one Service.
"""

import asyncio
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import grpc

from podyard import local_users
from podyard.daemon.core import permissions, startup
from podyard.daemon.core.device_watches import DeviceWatches
from podyard.errors import BadInput, Unreachable
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.informer import Informer
from podyard.kube.watch import list_all
from podyard.logs import Log
from podyard.model.kinds import PLACEMENT_KINDS, PODS
from podyard.model.planning import SET_LABEL
from podyard.model.pod import Pod
from podyard.peers import planner_wire as wire
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.schema import Settings, TlsSettings
from podyard.tasks import until
from podyard.text import is_loopback

log = Log(__name__)

_WATCH_PATIENCE = 2.0
_STOP_SECONDS = 2.0


class Planner:
    """Serves plans from a scheduler that follows the cluster and never allocates."""

    def __init__(self, settings: Settings, api: Api) -> None:
        self.informers: dict[str, Informer[Any]] = {
            k.name: Informer(api, k) for k in PLACEMENT_KINDS
        }
        self._api, self._scheduler = api, Scheduler(settings)
        self.local_addresses: list[local_users.Address] = []  # if any, callers' users are checked
        for informer in self.informers.values():
            informer.subscribe(self._scheduler.observe, self._scheduler.forget)
        self._required = list(self.informers.values())
        devices = DeviceWatches(api, self._scheduler)
        self.informers[PODS.name].subscribe(devices.see, lambda _: None)
        self.informers |= {informer.kind.path: informer for informer in devices.all}

    async def build(self, request: Any, call: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        """Answer one call with a node for each member of the set that has or can get one."""
        if self.local_addresses and not self._is_trusted(call.peer()):
            await call.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                "on loopback only root and the planner's own user are served: "
                "call as one of them, or set tls.clientCaFile and show a certificate",
            )
        if not (request.namespace and request.podSet):
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, "namespace and podSet are required")
        try:
            members = await self._members(request.namespace, request.podSet)
        except ApiError as error:
            bad = error.status == 400
            code = grpc.StatusCode.INVALID_ARGUMENT if bad else grpc.StatusCode.UNAVAILABLE
            await call.abort(code, str(error))
        assignments = self._plan(members, request.scheduledPod, tuple(request.eligibleNodes))
        name = f"{request.namespace}/{request.podSet}"
        log.info("planned", set=name, pods=len(members), assigned=len(assignments))
        return wire.Response(assignments=assignments)

    def _is_trusted(self, peer: str) -> bool:
        """Return whether a peer such as `ipv4:127.0.0.1:4000` is root's or our own user's."""
        url = urlsplit("//" + unquote(peer).partition(":")[2])
        client = (url.hostname or "", url.port or 0)
        # gRPC does not say which of our addresses was called.
        owners = (local_users.owner(client, server) for server in self.local_addresses)
        return any(map(local_users.is_trusted, owners))

    async def _members(self, namespace: str, pod_set: str) -> list[Pod]:
        """List the set's pods afresh, since the caller's watch may be ahead of ours."""
        only = {
            "labelSelector": f"{SET_LABEL}={pod_set}",
            "fieldSelector": f"metadata.namespace={namespace}",
        }
        listed, _ = await list_all(self._api, PODS, only)
        pods, newest = self.informers[PODS.name], max((e.version for e in listed), default=0)
        await until(lambda: pods.version >= newest, _WATCH_PATIENCE)
        for informer in self._required:
            if informer.problem:
                raise ApiError(0, f"cannot watch {informer.kind.plural}: {informer.problem}")
        return [pods.items[event.uid] for event in listed if event.uid in pods.items]

    def _plan(
        self, members: list[Pod], scheduled: str, eligible: tuple[str, ...]
    ) -> dict[str, str]:
        """Return nodes by pod name, for bound members too, since Pallet stores the answer whole."""
        self._scheduler.set_time(time.time())
        waiting = [self._scheduler.view.with_job(pod) for pod in members if pod.needs_node]
        waiting.sort(key=lambda pod: (pod.name != scheduled, -pod.priority, pod.created, pod.name))
        confined = {pod.uid: eligible for pod in waiting if pod.name == scheduled}
        nodes = self._scheduler.view.what_if.plan(waiting, confined)
        live = (pod for pod in members if not pod.terminating)
        return {pod.name: node for pod in live if (node := pod.node or nodes.get(pod.uid))}


async def serve(settings: Settings, allow_anonymous: bool = False) -> None:
    """Serve plans until the task is cancelled."""
    anonymous = not (settings.tls.client_ca_file or is_loopback(settings.listen_address[0]))
    if anonymous and not allow_anonymous:
        raise BadInput(
            f"anyone who can reach {settings.listen} could learn the names of pods and nodes: "
            "set tls.clientCaFile, or admit only Pallet with a NetworkPolicy and give "
            "--allow-anonymous"
        )
    credentials = _credentials(settings.tls)
    async with startup.connect(settings, permissions.READER) as (api, _):
        planner = Planner(settings, api)
        server = grpc.aio.server(options=[wire.MAX_BYTES, ("grpc.so_reuseport", 0)])
        method: Any = grpc.unary_unary_rpc_method_handler(
            planner.build, wire.Request.FromString, wire.Response.SerializeToString
        )
        service = grpc.method_handlers_generic_handler(wire.SERVICE, {wire.METHOD: method})
        server.add_generic_rpc_handlers([service])
        watches = asyncio.gather(*(informer.run() for informer in planner.informers.values()))
        try:
            for informer in planner.informers.values():
                await informer.synced.wait()
            port = _listen(server, settings, credentials)
            planner.local_addresses = _local_addresses(settings, port)
            await server.start()
            log.info("listening", port=port)
            await watches
        finally:
            await server.stop(_STOP_SECONDS)
            watches.cancel()
            await asyncio.gather(watches, return_exceptions=True)


def _credentials(tls: TlsSettings) -> grpc.ServerCredentials | None:
    key, certificate, clients = map(wire.pem, (tls.key_file, tls.cert_file, tls.client_ca_file))
    if not (key and certificate):
        return None
    return grpc.ssl_server_credentials([(key, certificate)], clients, bool(clients))


def _local_addresses(settings: Settings, port: int) -> list[local_users.Address]:
    """Return where we listen, if that is on loopback and callers show no certificates."""
    host = settings.listen_address[0]
    if settings.tls.client_ca_file or not is_loopback(host):
        return []
    # gRPC resolves localhost to both families, whatever /etc/hosts says.
    hosts = ("127.0.0.1", "::1") if host.lower() == "localhost" else (host,)
    return [(each, port) for each in hosts]


def _listen(
    server: grpc.aio.Server, settings: Settings, credentials: grpc.ServerCredentials | None
) -> int:
    host, port = settings.listen_address
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        if credentials:
            return server.add_secure_port(address, credentials)
        return server.add_insecure_port(address)
    except RuntimeError:
        causes = "it is in use or not this machine's" + (
            ", or the key is bad" if credentials else ""
        )
        raise Unreachable(f"cannot listen on {address}: {causes}") from None
