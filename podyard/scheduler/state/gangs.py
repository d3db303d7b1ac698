"""Who belongs to each gang, and how far it has come. All of it can be rebuilt from the pods."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from podyard.model.gang import ABANDONED, STARTED, Membership
from podyard.model.gang_spec import ANYWHERE
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.model.shape import Shape
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gang_successes import Successes
from podyard.scheduler.state.gang_terms import WAITING_FOR_GANG as WAITING_FOR_GANG
from podyard.scheduler.state.gang_terms import GangTerms
from podyard.scheduler.state.time_limits import job_of
from podyard.scheduler.state.topology.levels import NOTHING_ASKED, Request, request_for
from podyard.scheduler.values.events import GangLeftDomain
from podyard.scheduler.values.unschedulable import INVALID_GANG, Unschedulable

T = TypeVar("T")


class Gang(GangTerms):
    """The pods that name one gang. Members are keyed by UID."""

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        membership: Membership,
        unreadable: Mapping[str, str | None],
    ) -> None:
        super().__init__(cluster, namespace, membership, unreadable)
        self.members: dict[str, Pod] = {}  # in any state
        self.waiting: dict[str, Pod] = {}  # ours that need a node
        self.running: dict[str, Pod] = {}  # bound, and neither finished nor terminating
        self.present: dict[str, Pod] = {}  # running or allocated, as the cluster counts them
        self.nodes: Counter[str] = Counter()  # where those are
        self.lost: list[Pod] = []  # the running members that failed or left since it was whole
        self.marked: set[str] = set()  # the running members that are marked as abandoned
        self.started = False  # it has reached its minimum
        self.expired = False  # it has been degraded for too long to have recovery priority
        self.keeps_room = False  # for later members
        self.room_ended = False  # they have all come, or it has waited for them for too long
        self.nomination_order: dict[str, int] = {}  # by UID, while it waits for its victims
        self.role_nodes: dict[str, Counter[str]] = defaultdict(Counter)  # `nodes`, by role
        self._has_grown = False  # it has all that it had, and a higher minimum
        self._minimum_met = 0  # its minimum when it was last whole
        self._ended_started: dict[str, Pod] = {}  # marked as started, and no longer running
        self._rights: set[tuple[int, str]] = set()  # priorities and schedulers; it only grows
        self._present_roles: Counter[str] = Counter()
        self._running_roles: Counter[str] = Counter()
        self._nominated: set[str] = set()  # the present members that came as nominations
        self._successes = Successes(
            lambda pod: job.succeeded if (job := job_of(cluster, pod)) else 0
        )
        self._succeeded: Counter[str] | None = None  # by role; None if it is out of date

    # How far it has come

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
        return Unschedulable(INVALID_GANG, flaw) if (flaw := self.spec.flaw) else self.minimum

    @property
    def succeeded(self) -> int:
        """Return how many members of this run have succeeded."""
        return self._succeeded_by_role().total()

    @property
    def bound(self) -> int:
        """Return how many members run or have succeeded, less those that are to be evicted."""
        return self._staying().total() + self.succeeded

    @property
    def is_whole(self) -> bool:
        """Return whether the members that `bound` counts meet every minimum."""
        minimum = self.minimum
        return isinstance(minimum, int) and not self._lacks(minimum, self._staying())

    @property
    def degraded(self) -> bool:
        """Return whether some of it runs, but less than its minimum or a role's."""
        return isinstance(self.minimum, int) and bool(self._staying().total()) and not self.is_whole

    @property
    def has_begun(self) -> bool:
        """Return whether any member of this run has been given a node."""
        return bool(self._placed().total() or self.succeeded)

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
        return min((pod.created for pod in self.present.values()), default=0), self.key

    def placed(self) -> Iterator[Pod]:
        """Yield the members that run, or are on their way to a node."""
        cluster = self._cluster
        for uid, pod in self.present.items():
            if uid not in cluster.pending_eviction and not cluster.nomination(uid):
                yield pod

    def missing(self, minimum: int, without: Iterable[Pod] = ()) -> int:
        """Return how many more must be placed to reach this minimum and those of the roles.

        The members of `without` are taken as not placed.
        """
        return self._lacks(minimum, self._placed() - Counter(map(role_of, without)))

    def spare(self, role: str | None = None) -> int:
        """Return how many placed members it has above its minimum, or a role above its own."""
        minimum, have = self.minimum, self._placed() + self._succeeded_by_role()
        if not isinstance(minimum, int) or self.spec.evicted_whole:
            return 0
        if role is None:
            return have.total() - minimum
        return have[role] - self.role_minimums.get(role, 0)

    def places_for(self, role: str) -> int | None:
        """Return how many more of this role the minimum has places for, or None for any number."""
        minimum, short = self.minimum, self.short_roles()
        if not (short and isinstance(minimum, int)):
            return None
        return self.missing(minimum) - short.total() + short[role]

    def short_roles(self, more: Mapping[str, int] | None = None) -> Counter[str]:
        """Return how many members each role would lack, with so many more placed in each."""
        if not (minimums := self.role_minimums):
            return Counter()
        return Counter(minimums) - (self._placed() + self._succeeded_by_role() + Counter(more))

    def lacking_role(self, more: Mapping[str, int]) -> str | None:
        """Return a sentence on a role that would be short even with so many more in each."""
        minimums = self.role_minimums
        for role, short in self.short_roles(more).items():
            needs = f"{minimums[role]} in the role {role}"
            return f"Its gang needs {needs}, and has {minimums[role] - short} so far."
        # A pod states the minimum of its own role, so that of another is unknown until one comes.
        if len(minimums) == 1 and minimums.keys() == more.keys() and not self._group():
            ((role, minimum),) = minimums.items()
            if minimum < self.spec.min_members and not self.has_begun:
                return f"Its gang has members only in the role {role} so far."
        return None

    def still_to_come(self) -> tuple[list[tuple[Shape, int]], Amounts]:
        """Return the later members that it has yet to place, and the rest of its minResources."""
        spec, have = self.spec, self._present_roles + self._succeeded_by_role()
        members = [
            (role.shape, role.expected - have[role.name])
            for role in spec.roles
            if role.shape and role.expected > have[role.name]
        ]
        left = Counter(dict(spec.min_resources))
        if left:
            done = filter(_has_succeeded, self.members.values()) if self.succeeded else ()
            for shape, count in Counter(p.shape for p in (*self.present.values(), *done)).items():
                left.subtract({name: amount * count for name, amount in shape.requests})
        return members, tuple(sorted((+left).items()))

    def is_made_by(self, uid: str) -> bool:
        """Return whether the controller with this UID has a member that waits or runs."""
        return self._successes.has_owner(uid)

    def _lacks(self, minimum: int, have: Counter[str]) -> int:
        have = have + self._succeeded_by_role()
        by_role = sum(max(least - have[role], 0) for role, least in self.role_minimums.items())
        return max(minimum - have.total(), by_role)

    def _placed(self) -> Counter[str]:
        cluster, present = self._cluster, self.present
        uids = present.keys() & cluster.pending_eviction
        uids.update(filter(cluster.nomination, self._nominated))
        return self._present_roles - Counter(role_of(present[uid]) for uid in uids)

    def _staying(self) -> Counter[str]:
        leaving = self.running.keys() & self._cluster.pending_eviction
        return self._running_roles - Counter(role_of(self.running[uid]) for uid in leaving)

    def _succeeded_by_role(self) -> Counter[str]:
        if self._succeeded is None:
            self._succeeded = self._successes.by_role(self.spec.min_members or sys.maxsize)
        return self._succeeded

    # Changes

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a member that comes to a node or leaves it."""
        role = role_of(pod)
        _count(self.nodes, node, sign)
        _count(self.role_nodes[role], node, sign)
        _count(self._present_roles, role, sign)
        if sign > 0:
            self.present[pod.uid] = pod
            if self._cluster.nomination(pod.uid):
                self._nominated.add(pod.uid)
            return
        del self.present[pod.uid]
        self._nominated.discard(pod.uid)
        if not self.role_nodes[role]:
            del self.role_nodes[role]
            self._cluster.events.emit(GangLeftDomain(self.key))

    def update(self, old: Pod | None, new: Pod | None) -> None:
        """Replace a member's old state with its new one. Either may be None."""
        if old:
            self._leave(old, new)
        if new:
            self._enter(new, was_running=old is not None and _is_running(old))
        self._successes.end_run_if_over()
        self.update_status()

    def update_status(self) -> None:
        """Work out whether the gang has started, and forget its losses if it is whole or over."""
        self._succeeded = None
        minimum, count = self.minimum, len(self.running) + self.succeeded
        whole = isinstance(minimum, int) and not self._lacks(minimum, self._running_roles)
        if whole or not count:
            self.started = whole
        elif not self.started and self._ended_started and self.running:
            self.started = self._started_with_ended_members()
        if whole or not self.running:
            self.expired = False
            self.lost.clear()
            self._minimum_met = minimum if whole and isinstance(minimum, int) else 0
        # To have only asked for more is no ground to pass the line.
        met = self._minimum_met
        has_grown = isinstance(minimum, int) and 0 < met <= count and met < minimum
        if has_grown != self._has_grown:
            self.expired = self._has_grown = has_grown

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

    def _enter(self, pod: Pod, was_running: bool) -> None:
        self.members[pod.uid] = pod
        if STARTED in pod.annotations and pod.node and not _is_running(pod):
            self._ended_started[pod.uid] = pod
        self._rights.add((pod.priority, pod.scheduler))
        if _has_succeeded(pod):
            self._successes.add(pod, was_running=was_running)
        elif pod.finished or pod.terminating or not pod.gang:
            return
        else:
            self._declare(pod.gang, +1)
            self._successes.add_unfinished(pod)
        if _is_running(pod):
            self.running[pod.uid] = pod
            self._running_roles[role_of(pod)] += 1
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
        if self.running.pop(pod.uid, None):
            _count(self._running_roles, role_of(pod), -1)
            if not (new and (_is_running(new) or _has_succeeded(new))):
                self.lost.append(pod)
        if _has_succeeded(pod):
            # While the others run, a success goes on counting after its pod is cleared away.
            if not self.running or (new and _has_succeeded(new)):
                self._successes.remove(pod)
        elif pod.gang and not (pod.finished or pod.terminating):
            self._declare(pod.gang, -1)
            self._successes.remove_unfinished(pod)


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
            self.gangs[membership.key] = Gang(
                self._cluster, pod.namespace, membership, self.unreadable
            )
        return self.gangs[membership.key]

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a member that comes to a node or leaves it."""
        if pod.gang and not pod.terminating:
            gang = self.get_or_create(pod, pod.gang)
            gang.count(pod, node, sign)
            if sign < 0:
                self.discard_if_empty(gang)

    def discard_if_empty(self, gang: Gang) -> None:
        """Forget the gang if nothing is left of it."""
        if not (gang.members or gang.present):
            self.gangs.pop(gang.key, None)

    def request_of(self, pod: Pod) -> Request:
        """Return the topology that the pod's gang asks for, if it has one."""
        if not pod.gang:
            return NOTHING_ASKED
        gang = self.gangs.get(pod.gang.key)
        asked = gang.asked() if gang else ANYWHERE
        return request_for(self._cluster, pod.gang.spec.topology if asked == ANYWHERE else asked)


def role_of(pod: Pod) -> str:
    """Return a member's role, or an empty string if it has none."""
    return pod.gang.role if pod.gang else ""


def _is_running(pod: Pod) -> bool:
    return pod.occupies_node and not pod.terminating


def _has_succeeded(pod: Pod) -> bool:
    """Return whether the pod did its work, and did not merely exit with 0 on being deleted."""
    return pod.phase == "Succeeded" and not pod.terminating


def _count(counter: Counter[T], key: T, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]
