"""Defines what all Kubernetes objects share."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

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
        return next((owner for owner in self.owner_references if owner.controller), None)


class Condition(Wire, frozen=True):
    """An entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def epoch_seconds(time: datetime) -> float:
    """Return the seconds since 1970, within bounds that allow any time limit to be added."""
    seconds = time.timestamp()
    return seconds if 0 <= seconds <= _LAST_SECOND else (0.0 if seconds < 0 else _LAST_SECOND)


def pairs(labels: Labels) -> Pairs:
    """Return a hashable form of a label map."""
    return tuple(sorted(labels.items()))
