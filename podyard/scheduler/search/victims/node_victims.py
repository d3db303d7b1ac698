"""The fewest and least important pods that must leave one node for a pod to fit there.

As in kube-scheduler, all the candidates are taken away and then put back one at a time, the most
worth keeping first, unless the pod would then not fit.
"""

from collections.abc import Callable, Iterable, Sequence

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import FilterChain
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES, FILTERS
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.search.victims.cost import (
    Cost,
    by_importance,
    cost_of,
    is_slow,
    loses_nothing,
    work_lost,
)
from podyard.scheduler.search.victims.gang_victims import GangVictims
from podyard.scheduler.search.victims.standing import StandingNominations
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import allowed_together, possible_victims
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.victim_policy import policy_for


class Candidate(Value, frozen=True):
    """A node, and the evictions that would let a pod run on it."""

    node: str
    victims: tuple[Pod, ...]  # some may be terminating already, or have only an allocation to lose
    cost: Cost
    breaks_gang: bool = False  # a victim takes the rest of its gang with it


class NodeVictims:
    """Chooses the victims for one pod, node by node. `chosen` are those of its gang so far."""

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        scope: Scope,
        budgets: DisruptionBudgets,
        standing: StandingNominations,
        chosen: Sequence[Pod],
    ) -> None:
        self.policy = policy_for(cluster, pod, scope)
        self._cluster, self._pod, self._scope = cluster, pod, scope
        self._budgets, self._standing, self._chosen = budgets, standing, chosen
        self._gangs = GangVictims(cluster, pod, self.policy, chosen)

    def on(self, node: str, blockers: Sequence[Callable[[Pod], bool]]) -> Candidate | None:
        """Return the node's victims, or None if none would do.

        `blockers` pick out the pods in the way, for each rejection that is not about resources.
        """
        cluster, policy = self._cluster, self.policy
        every = by_importance(cluster, possible_victims(cluster, policy, node))
        pods = allowed_together(policy, reversed(every), self._chosen)[::-1]
        found = self._among(node, pods, blockers)
        if len(pods) == len(every) or (found and not found.cost.unfairness):
            return found
        # Small pods may have used up what their share borrows, where a large one would have done.
        largest_first = sorted(every, key=self._worth)[::-1]
        uids = {pod.uid for pod in allowed_together(policy, largest_first, self._chosen)}
        other = self._among(node, [pod for pod in every if pod.uid in uids], blockers)
        return min(filter(None, (found, other)), key=lambda each: each.cost, default=None)

    def _worth(self, victim: Pod) -> float:
        """Return how much of what the pod requests the victim would free, as a sum of parts."""
        held = dict(victim.shape.requests)
        return sum(min(held.get(r, 0) / n, 1) for r, n in self._pod.shape.requests if n)

    def _among(
        self, node: str, pods: list[Pod], blockers: Sequence[Callable[[Pod], bool]]
    ) -> Candidate | None:
        cluster = self._cluster
        harmless = {pod.uid for pod in pods if loses_nothing(cluster, pod)}
        staying, protected = self._gangs.sift(pods)
        protected |= self._budgets.broken_by(pod for pod in pods if pod.uid not in harmless)
        pods = [pod for pod in pods if pod.uid not in staying]
        if not all(any(map(blocker, pods)) for blocker in blockers):
            return None
        refused = cluster.preemptions.refused_deletions
        slow = {pod.uid for pod in pods if is_slow(cluster, pod)}
        harmless -= slow
        pods.sort(key=lambda p: (p.uid in harmless, p.uid not in protected, p.uid not in slow))
        pods.sort(key=lambda pod: (not self._standing.is_partner(pod), -refused[pod.uid]))
        blocking = {pod.uid for pod in pods if any(blocker(pod) for blocker in blockers)}
        victims = self._not_spared(node, pods, blocking)
        if not victims:
            return None
        others = self._gangs.other_members(victims)
        if going := {member.uid for member in others}.intersection(pod.uid for pod in pods):
            # Since these go with their gang, other pods on this node may stay.
            pods.sort(key=lambda pod: pod.uid in going or pod.uid in harmless)
            victims = self._not_spared(node, pods, blocking) or victims
            others = self._gangs.other_members(victims)
        if (unfairness := self.policy.unfairness(victims + others, self._chosen)) is None:
            return None
        cost = cost_of(cluster, self._pod, node, victims + others, self._budgets)
        if unfairness or self.policy.reclaims:
            cost = cost._replace(unfairness=unfairness, work=work_lost(cluster, victims + others))
        return Candidate(node, (*victims, *others), cost, breaks_gang=bool(others and cost.total))

    def fits_without(self, node: str, uids: Iterable[str], filters: FilterChain = FILTERS) -> bool:
        """Return whether the filters would allow the pod on the node if those UIDs had gone."""
        with self._cluster.begin() as tx:
            tx.remove(*uids)
            return filters.allows(self._cluster, self._pod, node, self._scope)

    def _not_spared(self, node: str, pods: list[Pod], blocking: set[str]) -> list[Pod] | None:
        """Return the pods that cannot be put back, or None if evicting them all would not do.

        Resources take only arithmetic. The other filters are asked about the `blocking` pods.
        """
        cluster, requests = self._cluster, self._pod.shape.requests
        allocatable, used = cluster.nodes[node].allocatable, cluster.used[node]
        spare = {r: allocatable.get(r, 0) - used.get(r, 0) - n for r, n in requests}
        if cluster.nominees.pods:
            table = cluster.table
            for resource in spare:
                kept = cluster.nominees.kept_from(self._pod, resource, table)
                spare[resource] -= int(kept[table.row_of[node]])
        sizes = [[(r, n) for r, n in pod.shape.requests if r in spare] for pod in pods]
        for size in sizes:
            for resource, amount in size:
                spare[resource] += amount
        gone = set(blocking)
        if min(spare.values()) < 0:
            return None
        if gone and not self.fits_without(node, gone, EXCEPT_RESOURCES):
            return None
        victims = []
        for pod, size in zip(pods, sizes, strict=True):
            if all(amount <= spare[resource] for resource, amount in size) and (
                pod.uid not in gone or self.fits_without(node, gone - {pod.uid}, EXCEPT_RESOURCES)
            ):
                gone.discard(pod.uid)
                for resource, amount in size:
                    spare[resource] -= amount
            else:
                victims.append(pod)
        return victims
