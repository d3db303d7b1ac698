"""By arithmetic: which pods must leave which nodes to make room for more copies of one pod.

These are proposals. They outlive a step, so nothing is done on them until the filters agree.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.model.pod import Pod
from podyard.model.requests import Amounts
from podyard.scheduler.search.moves.movable import Movable, is_on_its_way_out
from podyard.scheduler.state.cluster import Cluster

_MOST_SUBSETS = 4096  # of one node's pods. With more, the largest pods go first.
_ROUNDING = 1e-9


class Option(NamedTuple):
    """Pods to clear away, and how many more copies would then fit. Lower is cheaper."""

    moves: int = 0
    size: float = 0  # in copies of the waiting pod; small pods are likelier to have another place
    ran: float = 0  # the seconds of work that restarts may lose
    gain: int = 0
    pods: tuple[Pod, ...] = ()  # those that are terminating anyway are not among the `moves`

    @property
    def cost(self) -> tuple[int, float, float]:
        """Return what is to be least, the weightiest first."""
        return self.moves, round(self.size, 6), self.ran

    def joined(self, other: "Option") -> "Option":
        """Return both options together."""
        return Option(
            self.moves + other.moves,
            self.size + other.size,
            self.ran + other.ran,
            self.gain + other.gain,
            self.pods + other.pods,
        )


class Site(NamedTuple):
    """A node that the waiting pod could use, if pods left it."""

    node: str
    holds: int  # copies, as it is
    most: int  # copies that are of any use on it
    blockers: Sequence[Callable[[Pod], bool]]  # pick the pods in the way by more than resources


def options_on(
    cluster: Cluster, movable: Movable, pod: Pod, site: Site, banned: Set[str]
) -> list[Option]:
    """Return the cheapest way to each number of further copies on one node."""
    if (node := cluster.nodes.get(site.node)) is None:
        return []
    asked, used = pod.shape.requests, cluster.used.get(site.node, {})
    occupants = cluster.occupants.get(site.node, {}).values()
    leaving = tuple(each for each in occupants if is_on_its_way_out(cluster, each))
    alike: dict[tuple[Amounts, bool], list[Pod]] = defaultdict(list)
    for each in sorted(movable.on(site.node), key=lambda each: _ran(cluster, each)):
        group = each.shape.requests, any(blocker(each) for blocker in site.blockers)
        if each.uid not in banned and len(alike.get(group, ())) < movable.room_for(each):
            alike[group].append(each)
    if not (alike or leaving):
        return []

    def in_copies(requests: Amounts) -> list[float]:
        held = dict(requests)
        return [held.get(resource, 0) / amount for resource, amount in asked]

    free = np.array([(node.allocatable.get(r, 0) - used.get(r, 0)) / n for r, n in asked])
    for each in leaving:
        free += in_copies(each.shape.requests)
    sizes = np.array([in_copies(requests) for requests, _ in alike]).reshape(-1, len(asked))
    # Every pod takes as much of `pods` as the waiting one, which says nothing of its size.
    size = sizes[:, [resource != "pods" for resource, _ in asked]].sum(axis=1)
    subsets = _subsets([len(pods) for pods in alike.values()], size)
    copies = np.floor((free + subsets @ sizes).min(axis=1) + _ROUNDING).clip(0, site.most)
    if not all(any(map(blocker, leaving)) for blocker in site.blockers):
        copies *= subsets @ np.array([blocks for _, blocks in alike], dtype=np.int64) > 0
    found, holds, total = [], site.holds, subsets @ size
    order = np.lexsort((total, subsets.sum(axis=1)))
    for row in order[copies[order] > holds].tolist():
        if copies[row] > holds:
            holds, counts = int(copies[row]), zip(alike.values(), subsets[row], strict=True)
            pods = tuple(each for group, count in counts for each in group[:count])
            ran = sum(_ran(cluster, each) for each in pods)
            found.append(Option(len(pods), total[row], ran, holds - site.holds, pods + leaving))
    return found


def cheapest(by_node: Iterable[Sequence[Option]], wanted: int, most: int) -> Option | None:
    """Choose one option or none on each node, to gain so many copies with the fewest moves.

    This is the multiple-choice knapsack problem, solved over the number of moves.
    """

    def worth(option: Option) -> tuple[object, ...]:
        return -min(option.gain, wanted), option.cost

    best = {0: Option()}
    for options in by_node:
        for both in list(_extended(best.values(), options, wanted, most)):
            if both.moves not in best or worth(both) < worth(best[both.moves]):
                best[both.moves] = both
            if both.gain >= wanted:
                most = min(most, both.moves)
    enough = (each for each in best.values() if each.gain >= wanted)
    return min(enough, key=lambda each: each.cost, default=None)


def _extended(
    chosen: Iterable[Option], options: Sequence[Option], wanted: int, most: int
) -> Iterator[Option]:
    for each in chosen:
        if each.gain < wanted:
            yield from (each.joined(more) for more in options if each.moves + more.moves <= most)


def _subsets(counts: list[int], size: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return ways to choose among groups of like pods, as rows of how many to take of each."""
    if (ways := math.prod(count + 1 for count in counts)) <= _MOST_SUBSETS:
        return np.indices([count + 1 for count in counts]).reshape(len(counts), ways).T
    largest_first = np.argsort(-size, kind="stable")
    steps = np.eye(len(counts), dtype=np.int64)[
        largest_first.repeat(np.take(counts, largest_first))
    ]
    return np.vstack([np.zeros_like(steps[0]), steps]).cumsum(axis=0)


def _ran(cluster: Cluster, pod: Pod) -> float:
    return 0 if pod.started is None else cluster.now - pod.started
