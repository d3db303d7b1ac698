"""Capacity that is kept for waiting units, what may prevent that, and when they should start."""

import math
from collections.abc import Set
from enum import Enum, auto

from podyard.model.meta import Value
from podyard.model.pod import Pod


class Reservation(Value, frozen=True):
    """A promise of capacity to a waiting unit. Unlike an allocation, it takes none yet."""

    key: str  # of the unit that holds it
    pods: frozenset[str]  # the UIDs of its pods
    precedence: tuple[bool, int]  # whether it is within a guarantee, and its priority
    amounts: dict[str, dict[str, int]]  # by node and resource
    kept_from: float  # other work must leave the amounts free from then on
    end: float | None  # by its own time limit
    awaits: frozenset[str] = frozenset()  # the UIDs of the pods with no limit that must end first
    # Pods that were nominated for its nodes beforehand. Their victims must not have gone in vain.
    nominees: frozenset[str] = frozenset()
    exclusive: Pod | None = None  # one of its pods that has host ports, anti-affinity or claims
    # What is kept free from now on, by node and resource, for the work that may pass it.
    leeway: dict[str, dict[str, int]] = {}  # noqa: RUF012 - msgspec copies an empty default

    @property
    def nodes(self) -> Set[str]:
        """Return the names of its nodes."""
        return self.amounts.keys()

    @property
    def start(self) -> float | None:
        """Return when its holder will start if no stronger work passes it, and time limits tell."""
        return None if self.awaits else self.kept_from

    @property
    def until(self) -> float:
        """Return when its capacity is free again, which may be infinity."""
        return math.inf if self.end is None else self.end


class ObstacleKind(Enum):
    """Why a unit that has waited long enough has no reservation."""

    NO_LIMIT = auto()  # the pods in its way state no limit, and have not been seen to end
    NEVER_ENDS = auto()  # they are services, or stuck terminating
    MAX_SHARE = auto()


class Obstacle(Value, frozen=True):
    """What prevents a reservation."""

    kind: ObstacleKind
    pods: tuple[str, ...] = ()  # the UIDs of some of the pods in the way


class Forecast(Value, frozen=True):
    """What would happen if every pod ran to its limit, and nothing new arrived."""

    starts: dict[str, float] = {}  # noqa: RUF012 - by UID; msgspec copies an empty default
    slots: tuple[Reservation, ...] = ()  # where and when the first units would run, in order
    reach: float | None = None  # when `slots` stops being complete, if it does
    moved: tuple[Reservation, ...] = ()  # what each pod that would be moved holds until then
