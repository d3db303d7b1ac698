"""Reconciles planned sets: it opens triggers, has sets planned, and keeps stored plans true.

Each set has an asyncio task of its own, so whatever it waits for holds up no other. A pod's planned
node comes from the plan that the API server holds, never from one that has only been proposed.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace
from prometheus_client import Counter

from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import TaskFailed, Work, ref
from podyard.kube.planning import Revision
from podyard.logs import Log
from podyard.model.planning import PLANS, TRIGGERS, SchedulePlan, Trigger
from podyard.model.pod import Pod
from podyard.scheduler.planned_sets import Item, PodSet, PodSets, join_time
from podyard.scheduler.values.round import Round
from podyard.scheduler.values.steps import Steps
from podyard.tasks import Tasks, until, wait_for_event
from podyard.text import counted
from podyard.workers.tasks.plan import ASK_PLANNERS, OPEN_TRIGGER, STORE_PLAN, PlannerRequest

log = Log(__name__)

T = TypeVar("T")

_GATHER_SECONDS = 0.1  # pods come and go in bursts
_POLL_SECONDS = 1.0  # for a set with pending pods, since no watch shows that one is parked
_WATCH_TIMEOUT = 5.0
_CONFLICTS = 3

ROUNDS = Counter("podyard_plan_rounds", "Times that a set was planned, by whom.", ["by"])


class PlannedSets(Component):
    """Feeds sets, triggers and plans to the scheduler, and reconciles each set that changes."""

    def __init__(self, context: DaemonContext, sets: PodSets) -> None:
        self._context, self._sets = context, sets
        self._reconcilers: dict[PodSet, _SetReconciler] = {}
        self._tasks: Tasks | None = None  # while we lead
        self._informers = context.watch_optional(TRIGGERS), context.watch_optional(PLANS)
        context.pods.subscribe(self._pod_changed, self._gone)
        for informer in self._informers:
            informer.subscribe(self._changed, self._gone)
            informer.on_recovery(self._check_kinds)

    async def lead(self) -> None:
        """Reconcile every set, and then each one that changes."""
        tasks = self._tasks = Tasks()
        self._check_kinds()
        self._enqueue(list(self._sets.all.values()))
        try:
            await asyncio.Future()
        finally:
            tasks.cancel()
            self._tasks = None
            self._reconcilers.clear()

    def _pod_changed(self, pod: Pod) -> None:
        if self._sets.concerns(pod):
            joined = join_time(pod, time.time(), watched=self._context.pods.synced.is_set())
            self._enqueue(self._sets.observe(pod, joined))

    def _changed(self, item: Trigger | SchedulePlan) -> None:
        self._enqueue(self._sets.observe(item, time.time()))

    def _gone(self, item: Item) -> None:
        self._enqueue(self._sets.forget(item))

    def _check_kinds(self) -> None:
        unread = next((m.missing for m in self._informers if m.missing), None)
        self._sets.obstruct(unread and f"{unread}; see config/crds/ and config/rbac-planners.yaml")

    def _enqueue(self, changed: list[PodSet]) -> None:
        if self._tasks is None:
            return
        for pod_set in changed:
            if pod_set not in self._reconcilers:
                self._reconcilers[pod_set] = _SetReconciler(self._context, pod_set, self._changed)
                self._tasks.start(self._reconcile(pod_set))
            self._reconcilers[pod_set].changed.set()

    async def _reconcile(self, pod_set: PodSet) -> None:
        """Reconcile the set until nothing is pending and its stored plan is true."""
        reconciler = self._reconcilers[pod_set]
        while True:
            await asyncio.sleep(_GATHER_SECONDS)
            reconciler.changed.clear()
            self._check_kinds()
            if pod_set.obstacle and pod_set.pending():
                for informer in self._informers:
                    informer.expect()
            try:
                next_step = await reconciler.step()
            except Exception:  # one strange set must not stop the rest
                log.exception("cannot tend a set", namespace=pod_set.namespace, set=pod_set.name)
                next_step = self._context.settings.planners.update_period
            if next_step is None and not reconciler.changed.is_set():
                del self._reconcilers[pod_set]
                return
            await wait_for_event(reconciler.changed, next_step or 0)


class _SetReconciler:
    def __init__(
        self,
        context: DaemonContext,
        pod_set: PodSet,
        pretend: Callable[[Trigger | SchedulePlan], None],
    ) -> None:
        """Prepare to reconcile a set. In a dry run, `pretend` gets what would have been written."""
        self.changed = asyncio.Event()
        self._context, self._set, self._pretend = context, pod_set, pretend
        self._period = context.settings.planners.update_period
        self._planned_at = self._failed_at = -float("inf")
        self._reported = ""

    async def step(self) -> float | None:
        """Do what is due. Return how long the next step can wait, or None if none is needed."""
        pod_set = self._set
        if not pod_set.ours:
            return None
        backed_off = time.monotonic() < self._failed_at + self._period
        if backed_off or pod_set.obstacle or not self._context.may_act:
            return _POLL_SECONDS
        if (opens_at := pod_set.opens_at) is not None and opens_at <= time.time():
            await self._open()
        if problem := await self._store_plan({}):
            await self._fail(pod_set.waiting(), problem)
        elif pod_set.open and (pods := self._due()):
            await self._plan(pods)
        if not pod_set.pending() and pod_set.wanted({}) == pod_set.entries:
            return None
        quiet = [] if (opens_at := pod_set.opens_at) is None else [opens_at - time.time()]
        return min(_POLL_SECONDS, self._period, *quiet)

    async def _open(self) -> None:
        trigger = self._set.trigger
        assert trigger is not None
        if self._context.settings.dry_run:
            self._pretend(replace(trigger, open=True))
        else:
            with suppress(TaskFailed):
                written = await self._context.dispatcher.do(OPEN_TRIGGER, Work(trigger))
                if written.error and not written.outdated:
                    self._failed_at = time.monotonic()
                    self._report(f"cannot open ScheduleTrigger {trigger.name}: {written.error}")
                else:
                    await until(lambda: self._set.trigger is not trigger, _WATCH_TIMEOUT)

    def _due(self) -> list[Pod]:
        """Return the pods to plan now, if any."""
        pods = self._set.waiting()
        stuck = any(self._context.scheduler.view.why_waiting(pod.uid) for pod in pods)
        overdue = stuck and time.monotonic() >= self._planned_at + self._period
        return pods if overdue or any(map(self._set.is_new, pods)) else []

    async def _plan(self, pods: list[Pod]) -> None:
        pod_set, planned = self._set, await self._round(pods)
        self._planned_at = time.monotonic()
        by = "engine" if planned.planner is None else "planner" if planned.planner else "nobody"
        ROUNDS.labels(by).inc()
        moved = [
            p for p in pods if planned.nodes.get(p.uid, "") not in ("", pod_set.planned_node(p))
        ]
        pod_set.propose(planned)
        if problem := await self._store_plan(planned.nodes):
            await self._fail(self._still_waiting(pods), problem)
            return
        if moved:
            who = f"Planner {planned.planner}" if planned.planner else "no-planners: podyard"
            message = f"{who} planned {counted(len(moved), 'pod')} of set {pod_set.name}."
            log.info("planned", plan=pod_set.plan_name, by=planned.planner or by, pods=len(moved))
            self._context.record_event(moved[0], "Normal", "Planned", message)
        pod_set.conclude(planned)

    async def _fail(self, pods: list[Pod], problem: str) -> None:
        self._set.conclude(await self._run(self._set.round_after_failure(pods, problem)))

    async def _round(self, pods: list[Pod]) -> Round:
        pod_set = self._set
        first, eligible = await self._run(pod_set.find_eligible(pods)) or (None, [])
        request = PlannerRequest(
            pod_set.namespace, pod_set.name, first.name if first else "", eligible
        )
        try:
            work = Work(request, [ref(pod) for pod in pods[:1]])
            answers = await self._context.dispatcher.do(ASK_PLANNERS, work)
            plans, problem = answers.plans, "; ".join(answers.failures[:3])
        except TaskFailed as error:
            plans, problem = {}, str(error)
        if first:
            self._report(problem)
        pods = self._still_waiting(pods)
        if plans:
            return await self._run(pod_set.round_by_planners(pods, plans))
        if problem:
            return await self._run(pod_set.round_after_failure(pods, problem))
        return await self._run(pod_set.round_by_scheduler(pods))

    async def _run(self, steps: Steps[T]) -> T:
        """Run a search a step at a time, so that the loop can renew the Lease in between."""
        while True:
            try:
                next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            await asyncio.sleep(0)

    def _still_waiting(self, pods: list[Pod]) -> list[Pod]:
        asked = {pod.uid for pod in pods}
        return [pod for pod in self._set.waiting() if pod.uid in asked]

    async def _store_plan(self, nodes: Mapping[str, str]) -> str | None:
        """Store the plan with these nodes, and return why that failed, if it did."""
        pod_set, problem = self._set, None
        for _ in range(_CONFLICTS):
            plan, void, entries = pod_set.plan, set(pod_set.void), pod_set.wanted(nodes)
            if entries != pod_set.entries:
                replaces = (plan.uid, plan.version) if plan else None
                namespace, name = pod_set.namespace, pod_set.plan_name
                problem, outdated = await self._write(
                    Revision(namespace, name, entries, replaces, pod_set.trigger)
                )
                if outdated:
                    continue
                if problem:
                    break
            if void:
                pod_set.trimmed(void)
            return None
        self._failed_at, problem = time.monotonic(), f"cannot store the plan: {problem}"
        self._report(problem)
        return problem

    async def _write(self, revision: Revision) -> tuple[str | None, bool]:
        """Write the plan.

        Return any error, and whether it was only a change that we had not seen.
        """
        before = self._set.plan
        if self._context.settings.dry_run:
            namespace, name = revision.namespace, revision.name
            uid, version = revision.replaces or (f"{namespace}/{name}", 0)
            self._pretend(SchedulePlan(uid, namespace, name, version, revision.entries))
            return None, False
        try:
            written = await self._context.dispatcher.do(STORE_PLAN, Work(revision))
        except TaskFailed as error:
            return str(error), False
        if written.outdated or not written.error:
            await until(lambda: self._set.plan is not before, _WATCH_TIMEOUT)
        return written.error, written.outdated

    def _report(self, problem: str) -> None:
        """Log the problem and record an event, once however long it lasts."""
        if problem and problem != self._reported:
            where = f"{self._set.namespace}/{self._set.plan_name}"
            log.warning("trouble with a planned set", plan=where, error=problem)
            for pod in self._set.pending()[:1]:
                self._context.record_event(pod, "Warning", "PlanningFailed", problem)
        self._reported = problem
