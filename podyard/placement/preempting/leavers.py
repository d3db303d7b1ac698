"""Pods that still count on their nodes, but may be gone by the time that a victim has left.

A place that only they make possible, by affinity or by spread, is not worth an eviction.
"""

from collections.abc import Iterable

from podyard.model.pod import Pod
from podyard.placement.cluster import Cluster
from podyard.placement.counting.census import Selection
from podyard.placement.counting.spreading import peers_of
from podyard.placement.counting.terms import terms_of
from podyard.placement.gangs.roster import Roster


class Terminating:
    def __init__(self, cluster: Cluster) -> None:
        self.uids: set[str] = set()

    def count(self, pod: Pod, node: str, sign: int) -> None:
        if pod.terminating:
            (self.uids.add if sign > 0 else self.uids.discard)(pod.uid)


def counted_by(cluster: Cluster, pods: Iterable[Pod]) -> dict[str, str]:
    """The leavers that a required affinity or hard spread of these pods counts: nodes by UID."""
    selections: set[Selection] = set()
    for pod in pods:
        selections.update(peers_of(spread, pod) for spread in pod.shape.spreads if spread.is_hard)
        if near := terms_of(pod.namespace, pod.shape).near:
            selections.add(Selection(tuple(term.pods for term in near)))
    if not selections:
        return {}
    places = filter(None, map(cluster.place_of, cluster.doomed | cluster.ledger(Terminating).uids))
    return {
        leaver.uid: node
        for leaver, node in places
        for selection in selections
        if selection.matches(leaver, cluster.store)
    }


def withdrawn_with(cluster: Cluster, victims: Iterable[Pod]) -> set[str]:
    """The UIDs of the nominations that would end too: a gang gives up all of its own with one."""
    nominated = (victim for victim in victims if victim.gang and cluster.nomination(victim.uid))
    gangs = {cluster.ledger(Roster).of(victim) for victim in nominated}
    return {uid for gang in gangs if gang for uid in gang.present if cluster.nomination(uid)}
