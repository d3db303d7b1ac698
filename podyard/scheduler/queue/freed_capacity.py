"""A quick test, by resources alone, of whether capacity freed on some nodes could help a unit."""

from collections.abc import Hashable, Iterable

from podyard.model.pod import Pod
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import ByPriority, VictimPolicy
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.values.events import CapacityFreed, Event


def freed_nodes(events: Iterable[Event]) -> list[str]:
    """Return the nodes on which these events say that capacity was freed."""
    return [event.node for event in events if isinstance(event, CapacityFreed)]


class FreedCapacity:
    """What some nodes have to offer. It holds only until the cluster changes."""

    def __init__(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        self._cluster = cluster
        self._nodes = [cluster.nodes[name] for name in nodes if name in cluster.nodes]
        self._most: dict[tuple[str, Hashable], int] = {}  # by resource and victim policy

    def could_help(self, unit: Unit) -> bool:
        """Return False if none of the unit's pods would fit these nodes, even by preempting."""
        if unit.impediment:
            return False
        if unit.gang and self._cluster.index(GangIndex).gangs[unit.gang].spec.has_later_members:
            return True  # the room for those may be of any size
        if unit.gang:
            return any(map(self._could_help, {pod.shape: pod for pod in unit.pods[::-1]}.values()))
        return self._could_help(unit.pods[0])

    def _could_help(self, pod: Pod) -> bool:
        cluster = self._cluster
        # A nominated pod has its victims already, so only capacity that is free can help it.
        preempts = pod.may_preempt and not (cluster.no_preemption or cluster.nomination(pod.uid))
        policy = ByPriority(cluster, pod.priority) if preempts else None
        for resource, amount in pod.shape.requests:
            key = resource, policy.key if policy else None
            if key not in self._most:
                self._most[key] = self._most_within_reach(resource, policy)
            if amount > self._most[key]:
                return False
        return True

    def _most_within_reach(self, resource: str, policy: VictimPolicy | None) -> int:
        """Return the most that any of the nodes would have free without the policy's victims."""
        used, tiers = self._cluster.used, policy.tiers() if policy else ()
        amounts = (
            node.allocatable.get(resource, 0)
            - used.get(node.name, {}).get(resource, 0)
            + (sum(policy.held_on(tier, resource, node.name) for tier in tiers) if policy else 0)
            for node in self._nodes
        )
        return max(amounts, default=0)
