"""When and where a demand would fit soonest, as pods end and beside earlier reservations.

The availability profile finds the slot by arithmetic. Where more than resources matter, the real
search then confirms it in a transaction. The cluster is left as it was found, and the node table
must not change between the steps.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.filters import headroom, maintenance
from podyard.scheduler.filters.usable_nodes import AT_ANY_TIME
from podyard.scheduler.search.demand import Demand, Part
from podyard.scheduler.search.gangs import later_members, placement
from podyard.scheduler.search.partial_plan import PartialPlan, Places
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import role_of
from podyard.scheduler.state.maintenance import calendar_of, is_closed
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.profile import AvailabilityProfile, Floats
from podyard.scheduler.state.reservations import FEW_NODES, Reservations
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.levels import Level, grouping
from podyard.scheduler.values.allocation import AllocationKind
from podyard.scheduler.values.reservation import Reservation
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

T = TypeVar("T")
ByNode = dict[str, dict[str, int]]
_Packed = list[tuple[Part, NDArray[np.intp], Floats]]  # each part's rows, and its copies on each

_MOST_NODES = 32  # that are looked at one by one for a lone pod
_MOST_DOMAINS, _MOST_PERIODS = 4, 32
_MOST_MOVED = 1000  # the pods that a confirmation may take off their nodes or put on them


class Slot(NamedTuple):
    """A time from which some nodes could take a demand."""

    at: float  # beyond FAR if a pod with no limit must end first
    amounts: ByNode


def earliest(
    cluster: Cluster, demand: Demand, held: Reservations, prefer: Collection[str] = ()
) -> Steps[Slot | None]:
    """Return the earliest slot that delays none of these reservations, if pods' ends make one.

    Between nodes that free at the same time, those in `prefer` come first.
    """
    if demand.members:
        held = _with_members_staying(cluster, demand, held)
    search = _Search(cluster, demand, held, prefer)
    if demand.need == 1 and demand.is_plain and not search.headroom:
        found = yield from search.on_one_node()
        if found is not False:
            return found
    slot = yield from search.by_time()
    return search.with_headroom(slot) if slot and search.headroom else slot


def _with_members_staying(cluster: Cluster, demand: Demand, held: Reservations) -> Reservations:
    """Keep what a gang's running members hold for ever, since they wait for the missing ones."""
    profile, held = cluster.index(AvailabilityProfile), Reservations(held)
    members = set(demand.members)
    for node in {place[1] for place in map(cluster.place_of, members) if place}:
        ends = profile.ends_on(node)
        for at, pod in zip(ends.times, ends.pods, strict=True):
            if pod.uid in members and not pod.terminating:
                amounts = {node: dict(pod.shape.requests)}
                held.add(Reservation(pod.uid, frozenset(), (True, 0), amounts, at, None))
    return held


class _Search:
    def __init__(
        self, cluster: Cluster, demand: Demand, held: Reservations, prefer: Collection[str]
    ) -> None:
        self._cluster, self._demand, self._held, self._prefer = cluster, demand, held, prefer
        self._profile, self._table = cluster.index(AvailabilityProfile), cluster.table
        self._calendar = None if maintenance.is_exempt(demand.pods[0]) else calendar_of(cluster)
        self._windows = self._calendar.windows if self._calendar else []
        self._drain_ahead = cluster.settings.maintenance.drain_ahead
        self.headroom = {  # what the demand must leave free in the whole cluster
            name: amount
            for part in demand.parts
            for name, amount in headroom.kept_from(cluster, part.pod).items()
        }

    # A lone pod

    def on_one_node(self) -> Steps[Slot | Literal[False] | None]:
        """Look at the nodes that free soonest. Return False if too many of those are reserved."""
        profile, (part,) = self._profile, self._demand.parts
        requests, rows = part.pod.shape.requests, part.nodes.nonzero()[0]
        if len(rows) > FEW_NODES:
            yield from profile.refresh(name for name, _ in requests)
            frees = profile.frees_at_each(requests)[rows]
            if len(rows) > _MOST_NODES:
                soonest = frees <= np.partition(frees, _MOST_NODES)[_MOST_NODES]
                rows, frees = rows[soonest], frees[soonest]
            order = np.lexsort((~self._preferred()[rows], frees))[: _MOST_NODES + 1]
            names = [self._table.nodes[row].name for row in rows[order].tolist()]
            nodes = list(zip(frees[order].tolist(), names, strict=True))
        else:
            names = [self._table.nodes[row].name for row in rows.tolist()]
            names.sort(key=lambda name: name not in self._prefer)
            nodes = sorted(((profile.frees_at(n, requests), n) for n in names), key=lambda e: e[0])
        best, chosen = math.inf, None
        for count, (frees_at, node) in enumerate(nodes):
            if frees_at >= best:
                break
            if count == _MOST_NODES:
                return False
            if (at := self._earliest_on(node, part.pod, frees_at)) < best:
                best, chosen = at, node
        return Slot(best, {chosen: dict(requests)}) if chosen else None

    def _earliest_on(self, node: str, pod: Pod, frees_at: float) -> float:
        cluster, profile, held = self._cluster, self._profile, self._held.on_node.get(node, ())
        windows = cluster.nodes[node].maintenance if self._calendar else ()
        if not (held or windows):
            return frees_at
        ends = *profile.ends_on(node).times, *(r.until for r in held), *(w[1] for w in windows)
        for at in sorted({frees_at, *(end for end in ends if frees_at < end < math.inf)}):
            end = self._demand.end(cluster, at)
            if windows and is_closed(windows, at, end, self._drain_ahead):
                continue
            if profile.fits_on(node, pod.shape.requests, at, end, held):
                return at
        return math.inf

    def _preferred(self) -> Mask:
        return self._table.names().among(self._prefer)

    # Any demand

    def by_time(self) -> Steps[Slot | None]:
        """Find the first time at which the demand fits, and have the filters confirm it."""
        yield from self._profile.refresh(self._demand.resources)
        times = self._times()
        if (last := self._pack(times[-1])) is None:
            return None
        low, found = 0, (len(times) - 1, last)
        for high in self._ends_of_periods(times):
            if first := (yield from _first(times, low, high, self._pack_in_a_step)):
                found = first
                break
            low = high + 1
        index, packed = found
        if self._demand.is_plain:
            return Slot(float(times[index]), self._amounts(packed))
        if amounts := (yield from self._confirm(times[index])):
            return Slot(float(times[index]), amounts)
        later = yield from _first(times, index + 1, len(times) - 1, self._confirm)
        return Slot(float(times[later[0]]), later[1]) if later else None

    def _times(self) -> Floats:
        """Return the times, in order, at which anything is freed."""
        now, ends = self._cluster.now, self._profile.end_times()
        if self._demand.is_plain and not self.headroom:  # else a pod on any node may matter
            ends = ends[self._demand.parts[0].nodes]
        others = [each.until for each in self._held]
        others += [end for _, end in self._windows]
        times = np.unique(np.concatenate([ends[ends < math.inf], others, [now]]))
        return times[(times >= now) & (times < math.inf)]

    def _ends_of_periods(self, times: Floats) -> list[int]:
        """Split the times where a later start would run into another reservation or window.

        Within one period, what fits at one time fits at every later one.
        """
        cluster = self._cluster
        runs = self._demand.end(cluster, cluster.now) - cluster.now
        notice = runs if runs < math.inf else self._drain_ahead + 1
        last_starts = [each.kept_from - runs for each in self._held]
        last_starts += [start - notice for start, _ in self._windows]
        if self.headroom:  # which a node stops counting for as its window opens
            last_starts += [math.nextafter(start, 0) for start, _ in self._windows]
        ends = sorted({*(times.searchsorted(last_starts, "right") - 1).tolist()} - {-1})
        return [*ends[:: len(ends) // _MOST_PERIODS + 1], len(times) - 1]

    def _pack_in_a_step(self, at: float) -> Steps[_Packed | None]:
        if len(self._table) > _MOST_NODES * FEW_NODES:
            yield
        return self._pack(at)

    def _room(self, at: float, *, through_windows: bool = False) -> Floats:
        """Return what each node has of each resource, for all the time that the demand runs."""
        cluster, profile, resources = self._cluster, self._profile, self._demand.resources
        end = self._demand.end(cluster, at)
        room = profile.left(resources, at, self._held)
        if self._held:
            np.minimum(room, profile.spare(resources, at, end, self._held), out=room)
        if self._calendar and not through_windows:
            room[:, self._calendar.closed(at, end, self._drain_ahead)] = 0
        return room

    def _copies(self, part: Part, room: Floats) -> Floats:
        resources, copies = self._demand.resources, part.nodes * float(part.copies)
        for name, amount in part.pod.shape.requests:
            np.minimum(copies, room[resources.index(name)] // float(min(amount, MOST)), out=copies)
        if part.one_to_a_node is not None:
            np.minimum(copies, 1, out=copies, where=part.one_to_a_node)
        np.maximum(copies, 0, out=copies)
        return np.asarray(copies, dtype=np.float64)

    def _pack(self, at: float) -> _Packed | None:
        """Return places by arithmetic alone, at the narrowest level that the demand asks for."""
        if self.headroom and not self._leaves_headroom(at):
            return None
        room = self._room(at)
        tries = (self._pack_in(level, room) for level in self._demand.topology.widening())
        return next(filter(None, tries), None)

    def _pack_in(self, level: Level, room: Floats) -> _Packed | None:
        if not level:
            return self._first_fit(room)
        demand, domains = self._demand, grouping(self._table, level)
        codes, room = domains.codes, room * ~domains.among([None])
        each = (np.bincount(codes, self._copies(p, room)).clip(0, p.copies) for p in demand.parts)
        most = np.sum(list(each), axis=0)
        viable = np.flatnonzero(most >= demand.need)
        preferred = np.bincount(codes, self._preferred())[viable]
        for code in viable[np.argsort(-preferred, kind="stable")][:_MOST_DOMAINS]:
            if packed := self._first_fit(room * (codes == code)):
                return packed
        return None

    def _first_fit(self, room: Floats) -> _Packed | None:
        """Fill the nodes that are busy now first, which leaves the idle ones to other work."""
        demand, left, packed = self._demand, self._demand.need, []
        resources, spare = demand.resources, sum(p.copies for p in demand.parts) - demand.need
        of_role: dict[str, Mask] = {}
        for part in demand.parts:
            copies, wanted = self._copies(part, room), min(part.copies, left)
            if part.level:
                if (role := role_of(part.pod)) not in of_role:
                    of_role[role] = self._domain_for(part, copies)
                copies *= of_role[role]
            taken = min(int(copies.sum()), wanted)
            if (spare := spare - (part.copies - taken)) < 0 and taken < left:
                return None
            rows = copies.nonzero()[0]
            is_idle = self._copies(part, np.array([self._table.free(r) for r in resources], float))
            rows = rows[np.lexsort((-copies[rows], ~self._preferred()[rows], is_idle[rows] > 0))]
            counts = (taken - (copies[rows].cumsum() - copies[rows])).clip(0, copies[rows])
            packed.append((part, rows[counts > 0], counts[counts > 0]))
            if not (left := left - taken):
                return packed
            for name, amount in part.pod.shape.requests if taken else ():
                room[resources.index(name), rows] -= counts * amount
        return None

    def _domain_for(self, part: Part, copies: Floats) -> Mask:
        """Return the nodes of the tightest domain that holds the role, or of the roomiest."""
        codes, role = grouping(self._table, part.level).codes, role_of(part.pod)
        members = sum(each.copies for each in self._demand.parts if role_of(each.pod) == role)
        room, preferred = np.bincount(codes, copies), np.bincount(codes, self._preferred())
        nodes: Mask = codes == np.lexsort((room, -preferred, -room.clip(0, members)))[0]
        return nodes

    def _amounts(self, packed: _Packed) -> ByNode:
        nodes = self._table.nodes
        return _summed(
            (part.pod, nodes[row].name, int(count))
            for part, rows, counts in packed
            for row, count in zip(rows.tolist(), counts.tolist(), strict=True)
        )

    # Headroom

    def _leaves_headroom(self, at: float) -> bool:
        demand, in_service = self._demand, headroom.in_service(self._cluster, at)
        room = self._room(at, through_windows=True)
        for name, kept in self.headroom.items():
            asked = [dict(part.pod.shape.requests).get(name, 0) for part in demand.parts]
            sizes = np.repeat(np.array(asked, float), [part.copies for part in demand.parts])
            free = room[demand.resources.index(name)].clip(0).sum(where=in_service)
            if free - np.sort(sizes)[: demand.need].sum() < kept:
                return False
        return True

    def with_headroom(self, slot: Slot) -> Slot:
        """Keep the headroom too, or later work could leave the demand nothing else to start in."""
        room, table = self._room(slot.at, through_windows=True), self._table
        amounts = {node: dict(each) for node, each in slot.amounts.items()}
        in_service = headroom.in_service(self._cluster, slot.at)
        for name, left in self.headroom.items():
            spare = room[self._demand.resources.index(name)] * in_service
            for node, each in slot.amounts.items():
                spare[table.row_of[node]] -= each.get(name, 0)
            for row in np.argsort(-spare, kind="stable").tolist():
                if (more := min(left, int(spare[row]))) <= 0:
                    break
                on_node = amounts.setdefault(table.nodes[row].name, {})
                on_node[name], left = on_node.get(name, 0) + more, left - more
        return Slot(slot.at, amounts)

    # Confirming

    def _confirm(self, at: float) -> Steps[ByNode | None]:
        """Run the real search on the cluster as it would be at that time.

        In a large cluster only the nodes that arithmetic chose are looked at. If even those hold
        too many pods, arithmetic has the last word.
        """
        yield
        cluster, demand, profile = self._cluster, self._demand, self._profile
        if (packed := self._pack(at)) is None:
            return None
        room, ending = self._room(at), (profile.end_times() <= at).sum(axis=1)
        withheld = profile.left(demand.resources, at, Reservations()) - room
        moved = ending + (withheld > 0).any(axis=0)
        rows, scope, pods = moved.nonzero()[0], AT_ANY_TIME, _distinct(demand)
        if moved.sum() + demand.need > _MOST_MOVED:
            rows = np.unique(np.concatenate([rows for _, rows, _ in packed]))
            if demand.need == 1:
                rows = self._copies(packed[0][0], room).nonzero()[0][:FEW_NODES]
            if moved[rows].sum() + demand.need > _MOST_MOVED:
                return self._amounts(packed)
            confined = tuple(self._table.nodes[row].name for row in rows)
            scope = scope.with_planned(dict.fromkeys((pod.uid for pod in pods), confined))
        names, members = [self._table.nodes[row].name for row in rows], set(demand.members)
        ended = (profile.ends_on(n).pods[: ending[row]] for row, n in zip(rows, names, strict=True))
        gone = [p.uid for each in ended for p in each if p.terminating or p.uid not in members]
        stand_ins = {
            name: _stand_in(pods[0], name, demand.resources, withheld[:, row])
            for row, name in zip(rows, names, strict=True)
            if (withheld[:, row] > 0).any()
        }
        plan = PartialPlan(cluster)
        steps = plan.run_in_steps(_places(plan, pods, demand.need, scope))
        while True:
            with cluster.begin() as tx:
                tx.remove(*gone)
                for name, pod in stand_ins.items():
                    tx.allocate(pod, name, AllocationKind.PLACEHOLDER)
                try:
                    next(steps)
                except StopIteration as end:
                    return _summed((pod, node, 1) for pod, node in end.value) or None
            yield


def _places(plan: PartialPlan, pods: Sequence[Pod], need: int, scope: Scope) -> Steps[Places]:
    """Return the real search's places, with those for the members that a gang will create."""
    gang = later_members.starting(plan.cluster, pods[0])
    places = (yield from placement.search(plan, pods, need, scope)).places
    if places and gang:
        later = later_members.find(plan.cluster, gang, pods[0], scope)
        return [] if isinstance(later, Unschedulable) else places + later
    return places


def _distinct(demand: Demand) -> Sequence[Pod]:
    """Return the pods, each with a UID of its own even if they are copies of one."""
    pods = demand.pods
    if len(pods) > 1 and pods[0] is pods[1]:
        return [replace(pod, uid=f"{pod.uid}/copy-{n}") for n, pod in enumerate(pods[:_MOST_MOVED])]
    return pods


def _stand_in(like: Pod, node: str, resources: Sequence[str], amounts: Floats) -> Pod:
    """Return a pod of nobody's that takes what reservations and windows keep on a node."""
    requests = {name: int(n) for name, n in zip(resources, amounts, strict=True) if n > 0}
    shape = Shape(tuple(sorted(({"pods": 1} | requests).items())))
    return replace(
        like, uid=f"kept/{node}", namespace="", shape=shape, labels={}, controller=None, gang=None
    )


def _summed(places: Iterable[tuple[Pod, str, int]]) -> ByNode:
    amounts: ByNode = defaultdict(dict)
    for pod, node, copies in places:
        on_node = amounts[node]
        for name, amount in pod.shape.requests:
            on_node[name] = on_node.get(name, 0) + copies * amount
    return dict(amounts)


def _first(
    times: Floats, low: int, high: int, test: Callable[[float], Steps[T | None]]
) -> Steps[tuple[int, T] | None]:
    """Bisect for the first time from `low` to `high` that passes, with what the test returned."""
    found = (yield from test(times[high])) if low <= high else None
    if found is None:
        return None
    while low < high:
        middle = (low + high) // 2
        if (earlier := (yield from test(times[middle]))) is None:
            low = middle + 1
        else:
            high, found = middle, earlier
    return high, found
