"""What `explain` says of the racks or blocks that a gang asks for. It changes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, role_of
from podyard.scheduler.state.node_table import MOST, Column, Mask
from podyard.scheduler.state.topology.levels import Level, domains_with, grouping, spell
from podyard.text import some

_MOST_CLASSES = 32


def topology_facts(cluster: Cluster, gang: Gang, pod: Pod, waiting: Sequence[Pod]) -> Iterator[str]:
    """Yield where the gang and the pod's role are, or else what their best domain lacks."""
    minimum, role = gang.minimum, role_of(pod)
    need = gang.missing(minimum) if isinstance(minimum, int) else 0
    own = [each for each in waiting if role_of(each) == role]
    own_need = max(gang.short_roles()[role], need - (len(waiting) - len(own)))
    for whose, request, nodes, pods, count in (
        ("its gang", gang.request(), gang.nodes, waiting, need),
        (f"its role {role}", gang.request(role), gang.role_nodes.get(role, ()), own, own_need),
    ):
        if not request.labels:
            continue
        if nodes:
            yield _where(cluster, whose, nodes, request.preferred or request.required)
        elif 0 < count <= len(pods):
            yield from _best(cluster, whose, pods, count, request.required or request.preferred)


def _where(cluster: Cluster, whose: str, nodes: Collection[str], level: Level) -> str:
    names = sorted(spell(path) for path in domains_with(cluster, nodes, level).paths if path)
    if not names:
        return f"{whose} is on nodes that have no label {level[-1]}"
    count = "one domain" if len(names) == 1 else f"{len(names)} domains"
    return f"{whose} is in {count} of {level[-1]}: {some(names)}"


def _best(
    cluster: Cluster, whose: str, pods: Sequence[Pod], need: int, level: Level
) -> Iterator[str]:
    """Describe the domain that has the most room, of those that would be large enough if empty."""
    classes, found = _by_shape(pods), grouping(cluster.table, level)
    paths = list(found.code_of)
    if len(classes) > _MOST_CLASSES or not any(paths):
        return
    usable = [usable_nodes(cluster, members[:1]) for members in classes]
    pairs = zip(classes, usable, strict=True)
    if_empty = sum(
        np.bincount(found.codes, _if_empty(cluster, members[0]) * nodes).clip(0, len(members))
        for members, nodes in pairs
    )
    capacities = [bounds.capacity(cluster, members[0]) for members in classes]
    most = bounds.most_by(cluster, classes, capacities, found.codes)
    is_labelled = np.array([path is not None for path in paths])
    best = int(np.lexsort((most, np.minimum(if_empty, need), is_labelled))[-1])
    name, largest = spell(paths[best] or ()), int(np.asarray(if_empty)[best])
    if largest < need:
        yield (
            f"no {level[-1]} is large enough for {whose}: "
            f"the largest, {name}, would hold {largest} of {need} members if it were empty"
        )
    elif most[best] < need:
        lacks = _lacking(cluster, classes, need, np.any(usable, axis=0) & (found.codes == best))
        why = f"lacks {', '.join(lacks)}" if lacks else "the rest is reserved or in small pieces"
        yield (
            f"the best {level[-1]} for {whose} is {name}: "
            f"it has room for {most[best]} of {need} members, and {why}"
        )


def _by_shape(pods: Sequence[Pod]) -> list[EquivalenceClass]:
    """Group the pods roughly, which is far quicker than by equivalence."""
    classes = defaultdict(list)
    for pod in pods:
        classes[pod.shape, role_of(pod)].append(pod)
    return list(classes.values())


def _if_empty(cluster: Cluster, pod: Pod) -> Column:
    table, requests = cluster.table, pod.shape.requests
    copies: Column = np.min([table.allocatable(r) // min(n, MOST + 1) for r, n in requests], axis=0)
    return np.where(bounds.one_to_a_node(cluster, pod), copies.clip(0, 1), copies)


def _lacking(
    cluster: Cluster, classes: Sequence[EquivalenceClass], need: int, nodes: Mask
) -> list[str]:
    """Return how much more of each resource the nodes would need between them."""
    least, found = bounds.least_total(cluster, classes, need), []
    for resource, amount in least.shape.requests if least else ():
        free = int(cluster.table.free(resource).clip(0).sum(where=nodes, dtype=float))
        if free < amount:
            found.append(f"{show_amount(resource, amount - free)} {resource}")
    return found
