"""Keeping a new preemption from undoing the nominations that stand.

A nomination counts on its node, so its room is safe. But a new pod can upset its spread, and a new
victim can be its affinity partner. Its own victims would then have gone for nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.search.gangs.first_fit import Places, first_refusing
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.state.cluster import Claim, ClaimKind, Cluster
from podyard.scheduler.state.gangs import Roster
from podyard.scheduler.state.topology.selector_index import Selection

_MOST_CHECKED = 8  # pods and gangs, for one plan


class Standing:
    """The nominations of at least a preemptor's priority that depend on where other pods are."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        self._cluster = cluster
        units: dict[str, list[Claim]] = defaultdict(list)
        for uid, claim in cluster.claims.items():
            if claim.kind is ClaimKind.NOMINATION:
                units[claim.pod.gang.key if claim.pod.gang else uid].append(claim)
        units.pop(preemptor.gang.key if preemptor.gang else preemptor.uid, None)
        self._units: list[tuple[list[Claim], set[Selection]]] = []
        for _, claims in sorted(units.items()):
            outranked = all(claim.pod.priority < preemptor.priority for claim in claims)
            if not outranked and (counted := terminating.selections(c.pod for c in claims)):
                self._units.append((claims, counted))
        nominated = (claim.pod for claims, _ in self._units for claim in claims)
        self._partners = set(filter(None, map(terminating.partners_of, nominated)))

    def is_partner(self, pod: Pod) -> bool:
        """Return whether the required affinity of a nominated pod selects this one."""
        return self._any_counted(self._partners, [pod])

    def topics(self) -> tuple[Hashable, ...]:
        """Return the topics of the changes after which a refused plan may be allowed."""
        if not self._units:
            return ()
        pods = {claim.pod.shape: claim.pod for claims, _ in self._units for claim in claims}
        some = islice(pods.values(), _MOST_CHECKED)
        return ClaimKind.NOMINATION, *{
            t for pod in some for t in registry.topics(self._cluster, pod)
        }

    def undone_by(self, places: Places, victims: Sequence[Pod]) -> bool:
        """Return whether placing these pods and evicting those would void a nomination."""
        cluster, uids = self._cluster, {victim.uid for victim in victims}
        moving = [*victims, *(pod for pod, _ in places)]
        touched = (claims for claims, counted in self._units if self._any_counted(counted, moving))
        for claims in islice(touched, _MOST_CHECKED):
            with cluster.supposing(places):
                holds = self._holds(claims, uids)
                with cluster.without(*uids):
                    holds = holds and self._holds(claims, set())
            if not holds and self._holds(claims, set()):
                return True
        return False

    def _any_counted(self, selections: set[Selection], pods: Sequence[Pod]) -> bool:
        return any(each.matches(pod, self._cluster.store) for each in selections for pod in pods)

    def _holds(self, claims: list[Claim], also_leaving: set[str]) -> bool:
        cluster = self._cluster
        gang = cluster.ledger(Roster).of(claims[0].pod) if claims[0].pod.gang else None
        turn = gang.nomination_order if gang else {}
        places = [(c.pod, c.node) for c in sorted(claims, key=lambda c: turn.get(c.pod.uid, 0))]
        with cluster.without(*(pod.uid for pod, _ in places)):
            for gone in terminating.awaited_by(cluster, claims, also_leaving):
                with cluster.without(*gone):
                    if first_refusing(cluster, places) is None:
                        return True
        return False
