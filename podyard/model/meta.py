"""What all Kubernetes objects share."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

Labels = Mapping[str, str]
Pairs = tuple[tuple[str, str], ...]

_LAST_SECOND = 2.0**34  # in the year 2514


class Wire(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """Part of an object as the API spells it. Fields that we do not declare are skipped."""


class Value(msgspec.Struct, frozen=True, gc=False):
    """A value of our own, derived from the wire form."""


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()

    @property
    def version(self) -> int:
        """The resourceVersion as a number. It orders the writes to one kind of object."""
        return int(self.resource_version or 0)

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def epoch_seconds(time: datetime) -> float:
    """Return the seconds since 1970, within bounds that leave room to add any time limit."""
    seconds = time.timestamp()
    return seconds if 0 <= seconds <= _LAST_SECOND else (0.0 if seconds < 0 else _LAST_SECOND)


def pairs(labels: Labels) -> Pairs:
    """A hashable form of a label map."""
    return tuple(sorted(labels.items()))
