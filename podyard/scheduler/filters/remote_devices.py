"""Devices that many nodes reach can be taken from a waiting pod by a pod on any of those nodes."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from podyard.model.devices.requests import Criteria, Request
from podyard.model.pod import Pod
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices import verdicts
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import Group, Inventory
from podyard.scheduler.state.node_table import Mask


def contested(cluster: Cluster, pod: Pod, holders: Iterable[tuple[Pod, str]]) -> Mask | None:
    """Return the nodes on which the pod could leave too few such devices for these placed pods.

    Only the devices that are free now are counted, which errs on the holders' side.
    """
    inventory = cluster.store.index(Inventory)
    if not inventory.remote:
        return None
    takes, asked = set[object](), 0.0
    for request in _requests(cluster, pod):
        if found := inventory.matches(request.criteria, inventory.remote).candidates:
            takes.update(each.offered for each in found)
            asked += request.count or math.inf
    wanted, reached = defaultdict[Criteria, float](float), defaultdict[Criteria, set[Group]](set)
    for holder, name in holders if takes else ():
        groups = inventory.groups_for(cluster.nodes[name]) if name in cluster.nodes else []
        for request in _requests(cluster, holder):
            wanted[request.criteria] += request.count or math.inf
            reached[request.criteria].update(group for group in groups if not group.node)
    usage, scarce = cluster.index(Holdings).usage, set[Group]()
    for criteria, count in wanted.items():
        suited = inventory.matches(criteria, reached[criteria]).candidates
        if sum(usage.admits(*each) for each in suited) - asked < count:
            scarce.update(each.offered.group for each in suited if each.offered in takes)
    return np.any([_reaching(cluster, group) for group in scarce], axis=0) if scarce else None


def _requests(cluster: Cluster, pod: Pod) -> list[Request]:
    """Return the requests for which the pod has yet to be given devices."""
    if (needs := pod.shape.devices) is None:
        return []
    requests = [
        r for need in verdicts.split(cluster, pod, needs)[0] for r in need.spec.alternatives
    ]
    requests += [request for each in needs.backed for request in each.requests]
    return [request for request in requests if not request.criteria.admin_access]


def _reaching(cluster: Cluster, group: Group) -> Mask:
    table = cluster.table
    reaches = map(group.reaches, table.nodes)
    return table.fixed(("reaches", group.selector), lambda: np.fromiter(reaches, np.bool_))
