"""The events that only the scheduling queue's own policies emit."""

from podyard.scheduler.values.events import Event


class AnythingChanged(Event, frozen=True):
    """A change that could help any unit, such as to a node. It requeues every class."""


class GangTurnDue(Event, frozen=True):
    """This gang is to be tried again, whatever else it waits for."""

    key: str
