"""Counts devices among the resources of nodes and pods, so that no other code need know of them.

A waiting pod's requests hold the least that its claims could come to, and a placed pod's what they
did. So the amounts never rule out a node on which the devices could be found. Nothing is counted,
and no selector is run, until some pod needs devices.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from msgspec.structs import replace

from podyard.model.devices.claims import MAX_DEVICES, ClaimKey, ClaimTemplate, ResourceClaim
from podyard.model.devices.classes import IMPLICIT_PREFIX, DeviceClass
from podyard.model.devices.needs import (
    Backed,
    ClaimNeed,
    DeviceNeeds,
    PodClaim,
    PodDevices,
    backed_by,
)
from podyard.model.devices.requests import ClaimSpec, Request
from podyard.model.devices.slices import ResourceSlice
from podyard.model.node import Node, RemoteDevices
from podyard.model.pod import Pod
from podyard.model.quantity import MOST
from podyard.model.shape import Shape, shared
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import Group, Inventory, least
from podyard.scheduler.state.node_table import Mask, NodeTable
from podyard.scheduler.values.devices import DevicesUnreadable
from podyard.scheduler.values.events import AnythingChanged
from podyard.scheduler.values.unschedulable import UNSUPPORTED, WAITING_FOR_CLAIM


class _Problem(Exception):
    """The pod can have no devices for now. It has the reason and the message."""


class DeviceAmounts:
    """An index of the pods that may need devices. Those in `stale` must be set again."""

    def __init__(self, cluster: Cluster) -> None:
        self.stale: set[str] = set()  # UIDs
        self.active = False
        self._cluster, self._store = cluster, cluster.store
        self._pods: dict[str, Pod] = {}  # by UID, with those that are bound
        self._keys: dict[str, set[ClaimKey]] = {}  # the claims that each names
        self._extended: dict[str, str] = {}  # the name of the class that backs each resource
        self._seen: dict[ClaimKey, Hashable] = {}  # of a claim with several users
        self._least: dict[ClaimSpec, Counter[str]] = {}
        self._drivers: dict[str, Counter[str]] = defaultdict(Counter)  # of slices, by node
        cluster.store.follow(DeviceClass, self._class_changed)
        cluster.store.follow(ResourceSlice, self._slice_changed)

    def set_pod(self, pod: Pod) -> Pod:
        """Follow a pod that has claims or extended resources, and return it with its devices."""
        if pod.finished:
            self.remove_pod(pod.uid)
            return pod
        self._pods[pod.uid] = pod
        if self._needs_devices(pod):
            self._activate()
            ours = pod.scheduler == self._cluster.settings.scheduler_name
            self._set_user(pod.uid, _keys_of(pod), ours and pod.needs_node)
        self.stale.discard(pod.uid)
        return self.derive(pod)

    def remove_pod(self, uid: str) -> None:
        """Forget a pod, if it is one that is followed."""
        if self._pods.pop(uid, None) and self.active:
            self._set_user(uid, set(), False)
        self.stale.discard(uid)

    def take_stale(self, most: int) -> list[Pod]:
        """Return some of the pods whose devices may have changed."""
        return [self._pods[self.stale.pop()] for _ in range(min(most, len(self.stale)))]

    def derive(self, pod: Pod) -> Pod:
        """Return any pod with its needs, and with its devices among its requests."""
        if pod.devices is None:
            return pod
        shape = as_stated(pod.shape)
        if self._needs_devices(pod):
            self._activate()
            needs, amounts = self._needs(pod, pod.devices, shape)
            shape = with_amounts(replace(shape, devices=needs), amounts)
        return pod if shape == pod.shape else replace(pod, shape=shape)

    def unrequested(self, pods: Iterable[Pod]) -> Counter[str]:
        """Return the least that their shared claims come to, of those that have no devices yet.

        The first pod to be placed pays for such a claim, so it is among no pod's requests.
        """
        specs = {
            (pod.namespace, need.shared): need.spec
            for pod in pods
            for need in (pod.shape.devices.claims if pod.shape.devices else ())
            if not need.counted
        }
        waiting = (s for key, s in specs.items() if not self._holdings.allocation_of(key))
        return sum(map(self._least_for, waiting), Counter())

    def _needs_devices(self, pod: Pod) -> bool:
        said = pod.devices or PodDevices()
        backed = self._extended and any(each.resource in self._extended for each in said.extended)
        return bool(said.claims or said.extended_claim or backed)

    # What a pod needs

    def _needs(self, pod: Pod, said: PodDevices, shape: Shape) -> tuple[DeviceNeeds, Counter[str]]:
        stated = dict(shape.requests)
        amounts, claims, problem = Counter(stated), [], None
        for entry in {each.claim or f"/{each.name}": each for each in said.claims}.values():
            claim = self._store.get(ResourceClaim, entry.claim, pod.namespace)
            if need := self._need(pod, entry, claim):
                claims.append(need)
                if need.counted:
                    amounts += self._amounts(pod, need, claim)
            try:
                self._require_usable(pod, entry, claim, need)
            except _Problem as found:
                problem = problem or found.args
        resources = sorted({each.resource for each in said.extended} & self._extended.keys())
        backed = tuple(backed_by(self._extended[r], r, stated.get(r, 0), said) for r in resources)
        for each in backed:
            self._count_backed(pod, said, each, amounts)
        partial = bool(pod.node) and not all(map(self._shows_its_devices, _keys_of(pod)))
        return DeviceNeeds(shape.requests, tuple(claims), backed, problem, partial), amounts

    def _shows_its_devices(self, key: ClaimKey) -> bool:
        claim, known = self._store.get(ResourceClaim, key[1], key[0]), self._inventory.devices
        allocation = claim.allocation if claim else None
        return allocation is not None and all(use.device in known for use in allocation.uses)

    def _need(self, pod: Pod, entry: PodClaim, claim: ResourceClaim | None) -> ClaimNeed | None:
        if claim is None:
            template = self._store.get(ClaimTemplate, entry.template, pod.namespace)
            return ClaimNeed(entry.name, template.spec) if template else None
        alone = all(consumer.uid == pod.uid for consumer in claim.reserved_for)
        if entry.template and alone and (claim.protected or not claim.allocation):
            return ClaimNeed(entry.name, claim.spec)
        return ClaimNeed(entry.name, claim.spec, claim.name, self._payer(claim) == pod.uid)

    def _payer(self, claim: ResourceClaim) -> str | None:
        """Return the UID of the one pod among whose requests a shared claim's devices count."""
        users = self._holdings.users.get(claim.key, set())
        first = next((each.uid for each in claim.reserved_for if each.uid in users), None)
        return first or (next(iter(users)) if len(users) == 1 else None)

    def _amounts(self, pod: Pod, need: ClaimNeed, claim: ResourceClaim | None) -> Counter[str]:
        allocation = claim and claim.allocation
        if allocation and (pod.node or need.shared):
            return self._inventory.amounts(allocation.uses) or self._while_absent(
                pod, self._least_for(need.spec)
            )
        # The claim of a pod that has ended no longer says what it had.
        return Counter() if pod.occupies_node else self._least_for(need.spec)

    def _while_absent(self, pod: Pod, asked: Counter[str]) -> Counter[str]:
        """Return what a running pod holds of the devices of which its node now shows none.

        Otherwise its share could pass a cap on other nodes whenever a driver restarts.
        """
        node = self._cluster.nodes.get(pod.node)
        return Counter({k: n for k, n in asked.items() if node and k not in node.allocatable})

    def _least_for(self, spec: ClaimSpec) -> Counter[str]:
        def least_for(request: Request) -> Counter[str]:
            one = self._inventory.least_for_one(request.criteria)
            return Counter({name: n * (request.count or 1) for name, n in one.items()})

        if (total := self._least.get(spec)) is None:
            if len(self._least) > 1000:
                self._least.clear()
            each = (least([*map(least_for, alternatives)]) for alternatives in spec.requests)
            total = self._least[spec] = sum(each, Counter())
        return total

    def _count_backed(
        self, pod: Pod, said: PodDevices, backed: Backed, total: Counter[str]
    ) -> None:
        """Count the devices in place of the resource, unless a device plug-in gives it."""
        resource, names = backed.resource, {request.name for request in backed.requests}
        stated = Counter({resource: backed.amount})
        if pod.node:
            claim = self._store.get(ResourceClaim, said.extended_claim, pod.namespace)
            uses = [use for use in (claim.written if claim else ()) if use.request in names]
            counted = self._inventory.amounts(uses) if uses else stated
            counted = counted or self._while_absent(pod, stated)
        else:
            counted = self._least_for(ClaimSpec(tuple((each,) for each in backed.requests)))
            if counted != stated and reporting(self._cluster.table, resource).any():
                counted = least([counted, stated])
        total.subtract(stated)
        total.update(counted)

    def _require_usable(
        self, pod: Pod, entry: PodClaim, claim: ResourceClaim | None, need: ClaimNeed | None
    ) -> None:
        def wait(message: str) -> _Problem:
            return _Problem(WAITING_FOR_CLAIM, message)

        if pod.node:
            return
        if unreadable := self._store.get(DevicesUnreadable, ""):
            raise wait(f"The pod has resourceClaims, and {unreadable.why}.")
        title = f'ResourceClaim "{entry.claim}"'
        if entry.template and not (claim and claim.terminating):
            title = f'ResourceClaimTemplate "{entry.template}"'
        if need is None:
            raise wait(f"{title} does not exist.")
        if claim is None and not entry.assumed:
            raise wait(f"Kubernetes has yet to make its claim from {title}.")
        if claim and claim.terminating:
            raise wait(f"{title} is being deleted.")
        if claim and entry.template and not (claim.owner and claim.owner.uid == pod.uid):
            raise wait(f'ResourceClaim "{claim.name}" was not made for this pod.')
        if claim and claim.allocation and need.shared:
            return
        if need.spec.unsupported:
            raise _Problem(UNSUPPORTED, f"podyard cannot read {title}: {need.spec.unsupported}.")
        for request in need.spec.alternatives:
            if not self._store.get(DeviceClass, name := request.criteria.device_class):
                raise wait(f'DeviceClass "{name}" does not exist.')
        if sum(min(each.count or 1 for each in r) for r in need.spec.requests) > MAX_DEVICES:
            raise _Problem(UNSUPPORTED, f"{title} asks for more than {MAX_DEVICES} devices.")

    # Following the objects

    def _activate(self) -> None:
        if self.active:
            return
        self.active, cluster = True, self._cluster
        self._inventory, self._holdings = self._store.index(Inventory), cluster.index(Holdings)
        self._inventory.on_change = self._devices_changed
        cluster.add_devices = self._with_devices
        self._refresh(cluster.nodes.values())
        self._store.follow(ResourceClaim, self._claim_changed)
        self._store.follow(ClaimTemplate, self._template_changed)
        self._store.follow(DevicesUnreadable, lambda *_: self.stale.update(self._pods))

    def _with_devices(self, node: Node) -> Node:
        groups = self._inventory.groups_for(node)
        offered = sum((group.amounts for group in groups), Counter[str]())
        devices = tuple(sorted(offered.items()))
        remote = tuple(
            RemoteDevices(group.key, *each)
            for group in groups
            if not group.node
            for each in group.amounts.items()
        )
        if (devices, remote) == (node.devices, node.remote_devices) and not node.uncounted:
            return node
        allocatable = dict(node.allocatable)
        for resource in {*offered, *dict(node.devices)}:
            allocatable[resource] = min(node.reported(resource) + offered[resource], MOST)
            if not allocatable[resource]:
                del allocatable[resource]
        counted = replace(node, allocatable=allocatable, devices=devices, remote_devices=remote)
        return replace(counted, uncounted=frozenset())

    def _with_uncounted(self, node: Node) -> Node:
        """Name the node's devices after their drivers, which takes no selector."""

        def resource_of(driver: str) -> str:
            named = self._store.get(DeviceClass, driver)
            return named.resource if named else IMPLICIT_PREFIX + driver

        uncounted = frozenset(map(resource_of, +self._drivers.get(node.name, Counter())))
        return node if uncounted == node.uncounted else replace(node, uncounted=uncounted)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if self.active:
            return
        for each, sign in (old, -1), (new, +1):
            if each and each.node_name and each.devices:
                self._drivers[each.node_name][each.driver] += sign
        self._name_devices(each.node_name for each in (old, new) if each)

    def _name_devices(self, names: Iterable[str]) -> None:
        cluster = self._cluster
        if self._drivers and not self.active:
            cluster.add_devices = self._with_uncounted
            for node in filter(None, map(cluster.nodes.get, names)):
                cluster.set_node(node)

    def _refresh(self, nodes: Iterable[Node]) -> None:
        cluster = self._cluster
        for node in list(nodes):
            cluster.set_node(node)
            self.stale.update(cluster.occupants.get(node.name, {}).keys() & self._pods.keys())
        cluster.events.emit(AnythingChanged())

    def _devices_changed(self, groups: list[Group], sorts_changed: bool) -> None:
        nodes, remote = self._cluster.nodes, [group for group in groups if not group.node]
        names = {group.node for group in groups}
        if remote:
            names |= {n.name for n in nodes.values() if any(g.reaches(n) for g in remote)}
        self._refresh(nodes[name] for name in names if name in nodes)
        if sorts_changed:
            self._least.clear()
            self.stale.update(uid for uid, pod in self._pods.items() if not pod.node)

    def _class_changed(self, *_: object) -> None:
        classes = sorted(self._store.all(DeviceClass).values(), key=lambda c: (-c.created, c.name))
        extended = {each.resource: each.name for each in reversed(classes)}  # the newest wins
        extended |= {IMPLICIT_PREFIX + each.name: each.name for each in classes}
        if extended != self._extended:
            self._extended = extended
            self.stale.update(self._pods)
            self._name_devices(self._drivers)

    def _template_changed(self, *states: ClaimTemplate | None) -> None:
        changed = {(each.namespace, each.name) for each in states if each}
        for uid, pod in self._pods.items():
            entries = pod.devices.claims if pod.devices and not pod.node else ()
            if any((pod.namespace, entry.template) in changed for entry in entries):
                self.stale.add(uid)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and new and not new.allocation:
            announced = replace(old, version=new.version, finalizers=new.finalizers)
            if replace(announced, intent=new.intent) == new:  # which changes no pod's needs
                return
        if claim := new or old:
            self._review(claim.key)

    def _set_user(self, uid: str, keys: set[ClaimKey], waits: bool) -> None:
        before = self._keys.pop(uid, set())
        if keys:
            self._keys[uid] = keys
        self._holdings.set_user(uid, before, keys, waits)
        for key in before ^ keys:
            self._review(key)

    def _review(self, key: ClaimKey) -> None:
        """Have the claim's users set again, but not all of many for each one that comes or goes."""
        users, before = self._holdings.users.get(key, ()), self._seen.pop(key, None)
        claim = self._store.get(ResourceClaim, key[1], key[0])
        if len(users) > 1:
            facts = claim and (claim.uid, claim.terminating, claim.allocation, self._payer(claim))
            self._seen[key] = (facts,)
        if before is None or before != self._seen.get(key):
            self.stale.update(users)


def reporting(table: NodeTable, resource: str) -> Mask:
    """Return the nodes on which a device plug-in gives the resource."""
    return table.fixed(
        ("reporting", resource),
        lambda: np.array([node.reported(resource) > 0 for node in table.nodes], dtype=np.bool_),
    )


def as_stated(shape: Shape) -> Shape:
    """Return the shape as its pod's manifest gives it."""
    return replace(shape, requests=shape.devices.stated, devices=None) if shape.devices else shape


def with_amounts(shape: Shape, amounts: Counter[str]) -> Shape:
    """Return the shape with these as its requests."""
    requests = sorted((name, min(n, MOST + 1)) for name, n in amounts.items() if n > 0)
    return shared(replace(shape, requests=tuple(requests)))


def _keys_of(pod: Pod) -> set[ClaimKey]:
    said = pod.devices or PodDevices()
    names = (said.extended_claim, *(entry.claim for entry in said.claims))
    return {(pod.namespace, name) for name in names if name}
