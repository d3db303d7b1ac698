"""The way from a decision to a bound pod.

Each allocation is one `Attempt`, which passes through those stages that apply to it. A stage ends
its part with `advance` or `fail`. When the scheduler ends an allocation, the stage is told, so none
has to ask whether an allocation is still its own.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from podyard.daemon.binding.throttle import Throttle
from podyard.daemon.core.context import Component, DaemonContext
from podyard.kube.errors import ApiError
from podyard.model.meta import Pairs
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.failure import Failure
from podyard.tasks import Tasks, wait_for_event

_LARGEST_BATCH = 64
_REVIEW_SECONDS = 0.25
_PREEMPTORS_PATIENCE = 60.0  # for errors to pass, before a pod gives up what its victims freed


@dataclass(slots=True, eq=False)
class Attempt:
    """One allocation on its way to a bind. A later allocation for the pod is another attempt."""

    allocation: Allocation
    stage: "Stage | None" = None  # None once the allocation has ended
    annotations: Pairs | None = None  # for the Binding, once the plug-ins have approved it
    reply: asyncio.Future[str | None] | None = None  # for a caller that waits for the result
    failing_since: float | None = None  # the time of its first passing error

    @property
    def pod(self) -> Pod:
        """Return the pod as it was when it was allocated."""
        return self.allocation.pod

    @property
    def node(self) -> str:
        """Return the name of the node that the pod is allocated."""
        return self.allocation.node

    def answer(self, problem: str | None) -> None:
        """Tell a waiting caller why the pod is not bound, or None if it is. The first one holds."""
        if self.reply and not self.reply.done():
            self.reply.set_result(problem)


class Stage(Component):
    """One step on the way to a bind."""

    def __init__(self, cycle: "BindingCycle") -> None:
        self.attempts: dict[str, Attempt] = {}  # those in this stage, by UID; the cycle keeps it
        self._cycle, self._context = cycle, cycle.context
        self._scheduler, self._view = cycle.context.scheduler, cycle.context.scheduler.view

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the allocation must pass through this stage."""
        return True

    def start(self, attempt: Attempt) -> None:
        """Begin the stage's work. It may gather the attempts of one turn of the loop in a batch."""
        raise NotImplementedError

    def forget(self, attempt: Attempt) -> None:
        """Drop all records of an attempt that has left. It must give the scheduler no command."""

    def recall(self, attempt: Attempt, failure: Failure | None, cause: str) -> bool:
        """Return True if the attempt cannot end yet, and then fail it again once it can."""
        return False

    def step_down(self) -> None:
        """Drop what is left when the leader's term has ended."""

    def attempts_on(self, node: str) -> list[Attempt]:
        """Return this stage's attempts whose allocations are on the node."""
        uids = self._view.occupants(node).keys() & self.attempts.keys()
        return [self.attempts[uid] for uid in uids]


class BindingCycle(Component):
    """Owns the stage of every allocation, and the one path by which an allocation fails."""

    def __init__(self, context: DaemonContext) -> None:
        self.context = context
        self.stages: Sequence[Stage] = ()  # in order; the last applies to every allocation
        self.tasks = Tasks()  # the stages' calls, which end with the term
        self.batch_size = max(1, min(_LARGEST_BATCH, int(context.settings.api.qps)))
        self.throttle = Throttle(context, self.batch_size)
        self.attempts: dict[str, Attempt] = {}  # by UID
        self.on_ended: list[Callable[[Allocation], None]] = []  # whatever stage it was in
        self._preemptors: set[str] = set()  # the UIDs of pending pods that have been nominated
        context.scheduler.on_allocation_ended = self._allocation_ended
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    def submit(self, attempt: Attempt, stage: Stage | None = None) -> None:
        """Start a new attempt in the given stage, or else in the first that applies."""
        self.attempts[attempt.pod.uid] = attempt
        if attempt.allocation.kind is AllocationKind.NOMINATION:
            self._preemptors.add(attempt.pod.uid)
        self._enter(attempt, stage or _first_to_apply(self.stages, attempt))

    def advance(self, attempt: Attempt) -> None:
        """Move the attempt on to the next stage that applies, unless it has ended."""
        if stage := attempt.stage:
            self._leave(attempt)
            later = self.stages[self.stages.index(stage) + 1 :]
            self._enter(attempt, _first_to_apply(later, attempt))

    def fail(self, attempt: Attempt, failure: Failure | None = None, cause: str = "error") -> None:
        """Release the allocation, unless it has ended. With a failure, its pod also backs off.

        While a Binding may land, the pod is reset instead, for `cause`, and the allocation is
        released once the watch shows that.
        """
        if attempt.stage and not attempt.stage.recall(attempt, failure, cause):
            attempt.answer(failure.why.message if failure else "its allocation was released")
            self.context.scheduler.release(attempt.pod.uid, failure)

    def waits_out(self, attempt: Attempt, error: ApiError) -> bool:
        """Return whether to keep the allocation and try again, since pods were evicted for it."""
        if not (error.transient and attempt.pod.uid in self._preemptors):
            return False
        now = time.monotonic()
        attempt.failing_since = attempt.failing_since or now
        return now + error.retry_after < attempt.failing_since + _PREEMPTORS_PATIENCE

    @contextmanager
    def guarding(self, attempts: Iterable[Attempt]) -> Iterator[None]:
        """Fail these attempts, and harm no other, if podyard's own code raises an error."""
        try:
            yield
        except Exception as error:
            self._crashed(attempts, error)

    async def lead(self) -> None:
        """Watch for overdue calls, and give up every allocation when the term ends."""
        try:
            while True:
                busy = self.throttle.review()
                await wait_for_event(self.throttle.busy, _REVIEW_SECONDS if busy else None)
        finally:  # whoever leads next fences off what we have sent
            self.tasks.cancel()
            self.context.scheduler.step_down()
            for stage in self.stages:
                stage.step_down()
            self.throttle.clear()

    def _enter(self, attempt: Attempt, stage: Stage) -> None:
        attempt.stage, stage.attempts[attempt.pod.uid] = stage, attempt
        try:
            stage.start(attempt)
        except Exception as error:
            self._crashed([attempt], error)

    def _leave(self, attempt: Attempt) -> None:
        if stage := attempt.stage:
            attempt.stage = None
            del stage.attempts[attempt.pod.uid]
            stage.forget(attempt)

    def _crashed(self, attempts: Iterable[Attempt], error: Exception) -> None:
        for attempt in attempts:
            self.context.log_error(attempt.pod, error)
            self.fail(attempt, Failure.crash(error))

    def _pod_changed(self, pod: Pod) -> None:
        if self._preemptors and pod.uid not in self.context.scheduler.view.pending:
            self._preemptors.discard(pod.uid)

    def _allocation_ended(self, allocation: Allocation) -> None:
        if attempt := self.attempts.pop(allocation.pod.uid, None):
            self._leave(attempt)
        for call in self.on_ended:
            call(allocation)


def _first_to_apply(stages: Sequence[Stage], attempt: Attempt) -> Stage:
    return next(stage for stage in stages if stage.applies(attempt.allocation))
