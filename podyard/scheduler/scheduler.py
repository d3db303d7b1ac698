"""The decider: it follows the cluster, keeps our pending pods in line, and gives out room.

It has no clock and does no I/O. Whoever drives it acts on the claims that `decide` returns, and
ends each one with `release` unless the pod is then seen bound or gone.
"""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.actions.backfill import Backfill
from podyard.scheduler.actions.gangs import Gangs
from podyard.scheduler.filters import equivalence, registry, reservations, spread
from podyard.scheduler.queries import extender
from podyard.scheduler.queue.freed_capacity import FreedCapacity
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.victims import nominations, preemption
from podyard.scheduler.state.cluster import Allocation, AllocationKind, Cluster, counts_alike
from podyard.scheduler.state.nominees import Nominees
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.settings.schema import Settings

_NOT_YET = AllocationKind.NOMINATION, AllocationKind.PLACEHOLDER
_BINDING = AllocationKind.BIND, AllocationKind.VOLUMES
_NOMINATIONS_IN_A_ROW = 2
_TICK_SECONDS = 1.0


class Scheduler:
    def __init__(self, settings: Settings) -> None:
        self.cluster = Cluster(settings)
        self.queue = SchedulingQueue(self.cluster)
        self.pending: dict[str, Pod] = {}  # ours and guests that need a node, in line or not
        self.first_seen: dict[str, int] = {}
        self.backed_off: dict[str, Unschedulable] = {}
        self.freed: set[str] = set()  # nodes that gained room since the parked were last woken
        self.pod_changes = 0  # all but those that only say why a pod waits
        self._newly_backed_off: set[str] = set()
        self._all_may_go = False
        self._grouped_at = 0
        self._nominated: Counter[str] = Counter()  # units, since there was last nothing to try
        self._deferred: set[str] = set()  # units that were refused a nomination
        self._search = preemption.Progress()
        self._overdue: set[str] = set()  # the UIDs of pods that nominations waited for too long
        self._tick_at = 0.0
        self.gangs = Gangs(self)
        self.backfill = Backfill(self)

    def observe(self, item: Node | Pod | Stored) -> None:
        """Take in the latest state of an object of one of the PLACEMENT_KINDS."""
        if isinstance(item, Pod):
            self.set_pod(item)
        elif isinstance(item, Node):
            self.set_node(item)
        else:
            self.cluster.store.put(item)
        self._wake_for_topics()

    def forget(self, item: Node | Pod | Stored) -> None:
        if isinstance(item, Pod):
            self.remove_pod(item)
        elif isinstance(item, Node):
            self.remove_node(item)
        else:
            self.cluster.store.remove(item)
        self._wake_for_topics()

    def set_node(self, node: Node) -> None:
        self._all_may_go |= self.cluster.set_node(node)

    def remove_node(self, node: Node) -> None:
        self.cluster.remove_node(node.name)
        self._all_may_go = True

    def set_pod(self, pod: Pod) -> None:
        known = None if pod.node else self.pending.get(pod.uid)
        if not known or replace(known, version=pod.version, scheduled=pod.scheduled) != pod:
            self.pod_changes += 1
        if pod.gang or pod.uid in self.gangs.of_pod:
            self.gangs.see(pod.uid, pod)
        if pod.holds_room:
            self._dequeue(pod.uid)
            before = self.cluster.place_of(pod.uid)
            self.cluster.add_bound(pod)
            if before and (before[0].shape, before[1]) != (pod.shape, pod.node):
                self.freed.add(before[1])
        elif pod.needs_node and self.cluster.looks_after(pod):
            self.pending[pod.uid] = pod
            self.first_seen.setdefault(pod.uid, pod.version)
            self.enqueue(pod.uid)
        else:
            self._drop(pod.uid)
        if pod.nominated_node or self.cluster.nominees.pods:
            self._follow_nominee(pod)

    def remove_pod(self, pod: Pod) -> None:
        self.pod_changes += 1
        if pod.uid in self.gangs.of_pod:
            self.gangs.see(pod.uid, None)
        self._drop(pod.uid)
        self._drop_nominee(pod.uid)
        self.cluster.extender_pods.discard(pod.uid)

    def schedule_one(self) -> list[Allocation] | None:
        """Try the next unit: its claims, none if it has to wait, or None if nothing is to try."""
        if self.cluster.now >= self._tick_at:
            self._tick()
        self._wake()
        if self.backfill.catch_up():
            self._wake()
        unit = self.next_unit()
        if unit is None:
            self._nominated.clear()
            self._search.seen.clear()
            return None
        allocations = self._try(unit)
        if self.cluster.nominees.pods:
            for allocation in allocations:
                self._drop_nominee(allocation.pod.uid)
        return allocations

    def _try(self, unit: Unit) -> list[Allocation]:
        if unit.gang:
            return self.gangs.schedule_one(unit)
        if nomination := self.cluster.nomination(unit.key):
            return self._review(unit, nomination)
        choice = registry.select_node(self.cluster, unit.pods[0])
        if isinstance(choice, Unschedulable):
            return self._preempt_or_park(unit, choice)
        return self._place(unit, choice)

    def next_unit(self) -> Unit | None:
        return self.gangs.first() or self.queue.first()

    def convert(self, uid: str, kind: AllocationKind) -> Allocation:
        """Keep a claim's room and reservations for its next stage, with the pod as it is now."""
        allocation = self.cluster.allocations[uid]
        return self.cluster.allocate(self.pending[uid], allocation.node, kind, allocation.grants)

    def release(self, uid: str, backed_off: Unschedulable | None = None) -> None:
        """End a claim. The pod goes back to its place in line, or waits aside for `readmit`."""
        if uid in self.pending:
            allocation = self.cluster.allocations.get(uid)
            self.remove(uid)
            if backed_off and allocation and allocation.kind in _BINDING:
                self._bind_failed(allocation.pod)
            self.cluster.pending_eviction.discard(uid)  # it is in nobody's way now
            if backed_off:
                self.backed_off[uid] = backed_off
                self._newly_backed_off.add(uid)
                self.queue.remove(uid)
            self.enqueue(uid)

    def end_backoff(self, uid: str) -> None:
        if self.backed_off.pop(uid, None):
            self.enqueue(uid)

    def grant_nomination(self, key: str) -> bool:
        """Guard against units that undo each other's nominations without end.

        Each gets only a few in a row, and one more if it would have the only one. One that is
        refused is tried again at the next tick.
        """
        self._nominated[key] += 1
        beyond = self._nominated[key] - _NOMINATIONS_IN_A_ROW
        cluster = self.cluster
        if beyond <= 0 or (beyond == 1 and not any(map(cluster.nomination, cluster.allocations))):
            return True
        self._deferred.add(key)
        return False

    def mark_for_eviction(self, victims: Iterable[Pod]) -> tuple[Pod, ...]:
        """Those that have to be evicted. The rest only lose a claim that has no Binding out."""
        pending_eviction = []
        for victim in victims:
            if self.cluster.is_revocable(victim.uid):
                self.release(victim.uid)
            else:
                pending_eviction.append(victim)
                self.cluster.pending_eviction.add(victim.uid)
                self.gangs.touch(victim.uid)
        return tuple(pending_eviction)

    def spare(self, victims: Iterable[Pod]) -> None:
        """These will not be evicted after all, unless a nomination that stands names them too."""
        named = {
            victim.uid
            for allocation in self.cluster.allocations.values()
            for victim in allocation.victims
        }
        for victim in victims:
            if victim.uid in named:
                continue
            self.cluster.pending_eviction.discard(victim.uid)
            self.gangs.touch(victim.uid)
            if place := self.cluster.place_of(victim.uid):
                self.cluster.changed.add(nominations.capacity_freed(place[1]))  # to be reviewed

    def allow_preemption(self, unless: str | None) -> None:
        """`unless` says why it has to be off. Waiting pods that it might have helped say so."""
        self.cluster.no_preemption = unless
        self._all_may_go = True

    def reconsider(self) -> None:
        """Try every parked unit again, which also brings its reasons up to date."""
        self._all_may_go = True

    def still_allowed(self, uid: str) -> bool:
        """Whether the pod, as it is now, could be given the node that it has claimed."""
        cluster, pod = self.cluster, self.pending[uid]
        allocation = cluster.allocations[uid]
        if pod.shape != allocation.pod.shape:
            return False
        # Nominations and seats wait for room that is still in use, and take none of this claim's.
        here = filter(None, map(cluster.allocations.get, cluster.occupants[allocation.node]))
        waiting = [other.pod.uid for other in here if other.kind in _NOT_YET]
        with cluster.without(uid, *waiting):
            if uid in cluster.extender_pods:
                return extender.still_allowed(cluster, pod, allocation.node)
            rules = registry.BESIDES_RESERVATIONS  # a reservation yields to claims already made
            return not registry.held(cluster, pod) and registry.allows(
                cluster, pod, allocation.node, rules
            )

    def is_unlike_others(self, pod: Pod) -> bool:
        """Return whether the pod must wait apart from those that ask for the same."""
        cluster = self.cluster
        return bool(
            (cluster.nominees.pods and cluster.nominees.own_key(pod))
            or (cluster.preemptions.barred and cluster.preemptions.bars(pod))
        )

    def wait_of(self, uid: str) -> Unschedulable | None:
        return self.backed_off.get(uid) or self.queue.wait_of(self.gangs.key_of(uid))

    def unit_of(self, uid: str) -> Unit | None:
        return self.queue.get(self.gangs.key_of(uid))

    def take_news(self) -> set[str]:
        """The UIDs of pods that wait for other causes than when this was last called."""
        units = filter(None, map(self.queue.get, self.queue.news))
        uids = {pod.uid for unit in units for pod in unit.pods}
        uids |= self._newly_backed_off & self.backed_off.keys()
        self.queue.news.clear()
        self._newly_backed_off.clear()
        return uids

    def allocate(self, pod: Pod, node: str) -> Allocation:
        return self.cluster.allocate(pod, node, *registry.grants_for(self.cluster, pod, node))

    def allocate_for_extender(
        self, pod: Pod, node: str, kind: AllocationKind, victims: tuple[Pod, ...] = ()
    ) -> Allocation:
        """On the node that kube-scheduler chose, in place of any room that was kept for it."""
        cluster, before = self.cluster, self.cluster.allocations.get(pod.uid)
        kept = before and before.node == node and before.kind is AllocationKind.HOLD
        grants = before.grants if before and kept else reservations.deadline(cluster, pod, node)
        self.remove(pod.uid)
        self.queue.remove(pod.uid)
        self.backed_off.pop(pod.uid, None)
        self._drop_nominee(pod.uid)
        if victims:
            cluster.preemptions.evicted_for(pod)
        allocation = cluster.allocate(pod, node, kind, grants, victims)
        self.enqueue(pod.uid)  # a nomination is reviewed there
        return allocation

    def remove(self, uid: str) -> None:
        if place := self.cluster.place_of(uid):
            self.cluster.remove(uid)
            self.freed.add(place[1])

    def enqueue(self, uid: str) -> None:
        if self.gangs.touch(uid) and self.gangs.key_of(uid) != uid:
            self.queue.remove(uid)  # its gang waits for it
            return
        nominated = self.cluster.nomination(uid) is not None
        if (nominated or uid not in self.cluster.allocations) and uid not in self.backed_off:
            pod = self.pending[uid]
            apart = nominated or self.is_unlike_others(pod)
            alike = registry.equivalence_key(self.cluster, pod), uid if apart else None
            self.queue.add(Unit(uid, (pod,), alike, self.first_seen[uid]))

    def _place(self, unit: Unit, node: str) -> list[Allocation]:
        allocation = self.allocate(unit.pods[0], node)
        self.queue.remove(unit.key)
        return [allocation]

    def _preempt_or_park(self, unit: Unit, wait: Unschedulable) -> list[Allocation]:
        cluster, pod = self.cluster, unit.pods[0]
        plan = preemption.plan_or_wait(cluster, pod, wait, self._search)
        if plan is None:
            return []  # it stays first in line
        if isinstance(plan, Unschedulable) or not self.grant_nomination(unit.key):
            wait = plan if isinstance(plan, Unschedulable) else wait
            self.queue.park(unit, wait, spread.barrier(cluster, pod, wait))
            return []
        victims = self.mark_for_eviction(plan.victims)
        if not victims:
            return self._place(unit, plan.node)
        allocation = cluster.allocate(pod, plan.node, AllocationKind.NOMINATION, victims=victims)
        self.enqueue(pod.uid)  # in a group of its own, to be reviewed and parked
        return [allocation]

    def _review(self, unit: Unit, nomination: Allocation) -> list[Allocation]:
        pod = unit.pods[0]
        outcome = nominations.review(self.cluster, nomination, pod)
        if isinstance(outcome, str):
            self.cluster.preemptions.evicted_for(pod)
            self.remove(pod.uid)
            return self._place(unit, outcome)
        if outcome is None:
            self.release(pod.uid)
        else:
            self.queue.park(unit, outcome)
        return []

    def _bind_failed(self, pod: Pod) -> None:
        if self.cluster.preemptions.bind_failed(pod, self.cluster.now):
            gang = self.gangs.of_pod.get(pod.uid)
            for uid in gang.waiting if gang else ():
                self.enqueue(uid)

    def _still_waits(self, key: str) -> bool:
        gang = self.gangs.named(key)
        return bool(gang.waiting) if gang else key in self.pending

    def _tick(self) -> None:
        """Wake the units that the passing of time alone may have helped."""
        cluster = self.cluster
        self._tick_at = cluster.now + _TICK_SECONDS
        overdue = nominations.overdue(cluster)
        lifted = cluster.preemptions.expire(cluster.now, self._still_waits)
        self._all_may_go |= lifted or not overdue <= self._overdue
        self._overdue = overdue
        for unit in filter(None, map(self.queue.get, self._deferred)):
            self.queue.requeue_class(unit.equivalence_key)
        self._deferred.clear()

    def _follow_nominee(self, pod: Pod) -> None:
        """Keep room for another scheduler's nominee, unless it is a guest that has a claim."""
        cluster, node = self.cluster, pod.nominated_node
        theirs = (
            pod.scheduler != cluster.settings.scheduler_name and pod.uid not in cluster.allocations
        )
        if not (node and theirs and pod.needs_node):
            self._drop_nominee(pod.uid)
            return
        known = cluster.nominees.pods.get(pod.uid)
        if not (known and known.nominated_node == node and counts_alike(known, pod)):
            self._drop_nominee(pod.uid)
            cluster.nominees.put(pod)
            cluster.changed.add(nominations.capacity_freed(node))  # ours there may now be in vain
            if pod.uid in self.pending:
                self.enqueue(pod.uid)

    def _drop_nominee(self, uid: str) -> None:
        if nominee := self.cluster.nominees.pods.get(uid):
            self.cluster.nominees.remove(uid)
            self.freed.add(nominee.nominated_node)
            self.cluster.changed.add(Nominees)

    def _drop(self, uid: str) -> None:
        self._dequeue(uid)
        self.remove(uid)
        self.cluster.pending_eviction.discard(uid)

    def _dequeue(self, uid: str) -> None:
        if self.pending.pop(uid, None):
            del self.first_seen[uid]
            self.backed_off.pop(uid, None)
            self.queue.remove(uid)

    def _wake_for_topics(self) -> None:
        if changed := self.cluster.changed:
            self.queue.requeue_for(changed)
            changed.clear()

    def _wake(self) -> None:
        """Wake the parked units that the changes since the last decision could help."""
        self._wake_for_topics()
        if self._grouped_at != (revision := equivalence.revision(self.cluster)):
            self._grouped_at = revision
            for uid in self.pending:
                self.enqueue(uid)
        if self.gangs.stale:
            self.gangs.line_up()
        if self._all_may_go:
            self.queue.wake()
        elif self.freed and self.queue.parked:
            self.gangs.capacity_freed()
            self.queue.requeue_for(map(nominations.capacity_freed, self.freed))
            self.queue.wake(FreedCapacity(self.cluster, self.freed).could_help)
        self._all_may_go = False
        if self._search.seen:
            self._search.look_again_at(self.freed)
        self.freed.clear()
