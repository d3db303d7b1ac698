"""How gangs wait in the scheduling queue.

Until its minimum is placed, a gang waits as one unit. After that its members wait as lone pods.
A degraded gang has *recovery priority* until it expires: it goes before the whole queue, the oldest
first, and placeholders keep capacity for its missing members. A gang that keeps room for its later
members comes next, and places one of them in each turn.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from podyard.model.gang import PodGroup
from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.priority_class import PriorityClass
from podyard.model.workload import workload_of_job
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.gang_rooms import GangRooms
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.queue.timers import Timers
from podyard.scheduler.queue.unit import Unit, waits_alone
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import WAITING_FOR_GANG, Gang, GangIndex, role_of
from podyard.scheduler.state.pod_groups import passed_on
from podyard.scheduler.state.time_limits import job_of
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.events import AnythingChanged, CapacityFreed, GangVictimsChanged
from podyard.scheduler.values.unschedulable import Unschedulable

_ALL_PLACED = Unschedulable(WAITING_FOR_GANG, "Its gang has no member that could be placed.")


def no_quorum(
    gang: Gang, minimum: int, given: Counter[str], backed_off: Mapping[str, Unschedulable]
) -> Unschedulable | None:
    """Return why so many more members in each role are too few for the gang, if they are.

    It names no pod, so gangs can share it.
    """
    message = gang.lacking_role(given)
    if message is None and given.total() >= gang.missing(minimum):
        return None
    has = minimum - gang.missing(minimum) + given.total()
    message = message or f"Its gang needs {minimum} members, and has {has} so far."
    if gated := sum(1 for pod in gang.waiting.values() if pod.gates):
        message += f" Scheduling gates keep back {gated} more."
    if errors := [backed_off[uid].message for uid in gang.waiting if uid in backed_off]:
        message += f" An error keeps back {len(errors)} more. {min(errors)}"
    return Unschedulable(WAITING_FOR_GANG, message)


class GangQueue:
    """Keeps each gang's unit in the scheduling queue true to its members."""

    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        *,
        first_seen: Mapping[str, int],
        backed_off: Mapping[str, Unschedulable],
        enqueue: Callable[[str], None],
        derive_again: Callable[[Iterable[str]], None],
        timers: Timers,
    ) -> None:
        self.of_pod: dict[str, Gang] = {}  # by a member's UID
        self.degraded: dict[str, Gang] = {}  # by key, like the next two
        self.stale: dict[str, Gang] = {}  # their units have to be made again
        self.placeholders: dict[str, list[Allocation]] = {}
        self.recovering: list[str] = []  # the queued gangs that go before all others, in order
        self.rooms = GangRooms(cluster, timers, self._restate)
        self._derive_again = derive_again
        self._cluster, self._queue = cluster, queue
        self._first_seen, self._backed_off, self._enqueue = first_seen, backed_off, enqueue
        self._placed: set[str] = set()  # they have their minimum, so members wait one by one
        cluster.store.follow(PodGroup, self._pod_group_changed)
        cluster.store.follow(PriorityClass, self._priority_class_changed)
        cluster.store.follow(Job, self._job_changed)

    # Questions

    def named(self, key: str) -> Gang | None:
        """Return the gang with this key, if there is one."""
        return self._cluster.index(GangIndex).gangs.get(key) if self.of_pod else None

    def of(self, unit: Unit) -> Gang:
        """Return the gang that the unit stands for."""
        return self._cluster.index(GangIndex).gangs[unit.gang]

    def dialects_in_use(self, *, waiting: bool) -> set[str]:
        """Return the names of the dialects in which some gang has pending or running members."""
        return {g.dialect.name for g in self._all() if (g.waiting if waiting else g.running)}

    def is_extra(self, uid: str) -> bool:
        """Return whether a pod that waits alone would add to a gang whose minimum is running."""
        gang = self.of_pod.get(uid)
        return gang is not None and not (gang.succeeded or gang.spec.independent)

    def key_of(self, uid: str) -> str:
        """Return the key of the unit in which the pod waits: its gang's, or its own."""
        gang = self.of_pod.get(uid)
        if gang is None or gang.key in self._placed or uid not in gang.waiting:
            return uid
        allocated = uid in self._cluster.allocations and not self._cluster.nomination(uid)
        return uid if allocated or gang.waiting[uid].gates else gang.key

    def first(self) -> Unit | None:
        """Return the oldest gang that has recovery priority and is not parked."""
        units = filter(None, map(self._queue.get, self.recovering))
        return next((unit for unit in units if self._queue.is_active(unit.equivalence_key)), None)

    def has_recovery_priority(self, gang: Gang) -> bool:
        """Return whether the gang is degraded and has not yet expired."""
        return gang.key in self.degraded and not gang.expired

    def candidates(self, gang: Gang) -> list[Pod]:
        """Return the members that could be placed now, the best ranked first."""
        cluster = self._cluster
        pods = [
            pod
            for uid, pod in gang.waiting.items()
            if not (pod.gates or uid in self._backed_off)
            and (uid not in cluster.allocations or cluster.nomination(uid))
        ]
        return sorted(pods, key=lambda p: (-p.priority, p.created, self._first_seen[p.uid]))

    def absent(self, gang: Gang, candidates: Sequence[Pod], need: int) -> list[Pod]:
        """Return the members to keep placeholders for. A lost one stands for its replacement."""
        backed_off = [pod for uid, pod in gang.waiting.items() if uid in self._backed_off]
        short, chosen = gang.short_roles(), []
        for_any_role = need - short.total()
        lost = (pod for pod in reversed(gang.lost) if not self._is_job_held(pod))
        for pod in (*candidates, *backed_off, *lost):
            if short[role_of(pod)]:
                short[role_of(pod)] -= 1
            elif (for_any_role := for_any_role - 1) < 0:
                continue
            chosen.append(pod)
        return chosen if len(chosen) >= need else []  # a part of what it lacks is of no use to it

    def _is_job_held(self, lost: Pod) -> bool:
        """Return whether a lost member's Job is held now, which its last state cannot show."""
        job = job_of(self._cluster, lost)
        return job is not None and workload_of_job(job).hold

    def impediment(self, gang: Gang, candidates: list[Pod]) -> Unschedulable | None:
        """Return why no node could help the gang: it is invalid, or has too few members."""
        minimum = gang.placeable_minimum
        if isinstance(minimum, Unschedulable):
            return minimum
        why = no_quorum(gang, minimum, Counter(map(role_of, candidates)), self._backed_off)
        return why or (None if candidates else _ALL_PLACED)

    def short_of_room(self) -> Iterator[str]:
        """Yield the keys of the gangs whose placeholders may be better off on freed capacity."""
        return (
            key for key in self.recovering if key in self.degraded or key not in self.rooms.kept
        )

    # Changes

    def set_member(self, uid: str, pod: Pod | None) -> None:
        """Take in the latest state of a pod that is or was in a gang, or None if it has gone."""
        before = self.of_pod.pop(uid, None)
        gang = (
            self._cluster.index(GangIndex).get_or_create(pod, pod.gang)
            if pod and pod.gang
            else None
        )
        if before and before is not gang:
            before.update(before.members[uid], None)
            self.stale[before.key] = before
        if gang:
            gang.update(gang.members.get(uid), pod)
            self.of_pod[uid] = self.stale[gang.key] = gang

    def refresh_member(self, pod: Pod) -> None:
        """Take in a later state of a member that leaves its gang's unit as it is."""
        gang = self.of_pod[pod.uid]
        gang.update(gang.members[pod.uid], pod)

    def set_unreadable(self, dialect: str, why: str | None) -> bool:
        """Record why a dialect's PodGroups cannot be read. Return whether that is a change."""
        index = self._cluster.index(GangIndex)
        if changed := index.unreadable.get(dialect) != why:
            index.unreadable[dialect] = why
            self.stale |= index.gangs
        return changed

    def touch(self, uid: str) -> bool:
        """Mark the pod's gang as stale. Return False if it has no gang."""
        if gang := self.of_pod.get(uid):
            self.stale[gang.key] = gang
        return gang is not None

    def expire(self, gang: Gang) -> None:
        """End a degraded gang's recovery priority."""
        gang.expired = True
        self.stale[gang.key] = gang

    def set_placeholders(self, key: str, new: list[Allocation]) -> None:
        """Replace the gang's placeholders. Only what is not taken again counts as freed."""
        nodes = {placeholder.pod.uid: placeholder.node for placeholder in new}
        for old in self.placeholders.pop(key, ()):
            if old.pod.uid not in nodes:
                self._cluster.remove(old.pod.uid)
            if nodes.get(old.pod.uid) != old.node:
                self._cluster.events.emit(CapacityFreed(old.node))
        if new:
            self.placeholders[key] = new

    def drop_placeholders(self) -> None:
        """Give back every placeholder. Each gang takes its own again at its next turn."""
        for key in list(self.placeholders):
            self.set_placeholders(key, [])
        for key in (*self.degraded, *self.rooms.keeping):
            self._queue.remove(key)
        self.stale.update((gang.key, gang) for gang in self.of_pod.values())

    def update(self) -> None:
        """Bring the units of the stale gangs up to date."""
        while self.stale:
            self._update(self.stale.popitem()[1])
        degraded = sorted((g for g in self.degraded.values() if not g.expired), key=lambda g: g.age)
        keys = dict.fromkeys([*(gang.key for gang in degraded), *self.rooms.keeping])
        self.recovering = [key for key in keys if self._queue.get(key)]

    def _update(self, gang: Gang) -> None:
        key, minimum = gang.key, gang.placeable_minimum
        if gang.is_ours and gang.degraded:
            self.degraded[key] = gang
        else:
            self.degraded.pop(key, None)
        if gang.has_mixed_priorities and gang.present:
            self._cluster.events.emit(GangVictimsChanged())
        keeps_room = self.rooms.update(gang)
        need = max(gang.missing(minimum), int(keeps_room)) if isinstance(minimum, int) else 1
        if (need == 0) != (key in self._placed):
            self._placed ^= {key}
            for uid in gang.waiting:
                self._enqueue(uid)
        unit = self._unit(gang, need) if need else None
        if unit:
            self._queue.add(unit)
        else:
            self._queue.remove(key)
            gang.nomination_order = {}
        if not (unit and (keeps_room or self.has_recovery_priority(gang))):
            self.set_placeholders(key, [])
        if not gang.members:
            self._placed.discard(key)
            self._cluster.index(GangIndex).discard_if_empty(gang)

    def _unit(self, gang: Gang, need: int) -> Unit | None:
        """Return the gang's unit. Gangs of equivalent pods share a class until one has capacity."""
        cluster, recovering = self._cluster, self.has_recovery_priority(gang)
        pods = self.candidates(gang)
        absent = self.absent(gang, pods, need) if recovering else []
        if gang.key in self.rooms.keeping:
            absent = absent or [next(iter(gang.present.values()))]  # it stands for the later ones
        if not (pods or absent):
            return None
        impediment = self.impediment(gang, pods)
        classes = frozenset(Counter(FILTERS.equivalence_key(cluster, pod) for pod in pods).items())
        nominated = tuple(pod.uid for pod in pods if pod.uid in cluster.allocations)
        alone = gang.has_begun or gang.present or any(waits_alone(cluster, pod) for pod in pods[:1])
        own = (gang.key, recovering, len(absent), nominated) if alone else None
        equivalence_key = (
            Gang,
            impediment,
            gang.spec,
            need,
            classes,
            own,
        )
        first_seen = min((self._first_seen[pod.uid] for pod in pods), default=0)
        members = tuple(pods or absent)
        return Unit(gang.key, members, equivalence_key, first_seen, gang.key, need, impediment)

    def _pod_group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        if group is None or not self.of_pod:
            return
        gangs = self._cluster.index(GangIndex).gangs
        keys = [group.key]
        if group.parts or (old and old.parts):
            keys = [key for key in gangs if key.startswith(f"{group.key}/")]
        before, after = (passed_on(self._cluster.store, each) for each in (old, new))
        for gang in filter(None, map(gangs.get, keys)):
            self._restate(gang)
            if before != after:
                self._pass_on(gang)

    def _priority_class_changed(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        names = {each.name for each in (old, new) if each}
        for gang in self._all():
            if gang.spec.priority_class in names:
                self._pass_on(gang)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if (job := new or old) and (old.succeeded if old else 0) != (new.succeeded if new else 0):
            for gang in self._all():
                if gang.namespace == job.namespace and gang.is_made_by(job.uid):
                    self._restate(gang)

    def _pass_on(self, gang: Gang) -> None:
        self._derive_again(gang.members)
        if gang.present:  # they may now be victims of pods that had none
            self._cluster.events.emit(AnythingChanged())

    def _restate(self, gang: Gang) -> None:
        gang.update_status()
        self.stale[gang.key] = gang

    def _all(self) -> Iterable[Gang]:
        return self._cluster.index(GangIndex).gangs.values() if self.of_pod else ()
