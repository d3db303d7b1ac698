"""The answer of `podyard explain`, in the form that the API sends."""

from podyard.model.meta import Wire
from podyard.text import timestamp

_LAST_DATE = 253_402_300_799  # the end of the year 9999


class Ahead(Wire, frozen=True):
    """The pods that come before this one in the scheduling queue."""

    count: int = 0
    first: tuple[str, ...] = ()


class Advice(Wire, frozen=True):
    """A change that would let the pod start, and the node where it would then fit."""

    change: str
    node: str | None  # None if it is for the pod's whole gang


class Explanation(Wire, frozen=True):
    """Why a pod waits, or what has become of it."""

    namespace: str
    name: str
    waiting: bool
    reason: str
    message: str
    node: str | None = None
    facts: tuple[str, ...] = ()
    ahead: Ahead = Ahead()
    changes: tuple[Advice, ...] = ()
    estimated_start: str | None = None


def as_date(time: float) -> str:
    """Return an estimated start as RFC 3339 text, however far off it is."""
    return timestamp(min(time, _LAST_DATE))
