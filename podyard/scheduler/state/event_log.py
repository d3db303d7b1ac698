"""The events that have been emitted since parked pods were last requeued."""

from collections.abc import Hashable, Iterable
from typing import Any

from podyard.scheduler.values import events as ev
from podyard.scheduler.values.events import Event


class EventLog(dict[Event, None]):
    """A set that keeps its order, so that a transaction can take back what it has emitted."""

    def emit(self, event: Event) -> None:
        """Record the event, unless an equal one is waiting already."""
        self[event] = None
        # TRANSITION from here
        if isinstance(event, ev.KindChanged | ev.GrantsChanged):
            self[event.kind] = None  # type: ignore[index]
        elif isinstance(event, ev.NominationEnded):
            self["nomination"] = None  # type: ignore[index]
        elif isinstance(event, ev.ReservationChanged):
            from podyard.scheduler.values.reservation import Reservation

            self[Reservation] = None  # type: ignore[index]

    def add(self, old: Any) -> None:
        self.emit(old)
        name = getattr(old, "__name__", "")
        if name == "Reservation":
            self.emit(ev.ReservationChanged())
        if name == "Nominees":
            self.emit(ev.NomineeLeft())

    def __iand__(self, other: Iterable[Hashable]) -> "EventLog":
        for event in self.keys() - set(other):
            del self[event]
        return self

    # TRANSITION to here
    def truncate(self, length: int) -> None:
        """Drop all but the first `length` events."""
        while len(self) > length:
            self.popitem()
