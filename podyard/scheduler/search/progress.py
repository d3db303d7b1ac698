"""What long searches remember from one step to the next. The cluster may change in between."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from podyard.model.pod import Pod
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


@dataclass(slots=True)
class _Turn:
    """A gang's turn at the head of the queue, which lasts until it is placed or parked."""

    began: float
    searches: dict[Goal, _GangSearch] = field(default_factory=dict)  # the unfinished ones
    long_results: dict[Goal, Any] = field(default_factory=dict)  # of those that took several steps
    is_stale: bool = False  # a search that has ended may have missed a change


class _Rest(NamedTuple):
    until: float
    need: int
    why: Unschedulable


class Progress:
    """The unfinished searches of one scheduler."""

    def __init__(self, pending: Mapping[str, Pod]) -> None:
        self._pending = pending  # the latest state of each pod, by UID
        self.seen: Seen = {}  # by the searches for lone pods' victims
        self._turns: dict[str, _Turn] = {}  # by unit, the latest to take a step last
        self._rests: dict[str, _Rest] = {}  # by unit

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
        turn = self._turns[unit.key] = self._turns.pop(unit.key, _Turn(cluster.now))
        if len(self._turns) > _MOST_KEPT:
            del self._turns[next(iter(self._turns))]
        turn.long_results.pop(goal, None)
        search = turn.searches.pop(goal, None)
        if search is None:
            plan = PartialPlan(cluster)
            search = _GangSearch(unit, plan, plan.run_in_steps(start(plan)))
        elif not _catch_up(search, unit, self._pending):
            turn.is_stale = True
            return if_outdated
        try:
            next(search.steps)
        except StopIteration as end:
            result: T = end.value
            turn.is_stale |= search.saw_change
            if search.plan.step > 1:
                turn.long_results[goal] = result
            return result
        turn.searches[goal] = search
        return None

    def end_turn(self, unit: Unit, now: float, failure: Unschedulable | None) -> bool:
        """Drop the gang's searches, and return whether they may have missed a change."""
        turn = self._turns.pop(unit.key, None)
        if turn is None:
            return False
        if failure:
            self.rest(unit, turn.began, now, failure)
        return turn.is_stale or bool(turn.searches)

    def rest(self, unit: Unit, began: float, now: float, why: Unschedulable) -> None:
        """Have a gang rest after a long turn in vain.

        In a busy cluster something requeues it at once, and it would keep all later units waiting.
        """
        if began < now:
            self._rests = {key: rest for key, rest in self._rests.items() if rest.until > now}
            until = now + min(_REST_PER_SEARCH * (now - began), _LONGEST_REST)
            self._rests[unit.key] = _Rest(until, unit.need, why)

    def why_resting(self, unit: Unit, now: float) -> Unschedulable | None:
        """Return why the gang's last turn failed, if it is too soon for another.

        One that has lost a member since does not rest, as it must keep that member's room.
        """
        rest = self._rests.get(unit.key)
        return rest.why if rest and now < rest.until and unit.need <= rest.need else None

    def result_so_far(self, unit: Unit) -> Any:
        """Return what a long search for places found, while the search for victims goes on."""
        turn = self._turns.get(unit.key)
        if turn and Goal.VICTIMS in turn.searches:
            return turn.long_results.get(Goal.PLACES)
        return None

    def look_again_at(self, nodes: Collection[str]) -> None:
        """Note that the cluster has changed, and that capacity was freed on these nodes."""
        for seen in self.seen.values():
            seen.nodes.difference_update(nodes)
        for turn in self._turns.values():
            for search in turn.searches.values():
                search.saw_change = True

    def clear(self) -> None:
        """Forget every search, because nothing is left in the scheduling queue to try."""
        self.seen.clear()
        self._turns.clear()


def _catch_up(search: _GangSearch, unit: Unit, pending: Mapping[str, Pod]) -> bool:
    """Give the search the members as they are now, and return whether it can go on with them."""
    search.plan.latest = latest = {pod.uid: pending.get(pod.uid, pod) for pod in unit.pods}
    before = search.unit
    search.plan.classes_hold &= unit.equivalence_key == before.equivalence_key
    search.saw_change |= len(latest) != len(before.pods)
    return unit.need == before.need and all(
        pod.uid in latest and counts_alike(pod, latest[pod.uid]) for pod in before.pods
    )
