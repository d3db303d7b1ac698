"""Pods that still count on their nodes, but may be gone by the time that a victim has left.

A place that only they make possible, by affinity or by spread, is not worth an eviction.
"""

from collections.abc import Container, Iterable, Sequence

from podyard.model.pod import Pod
from podyard.scheduler.filters.spread_domains import peers_of
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.topology.selector_index import Selection
from podyard.scheduler.state.topology.terms import terms_of
from podyard.scheduler.values.allocation import Allocation


class Terminating:
    """An index of the occupants that are terminating."""

    def __init__(self, cluster: Cluster) -> None:
        self.uids: set[str] = set()

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Follow an occupant that comes or goes."""
        if pod.terminating:
            (self.uids.add if sign > 0 else self.uids.discard)(pod.uid)


def leaving(cluster: Cluster) -> set[str]:
    """Return the UIDs of all the occupants that can be counted on to leave."""
    uids = cluster.pending_eviction | cluster.index(Terminating).uids
    places = filter(None, map(cluster.place_of, uids))
    return {pod.uid for pod, _ in places if not cluster.is_overdue(pod)}


def awaited_by(
    cluster: Cluster, allocations: Sequence[Allocation], also_leaving: Container[str] = ()
) -> tuple[set[str], set[str]]:
    """Return two sets of UIDs: the nominations' victims, and all that will leave their nodes."""
    named = filter(
        None, (cluster.place_of(v.uid) for allocation in allocations for v in allocation.victims)
    )
    victims = {pod.uid for pod, _ in named if cluster.is_leaving(pod)}
    nodes = {allocation.node for allocation in allocations}
    others = (pod for node in nodes for pod in cluster.occupants.get(node, {}).values())
    going = {pod.uid for pod in others if cluster.is_leaving(pod) or pod.uid in also_leaving}
    return victims, victims | going


def partners_of(pod: Pod) -> Selection | None:
    """Return the pods that its required affinity selects, if it has one."""
    near = terms_of(pod.namespace, pod.shape).near
    return Selection(tuple(term.pods for term in near)) if near else None


def selections(pods: Iterable[Pod]) -> set[Selection]:
    """Return what the required affinities and hard spreads of these pods count."""
    found: set[Selection] = set()
    for pod in pods:
        found.update(peers_of(spread, pod) for spread in pod.shape.spreads if spread.is_hard)
        if partners := partners_of(pod):
            found.add(partners)
    return found


def counted_by(cluster: Cluster, pods: Iterable[Pod]) -> dict[str, str]:
    """Return the nodes, by UID, of the leaving pods that these pods' `selections` count."""
    if not (counted := selections(pods)):
        return {}
    places = filter(
        None, map(cluster.place_of, cluster.pending_eviction | cluster.index(Terminating).uids)
    )
    return {
        pod.uid: node
        for pod, node in places
        for selection in counted
        if selection.matches(pod, cluster.store)
    }


def withdrawn_with(cluster: Cluster, victims: Iterable[Pod]) -> set[str]:
    """Return the UIDs of the nominations that would end too, since a gang's all end together."""
    nominated = (victim for victim in victims if victim.gang and cluster.nomination(victim.uid))
    gangs = {cluster.index(GangIndex).of(victim) for victim in nominated}
    return {uid for gang in gangs if gang for uid in gang.present if cluster.nomination(uid)}
