"""What long searches remember from one step to the next. The cluster may change in between."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search.partial_plan import PartialPlan
from podyard.scheduler.state.cluster import Cluster, counts_alike
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable

T = TypeVar("T")

_MOST_KEPT = 16  # A unit that is overtaken or deleted may never come back for its search.
_REST_PER_SEARCH, _LONGEST_REST = 3, 60.0


@dataclass(slots=True)
class SeenNodes:
    """The nodes that are no candidates for one equivalence class, or only last resorts."""

    nodes: set[str] = field(default_factory=set)
    # A heap by cost, and then by the order in which they were seen.
    last_resorts: list[tuple[tuple[float, ...], int, str]] = field(default_factory=list)


Seen = dict[Hashable, SeenNodes]  # by equivalence key; it carries a search from call to call


class Goal(Enum):
    """What a gang's search is for."""

    PLACES = auto()
    VICTIMS = auto()


@dataclass(slots=True)
class _GangSearch:
    unit: Unit  # as it was at the start
    plan: PartialPlan
    steps: Steps[Any]
    saw_change: bool = False


class Progress:
    """The unfinished searches of one scheduler."""

    def __init__(self) -> None:
        self.seen: Seen = {}  # by the searches for lone pods' victims
        self._searches: dict[tuple[str, Goal], _GangSearch] = {}
        self._long_results: dict[tuple[str, Goal], Any] = {}
        self._stale: set[str] = set()
        self._began: dict[str, float] = {}  # by unit: when a search that takes several steps did
        self._rests: dict[str, tuple[float, Unschedulable]] = {}  # by unit: until when, and why

    def advance(
        self,
        cluster: Cluster,
        unit: Unit,
        goal: Goal,
        start: Callable[[PartialPlan], Steps[T]],
        if_outdated: T,
    ) -> T | None:
        """Take one step of the gang's search, and return its result, or None if it needs more.

        A search that has lost a member ends with `if_outdated`. To start again at once would let a
        gang whose members keep changing stay at the head of the queue for ever.
        """
        key = unit.key, goal
        self._long_results.pop(key, None)
        search = self._searches.pop(key, None)
        if search is None:
            plan = PartialPlan(cluster)
            search = _GangSearch(unit, plan, plan.run_in_steps(start(plan)))
        elif not _catch_up(search, unit):
            self._stale.add(unit.key)
            return if_outdated
        try:
            next(search.steps)
        except StopIteration as end:
            result: T = end.value
            if search.saw_change:
                self._stale.add(unit.key)
            if search.plan.step > 1:
                _keep(self._long_results, key, result)
            return result
        _keep(self._searches, key, search)
        self._began.setdefault(unit.key, cluster.now)
        return None

    def end_turn(self, unit: Unit, now: float, failure: Unschedulable | None) -> None:
        """Note how the gang's turn has ended. After a long search in vain, it has to rest.

        In a busy cluster something requeues it at once, and it would keep all later units waiting.
        """
        began = self._began.pop(unit.key, now)
        if failure and began < now:
            self._rests = {key: rest for key, rest in self._rests.items() if rest[0] > now}
            until = now + min(_REST_PER_SEARCH * (now - began), _LONGEST_REST)
            self._rests[unit.key] = until, failure

    def why_resting(self, unit: Unit, now: float) -> Unschedulable | None:
        """Return why the gang's last search failed, if it is too soon for another."""
        until, why = self._rests.get(unit.key, (now, None))
        return why if now < until else None

    def result_so_far(self, unit: Unit) -> Any:
        """Return what a long search for places found, while the search for victims goes on."""
        waits = (unit.key, Goal.VICTIMS) in self._searches
        return self._long_results.get((unit.key, Goal.PLACES)) if waits else None

    def forget(self, unit: Unit) -> None:
        """Drop the search for the victims of a gang that has been placed without any."""
        self._searches.pop((unit.key, Goal.VICTIMS), None)

    def look_again_at(self, nodes: Collection[str]) -> None:
        """Note that the cluster has changed, and that capacity was freed on these nodes."""
        for seen in self.seen.values():
            seen.nodes.difference_update(nodes)
        for search in self._searches.values():
            search.saw_change = True

    def take_stale(self) -> set[str]:
        """Return the keys of the gangs to try again, whose searches may have missed a change."""
        stale, self._stale = self._stale, set()
        return stale

    def clear(self) -> None:
        """Forget every search, because nothing is left in the scheduling queue to try."""
        self.seen.clear()
        self._searches.clear()
        self._long_results.clear()
        self._began.clear()


def _catch_up(search: _GangSearch, unit: Unit) -> bool:
    """Give the search the members as they are now, and return whether it can go on with them."""
    search.plan.latest = latest = {pod.uid: pod for pod in unit.pods}
    before = search.unit
    search.saw_change |= len(latest) != len(before.pods)
    return unit.need == before.need and all(
        pod.uid in latest and counts_alike(pod, latest[pod.uid]) for pod in before.pods
    )


def _keep(kept: dict[tuple[str, Goal], T], key: tuple[str, Goal], value: T) -> None:
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
