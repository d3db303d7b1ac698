"""What each share will lose to the evictions that have been decided, and have yet to begin."""

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.shares import Ledger, charge


class Promised:
    """An index of what the victims hold that are not terminating yet."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._tree = cluster, cluster.share_tree
        self._victims: set[str] = set()  # the UIDs that were pending eviction at the last look
        self._ledger = Ledger()

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        if pod.uid in self._victims and not pod.terminating:
            charge(self._ledger, self._tree.payer(pod).tenant, pod.shape.requests, sign)

    def ledger(self) -> Ledger:
        """Return the amounts by account."""
        cluster = self._cluster
        if self._victims != cluster.pending_eviction or self._tree is not cluster.share_tree:
            self._victims, self._tree = set(cluster.pending_eviction), cluster.share_tree
            self._ledger = Ledger()
            for place in filter(None, map(cluster.place_of, self._victims)):
                self.count(*place, +1)
        return self._ledger
