"""The facade for planned sets: their pods, triggers and plans, and each pod's planned nodes.

Tell `PodSets` of a pod straight after the scheduler, before anything is decided. From then on the
pod waits unless its trigger is open and it has been planned.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from podyard.model.planning import (
    QUIET_LABEL,
    SET_LABEL,
    Entry,
    SchedulePlan,
    Trigger,
    mark_of,
    plan_name,
)
from podyard.model.pod import Pod
from podyard.scheduler.filters.planned_nodes import WAITING_FOR_PLAN
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.search.planned import drafts, rounds
from podyard.scheduler.state.cluster import PlannedNodes
from podyard.scheduler.values.round import Round
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable

WAITING_FOR_TRIGGER = "WaitingForTrigger"

_BEING_PLANNED = Unschedulable(WAITING_FOR_PLAN, "nil-assignment-state: its set is being planned.")
_MAX_MARKS_BYTES = 200_000  # an object's annotations may hold 256 KiB in all


class PodSet:
    """The pods of one planned set, with its triggers and its stored plan."""

    def __init__(
        self, backlog: Backlog, on_change: Callable[[], None], namespace: str, plan_name: str
    ) -> None:
        self.namespace, self.plan_name = namespace, plan_name
        self.name = ""  # unknown while there is only a plan
        self.members: dict[str, Pod] = {}  # by name, whatever their scheduler
        self.joined: dict[str, float] = {}  # when, by name
        self.triggers: dict[str, Trigger] = {}
        self.plan: SchedulePlan | None = None
        self.void: set[str] = set()  # pods whose entries no longer count, until they are trimmed
        self.obstacle: str | None = None  # why triggers or plans cannot be read
        self._advised: set[str] = set()  # the UIDs whose entries are podyard's own, and bind nobody
        self._otherwise: Mapping[str, Unschedulable | None] = {}  # as in `Round`
        self._backlog, self._cluster, self._on_change = backlog, backlog.cluster, on_change

    @property
    def trigger(self) -> Trigger | None:
        """Return the trigger that counts, which is the first by name."""
        return self.triggers[min(self.triggers)] if self.triggers else None

    @property
    def open(self) -> bool:
        """Return whether the set's pods may be planned and placed."""
        return not self.obstacle and self.trigger is not None and self.trigger.open

    @property
    def entries(self) -> Mapping[str, Entry]:
        """Return the stored plan's entries, by pod name."""
        return self.plan.entries if self.plan else {}

    @property
    def ours(self) -> bool:
        """Return False for a set of another scheduler's pods, whose trigger and plan we leave."""
        if self.members:
            return any(map(self._cluster.looks_after, self.members.values()))
        return bool(self.void) or any(entry.mark for entry in self.entries.values())

    @property
    def opens_at(self) -> float | None:
        """Return when its quiet time ends, or None if it has none or no pod is pending."""
        end = self.quiet_from(max(self.joined.values(), default=0))
        return end if end is not None and self.pending() else None

    def quiet_from(self, start: float) -> float | None:
        """Return when a quiet time that began then would end, or None if it awaits none."""
        trigger = self.trigger
        seconds = trigger.quiet_seconds if trigger and not trigger.open else None
        return None if seconds is None else start + seconds

    def pending(self) -> list[Pod]:
        """Return the members that podyard has yet to see bound."""
        return [pod for pod in self.members.values() if pod.uid in self._backlog.pending]

    def waiting(self) -> list[Pod]:
        """Return the members that lack only a node, in the order of the scheduling queue."""
        cluster = self._cluster
        unallocated = (pod for pod in self.pending() if pod.uid not in cluster.allocations)
        pods = [pod for pod in unallocated if not self._has_failed(pod)]
        scope = drafts.without_plan(pods)
        pods = [pod for pod in pods if not FILTERS.pre_filter(cluster, pod, scope)]
        return sorted(pods, key=lambda pod: (-pod.priority, pod.created, pod.name))

    def misplaced(self) -> list[Pod]:
        """Return the pending members for which the stored plan has no node that can take them."""
        cluster, stored, pods = self._cluster, self.assignments(), self.pending()
        scope = drafts.without_plan(pods)
        return [p for p in pods if not FILTERS.allows(cluster, p, stored.get(p.name, ""), scope)]

    def planned_node(self, pod: Pod) -> str:
        """Return the node that the stored plan has for the pod, or an empty name."""
        entry = self.entries.get(pod.name)
        if entry is None or pod.name in self.void or entry.mark not in ("", mark_of(pod.uid)):
            return ""
        return entry.node

    def assignments(self) -> dict[str, str]:
        """Return the nodes that pending members must keep to, by pod name."""
        pods = (pod for pod in self.pending() if pod.uid not in self._advised)
        return {pod.name: node for pod in pods if (node := self.planned_node(pod))}

    def is_new(self, pod: Pod) -> bool:
        """Return whether the pod has yet to be planned."""
        return pod.uid not in self._otherwise and not self.planned_node(pod)

    def wanted(self, nodes: Mapping[str, str]) -> dict[str, Entry]:
        """Return the entries that the stored plan should have, given the `nodes` of a round."""
        if self.plan is None and not self.open:
            return {}
        # Someone else's entries may be for pods that are yet to come.
        entries = {
            name: entry
            for name, entry in self.entries.items()
            if not (entry.mark or name in self.members or name in self.void)
        }
        for pod in self.members.values():
            node = pod.node or self.planned_node(pod)
            if not pod.node and pod.uid not in self._cluster.allocations:
                node = nodes.get(pod.uid, node)
            if node and not pod.terminating:
                entries[pod.name] = Entry(node, mark_of(pod.uid))
        if sum(len(name) + 10 for name in entries) > _MAX_MARKS_BYTES:
            return {name: Entry(entry.node) for name, entry in entries.items()}
        return entries

    # These searches go in steps, between which the cluster may change.

    def find_eligible(self, pods: Sequence[Pod]) -> Steps[tuple[Pod, list[str]] | None]:
        """Return the first of the pods that some node could take, and those nodes."""
        return drafts.find_eligible(self._cluster, pods)

    def round_by_scheduler(self, pods: Sequence[Pod]) -> Steps[Round]:
        """Plan the pods without a planner."""
        return rounds.by_scheduler(self._cluster, pods, self.assignments())

    def round_by_planners(
        self, pods: Sequence[Pod], answers: Mapping[str, Mapping[str, str]]
    ) -> Steps[Round]:
        """Check each planner's nodes for the pods, and return the best plan."""
        return rounds.by_planners(self._cluster, pods, answers)

    def round_after_failure(self, pods: Sequence[Pod], problem: str) -> Steps[Round]:
        """Return a round that leaves the plan alone, and tells the pods of the problem."""
        return rounds.after_failure(self._cluster, pods, problem)

    # Applying a round

    def propose(self, planned: Round) -> None:
        """Take note of a round before its plan is stored, since the watch may show that first."""
        others = self._advised.intersection(pod.uid for pod in self.pending())
        self._advised = others.difference(planned.nodes) | planned.advised

    def conclude(self, planned: Round) -> None:
        """Apply a round, once its plan is stored or has failed to be."""
        known, pending = {**self._otherwise, **planned.otherwise}, self.pending()
        unplanned = (pod.uid for pod in pending if not self.planned_node(pod))
        self._otherwise = {uid: known[uid] for uid in unplanned if uid in known}
        self.apply(pending)

    def trimmed(self, void: set[str]) -> None:
        """Take note that the stored plan no longer has the void entries of these pods."""
        self.void -= void
        self.apply(self.pending())

    def apply(self, pods: Iterable[Pod]) -> None:
        """Tell the filters which nodes these members may use, or why they may use none."""
        closed = self._why_closed()
        for pod in pods:
            self._set_planned_nodes(pod.uid, closed or self._planned_nodes(pod))

    def add(self, pod: Pod, now: float) -> None:
        """Take in the latest state of a member. One whose bind has failed is planned again."""
        self.members[pod.name] = pod
        self.joined.setdefault(pod.name, now)
        if self.planned_node(pod) and self._has_failed(pod):
            self.void.add(pod.name)
        self.apply([pod])

    def remove(self, pod: Pod) -> None:
        """Forget a member, and void its entry in the plan."""
        if pod.name in self.entries and self._cluster.looks_after(pod):
            self.void.add(pod.name)
        del self.members[pod.name], self.joined[pod.name]
        self._set_planned_nodes(pod.uid, None)

    def _set_planned_nodes(self, uid: str, nodes: PlannedNodes | None) -> None:
        before = self._cluster.planned_node_of.pop(uid, None)
        if uid not in self._backlog.pending:
            return
        if nodes is not None:
            self._cluster.planned_node_of[uid] = nodes
        if nodes != before:
            self._backlog.enqueue(uid)
            self._on_change()

    def _planned_nodes(self, pod: Pod) -> PlannedNodes | None:
        if node := self.planned_node(pod):
            return node if pod.uid in self._advised else (node,)
        return self._otherwise.get(pod.uid, _BEING_PLANNED)

    def _has_failed(self, pod: Pod) -> bool:
        why = self._backlog.why_waiting(pod.uid)
        return why is not None and why.reason == SCHEDULER_ERROR

    def _why_closed(self) -> Unschedulable | None:
        trigger = self.trigger
        if self.obstacle:
            why = self.obstacle
        elif trigger is None:
            why = f"no ScheduleTrigger has the label {SET_LABEL}={self.name}"
        elif trigger.open:
            return None
        else:
            why = f"ScheduleTrigger {trigger.name} does not say Schedule"
            if trigger.quiet_seconds is not None:
                why += f"; it will once no pod has joined the set for {trigger.quiet_time}"
            elif trigger.quiet_time:
                why += f", and its {QUIET_LABEL}, {trigger.quiet_time}, is not a duration like 90s"
        return Unschedulable(WAITING_FOR_TRIGGER, f"pod-cannot-be-assigned: {why}.")


def join_time(pod: Pod, now: float, watched: bool) -> float:
    """Return when the pod joined: now if we saw it come, or else at the end of its second."""
    return now if watched else min(now, pod.created + 1)


Item = Pod | Trigger | SchedulePlan


class PodSets:
    """All the planned sets."""

    def __init__(self, backlog: Backlog, on_change: Callable[[], None]) -> None:
        self.all: dict[tuple[str, str], PodSet] = {}  # by namespace and the name of its plan
        self._backlog, self._on_change = backlog, on_change
        self._set_of: dict[str, PodSet] = {}  # by the UID of a pod, trigger or plan
        self._obstacle: str | None = None

    def concerns(self, pod: Pod) -> bool:
        """Return whether the pod is in a set, or was when it was last observed."""
        return SET_LABEL in pod.labels or pod.uid in self._set_of

    def members_beside(self, pod: Pod) -> Iterable[Pod]:
        """Return the members of the pod's set, itself among them."""
        pod_set = self._set_of.get(pod.uid)
        return pod_set.members.values() if pod_set else ()

    def observe(self, item: Item, now: float) -> list[PodSet]:
        """Take in an object, and return the sets that it changed. A new member joins `now`."""
        name = _set_name(item)
        key = item.name if isinstance(item, SchedulePlan) else plan_name(item.namespace, name)
        pod_set = self.all.get((item.namespace, key))
        changed = [] if self._set_of.get(item.uid) is pod_set else self.forget(item)
        if not (name or isinstance(item, SchedulePlan)):
            return changed
        if pod_set is None:
            pod_set = PodSet(self._backlog, self._on_change, item.namespace, key)
            self.all[item.namespace, key] = pod_set
            pod_set.obstacle = self._obstacle
        pod_set.name = name or pod_set.name
        self._set_of[item.uid] = pod_set
        if isinstance(item, Pod):
            pod_set.add(item, now)
            return [*changed, pod_set]
        if isinstance(item, Trigger):
            pod_set.triggers[item.name] = item
        else:
            pod_set.plan = item
        pod_set.apply(pod_set.pending())
        return [*changed, pod_set]

    def forget(self, item: Item) -> list[PodSet]:
        """Forget an object, and return the sets that it changed."""
        pod_set = self._set_of.pop(item.uid, None)
        if pod_set is None:
            return []
        if isinstance(item, Pod):
            pod_set.remove(item)
        else:
            if isinstance(item, Trigger):
                del pod_set.triggers[item.name]
            else:
                pod_set.plan = None
                pod_set.void.clear()
            pod_set.apply(pod_set.pending())
        if not (pod_set.members or pod_set.triggers or pod_set.plan):
            del self.all[pod_set.namespace, pod_set.plan_name]
        return [pod_set]

    def obstruct(self, obstacle: str | None) -> None:
        """Close every set because triggers or plans cannot be read, or end that with None."""
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            for pod_set in self.all.values():
                pod_set.obstacle = obstacle
                pod_set.apply(pod_set.pending())


def _set_name(item: Item) -> str:
    if isinstance(item, Pod):
        return item.labels.get(SET_LABEL, "")
    return item.pod_set if isinstance(item, Trigger) else ""
