"""The pending pods, and where each of them is: queued, backing off, or allocated to a node.

This is the state that the actions change and the view reads. It follows the watch's pods into the
cluster and the queue, so that the two always agree.
"""

from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from podyard.backoff import backoff
from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.filters.stuck_binds import StuckBinds
from podyard.scheduler.queue.gangs import GangQueue
from podyard.scheduler.queue.node_changes import FEW_CLASSES, NodeChanges
from podyard.scheduler.queue.offers import Offers, freed_nodes
from podyard.scheduler.queue.ordering import Ordering
from podyard.scheduler.queue.parked import ParkedClasses
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.sharing import Sharing
from podyard.scheduler.queue.timers import Timers
from podyard.scheduler.queue.unit import Unit, waits_alone
from podyard.scheduler.state.cluster import Cluster, counts_alike
from podyard.scheduler.state.devices.amounts import DeviceAmounts
from podyard.scheduler.state.label_keys import LabelKeys
from podyard.scheduler.state.owners import Owners
from podyard.scheduler.state.profile import AvailabilityProfile
from podyard.scheduler.state.topology.affinity_terms import AffinityTermIndex
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.events import (
    AnythingChanged,
    CapacityFreed,
    Event,
    GangTurnDue,
    NodeChanged,
    NomineeLeft,
)
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.unschedulable import Unschedulable

_PODS_DERIVED_AT_ONCE = 500


class Backlog:
    """The pods that podyard has yet to see bound. Everything is keyed by UID."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.pending: dict[str, Pod] = {}  # our pods and extender pods that need a node
        self.first_seen: dict[str, int] = {}  # the version at which each became pending
        self.backed_off: dict[str, Unschedulable] = {}
        self.deferred: set[Hashable] = set()  # the keys of parked classes to try again in a moment
        self.pod_changes = 0  # all but those that only say why a pod waits
        self.upheavals = 0  # the changes after which every parked class was tried again
        self.timers = Timers()
        self.owners = Owners(cluster)
        self.devices = cluster.index(DeviceAmounts)
        self.ordering = Ordering(cluster)
        self.sharing = Sharing(cluster, self.pending, self.owners, self.set_pod)
        self.queue = SchedulingQueue(self.ordering)
        self.parked = ParkedClasses(cluster, self.queue, self.ordering)
        self.offers = Offers(cluster, self.queue, self.parked)
        self.node_changes = NodeChanges(cluster, self.queue, self.parked, self.offers)
        self.gangs = GangQueue(
            cluster,
            self.queue,
            first_seen=self.first_seen,
            backed_off=self.backed_off,
            enqueue=self.enqueue,
            derive_again=lambda uids: self.owners.stale.update(dict.fromkeys(uids)),
            timers=self.timers,
        )
        self._failures: Counter[str] = Counter()
        self._newly_backed_off: set[str] = set()
        self._label_keys = LabelKeys(self.pending.values)
        self._terms = cluster.index(AffinityTermIndex)

    # Questions

    def next_unit(self) -> Unit | None:
        """Return the unit to try next. Gangs with recovery priority go before all others."""
        return (self.gangs.recovering and self.gangs.first()) or self.queue.first()

    def is_idle(self) -> bool:
        """Return whether there is no unit to try, and no change that could requeue one."""
        stale = self.gangs.stale or self.owners.stale or self.owners.aged or self.sharing.stale
        changes = self.cluster.events or self.offers.nodes
        return not (self.queue.has_active() or changes or stale or self.devices.stale)

    def next_pods(self) -> list[Pod]:
        """Return the pods of the class that is next, or else those that cannot be ranked."""
        try:
            first = self.next_unit()
            units = [u for u in self.queue if first and u.equivalence_key == first.equivalence_key]
        except Exception:
            units = [unit for unit in self.queue if not self._has_a_share(unit)]
        return [pod for unit in units for pod in unit.pods if pod.uid in self.pending]

    def _has_a_share(self, unit: Unit) -> bool:
        try:
            list(map(self.ordering.standings().of, self.ordering.tenant(unit)))
        except Exception:
            return False
        return True

    def unit_of(self, uid: str) -> Unit | None:
        """Return the unit in which the pod waits, if it is queued."""
        return self.queue.get(self.gangs.key_of(uid))

    def why_waiting(self, uid: str) -> Unschedulable | None:
        """Return why the pod waits, or None if it is allocated or has yet to be tried."""
        return self.backed_off.get(uid) or self.queue.why_parked(self.gangs.key_of(uid))

    def take_news(self) -> set[str]:
        """Return the pods that wait for other causes than when this was last called."""
        units = filter(None, map(self.queue.get, self.queue.news))
        uids = {pod.uid for unit in units for pod in unit.pods}
        uids |= self._newly_backed_off & self.backed_off.keys()
        self.queue.news.clear()
        self._newly_backed_off.clear()
        return uids

    # Into the queue

    def enqueue(self, uid: str) -> None:
        """Put a pending pod where it now belongs: in its class, in its gang's unit, or nowhere."""
        cluster = self.cluster
        if self.gangs.of_pod and self.gangs.touch(uid) and self.gangs.key_of(uid) != uid:
            self.queue.remove(uid)
            return
        allocation = cluster.allocations.get(uid)
        nominated = allocation is not None and allocation.kind is AllocationKind.NOMINATION
        if (nominated or not allocation) and uid not in self.backed_off:
            pod = self.pending[uid]
            alone = nominated or waits_alone(cluster, pod)
            equivalence_key = FILTERS.equivalence_key(cluster, pod), uid if alone else None
            extra = pod.gang is not None and self.gangs.is_extra(uid)
            self.queue.add(Unit(uid, (pod,), equivalence_key, self.first_seen[uid], extra=extra))

    def requeue(self) -> list[Event]:
        """Requeue the parked classes that the latest events could help, and return the events."""
        cluster, queue = self.cluster, self.queue
        if self._terms.new_keys:
            self._regroup()
        if self.gangs.stale:
            self.gangs.update()
        if not cluster.events:
            return []
        events = list(cluster.events)
        queue.requeue_for(events)
        changed = [event.node for event in events if isinstance(event, NodeChanged)]
        if AnythingChanged() in cluster.events or (
            changed and not self.node_changes.follow(changed)
        ):
            self.upheavals += 1
            self.offers.requeue_all()
        elif self.parked.by_key and (nodes := freed_nodes(events)):
            queue.requeue_for(map(GangTurnDue, self.gangs.short_of_room()))
            self.offers.offer(nodes)
        cluster.events.clear()
        return events

    def _regroup(self) -> None:
        """Move the pods with a label that anti-affinity has begun to read to their new classes."""
        keys, self._terms.new_keys = self._terms.new_keys, set()
        for uid, pod in self.pending.items():
            if not keys.isdisjoint(pod.labels):
                self.enqueue(uid)

    def requeue_all(self) -> None:
        """Have every parked class tried again."""
        self.cluster.events.emit(AnythingChanged())

    def requeue_for_node(self, name: str) -> None:
        """Have the parked classes tried again that a change to this node could help."""
        self.pod_changes += 1  # the others' reasons are refreshed as they are after a pod's change
        is_cheap = len(self.parked.by_key) <= FEW_CLASSES
        self.cluster.events.emit(AnythingChanged() if is_cheap else NodeChanged(name))

    def requeue_deferred(self) -> None:
        """Have the deferred classes tried again."""
        for equivalence_key in self.deferred:
            self.queue.requeue_class(equivalence_key)
        self.deferred.clear()

    # Giving capacity back

    def free(self, uid: str) -> None:
        """Give back the capacity that the pod has, whether it is allocated or bound."""
        if place := self.cluster.place_of(uid):
            self.cluster.remove(uid)
            self.cluster.events.emit(CapacityFreed(place[1]))

    def release(self, uid: str, failure: Failure | None = None) -> None:
        """End a pending pod's allocation, and queue it again: at once, or after a backoff."""
        allocation = self.cluster.allocations.get(uid)
        self.free(uid)
        self.cluster.pending_eviction.discard(uid)  # it is in nobody's way now
        if uid not in self.pending:  # a placeholder that a preemptor has taken
            self.gangs.rooms.kept.clear()
            return
        if failure:
            pod = self.pending[uid]
            was_binding = allocation and allocation.kind is AllocationKind.BIND
            if failure.after_eviction:
                self.cluster.preemptions.evicted_for(pod)
            if (was_binding or failure.after_eviction) and not failure.passing:
                self._bar_from_preempting(pod)
            self._back_off(uid, failure)
        self.enqueue(uid)

    def _bar_from_preempting(self, pod: Pod) -> None:
        if self.cluster.preemptions.bind_failed(pod, self.cluster.now):
            gang = self.gangs.of_pod.get(pod.uid)
            for uid in gang.waiting if gang else ():
                self.enqueue(uid)

    # Backoff

    def end_backoff(self, uid: str) -> None:
        """Queue the pod again, if it is backing off."""
        if self.backed_off.pop(uid, None):
            self.enqueue(uid)

    def _back_off(self, uid: str, failure: Failure) -> None:
        self._failures[uid] += failure.longest > 0
        seconds = max(failure.at_least, backoff(self._failures[uid], 1.0, failure.longest))
        why = self.backed_off[uid] = replace(failure.why)  # a copy, which only this timer ends
        self._newly_backed_off.add(uid)
        self.queue.remove(uid)

        def end() -> None:
            if self.backed_off.get(uid) is not why:
                return
            if self.pending[uid].namespace in self.cluster.index(StuckBinds).throttled:
                # The pods that have not been tried go first, or the same few would take every turn.
                self.timers.after(max(seconds, 1.0), end)
            else:
                self.end_backoff(uid)

        self.timers.after(seconds, end)

    # Following the watch

    def set_pod(self, pod: Pod) -> None:
        """Take in the latest state of any scheduler's pod."""
        if pod.devices:
            pod = self.devices.set_pod(pod)
        pod = self.sharing.admit(self.owners.set_pod(pod))
        cluster, known = self.cluster, None if pod.node else self.pending.get(pod.uid)
        if not known or replace(known, version=pod.version, scheduled=pod.scheduled) != pod:
            self.pod_changes += 1
        if pod.gang and known and self._is_our_own_write(known, pod):
            self.pending[pod.uid] = pod
            self.gangs.refresh_member(pod)
            return
        if pod.gang or pod.uid in self.gangs.of_pod:
            self.gangs.set_member(pod.uid, pod)
        if pod.occupies_node:
            self._count_as_bound(pod)
        elif pod.needs_node and cluster.looks_after(pod):
            if pod.shape.affinity.pod_anti_affinity.required:
                # Noted as it comes, so that one regrouping serves a whole burst.
                self._terms.note_keys(terms_of(pod.namespace, pod.shape), self._label_keys)
            self.pending[pod.uid] = pod
            self._label_keys.add(pod)
            self.first_seen.setdefault(pod.uid, pod.version)
            self.enqueue(pod.uid)
        else:
            self._drop(pod.uid)
        if pod.nominated_node or cluster.nominees.pods:
            self._follow_nominee(pod)

    def _is_our_own_write(self, known: Pod, pod: Pod) -> bool:
        """Return whether a gang's waiting member is new only in the status that podyard writes.

        Its unit need not be made again then, which would take a pass over all members for each.
        """
        if pod.version == known.version or self.gangs.key_of(pod.uid) == pod.uid:
            return False
        if pod.nominated_node != known.nominated_node and pod.uid not in self.cluster.allocations:
            return False  # it is another leader's, and tells a search for victims where to look
        status = {name: getattr(pod, name) for name in ("version", "scheduled", "nominated_node")}
        return pod.scheduler == self.cluster.settings.scheduler_name and (
            replace(known, **status) == pod
        )

    def remove_pod(self, uid: str) -> None:
        """Forget a pod that has been deleted."""
        self.pod_changes += 1
        self.owners.remove_pod(uid)
        self.devices.remove_pod(uid)
        self.sharing.forget(uid)
        if uid in self.gangs.of_pod:
            self.gangs.set_member(uid, None)
        self._drop(uid)
        self.drop_nominee(uid)
        self.cluster.extender_pods.discard(uid)

    def follow_jobs(self) -> bool:
        """Give some pods the changes to their Jobs, claims and shares. Return if all have them."""
        owners = self.owners
        if owners.stale or owners.aged:
            for pod in owners.take_stale(_PODS_DERIVED_AT_ONCE):
                self.set_pod(pod)
        elif self.devices.stale:
            for pod in self.devices.take_stale(_PODS_DERIVED_AT_ONCE):
                self.set_pod(pod)
        elif self.sharing.stale:
            self.sharing.catch_up()
        return not (owners.stale or self.devices.stale or self.sharing.stale)

    def drop_nominee(self, uid: str) -> None:
        """Stop keeping capacity for a pod that another scheduler has nominated."""
        if nominee := self.cluster.nominees.pods.get(uid):
            self.cluster.nominees.remove(uid)
            self.cluster.events.emit(CapacityFreed(nominee.nominated_node))
            self.cluster.events.emit(NomineeLeft())

    def _follow_nominee(self, pod: Pod) -> None:
        """Keep capacity for another scheduler's nominee, unless it has an allocation of ours."""
        cluster, node = self.cluster, pod.nominated_node
        ours = pod.scheduler == cluster.settings.scheduler_name or pod.uid in cluster.allocations
        if ours or not (node and pod.needs_node):
            self.drop_nominee(pod.uid)
            return
        known = cluster.nominees.pods.get(pod.uid)
        if not (known and known.nominated_node == node and counts_alike(known, pod)):
            self.drop_nominee(pod.uid)
            cluster.nominees.put(pod)
            cluster.events.emit(CapacityFreed(node))  # our nominations there may now be void
            if pod.uid in self.pending:
                self.enqueue(pod.uid)

    def _count_as_bound(self, pod: Pod) -> None:
        cluster = self.cluster
        self._end_pending(pod.uid)
        before = cluster.place_of(pod.uid)
        cluster.add_bound(pod)
        if before and before[0].started != pod.started and self.parked.by_key:
            cluster.index(AvailabilityProfile).count(pod, pod.node, -1)  # its end has moved
        if before and (before[0].shape, before[1]) != (pod.shape, pod.node):
            cluster.events.emit(CapacityFreed(before[1]))

    def _drop(self, uid: str) -> None:
        self._end_pending(uid)
        self.free(uid)
        self.cluster.pending_eviction.discard(uid)

    def _end_pending(self, uid: str) -> None:
        if self.pending.pop(uid, None):
            del self.first_seen[uid]
            if self._failures.pop(uid, None) is not None:
                self.backed_off.pop(uid, None)
                self._newly_backed_off.discard(uid)
            self.queue.remove(uid)
