"""Reads and writes the Lease that names the leader. Every write is conditional on its version."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.kube.informer import Informer
from podyard.kube.versions import exactly
from podyard.model.decoding import decode
from podyard.model.kinds import Kind
from podyard.model.meta import Metadata, Wire

_GROUP = "coordination.k8s.io"


class LeaseSpec(Wire, frozen=True):
    """A Lease's spec."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: str | None = None


class Lease(Wire, frozen=True):
    """A Lease as the API spells it."""

    metadata: Metadata
    spec: LeaseSpec = LeaseSpec()

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def version(self) -> int:
        return self.metadata.version


def _decode(json: bytes | msgspec.Raw) -> Lease:
    return decode(json, Lease)


class LeaseClient:
    """A client for one Lease."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._name = api, name
        self._kind = Kind("Lease", f"namespaces/{namespace}/leases", _decode, f"{_GROUP}/v1")

    def informer(self) -> Informer[Lease]:
        """Return a new informer of this Lease alone."""
        return Informer(self._api, self._kind, {"fieldSelector": f"metadata.name={self._name}"})

    async def get(self, timeout: float) -> Lease:
        """Read the Lease, without waiting for the rate limit."""
        path = f"{self._kind.path}/{self._name}"
        return _decode(await self._api.call("GET", path, timeout=timeout, urgent=True))

    async def write(
        self,
        known: Lease | None,
        spec: Mapping[str, Any],
        annotations: Mapping[str, str | None],
        timeout: float,
    ) -> Lease:
        """Create the Lease, or change the version that we know. An annotation of None is removed.

        It is a PUT because the API server keeps a lane for those that renew a Lease, and a PATCH
        would queue behind our own binds.
        """
        old = known or Lease(Metadata(self._name))
        merged = {**old.metadata.annotations, **annotations}
        kept = {key: value for key, value in merged.items() if value is not None}
        metadata = {"name": self._name, "labels": old.metadata.labels, "annotations": kept}
        body = {"metadata": metadata, "spec": {**msgspec.to_builtins(old.spec), **spec}}
        method, path = "POST", self._kind.path
        if known:
            metadata |= exactly(known.uid, known.version)
            method, path = "PUT", f"{path}/{self._name}"
        return _decode(await self._api.call(method, path, body, timeout=timeout, urgent=True))


def needs(namespace: str, name: str) -> list[Permission]:
    """Return the permissions that leader election needs."""
    named = [
        Permission(v, "leases", _GROUP, namespace, name) for v in ("get", "list", "watch", "update")
    ]
    return [Permission("create", "leases", _GROUP, namespace), *named]


def micro_time() -> str:
    """Return the present time in the form of a Lease's times."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
