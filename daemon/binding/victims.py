"""The stage of a nomination: evicting its victims.

No task is sent unless its nomination stands and we may act. The attempt stays here until the
scheduler ends it, which it does with a new allocation once the victims have gone.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from podyard.backoff import backoff
from podyard.daemon.binding import victim_reports
from podyard.daemon.binding.cycle import Attempt, BindingCycle, Stage
from podyard.daemon.binding.dry_run_binds import dry_run_bindings, dry_run_failure
from podyard.daemon.binding.eviction_keeper import EvictionKeeper
from podyard.daemon.binding.grants import write_for
from podyard.daemon.binding.pre_bind_hooks import ask_hooks
from podyard.daemon.binding.preempt_queue import NotNow, PreemptQueue
from podyard.daemon.binding.requeues import IN_LINE, UnfinishedEvictions, requeues_for
from podyard.daemon.core import permissions
from podyard.daemon.core.dispatch import Loss, TaskFailed, Work, ref
from podyard.kube import eviction, storage
from podyard.kube.errors import ApiError
from podyard.kube.pods import Target
from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.model.requeue import RequeueRecord
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.steps import in_batches
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable
from podyard.scheduler.values.volumes import VolumeStage
from podyard.tasks import until, wait_for_event
from podyard.workers.tasks.bind import Binding
from podyard.workers.tasks.preempt import PREEMPT, PreemptionRequest, PreemptionResult

log = Log(__name__)

_STALLED_PER_NAMESPACE = 2  # nominations that keep their capacity while their dry runs hang
_DRY_RUN_VALID = 2.0  # after this long, the worker repeats the dry run before it evicts
_REVIEW_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_WATCH_PATIENCE = 10.0
_MOST_CONFLICTS = 60  # about a minute's tries to write a nomination on a pod that has changed
_LONG_STOP = 10.0  # after a pause or an outage of so many seconds, victims are chosen again
_FINISHING_PATIENCE = 60.0  # for errors to pass, once victims may have been marked
_NO_PERMISSION = "podyard may not delete pods; config/rbac-preemption.yaml grants that"
_STALLED = Unschedulable(
    SCHEDULER_ERROR, "Trials of binds in its namespace get no answer, so nobody is evicted yet."
)


class VictimsStage(Stage):
    """Writes each nomination on its pod, and evicts its victims."""

    def __init__(
        self,
        cycle: BindingCycle,
        keeper: EvictionKeeper,
        queue: PreemptQueue,
        unfinished: UnfinishedEvictions,
    ) -> None:
        super().__init__(cycle)
        self._keeper, self._queue, self._unfinished = keeper, queue, unfinished
        self._without_victims: dict[str, dict[str, Attempt]] = {}  # by namespace, and then by UID
        self._unwritten: dict[Attempt, asyncio.Event] = {}  # the nominations without victims
        self._in_dry_run: dict[str, list[Attempt]] = {}  # by namespace, the oldest first
        self._dry_run_begun = asyncio.Event()
        self._permission_in_doubt = asyncio.Event()
        # Two nominations may share a victim, which is still only one eviction. Both are by UID.
        self._records: dict[str, RequeueRecord] = {}
        self._reported: set[str] = set()
        self._long_stops = 0  # it rises all through one
        self._enabled = not self._view.no_preemption
        if self._enabled:
            self._scheduler.allow_preemption(unless="the permission for it is not confirmed yet")

    def applies(self, allocation: Allocation) -> bool:
        """Return whether the allocation is a nomination."""
        return allocation.kind is AllocationKind.NOMINATION

    def start(self, attempt: Attempt) -> None:
        """Begin the preemption, or gather a nomination that has no victims into a batch."""
        if attempt.allocation.victims:
            self._cycle.tasks.start(self._preempt(attempt))
            return
        namespace = attempt.pod.namespace
        if namespace not in self._without_victims:
            self._cycle.tasks.start(self._nominate_together(namespace))
        self._without_victims.setdefault(namespace, {})[attempt.pod.uid] = attempt
        self._unwritten[attempt] = asyncio.Event()

    def forget(self, attempt: Attempt) -> None:
        """Stop waiting for the attempt's nomination to be written."""
        self._no_longer_unwritten(attempt)

    def step_down(self) -> None:
        """Drop the nominations that have not been sent."""
        self._without_victims.clear()

    async def run(self) -> None:
        """Keep preemption off while podyard may not delete pods, or cannot judge the victims."""
        if not self._enabled:
            log.info("preemption is off", why=self._view.no_preemption)
            return
        api = self._context.api
        async for allowed in permissions.follow(api, eviction.NEED, self._permission_in_doubt):
            await self._context.until_synced()
            while allowed and (why := self._unread_pod_groups()):
                self._allow(unless=why)
                await asyncio.sleep(_RETRY_SECONDS)
            self._allow(unless=None if allowed else _NO_PERMISSION)

    def _unread_pod_groups(self) -> str | None:
        """Return a reason if running gangs may have a priority or a minimum that we do not know."""
        for dialect in self._view.dialects_in_use(waiting=False):
            informer = self._context.pod_groups.get(dialect)
            if informer and informer.is_behind and not informer.has_listed:
                return f"the PodGroups of running gangs cannot be read ({informer.problem})"
        return None

    def _allow(self, unless: str | None) -> None:
        if unless != self._view.no_preemption:
            self._scheduler.allow_preemption(unless)
            if unless:
                log.warning("preemption is off", why=unless)

    async def lead(self) -> None:
        """Note long stops, and call off most nominations of a namespace whose dry runs hang."""
        able_at = time.monotonic()
        while True:
            await wait_for_event(self._dry_run_begun, _REVIEW_SECONDS if self.attempts else None)
            able_at = time.monotonic() if self._context.may_act else able_at
            self._long_stops += time.monotonic() > able_at + _LONG_STOP
            for namespace, attempts in self._in_dry_run.items():
                if self._cycle.throttle.is_stalled(namespace):
                    standing = [attempt for attempt in attempts if attempt.stage]
                    for attempt in standing[_STALLED_PER_NAMESPACE:]:
                        self._call_off(attempt, {attempt.pod.uid: Failure(_STALLED)})
                        self._scheduler.spare(attempt.allocation.victims)

    async def _nominate_together(self, namespace: str) -> None:
        """Write the nominations that have no victims, such as all but one of a gang's."""
        attempts = self._without_victims.pop(namespace)

        def node_of(uid: str) -> str | None:
            return attempts[uid].node if attempts[uid].stage else None

        with self._cycle.guarding(attempts.values()):
            for batch in in_batches(list(attempts), self._cycle.batch_size):
                written = await self._queue.nominate(namespace, batch, node_of)
                for attempt in (attempts[uid] for uid in batch):
                    if attempt.pod.uid in written:
                        self._no_longer_unwritten(attempt)
                    elif attempt.stage:  # on its own it is retried, or told why
                        self._cycle.tasks.start(self._preempt(attempt))

    def _no_longer_unwritten(self, attempt: Attempt) -> None:
        if event := self._unwritten.pop(attempt, None):
            event.set()

    async def _until_nominated(self, attempt: Attempt, members: list[Attempt]) -> None:
        """Wait until the rest of the gang's nominations are written, and call it off if one ends.

        To other schedulers, room that a victim leaves is free unless a nomination names its node.
        """
        for member in members:
            if attempt.stage and (event := self._unwritten.get(member)):
                await event.wait()
        if attempt.stage and not all(member.stage for member in members):
            self._call_off(attempt, {})

    async def _until_claims_are_watched(self, attempt: Attempt, members: list[Attempt]) -> None:
        """Wait while the members' claims could not be written. A long failure ends the attempt."""
        if any(each.pod.devices and each.pod.devices.claims for each in members):
            await until(lambda: self._context.devices.current or not attempt.stage, math.inf)

    async def _preempt(self, attempt: Attempt) -> None:
        victims = attempt.allocation.victims
        evicted: set[str] = set()
        with self._cycle.guarding([attempt]):
            members, terms = self._served_by(attempt) if victims else [], self._terms()
            if self._are_moved(victims, attempt.pod):
                await self._keeper.save()  # so that the next leader keeps their places
            if victims and attempt.stage and self._hooks_approve(attempt):
                await self._dry_run(attempt)
            tried_at = time.monotonic()
            await self._until_nominated(attempt, members)
            await self._until_claims_are_watched(attempt, members)
            result = await self._evict(attempt, evicted, tried_at, terms)
            missed = [victim.uid for victim in victims if victim.uid not in evicted]
            if result.error:
                self._evictions_failed(attempt, result.error, result.undeletable, evicted)
            elif missed and not result.outdated:
                # A webhook may refuse a deletion with the status that says the victim has gone.
                await asyncio.sleep(_WATCH_PATIENCE)
                if staying := [pod.uid for pod in self._still_to_evict(missed)]:
                    error = "a victim is still there after its deletion"
                    self._evictions_failed(attempt, error, staying, evicted)
        self._no_longer_unwritten(attempt)
        if not attempt.stage:
            self._scheduler.spare(victim for victim in victims if victim.uid not in evicted)
            for uid in {victim.uid for victim in victims} - evicted:
                self._records.pop(uid, None)

    def _terms(self) -> object:
        """Return something that changes with a reload of the shares, and with a long stop."""
        return self._view.share_tree, self._long_stops

    async def _dry_run(self, attempt: Attempt) -> None:
        """Call the nomination off if the API server would refuse one of its binds."""
        namespace, size = attempt.pod.namespace, self._cycle.batch_size
        served = self._served_by(attempt)
        self._in_dry_run.setdefault(namespace, []).append(attempt)
        self._dry_run_begun.set()
        try:
            for start in range(0, len(served), size):
                if errors := await dry_run_bindings(self._cycle, served[start : start + size]):
                    self._dry_runs_failed(attempt, errors)
                    break
        finally:
            self._in_dry_run[namespace].remove(attempt)
            if not self._in_dry_run[namespace]:
                del self._in_dry_run[namespace]

    async def _evict(
        self, attempt: Attempt, evicted: set[str], tried_at: float, terms: object
    ) -> PreemptionResult:
        """Send the task until it has a result, which is `outdated` if the attempt ended first.

        `terms` are those under which the victims were chosen.
        """
        tries, conflicts, finish_by = 0, 0, 0.0
        while attempt.stage:
            async with self._queue.slots.one(attempt.pod.namespace):
                is_stale = attempt.allocation.victims and self._terms() != terms
                if attempt.stage and is_stale and not (evicted or finish_by):
                    self._call_off(attempt, {})  # its victims may be protected by now
                if not (attempt.stage and self._hooks_approve(attempt)):
                    break
                result = await self._send(attempt, tried_at)
            conflicts += result.outdated and self._context.may_act
            if conflicts == _MOST_CONFLICTS:
                result = PreemptionResult(error="every write of its nomination met a conflict")
            evicted.update(result.evicted)
            if result.evicted:  # its bind may fall to the next leader
                self._scheduler.evicted_for(attempt.pod)
            self._report(attempt, result.evicted)
            if result.half_done:  # to choose other victims now would cost those and these
                finish_by = finish_by or time.monotonic() + _FINISHING_PATIENCE
            if result.unbindable:
                self._dry_runs_failed(attempt, {uid: f.error for uid, f in result.unbindable})
            elif not (result.outdated or (result.passing and time.monotonic() < finish_by)):
                if finish_by and result.error and not evicted:
                    self._unfinished.call_off(each.uid for each in attempt.allocation.victims)
                return result
            if attempt.stage:
                tries += 1
                await asyncio.sleep(backoff(tries, 0.02, _RETRY_SECONDS))
        return PreemptionResult(outdated=True)

    async def _send(self, attempt: Attempt, tried_at: float) -> PreemptionResult:
        def work(_: Loss | None = None) -> Work[PreemptionRequest]:
            if not (attempt.stage and self._context.may_act):
                raise NotNow
            pod = self._view.pending[attempt.pod.uid]
            left = self._still_to_evict(victim.uid for victim in attempt.allocation.victims)
            stale = time.monotonic() - tried_at > _DRY_RUN_VALID
            served = self._served_by(attempt) if left else []
            again = served[: self._cycle.batch_size] if stale else []  # a large gang's are alike
            bindings = tuple(Binding(Target.of(each.pod), each.node) for each in again)
            writes = tuple(write for each in served for write in self._volume_writes(each))
            victims = tuple(map(Target.of, left))
            requeues, moving = self._requeues(pod, left), self._are_moved(left, pod)
            request = PreemptionRequest(
                Target.of(pod), attempt.node, victims, bindings, writes, requeues, moving
            )
            return Work(request, [ref(pod, attempt.node)])

        try:
            return await self._context.dispatcher.do(PREEMPT, work(), work)
        except TaskFailed as error:
            return PreemptionResult(error=str(error))
        except NotNow:
            return PreemptionResult(outdated=True)

    def _requeues(self, pod: Pod, victims: list[Pod]) -> tuple[eviction.Requeue, ...]:
        records = self._records = {
            each.uid: self._records[each.uid] for each in self._still_to_evict(self._records)
        }
        cause, outcome = partial(victim_reports.cause, pod, victims), IN_LINE
        if self._are_moved(victims, pod):
            cause = partial(victim_reports.cause_of_move, pod)
            outcome = "will start again on another node"
        requeues = requeues_for(self._view, victims, cause, outcome=outcome, earlier=records)
        records.update((uid, each.record) for each in requeues for uid in each.pods)
        return requeues

    def _are_moved(self, victims: Iterable[Pod], pod: Pod) -> bool:
        return any(self._view.move_of(victim, pod) for victim in victims)

    def _volume_writes(self, nomination: Attempt) -> Iterator[storage.Request]:
        for grant in nomination.allocation.volume_grants:
            progress = self._view.volume_progress(grant)
            if progress.stage is VolumeStage.UNASKED and progress.subject:
                yield write_for(grant, progress.subject)

    def _still_to_evict(self, uids: Iterable[str]) -> list[Pod]:
        places = (self._view.place_of(uid) for uid in uids if uid in self._view.pending_eviction)
        return [pod for pod, _ in filter(None, places) if not pod.terminating]

    def _served_by(self, attempt: Attempt) -> list[Attempt]:
        """Return the nominations that this one's victims make way for: its gang's, or itself."""
        gang = self._view.gang_of.get(attempt.pod.uid)
        if gang and attempt.pod.uid in gang.nomination_order:
            return list(filter(None, map(self.attempts.get, gang.nomination_order)))
        return [attempt]

    def _report(self, attempt: Attempt, evicted: tuple[str, ...]) -> None:
        for victim in attempt.allocation.victims:
            if victim.uid in evicted and victim.uid not in self._reported:
                self._reported.add(victim.uid)
                victim_reports.report(self._context, victim, attempt.pod, attempt.node)
        self._reported &= self._view.pending_eviction

    # Failures

    def _hooks_approve(self, attempt: Attempt) -> bool:
        """Call the nomination off if a plug-in would stop one of its binds."""
        failures = {}
        for each in self._served_by(attempt) if attempt.allocation.victims else ():
            if isinstance(answer := ask_hooks(self._cycle, each), Unschedulable):
                failures[each.pod.uid] = Failure(answer, avoid_node=each.node)
        if failures:
            self._call_off(attempt, failures)
        return not failures

    def _dry_runs_failed(self, attempt: Attempt, errors: Mapping[str, ApiError]) -> None:
        if attempt.stage:
            lead_in = "A trial of the bind failed, so nobody is evicted"
            refused = (each for each in self._served_by(attempt) if each.pod.uid in errors)
            failures = {e.pod.uid: dry_run_failure(e, errors[e.pod.uid], lead_in) for e in refused}
            self._call_off(attempt, failures)

    def _call_off(self, attempt: Attempt, failures: Mapping[str, Failure]) -> None:
        """End every nomination that the victims were for. The pods with a failure back off."""
        for each in self._served_by(attempt):
            self._cycle.fail(each, failures.get(each.pod.uid))

    def _evictions_failed(
        self, attempt: Attempt, error: str, undeletable: Iterable[str], evicted: set[str]
    ) -> None:
        other_victims_may_do = self._scheduler.deletions_refused(undeletable)
        if attempt.stage:
            log.warning("preemption failed", pod=attempt.pod.full_name, error=error)
            why = Unschedulable(SCHEDULER_ERROR, f"The preemption failed: {error}")
            failure = Failure(why, after_eviction=bool(evicted))
            if other_victims_may_do and not evicted:
                failure = Failure(why, longest=0, at_least=_RETRY_SECONDS)
            self._cycle.fail(attempt, failure)
            self._permission_in_doubt.set()
