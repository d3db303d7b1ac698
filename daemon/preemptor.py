"""Acting on nominations. No job is sent unless its nomination still stands and we may act."""

import asyncio
from contextlib import suppress

from prometheus_client import Counter

from podyard.backoff import backoff
from podyard.daemon import permissions
from podyard.daemon.dispatch import JobFailed, Loss, Work, ref
from podyard.daemon.hub import Component, Hub
from podyard.daemon.setbacks import Setbacks
from podyard.kube import eviction
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.placement.cluster import Claim
from podyard.placement.waits import SCHEDULER_ERROR, Wait
from podyard.tasks import Tasks, to_tick
from podyard.workers.preempt import PREEMPT, Outcome, Preemption

log = Log(__name__)

_JOBS_AT_ONCE = 8  # the rest wait here, where they can still be called off
_RETRY_SECONDS = 1.0
_NO_PERMISSION = "podyard may not delete pods; config/rbac-preemption.yaml grants that"

PREEMPTED = Counter("podyard_preempted_pods", "Pods deleted to make room for a higher priority.")


class _NotNow(Exception):
    pass


class Preemptor(Component):
    def __init__(self, hub: Hub) -> None:
        self._hub, self._cluster = hub, hub.engine.cluster
        self._turns = asyncio.Semaphore(_JOBS_AT_ONCE)
        self._tasks = Tasks()
        self._setbacks = Setbacks(hub, longest=30.0)
        self._shown_nominated: set[str] = set()  # pending pods whose status names a node
        self._ask_again = asyncio.Event()  # whether we may delete pods
        self._wanted = not self._cluster.no_preemption
        if self._wanted:
            hub.engine.allow_preemption(unless="the permission for it is not confirmed yet")
        hub.pods.subscribe(self._pod_changed, self._pod_changed)

    def take(self, claim: Claim) -> None:
        if self._hub.settings.dry_run:
            victims = ",".join(victim.full_name for victim in claim.victims)
            log.info("would preempt", pod=claim.pod.full_name, node=claim.node, victims=victims)
        else:
            self._tasks.start(self._preempt(claim))

    async def run(self) -> None:
        if not self._wanted:
            log.info("preemption is off", why=self._cluster.no_preemption)
            return
        async for allowed in permissions.follow(self._hub.api, eviction.NEED, self._ask_again):
            why = None if allowed else _NO_PERMISSION
            if why != self._cluster.no_preemption:
                self._hub.engine.allow_preemption(unless=why)
                self._hub.changed.set()
                if why:
                    log.warning("preemption is off", why=why)

    async def lead(self) -> None:
        try:
            while True:
                await asyncio.sleep(to_tick(_RETRY_SECONDS))
                if self._hub.may_act and not self._hub.settings.dry_run:
                    await asyncio.gather(*map(self._withdraw, list(self._shown_nominated)))
        finally:  # the binder releases every claim
            self._tasks.cancel()
            self._cluster.doomed.clear()

    def _pod_changed(self, pod: Pod) -> None:
        ours = pod.uid in self._hub.engine.pending and pod.uid not in self._cluster.guests
        if pod.nominated_node and ours:
            self._shown_nominated.add(pod.uid)
        else:
            self._shown_nominated.discard(pod.uid)

    async def _preempt(self, claim: Claim) -> None:
        hub = self._hub
        async with self._turns:
            outcome = await self._outcome(claim)
        for victim in claim.victims:
            if victim.uid in outcome.evicted:
                PREEMPTED.inc()
                log.info("preempted", pod=victim.full_name, by=claim.pod.full_name, node=claim.node)
                # By UID: the victim's owner may have no right to names in other namespaces.
                message = f"Preempted by pod {claim.pod.uid} on node {victim.node or claim.node}"
                hub.tell(victim, "Normal", "Preempted", message)
        if outcome.error and self._stands(claim):
            self._back_off(claim.pod, outcome.error)
        if outcome.error or outcome.outdated:
            hub.engine.spare(v for v in claim.victims if v.uid not in outcome.evicted)
        hub.changed.set()

    async def _outcome(self, claim: Claim) -> Outcome:
        """It is `outdated` only if the nomination ended first."""

        def work(_: Loss | None = None) -> Work[Preemption]:
            if not (self._stands(claim) and self._hub.may_act):
                raise _NotNow
            pod = self._hub.engine.pending[claim.pod.uid]
            doomed = (victim.uid for victim in claim.victims if victim.uid in self._cluster.doomed)
            places = filter(None, map(self._cluster.place_of, doomed))
            victims = tuple(Target.of(victim) for victim, _ in places if not victim.terminating)
            return Work(Preemption(Target.of(pod), claim.node, victims), [ref(pod, claim.node)])

        tries = 0
        while self._stands(claim):
            try:
                outcome = await self._hub.dispatcher.do(PREEMPT, work(), work)
                if not outcome.outdated:
                    return outcome
            except JobFailed as error:
                return Outcome(error=str(error))
            except _NotNow:
                pass
            tries += 1
            await asyncio.sleep(backoff(tries, 0.02, _RETRY_SECONDS))
        return Outcome(outdated=True)

    def _stands(self, claim: Claim) -> bool:
        return self._cluster.nomination(claim.pod.uid) is claim

    def _back_off(self, pod: Pod, error: str) -> None:
        log.warning("preemption failed", pod=pod.full_name, error=error)
        self._setbacks.stand_aside(pod, Wait(SCHEDULER_ERROR, f"The preemption failed: {error}"))
        self._ask_again.set()

    async def _withdraw(self, uid: str) -> None:
        """Other schedulers and autoscalers hold room for a pod while its status names a node."""
        engine = self._hub.engine
        async with self._turns:
            if uid not in self._cluster.claims and engine.wait_of(uid):
                pod = engine.pending[uid]
                with suppress(JobFailed):
                    work = Work(Preemption(Target.of(pod), ""), [ref(pod)])
                    await self._hub.dispatcher.do(PREEMPT, work)
