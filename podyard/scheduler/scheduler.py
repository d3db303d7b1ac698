"""The facade: all that a driver may tell the scheduler. It asks its questions of `view`.

The scheduler does no I/O and reads no clock. Its driver, the daemon or the simulator, does this:

    observe, forget     whenever an object changes
    tick                to pass the time, again no later than it says, and after `on_change`
    schedule_one        until it returns None, acting on each allocation
    release             for each allocation whose pod will not be seen bound or gone

To see how a decision is made, read `SchedulingCycle.schedule_one` in actions/cycle.py.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.actions import allocate, extender, preempt
from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.cycle import SchedulingCycle
from podyard.scheduler.actions.defragment import Defragment
from podyard.scheduler.actions.forecast import Copy, Forecaster
from podyard.scheduler.actions.reclaim import ReclaimRetries
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.planned_sets import PodSets
from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView
from podyard.scheduler.queries.extender import FILTERS as EXTENDER_FILTERS
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.gang_expiry import GangExpiry
from podyard.scheduler.queue.refresh import Refresh
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.queue.window_ends import WindowEnds
from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.state.cluster import Cluster, Entry
from podyard.scheduler.state.evictable import Evictable
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.volumes.provisioning import Provisioning
from podyard.scheduler.takeover import TakeoverFence
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision, VolumeGrant
from podyard.scheduler.values.avoidance import AvoidedFor
from podyard.scheduler.values.expired_gang import ExpiredGang
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.past_use import PastUseRecord
from podyard.scheduler.values.preemptor import Preemptor
from podyard.scheduler.values.volumes import Declined
from podyard.scheduler.view import SchedulerView
from podyard.settings.schema import Settings

_MOST_EVENTS = 50_000
_UPKEEP_SECONDS = 1.0
_DECLINED_SECONDS = 30.0  # how long after its last refusal a provisioner is offered a node again


class Scheduler:
    """Follows the cluster, keeps the pending pods in order, and allocates nodes to them."""

    def __init__(self, settings: Settings, stopwatch: Callable[[], float] | None = None) -> None:
        """Make a scheduler that knows of no objects yet.

        A driver that runs in real time passes a `stopwatch` of CPU seconds, by which the
        background work is kept to a small part of the time. Without one, work costs no time.
        """
        # The driver's callbacks. Only `on_gang_expired` may give the scheduler commands.
        self.on_change: Callable[[], None] = lambda: None  # there may be something to decide
        self.on_allocation_ended: Callable[[Allocation], None] = lambda allocation: None
        self.on_gang_expired: Callable[[ExpiredGang], None] = lambda gang: None
        # With this set, an error costs only the pods that caused it. Without it, it is raised.
        self.on_error: Callable[[Pod | None, Exception], None] | None = None

        self._cluster = Cluster(settings)
        self._backlog = Backlog(self._cluster)
        self._backfill = Backfill(self._backlog, stopwatch)
        self._cycle = SchedulingCycle(self._backlog, self._backfill)
        self._defragment = Defragment(self._backlog, self._cycle.nominate, stopwatch)
        self._kept_places = self._defragment.places
        self._forecaster = Forecaster(self._backlog, self._backfill, self._new_copy, stopwatch)
        self._gang_expiry = GangExpiry(self._backlog.gangs, settings)
        self._refresh = Refresh(self._backlog)
        self._window_ends = WindowEnds(self._backlog)
        self._reclaim = ReclaimRetries(self._backlog, in_real_time=stopwatch is not None)
        self._past_use = self._cluster.index(PastUse)
        if stopwatch:  # on first use in a full cluster, building these would hold up the loop
            self._cluster.index(Evictable)
            self._cluster.index(EmptyClusterView)
        self._stopwatch = stopwatch
        self._may_bind = True
        self._upkeep_at = 0.0
        self._pinned: dict[str, int] = {}  # by UID: the version that a Binding names
        self._cluster.subscribe(self._entry_changed)
        self.sets = PodSets(self._backlog, lambda: self.on_change())
        self.provisioning = self._cluster.index(Provisioning)  # for a driver with no controllers
        self.takeover = TakeoverFence(self._backlog)
        self.view = SchedulerView(self._backlog, self._forecaster)

    def _new_copy(self) -> Copy:
        copy = Scheduler(self._cluster.settings)
        return Copy(copy._backlog, copy._backfill, copy._defragment, copy.tick, copy.schedule_one)

    # The cluster's objects

    def observe(self, item: Node | Pod | Stored) -> None:
        """Take in the latest state of an object."""
        if isinstance(item, Pod):
            if self._kept_places.open:
                self._kept_places.notice(item)
            self._backlog.set_pod(item)
        elif not isinstance(item, Node):
            self._cluster.store.put(item)
            self._backlog.follow_jobs()
        elif self._cluster.set_node(item):
            self._backlog.requeue_for_node(item.name)
        self._changed()

    def forget(self, item: Node | Pod | Stored) -> None:
        """Forget an object that has been deleted."""
        if isinstance(item, Pod):
            self._backlog.remove_pod(item.uid)
        elif isinstance(item, Node):
            self._cluster.remove_node(item.name)
            self._cluster.index(Avoided).forget_node(item.name)
            self._backlog.requeue_for_node(item.name)
        else:
            self._cluster.store.remove(item)
        self._changed()

    def expect_jobs(self, expected: bool) -> None:
        """Say whether Jobs are watched. If so, a pod that is seen before its Job waits for it."""
        self._backlog.owners.jobs_watched = expected
        for key in () if expected else list(self._backlog.owners.unseen):
            self.stop_waiting_for_job(key)

    def stop_waiting_for_job(self, key: str) -> None:
        """Let the pods of one of `view.unseen_jobs` go on, since that Job does not exist."""
        self._backlog.owners.stop_waiting_for(key)
        self.on_change()

    def _changed(self) -> None:
        if len(self._cluster.events) > _MOST_EVENTS:  # a standby makes no decision to use them up
            self._cluster.events.clear()
            self._backlog.requeue_all()
        self.on_change()

    # Settings, and what an earlier leader knew

    def reload(self, settings: Settings) -> None:
        """Take over those of the settings that can be reloaded. No pod is evicted for it."""
        self._backlog.sharing.reload(self._cluster.settings.reloaded(settings))
        self.requeue_all()

    def restore_past_use(self, record: PastUseRecord, now: float) -> None:
        """Go on from the past use that `view.past_use` gave, here or in another scheduler."""
        self._past_use.restore(record, now)

    def restore_moves(self, moves: Sequence[Move], now: float) -> None:
        """Go on with the moves that `view.moves` gave. The cluster's objects must be known."""
        self.set_time(now)
        self._defragment.restore(moves)
        self.on_change()

    def restore_preemptors(self, records: Iterable[Preemptor]) -> None:
        """Go on with the bars on eviction that `view.preemptors` gave."""
        self._cycle.preempt.restore(records)
        self.on_change()

    def restore_departed(self, nodes: Iterable[Node]) -> None:
        """Remember those of these nodes that the cluster lacks, as if they had just gone."""
        for node in nodes:
            if node.name not in self._cluster.nodes:
                self._cluster.set_node(node)
                self._cluster.remove_node(node.name)

    # Time

    def set_time(self, now: float) -> None:
        """Set the time, in seconds since 1970, without firing any timer."""
        self._cluster.now = now
        self._past_use.advance(now)

    def tick(self, now: float, monotonic: float | None = None) -> float | None:
        """Set the time, do what is due, and return when the next thing is, if anything is.

        Delays are measured on `monotonic` if it is given, so that a step of the clock moves none.
        """
        self.set_time(now)
        clock = now if monotonic is None else monotonic
        timed = [self._backlog.timers.tick, self._window_ends.tick, self._tick_upkeep]
        if self._may_bind:
            timed += [self._tick_gangs, self._reclaim.tick, self._backfill.tick]
            timed += [self._kept_places.tick, self._defragment.tick]
            timed += [self._refresh.tick, self._forecaster.tick] if self._stopwatch else []
        else:
            self._gang_expiry.stop()
            self._kept_places.prolong()
        due, was_idle = NEVER, self._backlog.is_idle()
        for tick in timed:
            try:
                due = min(due, tick(clock))
            except Exception as error:  # pods can be placed without any one of these
                self._report(None, error)
        if was_idle and not self._backlog.is_idle():
            return now  # what was due has left something to decide
        return None if due == NEVER else due + (now - clock)

    def _tick_upkeep(self, now: float) -> float:
        if now >= self._upkeep_at:
            self._upkeep_at = now + _UPKEEP_SECONDS
            self._cycle.preempt.tick()
            self._backlog.requeue_deferred()
        # A simulation ends when nothing is due, so it is called back only for a reason.
        return self._upkeep_at if self._stopwatch or self._backlog.deferred else NEVER

    def _tick_gangs(self, now: float) -> float:
        self.update_queue()
        expired, due = self._gang_expiry.tick(now)
        for gang in expired:
            self.on_gang_expired(gang)
        return due

    def expire_gangs(self) -> None:
        """End the recovery priority of every degraded gang, as if its time were up."""
        for gang in self._backlog.gangs.degraded.values():
            self._backlog.gangs.expire(gang)
        self.on_change()

    # Deciding

    def schedule_one(self, most: int = 1) -> Decision | None:
        """Try the next pod or gang and return its allocations, or None if nothing is to try.

        A run of up to `most` lone pods may be placed at once. That is quicker, and changes
        neither their order nor their nodes.
        """
        if not self._backlog.follow_jobs():
            return []
        defragment = self._defragment
        if defragment.has_promises and (decision := self._guarded(defragment.keep_promises)):
            return decision
        stopwatch = self._stopwatch
        began = stopwatch() if stopwatch else 0.0
        try:
            decision = self._cycle.schedule_one(most)
        except Exception:
            if self.on_error is None:
                raise
            decision = self._schedule_after_error()
        if stopwatch and decision == []:
            self._refresh.spent += stopwatch() - began
        return self._guarded(defragment.step) if decision is None else decision

    def _guarded(self, step: Callable[[], Decision | None]) -> Decision | None:
        """Take a step without which pods can still be placed."""
        try:
            return step()
        except Exception as error:
            self._report(None, error)
            return None

    def _schedule_after_error(self) -> Decision | None:
        """Try once more, and if that fails too, back off the pods that are to blame."""
        # A parked unit may have raised as it was tested against events or freed capacity.
        if self._cluster.events or self._backlog.offers.nodes:
            self._backlog.requeue_all()
        try:
            return self._cycle.schedule_one()
        except Exception as error:
            culprits = [p for p in self._backlog.next_pods() if not self._is_pinned(p.uid)]
            if not culprits:
                raise
            for pod in culprits:
                self._report(pod, error)
                self._backlog.release(pod.uid, Failure.crash(error))
            return []

    def _report(self, pod: Pod | None, error: Exception) -> None:
        if self.on_error is None:
            raise error
        self.on_error(pod, error)

    def requeue_all(self) -> None:
        """Have every parked unit tried again, which also brings its reasons up to date."""
        self._backlog.requeue_all()
        self.on_change()

    def update_queue(self) -> None:
        """Bring the gangs' units up to date now, and not only before the next decision."""
        self._backlog.follow_jobs()
        if self._backlog.gangs.stale:
            self._backlog.gangs.update()

    def take_news(self) -> set[str]:
        """Return the UIDs of the pods that wait for other causes than at the last call."""
        return self._backlog.take_news()

    # From an allocation to its bind

    def still_allowed(self, uid: str) -> bool:
        """Return whether the pod, as it is now, could be given the node that it is allocated."""
        filters = EXTENDER_FILTERS if uid in self._cluster.extender_pods else FILTERS
        try:
            return allocate.still_allowed(self._cluster, self._backlog.pending[uid], filters)
        except Exception as error:
            self._report(self._backlog.pending.get(uid), error)
            return False

    def volumes_bound(self, uid: str) -> Allocation:
        """Record that the pod's volumes are bound, and return its allocation as it now is."""
        old, pod = self._cluster.allocations[uid], self._backlog.pending[uid]
        if old.device_grants:  # they are among its requests
            pod = replace(pod, shape=old.pod.shape)
        return self._cluster.put(
            replace(old, pod=pod, kind=AllocationKind.BIND, volumes_bound=True)
        )

    def make_revocable(self, uid: str) -> Allocation:
        """Let a preemptor take the allocation without an eviction until it is pinned. Return it."""
        return self._cluster.set_awaits_gang(uid, True)

    def pin(self, uid: str) -> None:
        """Forbid ending the pod's allocation while a Binding for its present version may land."""
        if self._cluster.allocations[uid].awaits_gang:
            self._cluster.set_awaits_gang(uid, False)
        self._pinned[uid] = self._backlog.pending[uid].version

    def _is_pinned(self, uid: str) -> bool:
        return uid in self._pinned and self._backlog.pending[uid].version <= self._pinned[uid]

    def release(self, uid: str, failure: Failure | None = None) -> None:
        """End an allocation. Its pod is queued again: at once, or after a failure's backoff."""
        if self._is_pinned(uid):
            raise RuntimeError(f"pod {uid} cannot be released while its Binding may land")
        if uid in self._backlog.pending:
            if failure and failure.avoid_node:
                self.avoid_node(uid, failure.avoid_node)
            self._backlog.release(uid, failure)
        elif uid in self._cluster.allocations:
            self._backlog.free(uid)
        self.on_change()

    def _entry_changed(self, uid: str, before: Entry) -> None:
        if not isinstance(before, Allocation):
            return
        after = self._cluster.allocations.get(uid)
        # An allocation that only moves on to its next stage has not ended.
        if not (after and after.kind is before.kind is AllocationKind.BIND):
            self._pinned.pop(uid, None)
            self.on_allocation_ended(before)

    def avoid_node(self, uid: str, node: str) -> None:
        """Have the pod try this node last for a while."""
        self._cluster.index(Avoided).refused(uid, node)

    def note_pod_end(self, pod: Pod) -> AvoidedFor | None:
        """Count a pod's end for its node. Return for whom the node is now tried last, if any."""
        return self._cluster.index(Avoided).ended(pod)

    def decline_volume_node(self, grant: VolumeGrant, version: int) -> None:
        """Keep a claim off the node that its provisioner declined, which would be chosen again."""
        store = self._cluster.store
        before = store.get(Declined, grant.claim, grant.namespace)
        nodes = frozenset([grant.node, *(before.nodes if before else ())])
        declined = Declined(grant.namespace, grant.claim, version, nodes)

        def expire() -> None:
            if store.get(Declined, grant.claim, grant.namespace) is declined:
                self.forget(declined)

        self.observe(declined)
        self._backlog.timers.after(_DECLINED_SECONDS, expire)

    # What came of evictions

    def evicted_for(self, pod: Pod) -> None:
        """Note that victims have been evicted for the pod, which is barred if its bind fails."""
        self._cluster.preemptions.evicted_for(pod)

    def spare(self, victims: Iterable[Pod]) -> None:
        """Call off the eviction of these pods, but for those that a standing nomination names."""
        preempt.spare(self._backlog, victims)
        self.on_change()

    def deletions_refused(self, uids: Iterable[str]) -> bool:
        """Make these pods the last choice of victim. Return whether any was not so already."""
        history, is_news = self._cluster.preemptions, False
        for uid in uids:
            is_news |= uid not in history.refused_deletions
            history.deletion_refused(uid, self._cluster.now)
        return is_news

    # Pods that are not ours

    def add_extender_pod(self, uid: str) -> None:
        """Look after a pod of kube-scheduler's, from the next time that it is observed."""
        self._cluster.extender_pods.add(uid)

    def allocate_for_extender(self, pod: Pod, node: str) -> Allocation:
        """Allocate the node that kube-scheduler has asked us to bind the pod to."""
        self.on_change()
        return extender.allocate(self._backlog, pod, node, AllocationKind.BIND)

    def nominate_for_extender(self, pod: Pod, victim_uids: Iterable[str]) -> Allocation:
        """Nominate the pod for the node in its status, where kube-scheduler evicts the victims."""
        self.on_change()
        return extender.nominate(self._backlog, pod, victim_uids)

    def admit(self, pod: Pod, node: str) -> None:
        """Keep capacity for a pod that a submitted Job is about to make, until it is released."""
        self._cluster.allocate(pod, node, AllocationKind.ADMISSION)

    # What podyard may do. Where there is an `unless`, it says why not, and None allows it.

    def allow_binding(self, allowed: bool) -> None:
        """Say whether pods can be bound. While not, no gang's time runs and nothing is reserved."""
        self._may_bind = allowed
        if not allowed:
            self._cycle.interrupt()

    def allow_preemption(self, unless: str | None) -> None:
        """Switch preemption. While it is off, the pods that it might have helped say why."""
        self._cluster.no_preemption = unless
        self.requeue_all()

    def allow_deadlines(self, unless: str | None) -> None:
        """Say whether deadlines can be written, which enforce annotations and `timeLimit`."""
        if unless != self._cluster.no_deadlines:
            self._cluster.no_deadlines = unless
            self.requeue_all()

    def allow_pod_groups(self, dialect: str, unless: str | None) -> None:
        """Say whether the PodGroups of this dialect can be read."""
        if self._backlog.gangs.set_unreadable(dialect, unless):
            self.on_change()

    def throttle(self, namespace: str, on: bool) -> None:
        """Stop or resume allocating to the namespace's pods."""
        self._cluster.index(StuckBinds).throttle(namespace, on)
        self.on_change()

    def step_down(self) -> None:
        """Give up all that was decided but not seen done, as a leader does when its term ends."""
        self._cycle.interrupt()
        self._pinned.clear()
        self._backlog.gangs.drop_placeholders()
        for uid in list(self._cluster.allocations):
            self.release(uid)
        for uid in list(self._backlog.backed_off):
            self._backlog.end_backoff(uid)
        self._cluster.pending_eviction.clear()
        self._gang_expiry.reset()
        self._defragment.stop()
