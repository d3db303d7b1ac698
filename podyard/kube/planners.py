"""Finds a set's planners among Services, and a way to reach each from where we run."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from podyard.errors import Unreachable
from podyard.kube import access, tunnel
from podyard.kube.api import Api
from podyard.model.decoding import decode
from podyard.model.meta import Metadata, Owner, Wire
from podyard.model.planning import GROUP

PALLET_PORT = 7309

T = TypeVar("T")


class _Port(Wire, frozen=True):
    port: int = 0
    name: str = ""
    protocol: str = "TCP"
    app_protocol: str = ""


class _Spec(Wire, frozen=True):
    type: str = ""
    external_name: str = ""
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    external_ips: tuple[str, ...] = msgspec.field(default=(), name="externalIPs")
    ports: tuple[_Port, ...] = ()


class _Ingress(Wire, frozen=True):
    ip: str = ""
    hostname: str = ""


class _Balancer(Wire, frozen=True):
    ingress: tuple[_Ingress, ...] = ()


class _Status(Wire, frozen=True):
    load_balancer: _Balancer = _Balancer()


class PlannerService(Wire, frozen=True):
    """The Service of a planner."""

    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def full_name(self) -> str:
        """Return `namespace/name`."""
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def host_name(self) -> str:
        """Return the name in its certificate.

        With no cluster domain, it resolves in any cluster.
        """
        if self.spec.type == "ExternalName":
            return self.spec.external_name.rstrip(".")
        return f"{self.metadata.name}.{self.metadata.namespace}.svc"

    @property
    def port(self) -> _Port:
        """Return Pallet's port, or else the one that most likely serves gRPC."""

        def rank(port: _Port) -> tuple[bool, bool]:
            return port.port != PALLET_PORT, "grpc" not in f"{port.name} {port.app_protocol}"

        ports = (port for port in self.spec.ports if port.protocol == "TCP")
        return min(ports, key=rank, default=_Port(PALLET_PORT))

    def direct_host(self, in_cluster: bool) -> str | None:
        """Return a host that can be dialled from where we are, or None if it offers none."""
        if in_cluster or self.spec.type == "ExternalName":
            return self.host_name
        balancers = (each.ip or each.hostname for each in self.status.load_balancer.ingress)
        return next(filter(None, (*balancers, *self.spec.external_ips)), None)


class _Conditions(Wire, frozen=True):
    ready: bool = True


class _Endpoint(Wire, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: _Conditions = _Conditions()
    target_ref: Owner = Owner()


class _Slice(Wire, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None
    ports: tuple[_Port, ...] | None = None


class _List(Wire, Generic[T], frozen=True):
    items: tuple[T, ...] = ()


async def find(api: Api, pod_set: str, namespaces: Iterable[str]) -> list[PlannerService]:
    """Return the set's own planners, or the default ones if it has none."""
    paths = [f"/api/v1/namespaces/{namespace}/services" for namespace in sorted(set(namespaces))]
    for name in (pod_set, "default"):
        query = {"labelSelector": f"{GROUP}/{name}=enabled"}
        lists = await asyncio.gather(*(api.call("GET", p, query=query, tries=2) for p in paths))
        decoded = (decode(each, _List[PlannerService]) for each in lists)
        if found := [service for each in decoded for service in each.items]:
            return found
    return []


@asynccontextmanager
async def reached(api: Api, service: PlannerService) -> AsyncIterator[str | Path]:
    """Yield the planner's HOST:PORT or Unix socket, which is valid until the block ends."""
    if host := service.direct_host(in_cluster="KUBERNETES_SERVICE_HOST" in os.environ):
        yield _address(host, service.port.port)
        return
    namespace = service.metadata.namespace
    endpoint, port = await _ready_endpoint(api, service)
    if endpoint.target_ref.kind == "Pod" and await access.allowed(api, tunnel.need(namespace)):
        async with tunnel.to_pod(api, namespace, endpoint.target_ref.name, port) as near_end:
            yield near_end
    elif service.spec.cluster_ip in ("", "None"):
        yield _address(endpoint.addresses[0], port)
    else:  # which works on a node
        yield _address(service.spec.cluster_ip, service.port.port)


async def _ready_endpoint(api: Api, service: PlannerService) -> tuple[_Endpoint, int]:
    who = service.metadata
    path = f"/apis/discovery.k8s.io/v1/namespaces/{who.namespace}/endpointslices"
    query = {"labelSelector": f"kubernetes.io/service-name={who.name}"}
    reply = await api.call("GET", path, query=query, tries=2)
    for each in decode(reply, _List[_Slice]).items:
        ports = [port.port for port in each.ports or () if port.name == service.port.name]
        ready = [e for e in each.endpoints or () if e.conditions.ready and e.addresses]
        if ready and (ports or not service.spec.ports):
            return ready[0], ports[0] if ports else PALLET_PORT
    raise Unreachable("it has no ready endpoint")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
