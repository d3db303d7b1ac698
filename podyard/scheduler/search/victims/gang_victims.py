"""A gang is evicted whole, or down to its minimum, and never left broken."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable, VictimPolicy, allowed_together
from podyard.scheduler.state.gangs import GangIndex, role_of

_Taken = Counter[tuple[str, str | None]]  # by gang, and by the keys of `_Exposure.spare`


class _Exposure(NamedTuple):
    members: list[Pod]  # those that are placed, pending eviction or not
    # How many above the minimum are not pending eviction: of each role, and of all under None.
    spare: Mapping[str | None, int]
    may_go_whole: bool


class GangVictims:
    """What the eviction of members would do to their gangs, for the choice of one pod's victims.

    Members that are pending eviction for another preemptor may yet be spared, so they are not taken
    for gone: whoever breaks a gang names all of it.
    """

    def __init__(
        self, cluster: Cluster, preemptor: Pod, policy: VictimPolicy, chosen: Sequence[Pod] = ()
    ) -> None:
        self._cluster, self._preemptor = cluster, preemptor
        self._policy, self._chosen = policy, chosen
        self._exposures: dict[str, _Exposure] = {}

    def sift(self, candidates: Sequence[Pod]) -> tuple[set[str], set[str]]:
        """Return the UIDs that must stay, and those that may have to take their gangs with them.

        The candidates are on one node, most important first.
        """
        staying: set[str] = set()
        vital: set[str] = set()
        taken: _Taken = Counter()
        for pod in reversed(candidates):
            if pod.gang and self._is_placed(pod) and not self._take(pod, pod.gang.key, taken):
                (vital if self._exposure(pod.gang.key).may_go_whole else staying).add(pod.uid)
        return staying, vital

    def other_members(self, victims: Sequence[Pod]) -> list[Pod]:
        """Return the other members of the gangs that these evictions would break."""
        uids = {victim.uid for victim in victims}
        taken: _Taken = Counter()
        broken = {
            pod.gang.key: self._exposure(pod.gang.key).members
            for pod in victims
            if pod.gang and self._is_placed(pod) and not self._take(pod, pod.gang.key, taken)
        }
        return [pod for members in broken.values() for pod in members if pod.uid not in uids]

    def may_evict(self, pods: Sequence[Pod]) -> bool:
        """Return whether all these pods may be evicted together."""
        includes = self._cluster.index(Evictable).includes
        allowed = allowed_together(self._policy, filter(includes, pods), self._chosen)
        return len(allowed) == len(pods)

    def _take(self, pod: Pod, key: str, taken: _Taken) -> bool:
        """Add the member to those taken and return True, unless its gang cannot spare it too."""
        spare, parts = self._exposure(key).spare, (None, role_of(pod))
        count = pod.uid not in self._cluster.pending_eviction
        if any(taken[key, part] + count > spare.get(part, -1) for part in parts):
            return False
        for part in parts:
            taken[key, part] += count
        return True

    def _is_placed(self, pod: Pod) -> bool:
        return not (pod.terminating or self._cluster.nomination(pod.uid))

    def _exposure(self, key: str) -> _Exposure:
        if key not in self._exposures:
            self._exposures[key] = self._work_out(key)
        return self._exposures[key]

    def _work_out(self, key: str) -> _Exposure:
        cluster, preemptor = self._cluster, self._preemptor
        if preemptor.gang and preemptor.gang.key == key:
            return _Exposure([], {}, may_go_whole=False)  # not even those pending eviction
        gang = cluster.index(GangIndex).gangs[key]
        members = list(filter(self._is_placed, gang.present.values()))
        spare = {part: gang.spare(part) for part in (None, *gang.role_nodes)}
        return _Exposure(members, spare, self.may_evict(members))
