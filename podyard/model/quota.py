"""Decodes what a ResourceQuota has left for new pods."""

from collections.abc import Mapping

import msgspec
from msgspec import field

from podyard.model.decoding import decode
from podyard.model.kinds import Kind
from podyard.model.meta import Metadata, Value, Wire
from podyard.model.quantity import Quantity, to_amount

LIMITS = "limits."  # before a resource's name


class ResourceQuota(Value, frozen=True):
    """A ResourceQuota. Its amounts are named as in a pod's requests, or begin with LIMITS."""

    uid: str
    namespace: str
    name: str
    version: int
    left: Mapping[str, int]
    used: Mapping[str, int]
    is_scoped: bool  # it applies only to some pods

    def allows(self, cost: Mapping[str, int]) -> bool:
        """Return whether so much more may be used."""
        return all(cost[name] <= left for name, left in self.left.items() if cost.get(name, 0) > 0)


class _Spec(Wire, frozen=True):
    hard: dict[str, Quantity] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: dict[str, object] | None = None


class _Status(Wire, frozen=True):
    used: dict[str, Quantity] = field(default_factory=dict)


class _Manifest(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def decode_quota(json: bytes | msgspec.Raw) -> ResourceQuota:
    """Decode a ResourceQuota from the API's JSON."""
    manifest = decode(json, _Manifest)
    metadata, spec = manifest.metadata, manifest.spec
    left, used = dict[str, int](), dict[str, int]()
    for key, hard in spec.hard.items():
        name = "pods" if key == "count/pods" else key.removeprefix("requests.")
        unit = name.removeprefix(LIMITS)
        used[name] = to_amount(unit, manifest.status.used.get(key, 0))
        amount = to_amount(unit, hard) - used[name]
        left[name] = min(amount, left.get(name, amount))
    is_scoped = bool(spec.scopes or spec.scope_selector)
    return ResourceQuota(
        metadata.uid, metadata.namespace, metadata.name, metadata.version, left, used, is_scoped
    )


RESOURCE_QUOTAS = Kind("ResourceQuota", "resourcequotas", decode_quota)
