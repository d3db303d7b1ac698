"""Limits on how many of some pods a topology domain may have. They follow pods that come and go."""

from collections.abc import Hashable

from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.topology.domain_counts import Domains, Totals
from podyard.scheduler.values.unschedulable import Excess


class Limit:
    """Closes each domain that has any of the pods, as anti-affinity does."""

    is_lasting = True  # no domain opens again as pods come

    def __init__(self, totals: Totals) -> None:
        self._totals = totals  # they are kept up to date only while something refers to them
        self.counts, self.domains = totals.counts, totals.domains

    @staticmethod
    def outside(domains: Domains) -> "Limit":
        """Return a limit that closes the nodes which lack the label of these domains."""
        totals = Totals(domains)
        totals.counts[domains.codes[domains.unlabelled]] = 1
        return Limit(totals)

    def most(self) -> int:
        """Return how many of the pods a domain may have and still be open."""
        return 0

    def closes(self, row: int) -> bool:
        """Return whether this node is closed."""
        return bool(self.counts.item(self.domains.codes.item(row)) > self.most())

    def closed(self) -> Mask:
        """Return the nodes that are closed."""
        return self.domains.nodes_in(self.counts > self.most())

    def excess(self, key: Hashable) -> Excess:
        """Return by how many pods each node's domain is over the limit."""
        return Excess(key, self.counts, self.domains.codes, self.most())


class SkewLimit(Limit):
    """Closes each domain that has more than `slack` pods above the emptiest."""

    is_lasting = False

    def __init__(self, totals: Totals, slack: int, min_domains: int) -> None:
        super().__init__(totals)
        self._slack = slack
        self._has_enough_domains = len(self.domains.in_use) >= max(min_domains, 1)

    def most(self) -> int:
        """Return the slack above the emptiest domain, which counts as 0 if there are too few."""
        if not self._has_enough_domains:
            return self._slack
        counts, in_use = self.counts, self.domains.in_use
        if len(in_use) < len(counts):
            counts = counts.take(in_use)
        return self._slack + int(counts.item(counts.argmin()))
