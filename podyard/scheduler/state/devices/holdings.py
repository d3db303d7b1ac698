"""Who holds which devices: the claims that the watch shows, and the grants not yet written.

A claim is *abandoned* once no pod that it is reserved for is on a node. Its devices then count as
free, so taking a pod off its node frees them in a transaction too, and preemption and estimates
need no more. Nothing is written on that alone: see `availability`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from podyard.model.devices.claims import ClaimKey, DeviceAllocation, ResourceClaim, Use
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster, Entry
from podyard.scheduler.state.devices.inventory import Inventory
from podyard.scheduler.state.devices.usage import Usage
from podyard.scheduler.values.allocation import AllocationKind, DeviceGrant
from podyard.scheduler.values.devices import Availability, Lingering
from podyard.scheduler.values.events import CapacityFreed, RemoteDeviceFreed

_MOST_TOUCHES = 20_000
_Uses = tuple[Use, ...]


class Holdings:
    """An index of the devices in use."""

    def __init__(self, cluster: Cluster) -> None:
        self.usage = Usage()
        self.touched: list[str] = []  # the nodes whose devices changed hands; "" for remote ones
        self.nominated: dict[str, dict[str, Pod]] = defaultdict(dict)  # by node and UID
        self.granted: dict[ClaimKey, dict[str, DeviceGrant]] = {}  # and by the pod's UID
        self.reserved: dict[str, set[ClaimKey]] = {}  # by the UID of a consumer
        self.users: dict[ClaimKey, set[str]] = {}  # the UIDs of the unfinished pods that name it
        self._cluster, self._inventory = cluster, cluster.store.index(Inventory)
        self._claims = {} if cluster.emptied else cluster.store.all(ResourceClaim)
        self._written = Usage()  # by the API server's claims, abandoned or not
        self._counted: dict[ClaimKey, set[_Uses]] = {}
        self._grants: dict[str, list[ClaimKey]] = {}  # this and the next three: by UID
        self._placed: set[str] = set()
        self._left: set[str] = set()
        self._waiting: set[str] = set()
        cluster.subscribe(self._entry_changed)
        if not cluster.emptied:
            cluster.store.follow(ResourceClaim, self._claim_changed)
            cluster.store.follow(Lingering, self._lingering_changed)

    def allocation_of(self, key: ClaimKey) -> DeviceAllocation | None:
        """Return the allocation that a further pod would join, or None if it needs a new one."""
        claim = self._claims.get(key)
        if claim and self._is_held(claim):
            return claim.allocation
        return next((grant.allocation for grant in self.granted.get(key, {}).values()), None)

    def has_left(self, uid: str, claim: ResourceClaim) -> bool:
        """Return whether a consumer is known to be on no node. One that is unknown may be."""
        intent, us = claim.intent, self._cluster.settings.scheduler_name
        known = intent is not None and (intent.scheduler, intent.pod) == (us, uid)
        return uid not in self._placed and (known or uid in self._left or uid in self._waiting)

    def is_abandoned(self, claim: ResourceClaim) -> bool:
        """Return whether the claim's allocation is to be cleared, unless a grant has made it."""
        if not (claim.allocation and claim.protected):
            return False
        if not claim.reserved_for:
            return not self._waiting.isdisjoint(self.users.get(claim.key, ()))
        granted = self.granted.get(claim.key, ())
        return all(c.uid in granted or self.has_left(c.uid, claim) for c in claim.reserved_for)

    def availability(self, key: ClaimKey, uses: _Uses) -> Availability:
        """Return whether the claim can have these devices beside what every other claim lists."""
        claim = self._claims.get(key)
        if not self._fits(self.usage, self._counted.get(key, ()), uses):
            return Availability.TAKEN
        fits = self._fits(self._written, [claim.written] if claim else [], uses)
        return Availability.FREE if fits else Availability.CLEARING

    def uncleared(self, uses: _Uses) -> Iterator[ResourceClaim]:
        """Yield the claims that list devices of the same pools, though those count as free."""
        pools = {use.device[:2] for use in uses}
        for key, claim in self._claims.items():
            in_the_way = any(use.device[:2] in pools for use in claim.written)
            if in_the_way and claim.written not in self._counted.get(key, ()):
                yield claim

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        if pod.shape.devices is None:
            return
        uid, cluster = pod.uid, self._cluster
        allocation = cluster.allocations.get(uid) if sign > 0 else None
        keys = self._drop_grants(uid)
        self._touch(node)
        if sign < 0:
            self.nominated[node].pop(uid, None)
            self._placed.discard(uid)
            if uid in self.reserved and (
                pod.node or pod.scheduler == cluster.settings.scheduler_name
            ):
                self._left.add(uid)
        elif allocation and allocation.kind is AllocationKind.NOMINATION:
            self.nominated[node][uid] = pod
        else:
            self._placed.add(uid)
            self._left.discard(uid)
            for grant in allocation.device_grants if allocation else ():
                self.granted.setdefault(grant.key, {})[uid] = grant
                self._grants.setdefault(uid, []).append(grant.key)
                keys.append(grant.key)
        self._recount([*keys, *self.reserved.get(uid, ())])

    def set_user(
        self, uid: str, old: Iterable[ClaimKey], new: Iterable[ClaimKey], waits: bool
    ) -> None:
        """Note the claims that a pod names now, and whether it is one of ours that has no node."""
        for key in old:
            _discard(self.users, key, uid)
        for key in new:
            self.users.setdefault(key, set()).add(uid)
        (self._waiting.add if waits else self._waiting.discard)(uid)
        self._recount([*old, *new, *self.reserved.get(uid, ())], announce=True)

    def _is_held(self, claim: ResourceClaim) -> bool:
        return claim.allocation is not None and not self.is_abandoned(claim)

    def _fits(self, usage: Usage, own: Iterable[_Uses], uses: _Uses) -> bool:
        others, added = [use for each in own for use in each], []
        usage.add(others, -1)
        for use in uses:
            offered = self._inventory.devices.get(use.device)
            if not (offered and (use.admin_access or usage.admits(offered, use.share))):
                break
            usage.add([use])
            added.append(use)
        usage.add(added, -1)
        usage.add(others)
        return len(added) == len(uses)

    def _drop_grants(self, uid: str) -> list[ClaimKey]:
        keys = self._grants.pop(uid, [])
        for key in keys:
            del self.granted[key][uid]
            if not self.granted[key]:
                del self.granted[key]
        return keys

    def _entry_changed(self, uid: str, before: Entry) -> None:
        if uid in self._grants and uid not in self._cluster.allocations:  # it is bound
            self._recount(self._drop_grants(uid))

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before, after = ({c.uid for c in x.reserved_for} if x else set() for x in (old, new))
        for claim, sign in (old, -1), (new, +1):
            if claim:
                key = claim.key
                self._written.add(claim.written, sign)
        for uid in before - after:
            _discard(self.reserved, uid, key)
            if uid not in self.reserved:
                self._left.discard(uid)
        for uid in after - before:
            self.reserved.setdefault(uid, set()).add(key)
        self._recount([key], announce=True)

    def _lingering_changed(self, *states: Lingering | None) -> None:
        self._recount([(each.namespace, each.name) for each in states if each], announce=True)

    def _recount(self, keys: Iterable[ClaimKey], announce: bool = False) -> None:
        """Count each claim's devices once. A pod that leaves its node announces that itself."""
        for key in keys:
            now = {grant.allocation.uses for grant in self.granted.get(key, {}).values()}
            if claim := self._claims.get(key):
                lingering = self._cluster.store.get(Lingering, claim.name, claim.namespace)
                if self._is_held(claim) or (lingering and lingering.uses == claim.written):
                    now.add(claim.written)
            before = self._counted.pop(key, set())
            if now:
                self._counted[key] = now
            for uses in before ^ now:
                self._change(uses, +1 if uses in now else -1, announce)

    def _change(self, uses: _Uses, sign: int, announce: bool) -> None:
        self.usage.add(uses, sign)
        for offered in filter(None, (self._inventory.devices.get(use.device) for use in uses)):
            # A device's counters may be drawn on by devices that other nodes reach.
            node = "" if offered.counters and offered.group.has_peers else offered.group.node
            self._touch(node)
            if sign < 0 and (announce or not node):
                self._cluster.events.emit(CapacityFreed(node) if node else RemoteDeviceFreed())

    def _touch(self, node: str) -> None:
        if len(self.touched) >= _MOST_TOUCHES:
            self.touched = []  # its readers see that it is another list
        self.touched.append(node)


def _discard(sets: dict[Any, set[Any]], key: object, value: object) -> None:
    sets[key].discard(value)
    if not sets[key]:
        del sets[key]
