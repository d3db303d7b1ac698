"""The order in which units are tried.

A fixed rank orders each tenant's units. Standings move with every allocation, so they are kept
apart from it, and order the shares at each level of the tree and the users within a share.
"""

from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import covers, guarantees, total_of
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.shares import NOTHING, Ledger, Shares, charge
from podyard.scheduler.values.share_tree import Tenant

Rank = tuple[float, ...]  # lower goes first


class Standings:
    """How much each account has already. They hold until `take_moved` returns None."""

    def __init__(self, cluster: Cluster, used: Ledger) -> None:
        past, guaranteed = cluster.index(PastUse), guarantees(cluster)
        self.limits, self._scaled = guaranteed.limits, guaranteed.scaled
        self._weights, self._history = past.weights, past.history
        self._used, self._capacity = used, cluster.index(Shares).capacity()

    def of(self, account: str) -> tuple[float, float]:
        """Return what the account borrows now and has borrowed lately, each over its weight.

        The second settles the turns of jobs so large that only one can run at a time.
        """
        weight, past = self._weights.get(account, 1), self._history.get(account)
        held = self._used.get(account)
        part = Shares.part(held, self._scaled.get(account, NOTHING), self._capacity) if held else 0
        return part / weight, past.recent / weight if past else 0

    def covers(self, share: str, unit: Unit) -> bool:
        """Return whether the unit would stay within the guarantee of a share that has one."""
        return covers(self.limits[share], self._used.get(share, NOTHING), _demand(unit))

    def charge(self, tenant: Tenant, unit: Unit) -> None:
        """Count the unit as started. This is only for standings from `Ordering.supposed`."""
        charge(self._used, tenant, _demand(unit))


class Ordering:
    """Orders by guarantee, then by priority, then by weighted dominant share, and then by age."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def tenant(self, unit: Unit) -> Tenant:
        """Return who is charged for the unit. It is the same for a whole equivalence class."""
        return self._cluster.share_tree.payer(unit.pods[0]).tenant

    def rank(self, unit: Unit) -> Rank:
        """Return the unit's place among its tenant's units."""
        first = unit.pods[0]
        job = first.workload
        return -first.priority, unit.extra, job.nice, job.submitted, first.created, unit.first_seen

    def standings(self) -> Standings:
        """Return standings that follow the cluster."""
        return Standings(self._cluster, self._cluster.index(Shares).used)

    def supposed(self) -> Standings:
        """Return standings that begin as the cluster's, and then follow only their own charges."""
        used = self._cluster.index(Shares).used
        return Standings(self._cluster, {account: held.copy() for account, held in used.items()})

    def take_moved(self) -> set[Tenant] | None:
        """Return the tenants whose use has changed since the last call, or None for all."""
        return self._cluster.index(Shares).take_moved()


def _demand(unit: Unit) -> tuple[tuple[str, int], ...]:
    return total_of(unit.pods[: unit.need]) if unit.gang else unit.pods[0].shape.requests
