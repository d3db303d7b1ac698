"""How much each share and user holds, counting allocations as well as bound pods."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from podyard.model.meta import pairs
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_matching import with_labels
from podyard.scheduler.state.node_table import NodeTable
from podyard.scheduler.values.events import BelowGuarantee, UsageFell
from podyard.scheduler.values.share_tree import Amounts, Payer, ShareNode, Tenant

Ledger = dict[str, dict[str, int]]  # by account and resource

NOTHING: Amounts = MappingProxyType({})

_MOST_MOVED = 50_000  # nobody asks a standby or a replica


class Shares:
    """An index of use by account.

    Other schedulers' pods count too, unless we have a pool, which they may be outside.
    """

    def __init__(self, cluster: Cluster) -> None:
        settings = cluster.settings
        self.used: Ledger = {}
        self.leaving: Ledger = {}  # the part of that which terminating pods hold
        self.unpreemptible: Ledger = {}  # and the part that may not be reclaimed, by share
        self.payers: dict[str, Payer] = {}  # by UID: whom each occupant was charged to
        self._cluster = cluster
        self._only = settings.scheduler_name if settings.node_selector else None
        self._moved: set[Tenant] | None = None
        self._table: NodeTable | None = None
        self._capacity = NOTHING

    def copy_from(self, other: "Shares") -> None:
        """Take over the counts of another cluster that has the same occupants."""
        self.used, self.leaving = copy_of(other.used), copy_of(other.leaving)
        self.unpreemptible, self.payers = copy_of(other.unpreemptible), other.payers.copy()

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count the requests of a pod that comes or goes."""
        if self._only and pod.scheduler != self._only:
            return
        requests = pod.shape.requests
        if sign > 0:
            payer = self.payers[pod.uid] = self._cluster.share_tree.payer(pod)
        else:
            payer = self.payers.pop(pod.uid)
        charge(self.used, payer.accounts, requests, sign)
        if pod.terminating:
            charge(self.leaving, payer.tenant, requests, sign)
        if not pod.workload.preemptible:
            charge(self.unpreemptible, (payer.share.name,), requests, sign)
        if self._moved is not None:
            self._moved.add(payer.tenant)
        if sign < 0:
            self._announce_fall(pod, payer)

    def count_all(self, pods: Sequence[Pod], node: str) -> None:
        """Count equivalent pods of ours that come together, and that may be reclaimed."""
        payer = self._cluster.share_tree.payer(pods[0])
        self.payers |= {pod.uid: payer for pod in pods}
        charge(self.used, payer.accounts, pods[0].shape.requests, len(pods))
        if self._moved is not None:
            self._moved.add(payer.tenant)

    def _announce_fall(self, pod: Pod, payer: Payer) -> None:
        emit = self._cluster.events.emit
        for cap in payer.caps:
            emit(UsageFell(cap.account))
        if not pod.workload.preemptible:
            emit(UsageFell(payer.share.name))
        for share in payer.share.path:
            if share.guarantee and self._is_below_guarantee(share):
                emit(BelowGuarantee(share.name))
        if self._moved and len(self._moved) > _MOST_MOVED:
            self.all_moved()

    def _is_below_guarantee(self, share: ShareNode) -> bool:
        used = self.used.get(share.name, NOTHING)
        return any(used.get(resource, 0) < amount for resource, amount in share.guarantee.items())

    def recount(self, uid: str) -> None:
        """Charge an occupant to the accounts of the present tree, after a reload."""
        if uid in self.payers and (place := self._cluster.place_of(uid)):
            payer = self._cluster.share_tree.payer(place[0])
            if payer.accounts == self.payers[uid].accounts:
                self.payers[uid] = payer
            else:
                self.count(*place, -1)
                self.count(*place, +1)

    @staticmethod
    def part(used: Amounts, guarantee: Amounts, capacity: Amounts) -> float:
        """Return the dominant share of what is used, less the part that a guarantee covers."""
        most = covered = 0.0
        for resource, amount in used.items():
            if (whole := capacity.get(resource)) and amount / whole > most:
                most = amount / whole
        for resource, amount in guarantee.items():
            held = used.get(resource, 0)
            within = held if held < amount else amount  # min() is slow, and this runs at each level
            if (whole := capacity.get(resource)) and within / whole > covered:
                covered = within / whole
        return most - covered

    def all_moved(self) -> None:
        """Note that every tenant's standing may have changed."""
        self._moved = None

    def take_moved(self) -> set[Tenant] | None:
        """Return the tenants whose use has changed since last asked. None stands for all."""
        if self._table is not self._cluster.table:
            self._table = self._cluster.table
            if self._capacity != self.capacity():
                self._capacity, self._moved = self.capacity(), None
        moved, self._moved = self._moved, set()
        return moved

    def capacity(self) -> Mapping[str, int]:
        """Return what the nodes of the pool offer in all, by resource."""
        return self._cluster.table.fixed("capacity", self._sum_of_pool)

    def _sum_of_pool(self) -> Mapping[str, int]:
        table, pool = self._cluster.table, self._cluster.settings.node_selector
        sizes, total = table.sizes(), Counter[str]()
        nodes = with_labels(table, pairs(pool))
        counts = np.bincount(sizes.codes[nodes]).tolist()
        for amounts, count in zip(sizes.code_of, counts, strict=False):
            for resource, amount in amounts if count else ():
                total[resource] += count * amount
        return {name: n - table.counted_again(name, nodes) for name, n in total.items()}


def copy_of(ledger: Ledger) -> Ledger:
    """Return a ledger that can be charged without changing this one."""
    return {account: held.copy() for account, held in ledger.items()}


def charge(
    ledger: Ledger, accounts: Iterable[str], requests: tuple[tuple[str, int], ...], copies: int = 1
) -> None:
    """Add copies of the requests to each account, or take some away. An empty one is dropped."""
    for account in accounts:
        held = ledger.get(account) or ledger.setdefault(account, {})
        for resource, amount in requests:
            held[resource] = held.get(resource, 0) + copies * amount
        if copies < 0 and not held["pods"]:
            del ledger[account]
