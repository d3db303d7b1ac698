"""The order in which units are tried.

It has two levels, because shares move with every allocation, and one comparison over both would
corrupt the queue's heaps: a fixed rank orders each tenant's units, and a share orders the tenants.
"""

from typing import Protocol

from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.shares import Shares

Rank = tuple[float, ...]  # lower goes first


class Ordering(Protocol):
    """A policy for the order of the scheduling queue."""

    def tenant(self, unit: Unit) -> str:
        """Return who is charged for the unit. It is the same for a whole equivalence class."""

    def rank(self, unit: Unit) -> Rank:
        """Return the unit's place among its tenant's units. It is fixed while the unit waits."""

    def share(self, tenant: str) -> float:
        """Return how much the tenant has already. This counts right after a rank's first term."""

    def take_moved(self) -> set[str] | None:
        """Return the tenants whose share may have changed since the last call, or None for all."""


class FairShare:
    """Orders by priority, then by the namespace's weighted dominant share, and then by age."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def tenant(self, unit: Unit) -> str:
        return unit.pods[0].namespace

    def rank(self, unit: Unit) -> Rank:
        first = unit.pods[0]
        return -first.priority, first.created, unit.first_seen

    def share(self, tenant: str) -> float:
        return self._cluster.index(Shares).weighted(tenant)

    def take_moved(self) -> set[str] | None:
        return self._cluster.index(Shares).take_moved()
