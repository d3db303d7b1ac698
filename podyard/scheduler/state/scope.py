"""The assumptions under which the filters judge a pod."""

from collections import ChainMap
from collections.abc import Mapping

from msgspec.structs import replace

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster, PlannedNodes
from podyard.scheduler.state.topology.levels import Domains


class Scope(Value, frozen=True):
    """An argument of the filters, by which a search asks "what if" without changing any state."""

    reservations: bool = True  # whether the reservations are honoured
    backfill: bool = True  # whether a pod that ends in time may use reserved nodes
    rechecking: bool = False  # whether maintenance windows count though reservations do not
    throttling: bool = True  # whether the pods of a throttled namespace wait
    domains: tuple[tuple[str, Domains], ...] = ()  # gangs' keys, and domains that they must stay in
    planned: Mapping[str, tuple[str, ...] | None] | None = None  # by UID; overrides the cluster's
    # The share within whose guarantee the work stays, if the search is for victims.
    guarantor: str | None = None
    straddlers: bool = False  # whether it may reclaim work that lies partly within a guarantee
    headroom: bool = True  # whether the headroom is kept free

    def without_backfill(self) -> "Scope":
        """Return the scope for choosing victims: once they had left, a pod might end too late."""
        return replace(self, backfill=False)

    def in_domain(self, pod: Pod, domains: Domains | None) -> "Scope":
        """Return a scope that also keeps the pod's gang within these domains, if any are given."""
        if domains is None or pod.gang is None:
            return self
        return replace(self, domains=(*self.domains, (pod.gang.key, domains)))

    def domains_for(self, pod: Pod) -> list[Domains]:
        """Return the sets of domains to which the pod is confined. It must be in all of them."""
        return [each for key, each in self.domains if pod.gang and key == pod.gang.key]

    def with_planned(self, nodes: Mapping[str, tuple[str, ...] | None]) -> "Scope":
        """Return a scope that confines these pods, by UID, to these nodes. None lifts a plan."""
        return replace(self, planned=ChainMap(nodes, self.planned or {}))  # type: ignore[arg-type]

    def planned_nodes(self, cluster: Cluster, pod: Pod) -> PlannedNodes | None:
        """Return what is planned for the pod, or None if nothing is."""
        if self.planned is not None and pod.uid in self.planned:
            return self.planned[pod.uid] or None
        return cluster.planned_node_of.get(pod.uid)


DEFAULT_SCOPE = Scope()
