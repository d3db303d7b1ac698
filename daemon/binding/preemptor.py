"""Acting on nominations. No job is sent unless its nomination still stands and we may act."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from prometheus_client import Counter

from podyard.backoff import backoff
from podyard.daemon.binding.pod_backoff import PodBackoff
from podyard.daemon.binding.pre_bind_hooks import STOPPED
from podyard.daemon.core import permissions
from podyard.daemon.core.context import Component, DaemonContext
from podyard.daemon.core.dispatch import JobFailed, Loss, Work, ref
from podyard.kube import eviction
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.state.cluster import Allocation
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.tasks import Tasks, to_tick
from podyard.workers.tasks.bind import Binding, Failure
from podyard.workers.tasks.preempt import PREEMPT, Outcome, Preemption

log = Log(__name__)

_JOBS_AT_ONCE = 8  # the rest wait here, where they can still be called off
_JOBS_PER_NAMESPACE = 2  # so that one whose calls hang leaves turns for the rest
_RETRY_SECONDS = 1.0
_WATCH_PATIENCE = 10.0
_NO_PERMISSION = "podyard may not delete pods; config/rbac-preemption.yaml grants that"

PREEMPTED = Counter("podyard_preempted_pods", "Pods deleted to make room for a higher priority.")


class _NotNow(Exception):
    pass


class Preemptor(Component):
    def __init__(self, context: DaemonContext) -> None:
        self._context, self._cluster = context, context.scheduler.cluster
        self._turns = asyncio.Semaphore(_JOBS_AT_ONCE)
        self._namespace_turns = WeakValueDictionary[str, asyncio.Semaphore]()
        self._tasks = Tasks()
        self._backoff = PodBackoff(context, longest=30.0)
        self._shown_nominated: set[str] = set()  # pending pods whose status names a node
        self._ask_again = asyncio.Event()  # whether we may delete pods
        self._wanted = not self._cluster.no_preemption
        if self._wanted:
            context.scheduler.allow_preemption(unless="the permission for it is not confirmed yet")
        context.pods.subscribe(self._pod_changed, self._pod_changed)

    def take(self, allocation: Allocation) -> None:
        if self._context.settings.dry_run:
            victims = ",".join(victim.full_name for victim in allocation.victims)
            log.info(
                "would preempt", pod=allocation.pod.full_name, node=allocation.node, victims=victims
            )
        else:
            self._tasks.start(self._preempt(allocation))

    async def run(self) -> None:
        if not self._wanted:
            log.info("preemption is off", why=self._cluster.no_preemption)
            return
        async for allowed in permissions.follow(self._context.api, eviction.NEED, self._ask_again):
            why = None if allowed else _NO_PERMISSION
            if why != self._cluster.no_preemption:
                self._context.scheduler.allow_preemption(unless=why)
                self._context.changed.set()
                if why:
                    log.warning("preemption is off", why=why)

    async def lead(self) -> None:
        try:
            while True:
                await asyncio.sleep(to_tick(_RETRY_SECONDS))
                if self._context.may_act and not self._context.settings.dry_run:
                    await asyncio.gather(*map(self._withdraw, list(self._shown_nominated)))
        finally:  # the binder releases every claim
            self._tasks.cancel()
            self._cluster.pending_eviction.clear()

    def _pod_changed(self, pod: Pod) -> None:
        ours = (
            pod.uid in self._context.scheduler.pending
            and pod.uid not in self._cluster.extender_pods
        )
        if pod.nominated_node and ours:
            self._shown_nominated.add(pod.uid)
        else:
            self._shown_nominated.discard(pod.uid)

    async def _preempt(self, allocation: Allocation) -> None:
        async with self._turns_of(allocation.pod), self._turns:
            outcome = await self._outcome(allocation)
        self._report(allocation, outcome)
        if outcome.error or outcome.outdated or outcome.unbindable:
            self._failed(allocation, outcome)
        elif missed := [
            victim.uid for victim in allocation.victims if victim.uid not in outcome.evicted
        ]:
            # A webhook may refuse a deletion with the status that says the victim has gone.
            await asyncio.sleep(_WATCH_PATIENCE)
            staying = tuple(pod.uid for pod in self._still_to_evict(missed))
            if staying:
                error = "a victim is still there after its deletion"
                self._failed(allocation, Outcome(outcome.evicted, error=error, undeletable=staying))

    def _turns_of(self, pod: Pod) -> asyncio.Semaphore:
        turns = asyncio.Semaphore(_JOBS_PER_NAMESPACE)
        return self._namespace_turns.setdefault(pod.namespace, turns)

    def _still_to_evict(self, uids: Iterable[str]) -> list[Pod]:
        places = (
            self._cluster.place_of(uid) for uid in uids if uid in self._cluster.pending_eviction
        )
        return [pod for pod, _ in filter(None, places) if not pod.terminating]

    def _report(self, allocation: Allocation, outcome: Outcome) -> None:
        for victim in allocation.victims:
            if victim.uid in outcome.evicted:
                PREEMPTED.inc()
                log.info(
                    "preempted",
                    pod=victim.full_name,
                    by=allocation.pod.full_name,
                    node=allocation.node,
                )
                # By UID: the victim's owner may have no right to names in other namespaces.
                node = victim.node or allocation.node
                message = f"Preempted by pod {allocation.pod.uid} on node {node}"
                self._context.record_event(victim, "Normal", "Preempted", message)

    def _failed(self, allocation: Allocation, outcome: Outcome) -> None:
        history = self._cluster.preemptions
        learned = any(uid not in history.rejections for uid in outcome.undeletable)
        for uid in outcome.undeletable:
            history.deletion_refused(uid, self._cluster.now)
        if outcome.error and self._stands(allocation):
            self._back_off(allocation.pod, outcome.error, learned)
        if outcome.unbindable and self._stands(allocation):
            self._call_off(
                allocation, self._refused_by_server(allocation, dict(outcome.unbindable))
            )
        self._context.scheduler.spare(v for v in allocation.victims if v.uid not in outcome.evicted)
        self._context.changed.set()

    async def _outcome(self, allocation: Allocation) -> Outcome:
        """It is `outdated` only if the nomination ended first."""

        def work(_: Loss | None = None) -> Work[Preemption]:
            if not (self._stands(allocation) and self._context.may_act):
                raise _NotNow
            pod = self._context.scheduler.pending[allocation.pod.uid]
            victims = tuple(map(Target.of, self._still_to_evict(v.uid for v in allocation.victims)))
            served = self._served_by(allocation) if victims else []
            bindings = tuple(Binding(Target.of(each.pod), each.node) for each in served)
            order = Preemption(Target.of(pod), allocation.node, victims, bindings)
            return Work(order, [ref(pod, allocation.node)])

        tries = 0
        while self._stands(allocation):
            if allocation.victims and (refusals := self._refused_by_plugins(allocation)):
                self._call_off(allocation, refusals)
                break
            try:
                outcome = await self._context.dispatcher.do(PREEMPT, work(), work)
                if not outcome.outdated:
                    return outcome
            except JobFailed as error:
                return Outcome(error=str(error))
            except _NotNow:
                pass
            tries += 1
            await asyncio.sleep(backoff(tries, 0.02, _RETRY_SECONDS))
        return Outcome(outdated=True)

    def _stands(self, allocation: Allocation) -> bool:
        return self._cluster.nomination(allocation.pod.uid) is allocation

    def _served_by(self, allocation: Allocation) -> list[Allocation]:
        """Return the nominations that the claim's victims make room for."""
        gang = self._context.scheduler.gangs.of_pod.get(allocation.pod.uid)
        if gang and allocation.pod.uid in gang.nomination_order:
            return list(filter(None, map(self._cluster.nomination, gang.nomination_order)))
        return [allocation]

    def _refused_by_plugins(self, allocation: Allocation) -> dict[str, Unschedulable]:
        pending, refusals = self._context.scheduler.pending, {}
        for each in self._served_by(allocation):
            answer = before_bind.ask(self._cluster, pending[each.pod.uid], each.node)
            if isinstance(answer, Unschedulable):
                refusals[each.pod.uid] = answer
                STOPPED.labels(answer.reason).inc()
                self._cluster.index(Avoided).refused(each.pod.uid, each.node)
        return refusals

    def _refused_by_server(
        self, allocation: Allocation, failures: dict[str, Failure]
    ) -> dict[str, Unschedulable]:
        refusals = {}
        for each in self._served_by(allocation):
            if failure := failures.get(each.pod.uid):
                pod, why = each.pod, failure.message
                log.warning("bind would fail", pod=pod.full_name, node=each.node, error=why)
                message = f"A trial of the bind failed, so nobody is evicted: {why}"
                refusals[pod.uid] = Unschedulable(SCHEDULER_ERROR, message)
                if not failure.error.transient:
                    self._cluster.index(Avoided).refused(pod.uid, each.node)
        return refusals

    def _call_off(self, allocation: Allocation, refusals: dict[str, Unschedulable]) -> None:
        """End the nominations, and set aside the pods whose binds would be refused."""
        for each in self._served_by(allocation):
            if wait := refusals.get(each.pod.uid):
                self._backoff.stand_aside(each.pod, wait)
            else:
                self._context.scheduler.release(each.pod.uid)

    def _back_off(self, pod: Pod, error: str, others_may_do: bool) -> None:
        log.warning("preemption failed", pod=pod.full_name, error=error)
        wait = Unschedulable(SCHEDULER_ERROR, f"The preemption failed: {error}")
        if others_may_do:
            self._context.stand_aside(pod, wait, _RETRY_SECONDS)
        else:
            self._backoff.stand_aside(pod, wait)
        self._ask_again.set()

    async def _withdraw(self, uid: str) -> None:
        """Other schedulers and autoscalers hold room for a pod while its status names a node."""
        scheduler = self._context.scheduler
        if uid not in scheduler.pending:
            return
        async with self._turns_of(scheduler.pending[uid]), self._turns:
            if uid not in self._cluster.allocations and scheduler.wait_of(uid):
                pod = scheduler.pending[uid]
                with suppress(JobFailed):
                    work = Work(Preemption(Target.of(pod), ""), [ref(pod)])
                    await self._context.dispatcher.do(PREEMPT, work)
