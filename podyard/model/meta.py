"""Defines what all Kubernetes objects share."""

from collections.abc import Hashable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T", bound=Hashable)

Labels = Mapping[str, str]
Pairs = tuple[tuple[str, str], ...]

_LAST_SECOND = 2.0**34  # in the year 2514


class Wire(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The base of the parts of an object as the API spells them. Undeclared fields are skipped."""


class Value(msgspec.Struct, frozen=True, gc=False):
    """The base of our own immutable values, which are derived from the wire form."""


class Owner(Wire, frozen=True):
    """An owner reference."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire, frozen=True):
    """An object's metadata."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def version(self) -> int:
        """Return the resourceVersion as a number. It orders the writes to one kind of object."""
        return int(self.resource_version or 0)

    @property
    def controller(self) -> Owner | None:
        """Return the owner that is marked as the controller, if any."""
        for owner in self.owner_references:
            if owner.controller:
                return shared(owner)
        return None


class Condition(Wire, frozen=True):
    """An entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


@lru_cache(maxsize=512)  # pods that were made together then share their times
def epoch_seconds(time: datetime) -> float:
    """Return the seconds since 1970, within bounds that allow any time limit to be added."""
    seconds = time.timestamp()
    return seconds if 0 <= seconds <= _LAST_SECOND else (0.0 if seconds < 0 else _LAST_SECOND)


def shared(value: T) -> T:
    """Return the first of several equal values that came lately, so that the rest can be freed."""
    first: T = _first_of(value)
    return first


def shared_labels(labels: Labels) -> Labels:
    """Return equal labels that take less memory. A job's pods have most or all in common."""
    return _labels_of(*labels, *labels.values())


@lru_cache(maxsize=4096, typed=True)
def _first_of(value: Any) -> Any:
    return value


@lru_cache(maxsize=512)
def _labels_of(*keys_then_values: str) -> Labels:
    texts, count = list(map(_first_of, keys_then_values)), len(keys_then_values) // 2
    return dict(zip(texts[:count], texts[count:], strict=True))


def pairs(labels: Labels) -> Pairs:
    """Return a hashable form of a label map."""
    return tuple(sorted(labels.items()))
