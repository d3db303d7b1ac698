"""Devices that many nodes reach can be taken from a waiting pod by a pod on any of those nodes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from podyard.model.devices.claims import DeviceId, ResourceClaim
from podyard.model.devices.requests import Criteria, Request
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices import verdicts
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import Group, Inventory
from podyard.scheduler.state.node_table import Mask


class Holder(NamedTuple):
    """Equivalent pods for which room is kept on some nodes."""

    pod: Pod
    nodes: Collection[str]
    copies: int = 1
    victims: Collection[Pod] = ()


def contested(cluster: Cluster, pod: Pod, holders: Iterable[Holder]) -> Mask | None:
    """Return the nodes on which the pod could leave too few such devices for the holders.

    It counts only those that are free or that victims will free, which errs on the holders' side.
    """
    inventory = cluster.store.index(Inventory)
    takes, asked = set[object](), 0.0
    for _, request in _requests(cluster, pod) if inventory.remote else ():
        if found := inventory.matches(request.criteria, inventory.remote).candidates:
            takes.update(each.offered for each in found)
            asked += request.count or math.inf
    wanted, reached = defaultdict[Criteria, float](float), defaultdict[Criteria, set[Group]](set)
    freed, counted = set[DeviceId](), set[object]()
    for holder in holders if takes else ():
        freed.update(_held_by(cluster, holder.victims))
        nodes = filter(None, map(cluster.nodes.get, holder.nodes))
        groups = {group for node in nodes for group in inventory.groups_for(node) if not group.node}
        for shared, request in _requests(cluster, holder.pod):
            key = holder.pod.namespace, shared, request.name
            copies = key not in counted if shared else holder.copies
            counted.add(key)
            wanted[request.criteria] += copies * (request.count or len(inventory.devices))
            reached[request.criteria] |= groups
    usage, scarce = cluster.index(Holdings).usage, set[Group]()
    for criteria, count in wanted.items():
        suited = inventory.matches(criteria, reached[criteria]).candidates
        if sum(each.offered.id in freed or usage.admits(*each) for each in suited) - asked < count:
            scarce.update(each.offered.group for each in suited if each.offered in takes)
    return np.any([_reaching(cluster, group) for group in scarce], axis=0) if scarce else None


def _requests(cluster: Cluster, pod: Pod) -> list[tuple[str, Request]]:
    """Return the requests that have no devices yet, each with the name of its shared claim."""
    if (needs := pod.shape.devices) is None:
        return []
    unallocated, _ = verdicts.split(cluster, pod, needs)
    found = [(need.shared, request) for need in unallocated for request in need.spec.alternatives]
    found += [("", request) for each in needs.backed for request in each.requests]
    return [each for each in found if not each[1].criteria.admin_access]


def _held_by(cluster: Cluster, pods: Iterable[Pod]) -> Iterator[DeviceId]:
    reserved, claims = cluster.index(Holdings).reserved, cluster.store.all(ResourceClaim)
    keys = (key for pod in pods for key in reserved.get(pod.uid, ()))
    return (use.device for key in keys for use in claims[key].written)


def _reaching(cluster: Cluster, group: Group) -> Mask:
    table = cluster.table
    reaches = map(group.reaches, table.nodes)
    return table.fixed(("reaches", group.selector), lambda: np.fromiter(reaches, np.bool_))
