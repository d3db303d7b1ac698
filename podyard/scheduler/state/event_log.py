"""The events that have been emitted since parked pods were last requeued."""

from podyard.scheduler.values.events import Event


class EventLog(dict[Event, None]):
    """A set that keeps its order, so that a transaction can take back what it has emitted."""

    def emit(self, event: Event) -> None:
        """Record the event, unless an equal one is waiting already."""
        self[event] = None

    def truncate(self, length: int) -> None:
        """Drop all but the first `length` events."""
        while len(self) > length:
            self.popitem()
