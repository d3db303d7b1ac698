"""A gang is evicted whole, or down to its minimum, and never left broken."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable
from podyard.scheduler.state.gangs import GangIndex


class _Stake(NamedTuple):
    members: list[Pod]  # those that are placed, doomed or not
    spare: int  # how many above the minimum are not doomed
    may_go_whole: bool


class GangVictims:
    """For the choice of one pod's victims.

    Members that another preemption has doomed may yet be spared, so they are not taken for gone:
    whoever breaks a gang names all of it.

    The class is the topic of a change to an uneven gang, after which more of it may be evictable.
    """

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        self._cluster, self._preemptor = cluster, preemptor
        self._stakes: dict[str, _Stake] = {}

    def sift(self, candidates: Sequence[Pod]) -> tuple[set[str], set[str]]:
        """Of pods on one node, most important first: the UIDs that must stay, and the vital ones.

        A vital pod may go, but perhaps only with its whole gang.
        """
        staying: set[str] = set()
        vital: set[str] = set()
        taken: Counter[str] = Counter()
        for pod in reversed(candidates):
            if pod.gang and self._is_placed(pod):
                stake = self._stake(pod.gang.key)
                taken[pod.gang.key] += pod.uid not in self._cluster.pending_eviction
                if taken[pod.gang.key] > stake.spare:
                    (vital if stake.may_go_whole else staying).add(pod.uid)
        return staying, vital

    def mates(self, victims: Sequence[Pod]) -> list[Pod]:
        """The other members of the gangs that these evictions would break."""
        uids = {victim.uid for victim in victims}
        taken: Counter[str] = Counter()
        for victim in victims:
            if victim.gang and self._is_placed(victim):
                taken[victim.gang.key] += victim.uid not in self._cluster.pending_eviction
        broken = (self._stake(key) for key, n in taken.items() if n > self._stake(key).spare)
        return [pod for stake in broken for pod in stake.members if pod.uid not in uids]

    def _is_placed(self, pod: Pod) -> bool:
        return not (pod.terminating or self._cluster.nomination(pod.uid))

    def _stake(self, key: str) -> _Stake:
        if key not in self._stakes:
            self._stakes[key] = self._work_out(key)
        return self._stakes[key]

    def _work_out(self, key: str) -> _Stake:
        cluster, preemptor = self._cluster, self._preemptor
        if preemptor.gang and preemptor.gang.key == key:
            return _Stake([], -1, may_go_whole=False)  # not even those that are doomed
        gang, includes = cluster.index(GangIndex).gangs[key], cluster.index(Evictable).includes
        members, minimum = list(filter(self._is_placed, gang.present.values())), gang.minimum
        staying = sum(1 for _ in gang.placed())
        spare = staying + gang.succeeded - minimum if isinstance(minimum, int) else 0
        outranked = all(pod.priority < preemptor.priority and includes(pod) for pod in members)
        return _Stake(members, spare, outranked)
