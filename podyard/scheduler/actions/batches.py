"""Allocate, nominate or resume a large gang a few hundred members at a time.

A search in a transaction has to replay all its places at each step, which for thousands would hold
up the loop. So here each batch is committed. The allocations are provisional: the driver hears of
none until all are made, and they are withdrawn if one batch fails.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.actions import allocate, preempt, resume
from podyard.scheduler.filters import registry
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import nominations
from podyard.scheduler.search.gangs import first_fit, placement
from podyard.scheduler.search.gangs.bounds import EquivalenceClass
from podyard.scheduler.search.gangs.domains import DomainChoice, EvictingChoice
from podyard.scheduler.search.gangs.outline import Outline, outline
from podyard.scheduler.search.gangs.steering import Steering
from podyard.scheduler.search.partial_plan import PartialPlan, Places, first_rejected
from podyard.scheduler.search.victims.for_gang import Attempt, Preemption
from podyard.scheduler.search.victims.for_pod import WORK_FOR_MANY
from podyard.scheduler.search.work import BATCH, WorkBudget
from podyard.scheduler.state.cluster import counts_alike
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.values.allocation import Allocation, Decision
from podyard.scheduler.values.steps import Steps, in_batches
from podyard.scheduler.values.unschedulable import Unschedulable


class Batches:
    """The provisional allocations of one gang's turn. An action returns None if it fails."""

    def __init__(self, backlog: Backlog, unit: Unit) -> None:
        self._backlog, self._cluster, self._unit = backlog, backlog.cluster, unit
        self._gang = backlog.gangs.of(unit)
        self.members = backlog.gangs.absent(self._gang, unit.pods, unit.need)  # its minimum
        self._standing: dict[str, Allocation] = {}  # the nominations of earlier turns, by UID
        self._made: dict[str, Allocation] = {}  # by UID, in order
        self._victims: dict[str, Pod] = {}  # by UID
        self._nodes: dict[str, tuple[Node | None, set[str]]] = {}  # with occupants, as last judged

    def is_current(self) -> bool:
        """Return whether the members wait as they did, and still have their allocations."""
        pending, allocations = self._backlog.pending, self._cluster.allocations
        held = self._standing | self._made
        return all(allocations.get(uid) is each for uid, each in held.items()) and all(
            (now := pending.get(pod.uid)) is pod or (now is not None and counts_alike(pod, now))
            for pod in self._unit.pods
        )

    def withdraw(self) -> Steps[None]:
        """End the allocations and spare their victims. Nobody else is told, as none was sent."""
        cluster, made = self._cluster, list(self._made.items())
        self._standing, self._made, self._nodes = {}, {}, {}
        for batch in in_batches(made, 4 * BATCH):
            with cluster.events.muted():
                for uid, allocation in batch:
                    if cluster.allocations.get(uid) is allocation:
                        cluster.remove(uid)
            yield
        with cluster.events.muted():
            preempt.spare(self._backlog, self._victims.values())
        self._victims = {}

    # In free capacity

    def allocate(self) -> Steps[Decision | None]:
        """Allocate the gang's minimum."""
        if not (found := (yield from self._outline(DEFAULT_SCOPE, DomainChoice))):
            return None
        for classes in found.batches(BATCH):
            yield
            plan = self._new_plan()
            if (yield from plan.run_in_steps(_fill(plan, classes, found.steering))):
                return None
            self._note([self._cluster.allocations[pod.uid] for pod, _ in plan.places()])
        yield
        return self._if_still_allowed()

    def _outline(self, scope: Scope, choose: type[DomainChoice]) -> Steps[Outline | None]:
        return outline(self._cluster, self._unit, {pod.uid for pod in self.members}, scope, choose)

    def _new_plan(self, absent: Sequence[str] = ()) -> PartialPlan:
        plan = PartialPlan(self._cluster, absent)
        plan.latest = self._backlog.pending
        return plan

    def _note(self, allocations: Decision) -> None:
        cluster = self._cluster
        self._made.update((each.pod.uid, each) for each in allocations)
        for node in {each.node for each in allocations}:
            self._nodes[node] = cluster.nodes.get(node), set(cluster.occupants[node])

    def _if_still_allowed(self) -> Decision | None:
        """Return the allocations, once those on nodes that have changed are judged again."""
        cluster, pending = self._cluster, self._backlog.pending
        changed = {
            name
            for name, (node, uids) in self._nodes.items()
            if cluster.nodes.get(name) is not node or not uids.issuperset(cluster.occupants[name])
        }
        doubtful = (pending[uid] for uid, each in self._made.items() if each.node in changed)
        if all(allocate.still_allowed(cluster, pod, registry.FILTERS) for pod in doubtful):
            return list(self._made.values())
        return None

    # By eviction

    def nominate(self, scope: Scope) -> Steps[Decision | None]:
        """Nominate the gang's minimum. The first nomination names all the victims."""
        if not (found := (yield from self._outline(scope, EvictingChoice))):
            return None
        budget = WorkBudget(WORK_FOR_MANY)
        attempt = Attempt(self._unit.pods[0], self._unit.need, found.steering, budget)
        for classes in found.batches(BATCH):
            yield
            plan = self._new_plan(self._victims_that_leave_room(classes[0][0]))
            budget.part_of = plan.work
            steps = attempt.run(plan, classes, sum(map(len, classes)))
            if not (preemption := (yield from plan.run_in_steps(steps))):
                return None
            self._nominate(preemption)
        made = list(self._made.values())
        if (yield from nominations.unready_nodes(self._cluster, made, scope)) is None:
            return None
        yield
        self._name_victims()
        self._gang.nomination_order = {uid: number for number, uid in enumerate(self._made)}
        return list(self._made.values())

    def _victims_that_leave_room(self, pod: Pod) -> list[str]:
        """Return the UIDs of earlier batches' victims that make room for further such members."""
        cluster, on_node = self._cluster, defaultdict[str, list[Pod]](list)
        for victim, node in filter(None, map(cluster.place_of, self._victims)):
            on_node[node].append(victim)

        def leave_room(name: str) -> bool:
            node, used = cluster.nodes.get(name), cluster.used[name]
            freed = [dict(victim.shape.requests) for victim in on_node[name]]
            return node is not None and all(
                node.allocatable.get(r, 0) - used.get(r, 0) + sum(f.get(r, 0) for f in freed) >= n
                for r, n in pod.shape.requests
            )

        nodes = islice(filter(leave_room, on_node), BATCH)
        return [victim.uid for node in nodes for victim in on_node[node]]

    def _nominate(self, found: Preemption) -> None:
        cluster = self._cluster
        preempt.mark_for_eviction(self._backlog, found.victims)
        self._victims.update((pod.uid, pod) for pod in found.victims)
        self._note([preempt.nominate(cluster, *at) for at in found.places])

    def _name_victims(self) -> None:
        """Take the allocations of the victims that have only those to lose, and name the rest."""
        cluster, first = self._cluster, next(iter(self._made.values()))
        for uid in filter(cluster.is_revocable, self._victims):
            self._backlog.release(uid)
        evicted = tuple(pod for pod in self._victims.values() if cluster.entry(pod.uid))
        preempt.mark_for_eviction(self._backlog, evicted)  # another may have spared some meanwhile
        self._note([cluster.put(replace(first, victims=evicted))])

    # Once it is nominated

    def resume(self, nominated: list[Pod]) -> Steps[Decision | Unschedulable | None]:
        """Allocate the nominated nodes if the victims have gone, or else say why the gang waits."""
        cluster, scope = self._cluster, resume.scope_for(self._cluster, nominated)
        standing = [cluster.allocations[pod.uid] for pod in nominated]
        self._standing = {each.pod.uid: each for each in standing}
        if (unready := (yield from nominations.unready_nodes(cluster, standing, scope))) is None:
            return None
        if unready:  # victims leave in about their order, so the last node is the one to watch
            events = placement.filter_events(cluster, [nominated], scope)
            return nominations.waiting(cluster, self._unit, standing, unready[-1], events)
        for batch in in_batches(standing, BATCH):
            yield
            if not self._take_up(
                [(self._backlog.pending[a.pod.uid], a.node) for a in batch], scope
            ):
                return None
        yield
        if decision := self._if_still_allowed():
            resume.end_nominations(self._backlog, self._unit, nominated, is_placed=True)
        return decision

    def _take_up(self, places: Places, scope: Scope) -> bool:
        with self._cluster.begin() as tx:
            for pod, _ in places:
                self._backlog.free(pod.uid)
            if first_rejected(self._cluster, places, scope):
                return False
            allocations = [registry.allocate(self._cluster, *place) for place in places]
            tx.commit()
        self._note(allocations)
        return True


def _fill(
    plan: PartialPlan, classes: list[EquivalenceClass], steering: Steering
) -> Steps[Unschedulable | None]:
    place = partial(placement.place_alone, plan, plan.work)
    why = yield from first_fit.fill(plan, classes, sum(map(len, classes)), steering, place)
    if why is None:
        plan.commit()
    return why
