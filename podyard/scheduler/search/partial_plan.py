"""The places that a search has chosen so far, which it can lay aside and take up again.

A search that places many pods is a generator. It works on a `PartialPlan`, charges its work to it,
and pauses when a step's worth is done. Each step has a transaction of its own, so the cluster may
change in between. The next step replays the places without asking the filters, which costs far less
than choosing them did, and the search rechecks them once before it answers.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search.copies import entangled
from podyard.scheduler.search.work import UNLIMITED, WorkBudget
from podyard.scheduler.state.cluster import Cluster, Savepoint, Transaction
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.steps import Steps, to_the_end

Places = list[tuple[Pod, str]]  # pods and their nodes, in an order in which the filters allow each
T = TypeVar("T")

_WORK_PER_STEP = 2000
_WORK_PER_REPLAY = 2  # for each place, so that replays never take most of a long search
_WORTH_ROUNDS = 128  # places


class _Choice(NamedTuple):
    allocation: Allocation
    victims: Places  # those evicted for it, and where they were


class PartialPlan:
    """Places for some pods, with their victims, which each step applies to the cluster."""

    def __init__(self, cluster: Cluster, absent: Sequence[str] = ()) -> None:
        """`absent` has the UIDs of occupants that the whole search disregards."""
        self.cluster = cluster
        self.work = WorkBudget(UNLIMITED)  # what is left of this step
        self.step = 0
        self.latest: Mapping[str, Pod] = {}  # by UID: newer states of the pods being placed
        self.is_checked = True  # whether the filters have seen every place in this step
        self.classes_hold = True  # whether the pods that were equivalent at the start still are
        self._absent = absent
        self._choices: list[_Choice] = []
        self._savepoints: list[Savepoint] = []  # the one before each choice
        self._tx = cluster.begin()

    def __len__(self) -> int:
        return len(self._choices)

    def run(self, search: Steps[T]) -> T:
        """Run a search on this plan in one step, and return its result."""
        return to_the_end(self._stepping(search, UNLIMITED))

    def run_in_steps(self, search: Steps[T]) -> Steps[T]:
        """Run a search on this plan, pausing with the cluster as it was found."""
        return self._stepping(search, _WORK_PER_STEP)

    def transaction(self) -> Transaction:
        """Return the transaction in which to build the plan without running a search."""
        return self._tx

    def places(self, start: int = 0) -> Places:
        """Return the places from that position on."""
        return [(each.allocation.pod, each.allocation.node) for each in self._choices[start:]]

    def victims(self) -> list[Pod]:
        """Return the victims of all the places."""
        return [victim for each in self._choices for victim, _ in each.victims]

    def put(self, pod: Pod, node: str, scope: Scope, victims: Iterable[Pod] = ()) -> None:
        """Remove the victims, and allocate the pod."""
        self._savepoints.append(self._tx.savepoint())
        removed = [place for victim in victims if (place := self.cluster.place_of(victim.uid))]
        self._tx.remove(*(victim.uid for victim, _ in removed))
        pod = self.latest.get(pod.uid, pod)
        self._choices.append(_Choice(registry.allocate(self.cluster, pod, node, scope), removed))

    def put_round(self, places: Places, scope: Scope) -> bool:
        """Allocate all the pods, unless the filters reject the last once the others are placed."""
        start = len(self)
        for pod, node in places[:-1]:
            self.put(pod, node, scope)
        if not _allows(self.cluster, *places[-1], scope):
            self.rewind(start)
            return False
        self.put(*places[-1], scope)
        return True

    def rewind(self, length: int = 0) -> None:
        """Take back all but the first so many places."""
        if length < len(self._choices):
            self._tx.rollback(self._savepoints[length])
            del self._choices[length:], self._savepoints[length:]
        self.is_checked |= not length

    def commit(self) -> None:
        """Let the allocations stand when the search ends."""
        self._tx.commit()

    def pause_if_due(self) -> Steps[None]:
        """End the step if its work is done. Node rows and other views do not outlive this."""
        if self.work.is_spent:
            yield
            self._replay()

    def end_step(self) -> Steps[None]:
        """Pause, unless the search is run in one step."""
        self.work.spend(_WORK_PER_STEP + _WORK_PER_REPLAY * len(self))
        yield from self.pause_if_due()

    def recheck(self, start: int, scope: Scope) -> Steps[list[Pod]]:
        """Ask the filters again, in a new step, about the places from `start` on.

        Take back those that no longer hold, and return their pods. Victims that have gone, or that
        are no longer in the way, are dropped from the plan.
        """
        if self.is_checked:
            return []
        yield
        choices = self._choices[start:]
        del self._choices[start:]
        self._replay()
        self.is_checked = True
        return [each.allocation.pod for each in choices if not self._put_again(each, scope)]

    def _stepping(self, search: Steps[T], work_per_step: int) -> Steps[T]:
        while True:
            self.step += 1
            self.work.left = work_per_step + _WORK_PER_REPLAY * len(self)
            with self.cluster.begin() as self._tx:
                self._tx.remove(*self._absent)
                try:
                    next(search)
                except StopIteration as end:
                    result: T = end.value
                    return result
            yield

    def _replay(self) -> None:
        self._savepoints.clear()
        self.is_checked = not self._choices
        for allocation, victims in self._choices:
            self._savepoints.append(self._tx.savepoint())
            for victim, _ in victims:
                self._tx.remove(victim.uid)
            self.cluster.put(allocation)

    def _put_again(self, choice: _Choice, scope: Scope) -> bool:
        cluster, node = self.cluster, choice.allocation.node
        pod = self.latest.get(choice.allocation.pod.uid, choice.allocation.pod)
        if FILTERS.pre_filter(cluster, pod, scope):
            return False
        if FILTERS.allows(cluster, pod, node, scope):
            self.put(pod, node, scope)
            return True
        now = ((cluster.place_of(victim.uid), was_on) for victim, was_on in choice.victims)
        victims = [place for place, was_on in now if place and place[1] == was_on]
        before = self._tx.savepoint()
        self._tx.remove(*(victim.uid for victim, _ in victims))
        if not (victims and FILTERS.allows(cluster, pod, node, scope)):
            self._tx.rollback(before)
            return False
        self._savepoints.append(before)
        self._choices.append(_Choice(registry.allocate(cluster, pod, node, scope), victims))
        return True


def first_rejected(
    cluster: Cluster, places: Places, scope: Scope, without: Iterable[str] = ()
) -> str | None:
    """Return the first node that would not take its pod once those UIDs had gone, if any."""
    with cluster.begin() as tx:
        tx.remove(*without)
        for same in _in_rounds(cluster, places, scope):
            *others, last = same
            if others:
                rows, no = cluster.table.row_of, FILTERS.rejected_nodes(cluster, last[0], scope)
                if node := next((at for _, at in others if at not in rows or no[rows[at]]), None):
                    return node
            for pod, node in others:
                registry.allocate(cluster, pod, node, scope)
            if not _allows(cluster, *last, scope):
                return last[1]
            registry.allocate(cluster, *last, scope)
    return None


def _in_rounds(cluster: Cluster, places: Places, scope: Scope) -> Iterable[Places]:
    """Split the places into lists for which one pass of the filters will do, as in bulk.py."""
    if len(places) < _WORTH_ROUNDS or any(entangled(pod) for pod, _ in places):
        return ([place] for place in places)
    rounds: dict[tuple[int, Hashable], Places] = defaultdict(list)
    turns: Counter[str] = Counter()  # by node
    for pod, node in places:
        rounds[turns[node], FILTERS.equivalence_key(cluster, pod, scope)].append((pod, node))
        turns[node] += 1
    return [rounds[key] for key in sorted(rounds, key=lambda key: key[0])]


def _allows(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> bool:
    return not FILTERS.pre_filter(cluster, pod, scope) and FILTERS.allows(cluster, pod, node, scope)
