"""The last stage: sending Bindings, behind the API server's fence.

An allocation with a Binding out ends only when the watch shows its pod gone, bound, or unbound at a
later version than the Binding names. No reply, error or timeout ends one, because a copy of the
Binding may still be on its way. To get the allocation back we *reset* the pod, which moves it to
such a version. Until then the allocation is pinned, so the scheduler refuses to release it.

A pod that is to have a deadline takes two writes. The first only sets that.
The second leaves when the watch shows that, so no Binding ever names a version without it.
"""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.backoff import backoff
from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.dry_run_binds import api_failure
from podyard.daemon.binding.outbox import InFlightBinding, Outbox, still_wanted
from podyard.daemon.binding.pre_bind_hooks import run_hooks
from podyard.daemon.binding.resets import Resetter
from podyard.daemon.binding.throttle import on_throttled_queue
from podyard.daemon.core.dispatch import Loss, TaskFailed, Work, ref
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.lifetime import TIME_LIMIT
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import throttled
from podyard.tasks import until
from podyard.workers.tasks.bind import BIND, Binding

log = Log(__name__)

_QUICK_RETRIES = 3  # a pod keeps its allocation through this many passing faults
_LONGEST_QUICK_WAIT = 2.0
_WATCH_PATIENCE = 10.0  # for the watch to show what a reply has told us

BINDS = Counter("podyard_binds", "Bindings sent, by how they ended.", ["result"])
DEADLINES = Counter("podyard_backfill_deadlines", "Limits written as activeDeadlineSeconds.")
BIND_SECONDS = Histogram("podyard_bind_seconds", "From the decision until the pod is seen bound.")


class _NothingLeft(Exception):
    """No Binding of the batch is to be sent again."""


class Binder(Stage):
    """Sends each attempt's Binding, and follows it on the watch."""

    def __init__(self, cycle: BindingCycle) -> None:
        super().__init__(cycle)
        self._in_flight: dict[str, InFlightBinding] = {}  # by UID
        self._outbox = Outbox(cycle, self._send)
        self._throttle = cycle.throttle
        self._resetter = Resetter(self._context)
        self._context.pods.subscribe(self._pod_changed, self._pod_ended)
        self._context.nodes.subscribe(self._node_changed, self._node_changed)
        self._context.arrivals.subscribe(self._pod_arrived)

    @property
    def room(self) -> int:
        """Return how many more pods to decide now. The rest wait in the scheduling queue."""
        return min(self._throttle.room, self._outbox.room)

    def start(self, attempt: Attempt) -> None:
        """Send the Binding, unless a plug-in or the record of stuck binds forbids it."""
        if attempt.annotations is None and not run_hooks(self._cycle, attempt):
            return
        pod = self._view.pending[attempt.pod.uid]
        if self._throttle.forbids(pod.namespace, attempt.node):
            self._cycle.fail(attempt, Failure(throttled(pod.namespace)))
        else:
            self._launch(InFlightBinding(attempt, pod))

    def recall(self, attempt: Attempt, failure: Failure | None, cause: str) -> bool:
        """Begin to reset the pod if it has a Binding out, and return whether it has."""
        binding = self._in_flight.get(attempt.pod.uid)
        if binding and not binding.reset:
            pod, binding.failure = binding.pod, failure
            attempt.answer(f"the bind failed: {cause}")
            held = f"its room on node {attempt.node} stays held"
            failed = functools.partial(self._throttle.failed, pod.namespace, pod.uid)
            resetting = self._resetter.keep_resetting(pod, cause, held, failed)
            binding.reset = self._cycle.tasks.start(resetting)
        return binding is not None

    def step_down(self) -> None:
        """Forget the Bindings, which only a new term makes safe."""
        for binding in list(self._in_flight.values()):
            self._end(binding)
        self._outbox.clear()

    async def bind_now(self, allocation: Allocation, seconds: float) -> str | None:
        """Bind the pod, skipping the other stages. Return why it was not bound in time, if so."""
        reply = asyncio.Future[str | None]()
        attempt = Attempt(allocation, reply=reply)
        self._cycle.submit(attempt, self)
        try:
            async with asyncio.timeout(seconds):
                return await reply
        except TimeoutError:
            self._cycle.fail(attempt, cause="unconfirmed")
            return f"the bind was not confirmed within {seconds:g} s, and is called back"

    async def settle(self, cause: str) -> bool:
        """Give the binds in flight a second, and reset the rest. Return whether none is left."""
        await until(lambda: not self._in_flight, 1.0)
        for binding in list(self._in_flight.values()):
            self._cycle.fail(binding.attempt, cause=cause)
        fence = self._scheduler.takeover
        return await until(lambda: not (self._in_flight or fence.unfenced), 1.5)

    async def until_keeping_up(self, seconds: float) -> None:
        """Wait at most so long for a moment with less than a batch of binds in flight."""
        await until(lambda: self._throttle.slots_used < self._cycle.batch_size, seconds)

    def metrics(self) -> Iterable[Metric]:
        """Yield how many binds are in flight, and how much is stuck."""
        text = "Pods that hold room and are not yet seen bound."
        yield GaugeMetricFamily("podyard_binds_in_flight", text, len(self._in_flight))
        text = "Namespaces that get no more room for now, because their binds hang or are refused."
        yield GaugeMetricFamily("podyard_throttled_namespaces", text, len(self._throttle.throttled))
        text = "Pods for which room is held because their status cannot be written."
        yield GaugeMetricFamily("podyard_unresettable_pods", text, len(self._context.unresettable))

    # Sending

    def _launch(self, binding: InFlightBinding) -> None:
        pod = binding.pod
        binding.deadline = _unwritten_deadline(binding.attempt.allocation, pod)
        self._scheduler.pin(pod.uid)
        self._in_flight[pod.uid] = binding
        self._throttle.begin(pod.namespace, pod.uid)
        self._outbox.post(binding)

    def _launch_again(self, old: InFlightBinding, pod: Pod) -> None:
        """Bind a later version. Its gang may be bound, so hooks run only if they would see news."""
        same = self._view.before_bind_key(pod) == self._view.before_bind_key(old.pod)
        if same or run_hooks(self._cycle, old.attempt):
            self._launch(InFlightBinding(old.attempt, pod, old.decided, old.retries))

    async def _send(self, batch: list[InFlightBinding], suspect: bool) -> None:
        def recheck(loss: Loss | None) -> Work[list[Binding]]:
            self._context.arrivals.announce()
            left = still_wanted(batch)
            if loss:
                message = f"Sending the bind again ({loss.kind}: {loss.cause})."
                for binding in left:
                    self._context.record_event(binding.pod, "Warning", "BindRecovered", message)
            if self._context.pods.problem:
                for binding in left:
                    self._outbox.post(binding)
                left = []
            if not left:
                raise _NothingLeft
            return _work(left)

        task = on_throttled_queue(BIND) if suspect else BIND
        try:
            failures = await self._context.dispatcher.do(task, _work(batch), recheck)
            errors = {uid: failure.error for uid, failure in failures.items()}
        except _NothingLeft:
            return
        except TaskFailed as failed:
            errors = {binding.pod.uid: ApiError(400, str(failed)) for binding in batch}
        for binding in still_wanted(batch):
            if error := errors.get(binding.pod.uid):
                self._handle_error(binding, error)
            elif binding.deadline is None:
                binding.attempt.answer(None)
        if accepted := still_wanted(each for each in batch if each.pod.uid not in errors):
            _later(_WATCH_PATIENCE, accepted, self._unconfirmed)

    def _handle_error(self, binding: InFlightBinding, error: ApiError) -> None:
        if error.outdated:  # the watch is about to show why, unless the status meant something else
            _later(_LONGEST_QUICK_WAIT, [binding], lambda each: self._refused(each, error))
            return
        self._throttle.failed(binding.pod.namespace, binding.pod.uid, error)
        passing = error.transient and error.retry_after <= _LONGEST_QUICK_WAIT
        quick = passing and binding.retries < _QUICK_RETRIES
        if self._cycle.waits_out(binding.attempt, error) or quick:
            BINDS.labels("retried").inc()
            binding.retries += 1
            wait = max(error.retry_after, backoff(binding.retries, 0.1, _LONGEST_QUICK_WAIT))
            _later(wait, [binding], self._launch)
        else:
            self._refused(binding, error)

    def _refused(self, binding: InFlightBinding, error: ApiError) -> None:
        attempt = binding.attempt
        log.warning("bind failed", pod=attempt.pod.full_name, node=attempt.node, error=error)
        attempt.answer(f"the bind failed: {error}")
        self._cycle.fail(attempt, api_failure(attempt, error, "The bind failed"), "refused")

    def _unconfirmed(self, binding: InFlightBinding) -> None:
        self._cycle.fail(binding.attempt, cause="unconfirmed")

    # What the watch shows

    def _end(self, binding: InFlightBinding) -> None:
        del self._in_flight[binding.pod.uid]
        binding.ended = True
        if binding.reset:
            binding.reset.cancel()

    def _pod_changed(self, pod: Pod) -> None:
        if not pod.needs_node:
            self._pod_ended(pod)
            return
        binding = self._in_flight.get(pod.uid)
        if binding is None or pod.version <= binding.pod.version:
            return
        self._end(binding)
        with self._cycle.guarding([binding.attempt]):
            self._pod_moved_on(binding, pod)
        if pod.uid not in self._in_flight:
            self._throttle.end(pod.namespace, pod.uid, succeeded=False)

    def _pod_moved_on(self, binding: InFlightBinding, pod: Pod) -> None:
        """Bind or release a pod that is unbound at a later version than its Binding named."""
        attempt = binding.attempt
        limited = binding.deadline is not None and binding.deadline == pod.lifetime.deadline
        grant = attempt.allocation.deadline
        if limited and grant and grant.source:
            message = f"activeDeadlineSeconds is set to {binding.deadline} from {grant.source}."
            self._context.record_event(pod, "Normal", "TimeLimited", message)
        elif limited:
            message = (
                f"Backfilling on {attempt.node}, which is reserved: activeDeadlineSeconds is set "
                f"to {binding.deadline} from the annotation {TIME_LIMIT}."
            )
            self._context.record_event(pod, "Normal", "Backfilled", message)
        if not binding.reset and self._context.may_act and self._scheduler.still_allowed(pod.uid):
            (DEADLINES if limited else BINDS.labels("outdated")).inc()
            self._launch_again(binding, pod)
        else:
            BINDS.labels("refused" if binding.failure else "recalled").inc()
            attempt.answer("the pod or its node changed during the bind")
            self._cycle.fail(attempt, binding.failure)

    def _pod_ended(self, pod: Pod) -> None:
        """Account for a pod that is bound or gone. The scheduler has ended its allocation."""
        binding = self._in_flight.get(pod.uid)
        if binding is None:
            return
        attempt = binding.attempt
        self._end(binding)
        self._throttle.end(pod.namespace, pod.uid, succeeded=pod.node == attempt.node)
        if pod.node != attempt.node:
            BINDS.labels("abandoned").inc()
            attempt.answer("the pod was deleted, or bound elsewhere")
            return
        attempt.answer(None)
        BINDS.labels("bound").inc()
        BIND_SECONDS.observe(time.monotonic() - binding.decided)
        log.debug("bound", pod=pod.full_name, node=pod.node)
        if pod.scheduler == self._context.settings.scheduler_name:  # kube-scheduler writes its own
            message = f"Successfully assigned {pod.full_name} to {pod.node}"
            self._context.record_event(pod, "Normal", "Scheduled", message)

    # Nodes that no longer suit

    def _node_changed(self, node: Node) -> None:
        self._recheck_node(node.name, "node changed", f"Node {node.name} has changed or gone")

    def _pod_arrived(self, node: str) -> None:
        self._recheck_node(node, "room taken", f"Another pod has taken its place on node {node}")

    def _recheck_node(self, node: str, cause: str, why: str) -> None:
        for binding in [self._in_flight[attempt.pod.uid] for attempt in self.attempts_on(node)]:
            if binding.reset or self._scheduler.still_allowed(binding.pod.uid):
                continue
            for each in self._with_its_gang(binding):
                message = why if each is binding else "A member of its gang has lost its node"
                self._context.record_event(
                    each.pod, "Warning", "BindReset", f"{message}; the pod will be placed again."
                )
                self._cycle.fail(each.attempt, cause=cause)

    def _with_its_gang(self, binding: InFlightBinding) -> list[InFlightBinding]:
        """Return the Bindings to recall with this one, so that no part of a gang starts alone."""
        gang = self._view.gang_of.get(binding.pod.uid)
        if gang is None or gang.bound:
            return [binding]
        members = still_wanted(filter(None, map(self._in_flight.get, gang.waiting)))
        minimum = gang.placeable_minimum
        spare = isinstance(minimum, int) and len(members) > minimum
        spare = spare and not gang.missing(0, without=[binding.pod])  # nor does its role need it
        return [binding] if spare else members


def _later(
    delay: float, bindings: list[InFlightBinding], act: Callable[[InFlightBinding], None]
) -> None:
    """Act after the delay on those of the Bindings that are still wanted then."""

    def act_on_those_left() -> None:
        for binding in still_wanted(bindings):
            act(binding)

    asyncio.get_running_loop().call_later(delay, act_on_those_left)


def _unwritten_deadline(allocation: Allocation, pod: Pod) -> int | None:
    """Return the deadline that the allocation calls for, unless this version of the pod has it."""
    has, wanted = pod.lifetime.deadline, allocation.deadline
    return wanted.seconds if wanted and (has is None or has > wanted.seconds) else None


def _work(batch: list[InFlightBinding]) -> Work[list[Binding]]:
    bindings = [
        Binding(Target.of(b.pod), b.attempt.node, b.deadline, b.attempt.annotations or ())
        for b in batch
    ]
    return Work(bindings, [ref(each.pod, each.attempt.node) for each in batch])
