"""Gathering Bindings into batches, and pacing those to what the workers can take.

There is no timer: a lone Binding leaves at once, and batches grow only while the workers are busy.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any

from podyard.daemon.binding.cycle import Attempt, BindingCycle
from podyard.model.pod import Pod
from podyard.scheduler.values.failure import Failure

_TASKS_PER_WORKER = 2  # one in hand and one waiting; pods gather into batches meanwhile
SLOW_TASK = 0.5  # a task that takes longer no longer keeps the next one back
_THROTTLED_GAP = 0.25  # between the tasks for namespaces that are in trouble


@dataclass(slots=True, eq=False)
class InFlightBinding:
    """The Binding of one version of a pod, which may land until the watch shows a later one."""

    attempt: Attempt
    pod: Pod
    decided: float = field(default_factory=time.monotonic)
    retries: int = 0
    deadline: int | None = None  # what it writes in place of a Binding
    reset: asyncio.Task[None] | None = None  # once it is recalled
    failure: Failure | None = None  # for which it was recalled
    ended: bool = False


def still_wanted(bindings: Iterable[InFlightBinding]) -> list[InFlightBinding]:
    """Return the Bindings that have neither ended nor been recalled."""
    return [binding for binding in bindings if not (binding.ended or binding.reset)]


class Outbox:
    """Holds Bindings until they can be sent. None leaves while the watch of pods is interrupted."""

    def __init__(
        self,
        cycle: BindingCycle,
        send: Callable[[list[InFlightBinding], bool], Coroutine[Any, Any, None]],
    ) -> None:
        """Make an outbox that gives `send` each batch, and whether it is of suspect namespaces."""
        self._cycle, self._context, self._send = cycle, cycle.context, send
        self._size = cycle.batch_size
        self._waiting: list[InFlightBinding] = []
        self._throttled: list[InFlightBinding] = []
        self._fresh_tasks = 0
        self._context.pods.on_recovery(self._watch_recovered)

    @property
    def room(self) -> int:
        """Return how many more make a whole batch, or 0 if the workers have enough to do."""
        backed_up = self._fresh_tasks >= self._workers * _TASKS_PER_WORKER
        return 0 if backed_up else max(self._size - len(self._waiting), 0)

    def post(self, binding: InFlightBinding) -> None:
        """Send the Binding with all those of this turn of the loop, if a worker is idle."""
        if self._cycle.throttle.is_suspect(binding.pod.namespace):
            if not self._throttled:
                asyncio.get_running_loop().call_later(_THROTTLED_GAP, self._flush_throttled)
            self._throttled.append(binding)
            return
        self._waiting.append(binding)
        if len(self._waiting) in (1, self._size):
            asyncio.get_running_loop().call_soon(self._flush)

    def clear(self) -> None:
        """Drop the Bindings that have not left."""
        self._waiting.clear()
        self._throttled.clear()

    @property
    def _workers(self) -> int:
        return max(self._context.dispatcher.workers, 1)

    def _flush(self) -> None:
        if self._context.pods.problem:
            return  # another pod may have come to a node unseen
        if self._fresh_tasks >= self._workers and len(self._waiting) < self._size:
            return  # a task costs as much as several binds, so let this one fill
        if not self.room:  # otherwise nothing waits for room, and a wake would only delay the task
            self._context.changed.set()
        for batch in self._take_batches(self._waiting):
            self._fresh_tasks += 1
            task = self._cycle.tasks.start(self._send(batch, False))
            waited = self._cycle.tasks.start(asyncio.wait([task], timeout=SLOW_TASK))
            waited.add_done_callback(self._task_aged)

    def _flush_throttled(self) -> None:
        if not self._context.pods.problem:
            for batch in self._take_batches(self._throttled):
                self._cycle.tasks.start(self._send(batch, True))

    def _take_batches(self, queue: list[InFlightBinding]) -> list[list[InFlightBinding]]:
        wanted = still_wanted(queue)
        queue.clear()
        return [wanted[start : start + self._size] for start in range(0, len(wanted), self._size)]

    def _task_aged(self, _: object) -> None:
        self._fresh_tasks -= 1
        self._flush()
        self._context.changed.set()

    def _watch_recovered(self) -> None:
        """Send what has waited, once the watch has had a moment to show what it missed."""
        if self._waiting or self._throttled:
            for flush in (self._flush, self._flush_throttled):
                asyncio.get_running_loop().call_later(_THROTTLED_GAP, flush)
