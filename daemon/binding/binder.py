"""Turning claims into Bindings, behind the API server's fence.

A claim ends only when the watch shows its pod gone, bound, or unbound at a later version than the
Binding names. No reply, error or timeout ends one, because a copy of the Binding may still be on
its way. To get a claim back we *reset* the pod, which moves it to such a version.

A pod that is backfilled on its annotation takes two flights. The first only writes its deadline.
The second leaves when the watch shows that, so no Binding ever names a version without it.
"""

import asyncio
import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from podyard.backoff import backoff
from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.binding.pre_bind_hooks import PreBindHooks
from podyard.daemon.binding.resets import Resetter
from podyard.daemon.binding.throttle import on_throttled_queue
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import JobFailed, Loss, Work, ref
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.lifetime import TIME_LIMIT
from podyard.model.meta import Pairs
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.filters.stuck_binds import stuck_binds, throttled
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.state.cluster import Allocation
from podyard.scheduler.values.reservation import Deadline
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.tasks import Tasks, until, wait_for_event
from podyard.workers.task import Task
from podyard.workers.tasks.bind import BIND, Binding, Failure

log = Log(__name__)

_BATCH = 64
_JOBS_PER_WORKER = 2  # one in hand and one waiting; pods gather into batches meanwhile
_BATCHES_PER_WORKER = 8  # the most that may be unconfirmed, so that decisions stay fresh
_SLOW_JOB = 0.5  # a job that takes longer no longer keeps the next one back
_THROTTLED_GAP = 0.25  # between the jobs for namespaces that are in trouble
_REVIEW_SECONDS = 0.25
_QUICK_RETRIES = 3  # a pod keeps its room through this many passing faults
_LONGEST_QUICK_WAIT = 2.0
_WATCH_PATIENCE = 10.0  # for the watch to show what a reply has told us

BINDS = Counter("podyard_binds", "Bindings sent, by how they ended.", ["result"])
DEADLINES = Counter("podyard_backfill_deadlines", "Annotations written as activeDeadlineSeconds.")
BIND_SECONDS = Histogram("podyard_bind_seconds", "From the decision until the pod is seen bound.")


@dataclass(slots=True, eq=False)
class InFlightBinding:
    """The Binding of one version of a pod."""

    pod: Pod
    node: str
    annotations: Pairs
    decided: float = field(default_factory=time.monotonic)
    retries: int = 0
    reset: asyncio.Task[None] | None = None  # once it is called back
    refusal: ApiError | None = None
    deadline: int | None = None  # what it writes in place of a Binding


class _NothingLeft(Exception):
    pass


class Binder(Component):
    def __init__(self, context: DaemonContext) -> None:
        self._context = context
        self._batch = max(1, min(_BATCH, int(context.settings.api.qps)))
        self._flights: dict[str, InFlightBinding] = {}
        self._outbox: list[InFlightBinding] = []
        self._throttled_outbox: list[InFlightBinding] = []
        self._fresh_jobs = 0
        self._throttle = context.throttle
        self._resetter = Resetter(context)
        self._backoff = PodBackoff(context, 30.0)
        self._hooks = PreBindHooks(
            context
        )  # before our own, its subscriptions bring the engine up to date
        self._askers: dict[str, asyncio.Future[str | None]] = {}
        self._tasks = Tasks()
        context.pods.subscribe(self._pod_changed, self._pod_ended)
        context.nodes.subscribe(self._node_changed, self._node_changed)
        context.pods.on_recovery(self._watch_recovered)
        context.arrivals.subscribe(self._pod_arrived)

    @property
    def room(self) -> int:
        """How many more claims it wants now."""
        workers = max(self._context.dispatcher.workers, 1)
        crowded = self._throttle.slots_used > (workers * _BATCHES_PER_WORKER - 1) * self._batch
        if crowded or self._fresh_jobs >= workers * _JOBS_PER_WORKER:
            return 0
        return max(self._batch - len(self._outbox), 0)

    def is_binding(self, uid: str) -> bool:
        """Return whether a Binding for the pod may be out, so that its claim must not be ended."""
        return uid in self._flights

    def take(self, allocation: Allocation) -> None:
        if (annotations := self.vet(allocation)) is not None:
            self.take_vetted(allocation, annotations)

    def vet(self, allocation: Allocation) -> Pairs | None:
        """The plug-ins' annotations for a claim with no Binding out. None if they have ended it."""
        answer = self._hooks.vet(allocation)
        if not isinstance(answer, Unschedulable):
            return answer
        self._answer(allocation.pod.uid, answer.message)
        return None

    def take_vetted(self, allocation: Allocation, annotations: Pairs) -> None:
        confined = self._throttle.confined.get(allocation.pod.namespace)
        if self._context.settings.dry_run:
            log.info("would bind", pod=allocation.pod.full_name, node=allocation.node)
        elif confined is not None and allocation.node not in confined:
            wait = throttled(allocation.pod.namespace)
            self._answer(allocation.pod.uid, wait.message)
            self._backoff.stand_aside(allocation.pod, wait)
        else:
            self._launch(
                InFlightBinding(
                    self._context.scheduler.pending[allocation.pod.uid],
                    allocation.node,
                    annotations,
                )
            )

    async def see_through(self, allocation: Allocation, seconds: float) -> str | None:
        """Take the claim, and say why its pod was not bound in time, unless it was."""
        uid = allocation.pod.uid
        answer = self._askers[uid] = asyncio.Future()
        try:
            self.take(allocation)
            async with asyncio.timeout(seconds):
                return await answer
        except TimeoutError:
            if flight := self._flights.get(uid):
                self._recall(flight, "unconfirmed")
            return f"the bind was not confirmed within {seconds:g} s, and is called back"
        finally:
            if self._askers.get(uid) is answer:
                del self._askers[uid]

    async def settle(self, cause: str) -> bool:
        """Give the binds in flight a second, and reset the rest. Whether none is left."""
        await until(lambda: not self._flights, 1.0)
        for flight in list(self._flights.values()):
            self._recall(flight, cause)
        unfenced = stuck_binds(self._context.scheduler.cluster).unfenced
        return await until(lambda: not (self._flights or unfenced), 1.5)

    async def until_keeping_up(self, seconds: float) -> None:
        """Wait at most so long for a moment with less than a batch of binds in flight."""
        await until(lambda: self._throttle.slots_used < self._batch, seconds)

    async def lead(self) -> None:
        context = self._context
        try:
            while True:
                busy = self._throttle.review(
                    bool(context.problems) or not context.dispatcher.workers
                )
                await wait_for_event(self._throttle.busy, _REVIEW_SECONDS if busy else None)
        finally:  # whoever leads next fences off what we have sent
            self._tasks.cancel()
            self._flights.clear()
            self._outbox.clear()
            self._throttle.clear()
            for uid in list(self._context.scheduler.cluster.allocations):
                self._context.scheduler.release(uid)
            self._hooks.let_all_back()

    def metrics(self) -> Iterable[Metric]:
        text = "Pods that hold room and are not yet seen bound."
        yield GaugeMetricFamily("podyard_binds_in_flight", text, len(self._flights))
        text = "Namespaces that get no more room for now, because their binds hang or are refused."
        count = len(stuck_binds(self._context.scheduler.cluster).throttled)
        yield GaugeMetricFamily("podyard_throttled_namespaces", text, count)
        text = "Pods for which room is held because their status cannot be written."
        yield GaugeMetricFamily("podyard_unresettable_pods", text, len(self._context.unresettable))

    # Sending

    def _launch(self, flight: InFlightBinding) -> None:
        """It leaves with all that are launched in this turn of the loop, if a worker is idle."""
        pod = flight.pod
        flight.deadline = _unwritten(self._context.scheduler.cluster.allocations[pod.uid], pod)
        self._flights[pod.uid] = flight
        self._throttle.begin(pod.namespace, pod.uid)
        self._post(flight)

    def _post(self, flight: InFlightBinding) -> None:
        if self._throttle.is_suspect(flight.pod.namespace):
            if not self._throttled_outbox:
                asyncio.get_running_loop().call_later(_THROTTLED_GAP, self._send_throttled)
            self._throttled_outbox.append(flight)
            return
        self._outbox.append(flight)
        if len(self._outbox) in (1, self._batch):
            asyncio.get_running_loop().call_soon(self._send_outbox)

    def _launch_again(self, old: InFlightBinding, pod: Pod) -> None:
        """Plug-ins are asked again only if there is news, since the pod's gang may be bound."""
        allocation = self._context.scheduler.cluster.allocations[pod.uid]
        same = self._hooks.look_alike(pod, old.pod)
        annotations = old.annotations if same else self.vet(allocation)
        if annotations is not None:
            self._launch(InFlightBinding(pod, old.node, annotations, old.decided, old.retries))

    def _send_throttled(self) -> None:
        if self._context.pods.problem:
            return
        flights, self._throttled_outbox = self._wanted(self._throttled_outbox), []
        for start in range(0, len(flights), self._batch):
            batch = flights[start : start + self._batch]
            self._tasks.start(self._send(on_throttled_queue(BIND), batch))

    def _watch_recovered(self) -> None:
        """Send what has waited, once the watch has had a moment to show what it missed."""
        if self._outbox or self._throttled_outbox:
            for send in (self._send_outbox, self._send_throttled):
                asyncio.get_running_loop().call_later(_THROTTLED_GAP, send)

    def _send_outbox(self) -> None:
        if self._context.pods.problem:
            return  # another pod may have come to a node unseen
        busy = self._fresh_jobs >= max(self._context.dispatcher.workers, 1)
        if busy and len(self._outbox) < self._batch:
            return  # a job costs as much as several binds, so let this one fill
        flights, self._outbox = self._wanted(self._outbox), []
        for start in range(0, len(flights), self._batch):
            self._fresh_jobs += 1
            job = self._tasks.start(self._send(BIND, flights[start : start + self._batch]))
            waited = self._tasks.start(asyncio.wait([job], timeout=_SLOW_JOB))
            waited.add_done_callback(self._job_aged)
        self._context.changed.set()

    def _job_aged(self, _: object) -> None:
        self._fresh_jobs -= 1
        self._send_outbox()
        self._context.changed.set()

    async def _send(
        self, task: Task[list[Binding], dict[str, Failure]], flights: list[InFlightBinding]
    ) -> None:
        def recheck(loss: Loss | None) -> Work[list[Binding]]:
            self._context.arrivals.announce()
            left = self._wanted(flights)
            if loss:
                message = f"Sending the bind again ({loss.kind}: {loss.cause})."
                for flight in left:
                    self._context.record_event(flight.pod, "Warning", "BindRecovered", message)
            if self._context.pods.problem:
                for flight in left:
                    self._post(flight)
                left = []
            if not left:
                raise _NothingLeft
            return _work(left)

        try:
            failures = await self._context.dispatcher.do(task, _work(flights), recheck)
        except _NothingLeft:
            return
        except JobFailed as error:
            failures = {flight.pod.uid: Failure(400, str(error), 0) for flight in flights}
        for flight in self._wanted(flights):
            if failure := failures.get(flight.pod.uid):
                self._failed(flight, failure.error)
            elif flight.deadline is None:
                self._answer(flight.pod.uid, None)
        if accepted := self._wanted(f for f in flights if f.pod.uid not in failures):
            self._later(_WATCH_PATIENCE, accepted, lambda f: self._recall(f, "unconfirmed"))

    def _failed(self, flight: InFlightBinding, error: ApiError) -> None:
        passing = error.transient and error.retry_after <= _LONGEST_QUICK_WAIT
        if not error.outdated:
            self._throttle.failed(flight.pod.namespace, flight.pod.uid, error)
        if error.outdated:  # the watch is about to show why, unless the status meant something else
            self._later(_LONGEST_QUICK_WAIT, [flight], lambda f: self._recall(f, "refused", error))
        elif passing and flight.retries < _QUICK_RETRIES:
            BINDS.labels("retried").inc()
            flight.retries += 1
            wait = max(error.retry_after, backoff(flight.retries, 0.1, _LONGEST_QUICK_WAIT))
            self._later(wait, [flight], self._launch)
        else:
            self._recall(flight, "refused", error)

    def _answer(self, uid: str, problem: str | None) -> None:
        if (answer := self._askers.pop(uid, None)) and not answer.done():
            answer.set_result(problem)

    def _wanted(self, flights: Iterable[InFlightBinding]) -> list[InFlightBinding]:
        return [f for f in flights if self._flights.get(f.pod.uid) is f and not f.reset]

    def _later(
        self, delay: float, flights: list[InFlightBinding], act: Callable[[InFlightBinding], None]
    ) -> None:
        def act_on_those_left() -> None:
            for flight in self._wanted(flights):
                act(flight)

        asyncio.get_running_loop().call_later(delay, act_on_those_left)

    # Getting room back

    def _recall(self, flight: InFlightBinding, cause: str, refusal: ApiError | None = None) -> None:
        if flight.reset:
            return
        pod, flight.refusal = flight.pod, refusal
        self._answer(pod.uid, f"the bind failed: {refusal or cause}")
        held = f"its room on node {flight.node} stays held"
        failed = functools.partial(self._throttle.failed, pod.namespace, pod.uid)
        flight.reset = self._tasks.start(self._resetter.insist(pod, cause, held, failed))

    def _forget(self, flight: InFlightBinding) -> None:
        del self._flights[flight.pod.uid]
        if flight.reset:
            flight.reset.cancel()

    # What the watch shows

    def _pod_changed(self, pod: Pod) -> None:
        if not pod.needs_node:
            self._pod_ended(pod)
            return
        flight = self._flights.get(pod.uid)
        if flight is None or pod.version <= flight.pod.version:
            return
        self._forget(flight)
        scheduler = self._context.scheduler
        limited = flight.deadline is not None and flight.deadline == pod.lifetime.deadline
        if limited:
            message = (
                f"Backfilling on {flight.node}, which is reserved: activeDeadlineSeconds is set to "
                f"{flight.deadline} from the annotation {TIME_LIMIT}."
            )
            self._context.record_event(pod, "Normal", "Backfilled", message)
        if flight.refusal:
            self._back_off(flight, flight.refusal)
        elif not flight.reset and self._context.may_act and self._context.still_allowed(pod.uid):
            (DEADLINES if limited else BINDS.labels("outdated")).inc()
            self._launch_again(flight, pod)
        else:
            BINDS.labels("recalled").inc()
            self._answer(pod.uid, "the pod or its node changed during the bind")
            scheduler.release(pod.uid)
        if pod.uid not in self._flights:
            self._throttle.end(pod.namespace, pod.uid, succeeded=False)

    def _pod_ended(self, pod: Pod) -> None:
        """It is bound or gone, and the engine has already moved or dropped its claim."""
        flight = self._flights.get(pod.uid)
        if flight is None:
            return
        self._forget(flight)
        self._throttle.end(pod.namespace, pod.uid, succeeded=pod.node == flight.node)
        if pod.node != flight.node:
            BINDS.labels("abandoned").inc()
            self._answer(pod.uid, "the pod was deleted, or bound elsewhere")
            return
        self._answer(pod.uid, None)
        BINDS.labels("bound").inc()
        BIND_SECONDS.observe(time.monotonic() - flight.decided)
        log.debug("bound", pod=pod.full_name, node=pod.node)
        if pod.scheduler == self._context.settings.scheduler_name:  # kube-scheduler writes its own
            message = f"Successfully assigned {pod.full_name} to {pod.node}"
            self._context.record_event(pod, "Normal", "Scheduled", message)

    def _node_changed(self, node: Node) -> None:
        self._judge_again(node.name, "node changed", f"Node {node.name} has changed or gone")

    def _pod_arrived(self, node: str) -> None:
        self._judge_again(node, "room taken", f"Another pod has taken its place on node {node}")

    def _judge_again(self, node: str, cause: str, why: str) -> None:
        here = self._context.scheduler.cluster.occupants.get(node, {}).keys() & self._flights.keys()
        for flight in [self._flights[uid] for uid in here]:
            if flight.reset or self._context.still_allowed(flight.pod.uid):
                continue
            for each in self._with_its_gang(flight):
                message = why if each is flight else "A member of its gang has lost its node"
                self._context.record_event(
                    each.pod, "Warning", "BindReset", f"{message}; the pod will be placed again."
                )
                self._recall(each, cause)

    def _with_its_gang(self, flight: InFlightBinding) -> list[InFlightBinding]:
        """Return the flights to call back with this one, so that no part of a gang starts alone."""
        gang = self._context.scheduler.gangs.of_pod.get(flight.pod.uid)
        if gang is None or gang.bound:
            return [flight]
        members = self._wanted(filter(None, map(self._flights.get, gang.waiting)))
        spare = isinstance(gang.terms, int) and len(members) > gang.terms
        return [flight] if spare else members

    def _back_off(self, flight: InFlightBinding, error: ApiError) -> None:
        if not error.transient:
            self._context.scheduler.cluster.index(Avoided).refused(flight.pod.uid, flight.node)
        BINDS.labels("refused").inc()
        log.warning("bind failed", pod=flight.pod.full_name, node=flight.node, error=error)
        wait = Unschedulable(SCHEDULER_ERROR, f"The bind failed: {error}")
        self._backoff.stand_aside(flight.pod, wait, error.retry_after)


def _unwritten(allocation: Allocation, pod: Pod) -> int | None:
    """The deadline that the claim calls for, unless this version of the pod has it."""
    has = pod.lifetime.deadline
    wanted = (thing.seconds for thing in allocation.grants if isinstance(thing, Deadline))
    return next((seconds for seconds in wanted if has is None or has > seconds), None)


def _work(flights: list[InFlightBinding]) -> Work[list[Binding]]:
    bindings = [Binding(Target.of(f.pod), f.node, f.deadline, f.annotations) for f in flights]
    return Work(bindings, [ref(flight.pod, flight.node) for flight in flights])
