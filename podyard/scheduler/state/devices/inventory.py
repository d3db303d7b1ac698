"""The devices that drivers publish: which nodes reach them, and which of them suit a request.

Each device counts as one of a resource, that of one class which selects it, so that no choice of
class gets round a cap. A device that claims can share counts in thousandths.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podyard.model.constraints import Taint
from podyard.model.devices.claims import DeviceId, Use
from podyard.model.devices.classes import DeviceClass, DeviceTaintRule
from podyard.model.devices.requests import Capacities, Criteria
from podyard.model.devices.slices import Attribute, Capacity, Device, ResourceSlice
from podyard.model.meta import Labels
from podyard.model.node import Node
from podyard.model.selectors import NodeSelector
from podyard.scheduler.state.devices.selectors import first_verdict, qualified
from podyard.scheduler.state.object_store import ObjectStore

SHARED_SUFFIX = "-milli"

_MOST_CRITERIA = 128
_Pool = tuple[str, str]  # driver and name
# Devices that are alike to the counting of resources: theirs, and what can be shared of them.
_Sort = tuple[str, str, tuple[tuple[str, Capacity], ...] | None]  # it begins with the driver


class SharedCounter(NamedTuple):
    """Something of which a pool has so much, and how much each of some devices takes of it."""

    size: int
    taken_by: dict[DeviceId, int]


@dataclass(slots=True, eq=False)
class Offered:
    """A device in the newest generation of its pool."""

    id: DeviceId
    device: Device
    group: "Group"
    classes: dict[str, bool | str]  # each class's verdict, but for those that are False
    resource: str  # empty if no class selects it
    taints: list[Taint]
    counters: list[SharedCounter]

    def attribute(self, name: str) -> Attribute | None:
        """Return the attribute with this qualified name."""
        attributes = self.device.attributes
        return attributes.get(name) or attributes.get(name.removeprefix(f"{self.id.driver}/"))

    @property
    def sort(self) -> _Sort:
        """Return all that decides how a request for it is counted."""
        shared = self.device.allow_multiple_allocations
        return self.id.driver, self.resource, (*self.device.capacity.items(),) if shared else None


@dataclass(slots=True, eq=False)
class Group:
    """The devices of one pool that the same nodes reach: one, those of a selector, or all."""

    key: tuple[str, str, int]  # its pool, and its place among the pool's groups
    node: str
    selector: NodeSelector | None
    complete: bool  # all the pool's slices have been published
    valid: bool  # no two of its devices have one name
    has_peers: bool = False  # the pool has other groups
    devices: list[Offered] = field(default_factory=list)
    amounts: Counter[str] = field(default_factory=Counter)

    def reaches(self, node: Node) -> bool:
        """Return whether a pod on the node could use these devices."""
        if self.node:
            return self.node == node.name
        return self.selector is None or any(
            all(each.accepts(node.labels.get(each.key)) for each in term.match_expressions)
            and all(each.accepts(node.name) for each in term.match_fields)
            for term in self.selector.node_selector_terms or ()
            if term.match_expressions or term.match_fields
        )


class Candidate(NamedTuple):
    """A device that suits a request, and what the request would take of it if it is shared."""

    offered: Offered
    share: Capacities | None


class Matches(NamedTuple):
    """What some devices have for one request."""

    candidates: Sequence[Candidate] = ()
    tainted: bool = False  # others would suit it but for their taints
    error: str = ""  # why a selector could not judge some device
    unsupported: str = ""  # why some device could not be read


_NOTHING = Matches()


class Inventory:
    """The devices of an object store. It runs the classes' selectors, so build it only at need."""

    def __init__(self, store: ObjectStore) -> None:
        self.revision = 0
        self.devices: dict[DeviceId, Offered] = {}
        self.sorts: dict[str, Counter[_Sort]] = defaultdict(Counter)  # by class
        self.on_change: Callable[[list[Group], bool], None] = lambda groups, sorts_changed: None
        self._slices: dict[_Pool, dict[str, ResourceSlice]] = defaultdict(dict)
        self._groups: dict[_Pool, list[Group]] = {}
        self._local: dict[str, list[Group]] = defaultdict(list)  # by node
        self.remote: list[Group] = []  # those that are not one node's alone
        self._reached: dict[str, tuple[Labels, list[Group]]] = {}  # remote ones, by node
        self._matches: dict[Criteria, dict[Group, Matches]] = {}
        self._classes, self._rules = store.all(DeviceClass), store.all(DeviceTaintRule)
        store.follow(DeviceClass, self._policy_changed)
        store.follow(DeviceTaintRule, self._policy_changed)
        store.follow(ResourceSlice, self._slice_changed)

    def groups_for(self, node: Node) -> list[Group]:
        """Return the devices that the node reaches, its own first."""
        local = self._local.get(node.name, [])
        if not self.remote:
            return local
        known = self._reached.get(node.name)
        if known is None or known[0] is not node.labels:
            known = self._reached[node.name] = (
                node.labels,
                [g for g in self.remote if g.reaches(node)],
            )
        return local + known[1]

    def matches(self, criteria: Criteria, groups: Iterable[Group]) -> Matches:
        """Return the devices of these groups that suit a request, whether they are free or not."""
        if (known := self._matches.get(criteria)) is None:
            if len(self._matches) >= _MOST_CRITERIA:
                del self._matches[next(iter(self._matches))]
            known = self._matches[criteria] = {}
        total = _NOTHING
        for group in groups:
            if (found := known.get(group)) is None:
                found = known[group] = _match(criteria, group)
            if total is _NOTHING:
                total = found
            elif found is not _NOTHING:
                rest = (a or b for a, b in zip(total[1:], found[1:], strict=True))
                total = Matches([*total.candidates, *found.candidates], *rest)  # type: ignore[arg-type]
        return total

    def amounts(self, uses: Iterable[Use]) -> Counter[str]:
        """Return the resources that these uses count as. A device that has gone counts as none."""
        total: Counter[str] = Counter()
        for use in uses:
            offered = self.devices.get(use.device)
            if offered and offered.resource and not use.admin_access:
                total[offered.resource] += _amount(offered.sort, use.share)
        return total

    def least_for_one(self, criteria: Criteria) -> Counter[str]:
        """Return the least that one device would count as, to judge by the request's class."""
        device_class = self._classes.get(("", criteria.device_class))
        if criteria.admin_access or device_class is None:
            return Counter()
        options = []
        for sort in self.sorts[device_class.name]:
            driver, resource, shared = sort
            share = None if shared is None else _share(criteria, driver, dict(shared))
            if shared is None or share is not None:
                options.append(Counter({resource: _amount(sort, share)}))
        return least(options) if options else Counter({device_class.resource: 1})

    def _policy_changed(self, *_: object) -> None:
        changed = [group for pool in self._slices for group in self._rebuild(pool)]
        self.revision += 1
        self.on_change(changed, True)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        sorts = {(name, sort) for name, counts in self.sorts.items() for sort in counts}
        if old:
            del self._slices[old.driver, old.pool.name][old.name]
        if new:
            self._slices[new.driver, new.pool.name][new.name] = new
        pools = {(each.driver, each.pool.name) for each in (old, new) if each}
        changed = [group for pool in pools for group in self._rebuild(pool)]
        for pool in pools:
            if not self._slices[pool]:
                del self._slices[pool], self._groups[pool]
        self.revision += 1
        now = {(name, sort) for name, counts in self.sorts.items() for sort in counts}
        self.on_change(changed, now != sorts)

    def _rebuild(self, pool: _Pool) -> list[Group]:
        """Read the pool's slices afresh, and return the groups that went and came."""
        old = self._groups.get(pool, [])
        new = self._groups[pool] = self._read(pool) if self._slices[pool] else []
        for group in old:
            (self._local[group.node] if group.node else self.remote).remove(group)
            self._count(group, -1)
            for known in self._matches.values():
                known.pop(group, None)
        for group in new:
            (self._local[group.node] if group.node else self.remote).append(group)
            self._count(group, +1)
        if not all(group.node for group in old + new):
            self._reached.clear()
        return old + new

    def _count(self, group: Group, sign: int) -> None:
        for offered in group.devices:
            if sign > 0:
                self.devices[offered.id] = offered
            else:
                self.devices.pop(offered.id, None)
            for name in (name for name, verdict in offered.classes.items() if verdict is True):
                counts, sort = self.sorts[name], offered.sort
                counts[sort] += sign
                if not counts[sort]:
                    del counts[sort]

    def _read(self, pool: _Pool) -> list[Group]:
        slices = [each for _, each in sorted(self._slices[pool].items())]
        newest = max(each.pool.generation for each in slices)
        slices = [each for each in slices if each.pool.generation == newest]
        names = [device.name for each in slices for device in each.devices]
        complete = len(slices) == slices[0].pool.resource_slice_count
        valid = len(set(names)) == len(names)
        groups: dict[tuple[str, NodeSelector | None], Group] = {}
        counters = _Counters(slices)
        for each in slices:
            for device in each.devices:
                where = each if each.node_name or each.node_selector or each.all_nodes else device
                if where.node_name or where.node_selector or where.all_nodes:
                    reach = where.node_name, where.node_selector
                    key = *pool, len(groups)
                    group = groups.setdefault(reach, Group(key, *reach, complete, valid))
                    device_id = DeviceId(*pool, device.name)
                    self._add(group, device_id, device, counters.drawn_on(each, device_id, device))
        for group in groups.values():
            group.has_peers = len(groups) > 1
        return list(groups.values())

    def _add(
        self, group: Group, device_id: DeviceId, device: Device, counters: list[SharedCounter]
    ) -> None:
        driver, classes = device_id.driver, self._classes.values()
        verdicts: dict[str, bool | str] = {
            c.name: v for c in classes if (v := first_verdict(c.selectors, driver, device))
        }
        home = min(
            (each for each in classes if verdicts.get(each.name) is True),
            key=lambda c: (not c.extended_resource, c.name != driver, len(c.selectors), c.name),
            default=None,
        )
        shared = device.allow_multiple_allocations
        resource = home.resource + (SHARED_SUFFIX if shared else "") if home else ""
        offered = Offered(device_id, device, group, verdicts, resource, [*device.taints], counters)
        offered.taints += [rule.taint for rule in self._rules.values() if _taints(rule, offered)]
        group.devices.append(offered)
        if resource:
            group.amounts[resource] += 1000 if shared else 1


def least(options: Sequence[Counter[str]]) -> Counter[str]:
    """Return the amounts that every one of the options comes to."""
    return Counter({name: n for name in options[0] if (n := min(o[name] for o in options))})


class _Counters:
    """The counter sets of a pool. Before Kubernetes 1.35 their names are a slice's own."""

    def __init__(self, slices: Sequence[ResourceSlice]) -> None:
        self._sets: dict[str, dict[str, dict[str, SharedCounter]]] = defaultdict(dict)
        for each in slices:
            for shared in each.shared_counters:
                counters = {name: SharedCounter(c.size, {}) for name, c in shared.counters.items()}
                self._sets[shared.name][each.name] = counters

    def drawn_on(
        self, of: ResourceSlice, device_id: DeviceId, device: Device
    ) -> list[SharedCounter]:
        found = []
        for consumed in device.consumes_counters:
            by_slice = self._sets[consumed.counter_set]
            counters = by_slice.get(of.name) or next(iter(by_slice.values()), {})
            for name, amount in consumed.counters.items():
                counter = counters.get(name) or SharedCounter(0, {})  # it is yet to be published
                counter.taken_by[device_id] = counter.taken_by.get(device_id, 0) + amount.size
                found.append(counter)
        return found


def _taints(rule: DeviceTaintRule, offered: Offered) -> bool:
    if (selector := rule.selector) is None:
        return False
    named = zip((selector.driver, selector.pool, selector.device), offered.id, strict=True)
    expressions = (each.cel.expression for each in selector.selectors)
    return (
        all(wanted in ("", has) for wanted, has in named)
        and offered.classes.get(selector.device_class_name, not selector.device_class_name) is True
        and first_verdict(expressions, offered.id.driver, offered.device) is True
    )


def _match(criteria: Criteria, group: Group) -> Matches:
    candidates, tainted, error, unsupported = [], False, "", ""
    for offered in group.devices if group.valid else ():
        driver, device = offered.id.driver, offered.device
        verdict = offered.classes.get(criteria.device_class, False)
        if device.unsupported:
            unsupported = device.unsupported if verdict else unsupported
            continue
        if verdict is True:
            verdict = first_verdict(criteria.selectors, driver, device)
        if verdict is not True:
            error = error or verdict or ""
        elif (share := _share(criteria, driver, device.capacity)) is None:
            continue
        elif any(_untolerated(criteria, offered.taints)):
            tainted = True
        else:
            is_shared = device.allow_multiple_allocations and not criteria.admin_access
            candidates.append(Candidate(offered, share if is_shared else None))
    candidates.sort(key=lambda each: bool(each.offered.device.binding_conditions))  # they are slow
    found = Matches(tuple(candidates), tainted, error, unsupported)
    return _NOTHING if found == _NOTHING else found


def _untolerated(criteria: Criteria, taints: Iterable[Taint]) -> Iterator[Taint]:
    hard = (taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute"))
    return (t for t in hard if not any(each.tolerates(t) for each in criteria.tolerations))


def _share(criteria: Criteria, driver: str, has: dict[str, Capacity]) -> Capacities | None:
    """Return what the request would take of each capacity, or None if the device cannot give it."""
    asked = {qualified(driver, name): amount for name, amount in criteria.capacity}
    share = []
    for name, capacity in has.items():
        taken = capacity.taken_by(asked.pop(qualified(driver, name), None))
        if taken is None or taken > capacity.size:
            return None
        share.append((name, taken))
    return None if asked else tuple(sorted(share))


def _amount(sort: _Sort, share: Capacities | None) -> int:
    """Return 1 for a whole device, or the mean of a share's parts, which sum to at most 1,000."""
    if (capacities := sort[2]) is None:
        return 1
    if share is None:
        return 1000
    taken = dict(share)
    parts = [1000 * taken.get(name, 0) // (each.size or 1) for name, each in capacities]
    return sum(parts) // (len(parts) or 1)
