"""What a set of evictions costs: kube-scheduler's order, with a few terms of our own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.scores import avoided
from podyard.scheduler.search.victims.budgets import DisruptionBudgets
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.shares import NOTHING, Shares

_SLOW_SECONDS = 3600


class Cost(NamedTuple):
    """The cost of some evictions. Lower is better, and a field outweighs all later ones."""

    refused_deletions: int  # of these victims, lately
    refused_binds: int  # of the preemptor to this node, lately
    unfairness: int = 0  # as the victim policy rates it
    budgets_broken: int = 0
    slow: int = 0  # the victims that may take too long to leave
    avoided: int = 0  # how often the node has given the preemptor any cause to avoid it
    top_priority: float = -math.inf
    daemons: int = 0
    work: float = 0  # that a reclaim throws away
    total: int = 0  # of priorities, offset so that fewer pods always win
    seniority: float = 0  # higher if the most important pod started earlier
    dependents: int = 0  # the pods that are lost with their owners

    @property
    def is_ordinary(self) -> bool:
        """Return whether it has no penalty that is worth searching every other node to escape."""
        penalties = (
            self.refused_deletions,
            self.unfairness,
            self.slow,
            self.avoided,
            self.budgets_broken,
            self.daemons,
            self.dependents,
        )
        return not any(penalties)


class Owned:
    """An index of occupants by the pods that own them, as a driver owns its executors."""

    def __init__(self, cluster: Cluster) -> None:
        self.by_owner: dict[str, dict[str, Pod]] = defaultdict(dict)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        for owner in pod.owner_pods:
            if sign > 0:
                self.by_owner[owner][pod.uid] = pod
            else:
                self.by_owner[owner].pop(pod.uid, None)
                if not self.by_owner[owner]:
                    del self.by_owner[owner]

    def dependents(self, owners: Sequence[Pod]) -> list[Pod]:
        """Return the other pods that these own, directly or not."""
        found, seen = list(owners), {owner.uid for owner in owners}
        for owner in found:
            for uid, pod in self.by_owner.get(owner.uid, {}).items():
                if uid not in seen and pod.namespace == owner.namespace:
                    seen.add(uid)
                    found.append(pod)
        return found[len(owners) :]


def cost_of(
    cluster: Cluster, pod: Pod, node: str, victims: Sequence[Pod], budgets: DisruptionBudgets
) -> Cost:
    """Return the cost of evicting the victims so that the pod can run on the node."""
    times = avoided.times(cluster, pod)
    avoidance = 0 if times is None else int(times[cluster.table.row_of[node]])
    refused = sum(cluster.preemptions.refused_deletions[victim.uid] for victim in victims)
    refused_binds = cluster.index(avoided.Avoided).refusals(pod, node) if avoidance else 0
    slow = sum(is_slow(cluster, victim) for victim in victims)
    harmed = _harmed(cluster, victims)
    if not harmed:
        return Cost(refused, refused_binds, slow=slow, avoided=avoidance)
    dependents = _harmed(cluster, cluster.index(Owned).dependents(harmed))
    lost = harmed + dependents
    top = min(lost, key=lambda each: (-each.priority, _start(each)))
    return Cost(
        refused,
        refused_binds,
        slow=slow,
        avoided=avoidance,
        budgets_broken=len(budgets.broken_by(lost)),
        top_priority=top.priority,
        daemons=sum(map(_is_daemon, lost)),
        total=sum(each.priority + 2**31 for each in lost),
        seniority=-_start(top),
        dependents=len(dependents),
    )


def work_lost(cluster: Cluster, victims: Iterable[Pod]) -> float:
    """Return the time that the pods have run, each weighted by its dominant share."""
    capacity = cluster.index(Shares).capacity()
    return sum(
        max(cluster.now - _start(pod), 0) * Shares.part(dict(pod.shape.requests), NOTHING, capacity)
        for pod in _harmed(cluster, victims)
    )


def by_importance(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    """Sort by priority, then DaemonSet pods first, then by pods owned, then by time run."""
    owned = cluster.index(Owned).by_owner
    return sorted(
        pods, key=lambda p: (-p.priority, not _is_daemon(p), -len(owned.get(p.uid, ())), _start(p))
    )


def loses_nothing(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the pod is leaving anyway, or has only an allocation to give up."""
    if pod.terminating or pod.uid in cluster.pending_eviction or cluster.nomination(pod.uid):
        return True
    if not cluster.is_revocable(pod.uid):
        return False
    gang = cluster.index(GangIndex).of(pod) if pod.gang else None
    return not (gang and gang.running)  # Running members might have to go with it.


def is_slow(cluster: Cluster, pod: Pod) -> bool:
    """Return whether the pod's grace period could keep a preemptor waiting for too long."""
    if pod.deletion_due is not None:
        return pod.deletion_due - cluster.now > _SLOW_SECONDS
    return pod.grace_period > _SLOW_SECONDS and not cluster.is_revocable(pod.uid)


def _harmed(cluster: Cluster, pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not loses_nothing(cluster, pod)]


def _is_daemon(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def _start(pod: Pod) -> float:
    return math.inf if pod.started is None else pod.started
