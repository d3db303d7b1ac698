"""Defines the parts of a container's status that we read."""

from datetime import datetime

from msgspec import field

from podyard.model.meta import Wire
from podyard.model.quantity import Quantity


class Resources(Wire, frozen=True):
    """The requests of a container or a pod."""

    requests: dict[str, Quantity] = field(default_factory=dict)


class Waiting(Wire, frozen=True):
    """The state of a container that has not started, or waits to restart."""

    reason: str = ""
    message: str = ""


class Running(Wire, frozen=True):
    """The state of a container that runs."""


class Terminated(Wire, frozen=True):
    """The state of a container that has exited."""

    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class State(Wire, frozen=True):
    """A container's state, in which at most one field is set."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Wire, frozen=True):
    """What the kubelet reports about one container."""

    name: str = ""
    state: State = State()
    last_state: State = State()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = field(default_factory=dict)
