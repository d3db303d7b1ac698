"""Defines a kind of task, and the context in which a worker runs it."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from podyard.broker.connection import Broker
from podyard.broker.worker_registry import Series
from podyard.kube.api import Api
from podyard.kube.lanes import Lanes
from podyard.settings.schema import Settings

P = TypeVar("P")
R = TypeVar("R")

# API Priority and Fairness keeps 49 seats for an idle kube-system account, and two workers fit.
_BINDS_AT_ONCE = 16
_REPORTS_AT_ONCE = 8  # few, to leave the API server to the binds


@dataclass
class WorkerContext:
    """Holds what the tasks of one worker process share."""

    settings: Settings
    api: Api
    broker: Broker
    counts: Counter[Series] = field(default_factory=Counter)  # sent with the next heartbeat
    bind_lanes: Lanes = field(default_factory=lambda: Lanes(_BINDS_AT_ONCE))
    volume_lanes: Lanes = field(default_factory=lambda: Lanes(_BINDS_AT_ONCE))
    report_lanes: Lanes = field(default_factory=lambda: Lanes(_REPORTS_AT_ONCE))

    def count(self, name: str, help_text: str, amount: int = 1, **labels: str) -> None:
        """Add to the counter `podyard_<name>_total`, which supervisors serve for all workers."""
        self.counts[Series(name, help_text, tuple(labels.items()))] += amount

    def count_api_calls(self) -> None:
        """Move the API client's counts of calls into `counts`."""
        for (method, status), calls in self.api.calls.items():
            text = "Calls by workers to the API server; code 0 means no answer."
            self.count("worker_api_calls", text, calls, method=method, code=str(status))
        self.api.calls.clear()


@dataclass(frozen=True)
class Task(Generic[P, R]):
    """Defines one kind of task.

    `run` must be safe to run twice, since the supervisor sends the task again if it raises.
    """

    name: str
    queue: str
    run: Callable[[WorkerContext, P], Awaitable[R]]
    payload: type[P]  # both travel as JSON
    result: type[R]
    deadline: float = 30.0  # seconds from when a worker takes it
    stopped_by_pause: bool = False  # its sender must then give up when it rechecks the work
