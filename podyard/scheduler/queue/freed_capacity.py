"""A quick test, by resources alone, of whether room freed on some nodes could help a pod."""

from collections.abc import Iterable

from podyard.model.pod import Pod
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable


class FreedCapacity:
    def __init__(self, cluster: Cluster, nodes: Iterable[str]) -> None:
        self._cluster = cluster
        self._nodes = [cluster.nodes[name] for name in nodes if name in cluster.nodes]
        self._most: dict[tuple[str, int | None], int] = {}

    def could_help(self, unit: Unit) -> bool:
        if unit.gang:
            return any(map(self._could_help, {pod.shape: pod for pod in unit.pods[::-1]}.values()))
        return self._could_help(unit.pods[0])

    def _could_help(self, pod: Pod) -> bool:
        cluster = self._cluster
        # A nominated pod has its victims already, so only room that is free can help it.
        preempts = pod.may_preempt and not (cluster.no_preemption or cluster.nomination(pod.uid))
        priority = pod.priority if preempts else None
        for resource, amount in pod.shape.requests:
            if (resource, priority) not in self._most:
                self._most[resource, priority] = self._most_within_reach(resource, priority)
            if amount > self._most[resource, priority]:
                return False
        return True

    def _most_within_reach(self, resource: str, priority: int | None) -> int:
        """What is free, with what pods below that priority hold."""
        evictable, used = self._cluster.index(Evictable), self._cluster.used
        levels = [] if priority is None else evictable.levels_below(priority)
        amounts = (
            node.allocatable.get(resource, 0)
            - used.get(node.name, {}).get(resource, 0)
            + sum(evictable.held_on(level, node.name, resource) for level in levels)
            for node in self._nodes
        )
        return max(amounts, default=0)
