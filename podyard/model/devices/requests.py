"""Defines what a ResourceClaim asks for. All of it is hashable, so that answers can be cached."""

from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import field

from podyard.model.constraints import Toleration
from podyard.model.decoding import decode
from podyard.model.meta import Value, Wire
from podyard.model.quantity import MOST, Quantity, show_amount, to_milli

# Sorted pairs of a name and an amount in thousandths.
Capacities = tuple[tuple[str, int], ...]


class Strict(Wire, frozen=True, forbid_unknown_fields=True):
    """The base of the parts in which any field may limit an allocation, so none may be skipped."""


class _Cel(Strict, frozen=True):
    expression: str


class Selector(Strict, frozen=True):
    """An entry of `selectors`."""

    cel: _Cel


class DeviceToleration(Toleration, frozen=True, omit_defaults=True):
    """A toleration of a device's taints."""

    toleration_seconds: int | None = None


class Constraint(Strict, frozen=True):
    """An attribute in which a claim's devices must all agree, or must all differ."""

    requests: tuple[str, ...] = ()  # empty for all
    match_attribute: str = ""
    distinct_attribute: str = ""


class Criteria(Value, frozen=True, cache_hash=True):
    """Which devices a request may have, and what it takes of each."""

    device_class: str
    selectors: tuple[str, ...] = ()  # in CEL
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: Capacities = ()
    admin_access: bool = False


class Request(Value, frozen=True):
    """A request for devices, or one alternative of its `firstAvailable`."""

    name: str  # `request/alternative` for the latter
    criteria: Criteria
    count: int | None = 1  # None for all that match

    def is_among(self, names: tuple[str, ...]) -> bool:
        """Return whether a constraint or a configuration that lists these requests applies."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class ClaimSpec(Value, frozen=True, cache_hash=True):
    """The requests of a claim, each as its alternatives in order, and their constraints."""

    requests: tuple[tuple[Request, ...], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    unsupported: str = ""  # what is wrong with a field that could not be read

    @property
    def alternatives(self) -> list[Request]:
        """Return the alternatives of all the requests."""
        return [each for request in self.requests for each in request]


class _Capacity(Strict, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class _Exactly(Strict, frozen=True):
    device_class_name: str
    name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: _Capacity | None = None


class _Request(Strict, frozen=True):
    name: str
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()


class _Devices(Strict, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class _Spec(Strict, frozen=True):
    devices: _Devices = _Devices()


def capacities(quantities: dict[str, Quantity]) -> Capacities:
    """Return the quantities in thousandths. Raises ValueError."""
    return tuple(sorted((name, thousandths(each)) for name, each in quantities.items()))


def thousandths(quantity: Quantity) -> int:
    """Return a quantity in thousandths, within 64 bits and not below 0. Raises ValueError."""
    return max(0, min(to_milli(quantity), MOST))


def as_quantity(milli: int) -> str:
    """Return the shortest spelling of so many thousandths."""
    return f"{milli}m" if milli % 1000 else show_amount("memory", milli // 1000)


@lru_cache(maxsize=256)
def decode_spec(json: bytes) -> tuple[ClaimSpec, tuple[dict[str, Any], ...]]:
    """Return a claim's spec, and its configuration for drivers. Equal claims share both."""
    try:
        devices = decode(json, _Spec).devices
        requests = tuple(map(_alternatives, devices.requests))
    except (msgspec.ValidationError, ValueError) as error:
        return ClaimSpec(unsupported=str(error).replace("`$.", "`spec.")[:200]), ()
    return ClaimSpec(requests, devices.constraints), devices.config


def _alternatives(request: _Request) -> tuple[Request, ...]:
    if request.exactly:
        return (_request(request.name, request.exactly),)
    if not request.first_available:
        raise ValueError(f"request {request.name} has neither `exactly` nor `firstAvailable`")
    return tuple(_request(f"{request.name}/{each.name}", each) for each in request.first_available)


def _request(name: str, wire: _Exactly) -> Request:
    criteria = Criteria(
        wire.device_class_name,
        tuple(selector.cel.expression for selector in wire.selectors),
        wire.tolerations,
        capacities(wire.capacity.requests) if wire.capacity else (),
        wire.admin_access,
    )
    return Request(name, criteria, None if wire.allocation_mode == "All" else max(wire.count, 1))
