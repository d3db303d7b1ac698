"""The events that have been emitted since parked pods were last requeued."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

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

    @contextmanager
    def muted(self, kept: "EventLog | None" = None) -> Iterator[None]:
        """Have the events that are emitted meanwhile requeue nothing. Another log may keep them."""
        before = len(self)
        yield
        if kept is not None:
            kept.update(dict.fromkeys(islice(self, before, None)))
        self.truncate(before)
