"""Who belongs to each gang, and how far it has come. All of it can be rebuilt from the pods."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from podyard.model.gang import (
    ABANDONED,
    DIALECT_NAMED,
    SAME_TOPOLOGY,
    STARTED,
    Membership,
    PodGroup,
)
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.values.events import GangLeftDomain
from podyard.scheduler.values.unschedulable import INVALID_GANG, Unschedulable

WAITING_FOR_GANG = "WaitingForGang"

T = TypeVar("T")


class Gang:
    """The pods that name one gang. Members are keyed by UID."""

    def __init__(self, cluster: Cluster, pod: Pod, membership: Membership) -> None:
        self.key, self.namespace, self.name = membership.key, pod.namespace, membership.name
        self.dialect = DIALECT_NAMED[membership.dialect]
        self.members: dict[str, Pod] = {}  # in any state
        self.waiting: dict[str, Pod] = {}  # ours that need a node
        self.running: dict[str, Pod] = {}  # bound, and neither finished nor terminating
        self.present: dict[str, Pod] = {}  # running or allocated, as the cluster counts them
        self.nodes: Counter[str] = Counter()  # where those are
        self.lost: list[Pod] = []  # the running members that failed or left since it was whole
        self.marked: set[str] = set()  # the running members that are marked as abandoned
        self.started = False  # it has reached its minimum
        self.expired = False  # it has been degraded for too long to have recovery priority
        self.nomination_order: dict[str, int] = {}  # by UID, while it waits for its victims
        self._cluster = cluster
        self._ended_started: dict[str, Pod] = {}  # marked as started, and no longer running
        self._rights: set[tuple[int, str]] = set()  # priorities and schedulers; it only grows
        self._declared: Counter[Membership] = Counter()  # this and the next: by unfinished members
        self._owners: Counter[str] = Counter()
        self._successes: Counter[str] = Counter()  # by owner

    @property
    def minimum(self) -> int | Unschedulable:
        """Return its PodGroup's minimum or the largest that a member states, or why it has none."""
        dialect = self.dialect
        if dialect.api_version:
            name = f"{dialect.name}/{self.name}"
            if group := self._cluster.store.get(PodGroup, name, self.namespace):
                return group.minimum
            why = self._cluster.index(GangIndex).unreadable.get(dialect.name)
            problem = f"cannot be read: {why}" if why else f"is not found in {dialect.api_version}"
            return Unschedulable(WAITING_FOR_GANG, f"Its PodGroup {self.name} {problem}.")
        stated = {each.minimum for each in self._declared if each.minimum is not None}
        if wrong := [n for n in stated if not (n.isascii() and n.isdecimal() and int(n))]:
            message = f"{dialect.minimum_key} must be a whole number above 0, not {min(wrong)!r}."
            return Unschedulable(INVALID_GANG, message)
        if not stated:
            return Unschedulable(
                INVALID_GANG, f"No member of gang {self.name} has {dialect.minimum_key}."
            )
        return max(map(int, stated))

    @property
    def topology(self) -> str:
        """Return the label that all its nodes must agree in, if any member states one."""
        return min((each.topology for each in self._declared if each.topology), default="")

    @property
    def abandoned(self) -> bool:
        """Return whether it is marked for eviction. A mark that came after its start is void."""
        return bool(self.marked) and not self.started

    @property
    def placeable_minimum(self) -> int | Unschedulable:
        """Return the minimum, or why the gang may not be placed."""
        if self.abandoned:
            return Unschedulable(
                WAITING_FOR_GANG, "Its gang was incomplete for too long, and is evicted."
            )
        if len(keys := sorted({each.topology for each in self._declared} - {""})) > 1:
            return Unschedulable(
                INVALID_GANG, f"Members differ in {SAME_TOPOLOGY}: {keys[0]}, {keys[1]}."
            )
        return self.minimum

    @property
    def succeeded(self) -> int:
        """Return how many members of this run have succeeded.

        A whole gang's worth, whose owners have no member left, was an earlier run of this name.
        """
        if not self._successes:
            return 0
        total, minimum = self._successes.total(), self.minimum
        earlier = total - sum(self._successes[owner] for owner in self._owners)
        return total - earlier if isinstance(minimum, int) and earlier >= minimum else total

    @property
    def bound(self) -> int:
        """Return how many members run or have succeeded, less those that are to be evicted."""
        return self._staying() + self.succeeded

    @property
    def degraded(self) -> bool:
        """Return whether some of it runs, but less than its minimum."""
        minimum = self.minimum
        return isinstance(minimum, int) and self._staying() > 0 and self.bound < minimum

    @property
    def is_ours(self) -> bool:
        """Return whether podyard manages the gang's running members, or False if none runs."""
        first = next(iter(self.running.values()), None)
        return first is not None and self._cluster.looks_after(first)

    @property
    def has_mixed_priorities(self) -> bool:
        """Return whether a preemptor of one member may have been barred by another member."""
        return len(self._rights) > 1

    @property
    def age(self) -> tuple[float, str]:
        """Return a key that sorts older gangs first."""
        return min((pod.created for pod in self.running.values()), default=0), self.key

    def placed(self) -> Iterator[Pod]:
        """Yield the members that run, or are on their way to a node."""
        cluster = self._cluster
        for uid, pod in self.present.items():
            if uid not in cluster.pending_eviction and not cluster.nomination(uid):
                yield pod

    def missing(self, minimum: int) -> int:
        """Return how many more members must be placed to reach this minimum."""
        wanted = max(minimum - self.succeeded, 0)
        return wanted - sum(1 for _ in itertools.islice(self.placed(), min(wanted, 2**31)))

    def update(self, old: Pod | None, new: Pod | None) -> None:
        """Replace a member's old state with its new one. Either may be None."""
        if old:
            self._leave(old, new)
        if new:
            self._enter(new)
        self.update_status()

    def update_status(self) -> None:
        """Work out whether the gang has started, and forget its losses if it is whole or over."""
        minimum, count = self.minimum, len(self.running) + self.succeeded
        whole = isinstance(minimum, int) and count >= minimum
        if whole or not count:
            self.started = whole
        elif not self.started and self._ended_started and self.running:
            self.started = self._started_with_ended_members()
        if whole or not self.running:
            self.expired = False
            self.lost.clear()

    def _started_with_ended_members(self) -> bool:
        """Return whether a mark on a member that has ended is of this run, not an earlier one.

        It is if a member that still runs was already there when the marked one started.
        """
        created = min(pod.created for pod in self.running.values())
        version = min(pod.version for pod in self.running.values())
        return any(
            version < pod.version if pod.started is None else created <= pod.started
            for pod in self._ended_started.values()
        )

    def _staying(self) -> int:
        return len(self.running) - len(self.running.keys() & self._cluster.pending_eviction)

    def _enter(self, pod: Pod) -> None:
        self.members[pod.uid] = pod
        if STARTED in pod.annotations and pod.node and not _is_running(pod):
            self._ended_started[pod.uid] = pod
        self._rights.add((pod.priority, pod.scheduler))
        if _has_succeeded(pod):
            self._successes[_owner(pod)] += 1
        elif pod.finished or pod.terminating or not pod.gang:
            return
        else:
            self._declared[pod.gang] += 1
            self._owners[_owner(pod)] += 1
        if _is_running(pod):
            self.running[pod.uid] = pod
            if pod.annotations.get(ABANDONED) == pod.uid:
                self.marked.add(pod.uid)
        elif pod.needs_node and self._cluster.looks_after(pod):
            self.waiting[pod.uid] = pod
        self.started |= _is_running(pod) and STARTED in pod.annotations

    def _leave(self, pod: Pod, new: Pod | None) -> None:
        del self.members[pod.uid]
        self.waiting.pop(pod.uid, None)
        self.marked.discard(pod.uid)
        self._ended_started.pop(pod.uid, None)
        if self.running.pop(pod.uid, None) and not (
            new and (_is_running(new) or _has_succeeded(new))
        ):
            self.lost.append(pod)
        if _has_succeeded(pod):
            # While the others run, a success goes on counting after its pod is cleared away.
            if not self.running or (new and _has_succeeded(new)):
                _count(self._successes, _owner(pod), -1)
        elif pod.gang and not (pod.finished or pod.terminating):
            _count(self._declared, pod.gang, -1)
            _count(self._owners, _owner(pod), -1)


class GangIndex:
    """The gangs by key. It is built on first use, so it costs nothing until there is a gang."""

    def __init__(self, cluster: Cluster) -> None:
        self.gangs: dict[str, Gang] = {}
        self.unreadable: dict[str, str | None] = {}  # by dialect: why no PodGroup can be read
        self._cluster = cluster

    def of(self, pod: Pod) -> Gang | None:
        """Return the gang that the pod names, if it is known."""
        return self.gangs.get(pod.gang.key) if pod.gang else None

    def get_or_create(self, pod: Pod, membership: Membership) -> Gang:
        """Return the pod's gang, which is made if it is new."""
        if membership.key not in self.gangs:
            self.gangs[membership.key] = Gang(self._cluster, pod, membership)
        return self.gangs[membership.key]

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a member that comes to a node or leaves it."""
        if pod.gang and not pod.terminating:
            gang = self.get_or_create(pod, pod.gang)
            _count(gang.nodes, node, sign)
            if sign > 0:
                gang.present[pod.uid] = pod
            else:
                del gang.present[pod.uid]
                if not gang.present:
                    self._cluster.events.emit(GangLeftDomain(gang.key))
                self.discard_if_empty(gang)

    def discard_if_empty(self, gang: Gang) -> None:
        """Forget the gang if nothing is left of it."""
        if not (gang.members or gang.present):
            self.gangs.pop(gang.key, None)

    def topology_of(self, pod: Pod) -> str:
        """Return the label that the nodes of the pod's gang must agree in, or an empty string."""
        gang = self.of(pod)
        return (gang and gang.topology) or (pod.gang.topology if pod.gang else "")


def _is_running(pod: Pod) -> bool:
    return pod.occupies_node and not pod.terminating


def _has_succeeded(pod: Pod) -> bool:
    """Return whether the pod did its work, and did not merely exit with 0 on being deleted."""
    return pod.phase == "Succeeded" and not pod.terminating


def _owner(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else ""


def _count(counter: Counter[T], key: T, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]
