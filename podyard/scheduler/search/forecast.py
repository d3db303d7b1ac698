"""When and where some pods would fit soonest, as others end. The cluster is left as it was found.

Arithmetic puts the pods that will end in the order in which their capacity is of use. The
filters then find how few of them have to go.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES
from podyard.scheduler.search.work import PER_PASS, WorkBudget
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.time_limits import UNKNOWN, expected_end, may_end

Rows = NDArray[np.intp]

_NODES_FOR_ONE = 32  # a lone pod is tried on so many of the nodes that free soonest
_ORDER_SECONDS = 30  # how long that choice of nodes may be reused
_NO_TIME = 2**62  # in a column of milliseconds
_WORK_OF_A_GANG_SEARCH = 50 * PER_PASS


class Demand(NamedTuple):
    """What a pod, some copies of it or a gang needs at one time."""

    pod: Pod | None  # one that stands for them all, if they are equivalent
    least: Amounts  # that any of them asks for
    need: int
    nodes: Callable[[Scope], Collection[str]]  # where they would go as things are, or none
    topology: str = ""  # a node label of which they must all share one value
    gang: str = ""  # the key of their gang, if some of its members run


class Slot(NamedTuple):
    """A time from which some nodes could take a demand."""

    at: float  # UNKNOWN behind a pod that has no limit
    nodes: frozenset[str]
    awaits: bool  # whether any pod has to end first


class _Release(NamedTuple):
    at: float
    uid: str
    node: str
    places: int  # how many more copies fit its node after it, by resources alone


def soonest(
    cluster: Cluster,
    demand: Demand,
    scope: Scope = DEFAULT_SCOPE,
    *,
    timed: bool = False,
    prefer: Collection[str] = (),
    budget: WorkBudget | None = None,
) -> Slot | None:
    """Return the earliest slot for the demand, or None if no pods' ends would make one.

    If `timed`, only pods with a limit are counted on. Between nodes that free at the same time,
    those in `prefer` come first. The work done is taken from the `budget`, which may be overdrawn:
    the answer is always whole.
    """
    budget = budget or WorkBudget(0)
    nodes = _worth_a_look(cluster, demand, scope, timed, prefer)
    if not nodes:
        return None
    places, releases = _releases(cluster, demand, nodes, prefer)
    budget.spend(len(nodes) + len(releases) // 2)
    if timed:
        releases = [release for release in releases if release.at < UNKNOWN]
    low = _fewest_by_resources(cluster, demand, places, releases)
    if low is None:
        return None
    found = _fewest_by_filters(cluster, demand, scope, releases, low, budget)
    if found is None:
        return None
    count, chosen = found
    at = releases[count - 1].at if count else cluster.now
    return Slot(at, frozenset(chosen), awaits=count > 0)


def _fewest_by_resources(
    cluster: Cluster, demand: Demand, places: dict[str, int], releases: Sequence[_Release]
) -> int | None:
    """Return how many releases give one topology domain enough places, if any number does."""
    in_domain: Counter[str | None] = Counter()

    def suffices(node: str, more: int) -> bool:
        domain = cluster.nodes[node].labels.get(demand.topology) if demand.topology else None
        in_domain[domain] += more
        return in_domain[domain] >= demand.need

    if any(suffices(node, count) for node, count in places.items()):
        return 0
    return next((n for n, each in enumerate(releases, 1) if suffices(each.node, each.places)), None)


def _fewest_by_filters(
    cluster: Cluster,
    demand: Demand,
    scope: Scope,
    releases: Sequence[_Release],
    low: int,
    budget: WorkBudget,
) -> tuple[int, Collection[str]] | None:
    """Return how many releases, from `low` up, make the filters allow the pods, and the nodes.

    Pods whose ends were not enough stay off the cluster for the later tries, which all need them.
    """
    found: dict[int, Collection[str]] = {}
    gone = 0

    def enough(count: int) -> bool:
        nonlocal gone
        budget.spend(count - gone + (_WORK_OF_A_GANG_SEARCH if demand.need > 1 else 0))
        before = tx.savepoint()
        tx.remove(*(each.uid for each in releases[gone:count]))
        found[count] = demand.nodes(scope)
        if found[count]:
            tx.rollback(before)
        else:
            gone = count
        return bool(found[count])

    with cluster.begin() as tx:
        high, step = low, 1
        while not enough(high):
            if high == len(releases):
                return None
            low, high, step = high + 1, min(high + step, len(releases)), step * 8
        count = bisect_left(range(high), True, low, key=enough)
    return count, found[count]


def _worth_a_look(
    cluster: Cluster, demand: Demand, scope: Scope, timed: bool, prefer: Collection[str]
) -> list[str]:
    table = cluster.table
    possible = np.ones(len(table), dtype=np.bool_)
    for resource, amount in demand.least:
        possible &= _within_reach(cluster, resource, amount, timed)
        if not possible.any():
            return []
    only_resources = demand.pod is not None
    for rejection in EXCEPT_RESOURCES.rejections(cluster, demand.pod, scope) if demand.pod else ():
        if rejection.blocker is None:
            possible &= ~rejection.nodes
        else:
            only_resources = False
    rows = np.flatnonzero(possible)
    if demand.need == 1 and len(rows) > _NODES_FOR_ONE:
        kept = rows[table.names().among(prefer)[rows]]
        rows = np.union1d(_freeing_soonest(cluster, demand, rows, only_resources), kept)
    return [table.nodes[row].name for row in rows]


def _within_reach(cluster: Cluster, resource: str, amount: int, timed: bool) -> Mask:
    jobs_have_deadlines = timed and any(job.seconds for job in cluster.store.all(Job).values())

    def may_be_timed(pod: Pod) -> bool:
        if pod.terminating or pod.lifetime.deadline or pod.lifetime.stated:
            return True
        return jobs_have_deadlines and pod.controller is not None and pod.controller.kind == "Job"

    leaves = may_be_timed if timed else may_end

    def reach_on(node: str) -> int:
        staying = (pod for pod in cluster.occupants.get(node, {}).values() if not leaves(pod))
        held = sum(dict(pod.shape.requests).get(resource, 0) for pod in staying)
        return max(min(cluster.nodes[node].allocatable.get(resource, 0) - held, MOST), 0)

    key = "within reach", resource, timed, jobs_have_deadlines
    return cluster.table.by_node(key, reach_on) >= min(amount, MOST + 1)


def _freeing_soonest(cluster: Cluster, demand: Demand, rows: Rows, only_resources: bool) -> Rows:
    """Return the rows that free soonest.

    No node frees before its first pod ends, which for a small pod settles it in a few nodes. If it
    waits for `only_resources`, no spares are needed in case another filter rejects the best.
    """
    table, requests, period = cluster.table, demand.least, cluster.now // _ORDER_SECONDS

    def first_end(node: str) -> int:
        ending = _ending(cluster, node)
        return _as_number(min((expected_end(cluster, pod) for pod in ending), default=UNKNOWN))

    asked = ((float(min(amount, MOST)), table.free(name)[rows]) for name, amount in requests)
    shortfall = np.sum([(amount - free).clip(0) / amount for amount, free in asked], axis=0)
    bounds = np.where(shortfall > 0, table.by_node(("first end", period), first_end)[rows], 0)
    order = np.lexsort((shortfall, bounds))
    likeliest, best = rows[order[:_NODES_FOR_ONE]], MOST
    for seen, row in enumerate(likeliest, 1):
        best = min(best, _frees_at(cluster, demand, table.nodes[row].name))
        if best <= bounds[order[seen]]:
            return likeliest[:seen] if only_resources else likeliest
    key = "frees", requests, demand.gang, period
    frees = table.by_node(key, partial(_frees_at, cluster, demand))
    return rows[np.lexsort((shortfall, frees[rows]))[:_NODES_FOR_ONE]]


def _frees_at(cluster: Cluster, demand: Demand, node: str) -> int:
    places, releases = _on_node(cluster, demand, node)
    return 0 if places else next((_as_number(r.at) for r in releases if r.places), MOST)


def _as_number(time: float) -> int:
    """Return the time in milliseconds, as a column holds it."""
    return int(min(time * 1e3, _NO_TIME))


def _releases(
    cluster: Cluster, demand: Demand, nodes: Sequence[str], prefer: Collection[str]
) -> tuple[dict[str, int], list[_Release]]:
    """Return how many copies each node takes now, and the ends in the order of their use.

    An end is of no use before its node has freed enough for a first copy.
    """
    on_node, ordered = {}, []
    for node in nodes:
        places, releases = _on_node(cluster, demand, node)
        on_node[node] = places
        first = next((count for count, release in enumerate(releases) if release.places), 0)
        useful = releases[first].at if releases and not places else cluster.now
        for count, release in enumerate(releases):
            at = max(release.at, useful)
            ordered.append((at, node not in prefer, first, node, count, release._replace(at=at)))
    return on_node, [entry[-1] for entry in sorted(ordered)]


def _ending(cluster: Cluster, node: str, gang: str = "") -> list[Pod]:
    """Return the node's occupants that can be counted on to end.

    The running members of `gang` cannot, since they wait for the very pods that are to be placed.
    """
    occupants = cluster.occupants.get(node, {}).values()
    ending = (pod for pod in occupants if may_end(pod) and not cluster.is_overdue(pod))
    return [pod for pod in ending if pod.terminating or not (pod.gang and pod.gang.key == gang)]


def _on_node(cluster: Cluster, demand: Demand, node: str) -> tuple[int, list[_Release]]:
    requests = demand.least
    allocatable, used = cluster.nodes[node].allocatable, cluster.used.get(node, {})
    free = {name: allocatable.get(name, 0) - used.get(name, 0) for name, _ in requests}

    def places() -> int:
        return max(min([free[name] // amount for name, amount in requests]), 0)

    ending = _ending(cluster, node, demand.gang)
    at_first = before = places()
    releases = []
    for at, uid, pod in sorted((expected_end(cluster, pod), pod.uid, pod) for pod in ending):
        for name, amount in pod.shape.requests:
            if name in free:
                free[name] += amount
        after = places()
        releases.append(_Release(at, uid, node, after - before))
        before = after
    return at_first, releases
