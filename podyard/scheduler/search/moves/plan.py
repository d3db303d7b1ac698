"""Find the fewest moves after which a waiting unit fits, in steps of bounded work.

Arithmetic proposes the cheapest pods to clear away in each domain that the unit could use, and the
filters try the proposals, the cheapest first. One that fails is made again without the pod that has
no other place, or with room for one more member.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Set
from typing import NamedTuple

import numpy as np

from podyard.model.pod import Pod
from podyard.scheduler.filters.filter import Flags
from podyard.scheduler.filters.registry import EXCEPT_RESOURCES
from podyard.scheduler.filters.reservations import honoured
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.search.moves.movable import SCOPE, Movable
from podyard.scheduler.search.moves.options import Option, Site, cheapest, options_on
from podyard.scheduler.search.moves.trial import Rearrangement, try_without
from podyard.scheduler.search.victims.terminating import Terminating
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.guarantees import total_of
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.node_table import MOST, Mask
from podyard.scheduler.state.topology.levels import Level, Path, grouping, request_for
from podyard.scheduler.values.steps import Steps

_FOR_MEMBERS = EXCEPT_RESOURCES.lacking(Flags.LIFTED_BY_PEERS)
_MOST_SIZES = 4  # of members, for which room is made
_MOST_TRIALS, _PLACES_IN_ALL = 64, 4000  # the second counts the members and the moves of all trials
_NODES_FOR_ADVICE = 256  # the emptiest, when every pod on them has to be judged
_MOVES_FOR_ADVICE = 32  # while moving is off
_SPARE_NODES = 8  # that the knapsack gets, beyond those that it could use
_NODES_IN_A_STEP = 50


def plan(
    backlog: Backlog, unit: Unit, *, unmarked_too: bool = False
) -> Steps[Rearrangement | None]:
    """Search for a unit in the queue, for as long as its pods wait."""
    steps = search(backlog.cluster, unit, unmarked_too=unmarked_too)
    while all(_still_waits(backlog, pod) for pod in unit.pods):
        try:
            next(steps)
        except StopIteration as end:
            found: Rearrangement | None = end.value
            return found
        yield
    return None


def search(
    cluster: Cluster, unit: Unit, *, unmarked_too: bool = False
) -> Steps[Rearrangement | None]:
    """Return the fewest moves that are found, which may be none if pods are terminating.

    The answer holds as the last step ends. Between steps the cluster is as it was found.
    """
    steps = _Search(cluster, unit, unmarked_too).run()
    while True:
        # The moves are made on the unit's behalf, so they respect the reservations that it does.
        in_force, cluster.reservations = cluster.reservations, honoured(cluster, unit.pods[0])
        try:
            next(steps)
        except StopIteration as end:
            found: Rearrangement | None = end.value
            return found
        finally:
            cluster.reservations = in_force
        yield


def is_enough_free(cluster: Cluster, unit: Unit) -> bool:
    """Return False if all nodes together lack what the unit needs, which no move can change."""
    leaving = filter(None, map(cluster.bound.get, cluster.index(Terminating).uids))
    soon = dict(total_of(list(leaving)))
    return all(
        cluster.table.free(name).clip(0).sum(dtype=np.float64) + soon.get(name, 0) >= amount
        for name, amount in total_of(_least(unit))
    )


def why_barred(cluster: Cluster, unit: Unit) -> str | None:
    """Return why no pod is moved for the unit at present, or None if some may be."""
    settings, first = cluster.settings.defragmentation, unit.pods[0]
    if not settings.most_at_once:
        return "defragmentation is off"
    if why := cluster.no_preemption or cluster.preemptions.bars(first):
        return why
    if not all(pod.may_preempt for pod in unit.pods):
        return "its preemptionPolicy is Never"
    if first.uid in cluster.extender_pods:
        return "kube-scheduler places it"
    reserved = cluster.reservations.of(first.uid)
    if reserved and reserved.start and 0 < reserved.start - cluster.now < settings.after:
        return "it is due to start soon anyway"
    return None


def _still_waits(backlog: Backlog, pod: Pod) -> bool:
    now = backlog.pending.get(pod.uid)
    return now is not None and now.shape == pod.shape and not backlog.cluster.entry(pod.uid)


def _least(unit: Unit) -> list[Pod]:
    """Return as many of the unit's pods as it needs, the smallest if it may leave some out."""
    return sorted(unit.pods, key=lambda pod: sum(n for _, n in pod.shape.requests))[: unit.need]


class _Proposal(NamedTuple):
    """The terms on which pods are chosen to be cleared away."""

    domain: Path | None
    extra: tuple[int, ...]  # for each size of member: the copies to make room for beyond its count
    banned: frozenset[str] = frozenset()  # the UIDs of pods that must stay


class _Members:
    """A unit's pods of one size, and the ways to make room for them in each domain."""

    def __init__(self, cluster: Cluster, movable: Movable, pod: Pod, count: int) -> None:
        self._cluster, self._movable, self._pod, self._count = cluster, movable, pod, count
        self._holds: dict[Path | None, int] = {}  # as things are
        self._sites: dict[Path | None, list[tuple[Site, list[Option]]]] = defaultdict(list)

    @property
    def domains(self) -> Collection[Path | None]:
        return self._sites.keys()

    def survey(self, level: Level, among: Set[str] | None, in_gang: bool) -> Steps[None]:
        """Work out the options on these nodes, or with None on the emptiest."""
        for number, (domain, site) in enumerate(self._find_sites(level, among, in_gang)):
            if not number % _NODES_IN_A_STEP:
                yield
            if options := self._options(site, frozenset()):
                self._sites[domain].append((site, options))
        for sites in self._sites.values():
            sites.sort(key=lambda each: min((o.moves / o.gain, o.cost) for o in each[1]))

    def choose(self, proposal: _Proposal, extra: int, taken: Set[str], most: int) -> Option | None:
        """Return the cheapest way to room for all, on other nodes than those that are `taken`."""
        wanted = self._count + extra - self._holds.get(proposal.domain, 0)
        if wanted <= 0:
            return Option()
        sites = [each for each in self._sites.get(proposal.domain, ()) if each[0].node not in taken]
        costless = sum(not options[0].moves for _, options in sites)
        sites = sites[: min(wanted, most + costless) + len(proposal.banned) + _SPARE_NODES]
        by_node = (
            options
            if proposal.banned.isdisjoint(self._cluster.occupants.get(site.node, ()))
            else self._options(site, proposal.banned)
            for site, options in sites
        )
        return cheapest(by_node, wanted, most)

    def _options(self, site: Site, banned: Set[str]) -> list[Option]:
        return options_on(self._cluster, self._movable, self._pod, site, banned)

    def _find_sites(
        self, level: Level, among: Set[str] | None, in_gang: bool
    ) -> list[tuple[Path | None, Site]]:
        cluster, pod, table = self._cluster, self._pod, self._cluster.table
        usable = np.ones(len(table), np.bool_) if among is None else table.names().among(among)
        rejections = (_FOR_MEMBERS if in_gang else EXCEPT_RESOURCES).rejections(cluster, pod, SCOPE)
        for each in rejections:
            usable &= ~each.nodes if each.blocker is None else True
        for resource, amount in pod.shape.requests:
            usable &= table.allocatable(resource) >= min(amount, MOST + 1)
        holds = np.minimum(bounds.capacity(cluster, pod, SCOPE), self._count * in_gang)
        most = np.where(bounds.one_to_a_node(cluster, pod), 1, self._count)
        domains = grouping(table, level)
        paths = list(domains.code_of)
        self._holds = dict(zip(paths, map(int, np.bincount(domains.codes, holds)), strict=True))
        usable &= holds < most
        rows = self._emptiest(usable) if among is None else np.flatnonzero(usable).tolist()
        return [
            (
                paths[domains.codes[row]],
                Site(
                    table.nodes[row].name,
                    int(holds[row]),
                    int(most[row]),
                    [each.blocker for each in rejections if each.blocker and each.nodes[row]],
                ),
            )
            for row in rows
        ]

    def _emptiest(self, usable: Mask) -> list[int]:
        table, rows = self._cluster.table, np.flatnonzero(usable)
        parts = [table.free(name)[rows] / min(n, MOST) for name, n in self._pod.shape.requests]
        order = np.argsort(-np.min(parts, axis=0), kind="stable")
        return [int(row) for row in rows[order[:_NODES_FOR_ADVICE]]]


class _Search:
    def __init__(self, cluster: Cluster, unit: Unit, unmarked_too: bool) -> None:
        self._cluster, self._unit, self._unmarked_too = cluster, unit, unmarked_too
        self._most = cluster.settings.defragmentation.most_at_once or _MOVES_FOR_ADVICE
        self._members: list[_Members] = []
        self._heap: list[tuple[tuple[int, float, float], int, _Proposal, Option]] = []
        self._proposed: set[_Proposal] = set()
        self._serial = itertools.count()

    def run(self) -> Steps[Rearrangement | None]:
        yield from self._survey()
        domains = dict.fromkeys(each for members in self._members for each in members.domains)
        for number, domain in enumerate(domains, 1):
            self._propose(_Proposal(domain, (0,) * len(self._members)))
            if not number % _SPARE_NODES:
                yield
        trials = places = 0
        while self._heap and trials < _MOST_TRIALS and places < _PLACES_IN_ALL:
            *_, proposal, option = heapq.heappop(self._heap)
            trials, places = trials + 1, places + self._unit.need + option.moves
            yield
            found = yield from try_without(
                self._cluster, self._unit, option.pods, unmarked_too=self._unmarked_too
            )
            if isinstance(found, Rearrangement):
                return found
            if found:
                self._propose(proposal._replace(banned=proposal.banned | {found.uid}))
                continue
            for size in range(len(self._members)):
                extra = tuple(n + (at == size) for at, n in enumerate(proposal.extra))
                self._propose(proposal._replace(extra=extra))
        return None

    def _survey(self) -> Steps[None]:
        cluster, unit = self._cluster, self._unit
        movable = Movable(cluster, unit.pods[0], unmarked_too=self._unmarked_too)
        level: Level = ()
        if unit.gang:
            asked = cluster.index(GangIndex).gangs[unit.gang].spec.topology
            level = request_for(cluster, asked).required
        leaving = filter(None, map(cluster.bound.get, cluster.index(Terminating).uids))
        nodes = cluster.index(Moves).marked_on.keys() | {pod.node for pod in leaving}
        for pod, count in self._sizes():
            self._members.append(members := _Members(cluster, movable, pod, count))
            yield from members.survey(level, None if self._unmarked_too else nodes, bool(unit.gang))

    def _sizes(self) -> list[tuple[Pod, int]]:
        """Return a pod of each of the largest sizes, with how many there are like it."""
        table, counts, first = self._cluster.table, Counter[Hashable](), dict[Hashable, Pod]()
        for pod in _least(self._unit):
            counts[key := (pod.shape.requests, pod.shape.node_selector)] += 1
            first.setdefault(key, pod)

        def part_of_a_node(key: Hashable) -> float:
            asked = first[key].shape.requests
            return max(min(n, MOST) / int(table.allocatable(r).max(initial=1)) for r, n in asked)

        return [(first[k], counts[k]) for k in heapq.nlargest(_MOST_SIZES, first, part_of_a_node)]

    def _propose(self, proposal: _Proposal) -> None:
        if proposal in self._proposed:
            return
        self._proposed.add(proposal)
        total = Option()
        for members, extra in zip(self._members, proposal.extra, strict=True):
            taken = {pod.node for pod in total.pods}
            if not (option := members.choose(proposal, extra, taken, self._most - total.moves)):
                return
            total = total.joined(option)
        heapq.heappush(self._heap, (total.cost, next(self._serial), proposal, total))
