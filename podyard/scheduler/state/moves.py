"""Where the movable pods are, and the moves that have been made lately."""

import math
from collections import Counter

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.preemption_history import preemptor_key
from podyard.scheduler.values.move import Move

HOUR = 3600.0


class Moves:
    """An index of the nodes that have movable pods, with the history that limits further moves."""

    def __init__(self, cluster: Cluster) -> None:
        self.marked_on: Counter[str] = Counter()  # by node
        self.recent: dict[str, Move] = {}  # by the pod's UID, the oldest first
        # By UID: until when to leave alone a controller whose last pod did not take its place.
        self.unreliable: dict[str, float] = {}
        self._cluster = cluster

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        if pod.workload.movable:
            self.marked_on[node] += sign
            if not self.marked_on[node]:
                del self.marked_on[node]

    def of(self, victim: Pod, waiting: Pod) -> Move | None:
        """Return the victim's move, if it is moved for this pod or its gang."""
        move = self.recent.get(victim.uid)
        return move if move and move.made_for == preemptor_key(waiting) else None

    def make_way_for(self, waiting: Pod) -> bool:
        """Return whether a pod that is moved for this pod or its gang has yet to leave."""
        key, bound = preemptor_key(waiting), self._cluster.bound
        return any(move.made_for == key and uid in bound for uid, move in self.recent.items())

    def allowed_at(self, count: int) -> float:
        """Return from when the rate limit allows so many more moves."""
        left = self._cluster.settings.defragmentation.moves_per_hour - count
        times = sorted((move.at for move in self.recent.values()), reverse=True)
        return times[left] + HOUR if left < len(times) else -math.inf

    def forget_old(self) -> None:
        """Drop what no longer limits any move."""
        now = self._cluster.now
        self.recent = {u: m for u, m in self.recent.items() if m.is_open or now < m.at + HOUR}
        self.unreliable = {uid: until for uid, until in self.unreliable.items() if now < until}
