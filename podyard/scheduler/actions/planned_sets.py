"""Each planned set's pods, trigger and stored plan, and the steering that follows from them.

Tell `Sets` of a pod straight after the engine, before anything is decided. From then on the pod is
held unless its trigger is open and it has been planned.
"""

from collections.abc import Iterable, Mapping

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
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.planned_nodes import WAITING_FOR_PLAN
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.search.planned import drafts
from podyard.scheduler.search.planned.rounds import Round
from podyard.scheduler.state.cluster import PlannedNodes
from podyard.scheduler.values.unschedulable import SCHEDULER_ERROR, Unschedulable

WAITING_FOR_TRIGGER = "WaitingForTrigger"

_BEING_PLANNED = Unschedulable(WAITING_FOR_PLAN, "nil-assignment-state: its set is being planned.")
_MAX_MARKS_BYTES = 200_000  # an object's annotations may hold 256 KiB in all


class PodSet:
    def __init__(self, scheduler: Scheduler, namespace: str, plan_name: str) -> None:
        self.namespace, self.plan_name = namespace, plan_name
        self.name = ""  # unknown while there is only a plan
        self.members: dict[str, Pod] = {}  # by name, whatever their scheduler
        self.joined: dict[str, float] = {}  # when, by name
        self.triggers: dict[str, Trigger] = {}
        self.plan: SchedulePlan | None = None
        self.void: set[str] = set()  # pods whose entries no longer count, until they are trimmed
        self.obstacle: str | None = None  # why triggers or plans cannot be read
        self._advised: set[str] = set()  # the UIDs whose entries are the engine's own
        self._otherwise: Mapping[str, Unschedulable | None] = {}
        self._scheduler = scheduler

    @property
    def trigger(self) -> Trigger | None:
        return self.triggers[min(self.triggers)] if self.triggers else None

    @property
    def open(self) -> bool:
        return not self.obstacle and self.trigger is not None and self.trigger.open

    @property
    def entries(self) -> Mapping[str, Entry]:
        return self.plan.entries if self.plan else {}

    @property
    def ours(self) -> bool:
        """A set of another scheduler's pods is none of our business, trigger, plan and all."""
        if self.members:
            return any(map(self._scheduler.cluster.looks_after, self.members.values()))
        return bool(self.void) or any(entry.mark for entry in self.entries.values())

    @property
    def opens_at(self) -> float | None:
        """When its quiet time ends. With no pod waiting there is nothing to open it for."""
        end = self.quiet_from(max(self.joined.values(), default=0))
        return end if end is not None and self.pending() else None

    def quiet_from(self, start: float) -> float | None:
        """When a quiet time that began then would end. None if it is not waiting for one."""
        trigger = self.trigger
        seconds = trigger.quiet_seconds if trigger and not trigger.open else None
        return None if seconds is None else start + seconds

    def pending(self) -> list[Pod]:
        return [pod for pod in self.members.values() if pod.uid in self._scheduler.pending]

    def waiting(self) -> list[Pod]:
        """The pods that lack only a node, in the order of the line."""
        scheduler, cluster = self._scheduler, self._scheduler.cluster
        pods = [
            p
            for p in self.pending()
            if p.uid not in cluster.allocations and not _refused(scheduler, p)
        ]
        with drafts.unsteered(cluster, pods):
            pods = [pod for pod in pods if not registry.held(cluster, pod)]
        return sorted(pods, key=lambda pod: (-pod.priority, pod.created, pod.name))

    def planned_node(self, pod: Pod) -> str:
        entry = self.entries.get(pod.name)
        if entry is None or pod.name in self.void or entry.mark not in ("", mark_of(pod.uid)):
            return ""
        return entry.node

    def assignments(self) -> dict[str, str]:
        """The entries that bind their pods."""
        pods = (pod for pod in self.pending() if pod.uid not in self._advised)
        return {pod.name: node for pod in pods if (node := self.planned_node(pod))}

    def is_new(self, pod: Pod) -> bool:
        """Whether it has yet to be planned."""
        return pod.uid not in self._otherwise and not self.planned_node(pod)

    def wanted(self, nodes: Mapping[str, str]) -> dict[str, Entry]:
        """What the stored plan should be, with the `nodes` of a round."""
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
            if not pod.node and pod.uid not in self._scheduler.cluster.allocations:
                node = nodes.get(pod.uid, node)
            if node and not pod.terminating:
                entries[pod.name] = Entry(node, mark_of(pod.uid))
        if sum(len(name) + 10 for name in entries) > _MAX_MARKS_BYTES:
            return {name: Entry(entry.node) for name, entry in entries.items()}
        return entries

    def propose(self, planned: Round) -> None:
        """Before the round's plan is stored."""
        others = self._advised.intersection(pod.uid for pod in self.pending())
        self._advised = others.difference(planned.nodes) | planned.advised

    def conclude(self, planned: Round) -> None:
        """Once the round's plan is stored, or has failed to be."""
        known, pending = {**self._otherwise, **planned.otherwise}, self.pending()
        unplanned = (pod.uid for pod in pending if not self.planned_node(pod))
        self._otherwise = {uid: known[uid] for uid in unplanned if uid in known}
        self.steer(pending)

    def steer(self, pods: Iterable[Pod]) -> None:
        scheduler, planned_node_of, closed = (
            self._scheduler,
            self._scheduler.cluster.planned_node_of,
            self._closed(),
        )
        for pod in pods:
            course = closed or self._course(pod)
            if pod.uid not in scheduler.pending:
                planned_node_of.pop(pod.uid, None)
            elif course != planned_node_of.get(pod.uid):
                if course is None:
                    del planned_node_of[pod.uid]
                else:
                    planned_node_of[pod.uid] = course
                scheduler.enqueue(pod.uid)

    def take(self, pod: Pod, now: float) -> None:
        self.members[pod.name] = pod
        self.joined.setdefault(pod.name, now)
        if self.planned_node(pod) and _refused(self._scheduler, pod):
            self.void.add(pod.name)
        self.steer([pod])

    def drop(self, pod: Pod) -> None:
        if pod.name in self.entries and self._scheduler.cluster.looks_after(pod):
            self.void.add(pod.name)
        del self.members[pod.name], self.joined[pod.name]
        if (
            self._scheduler.cluster.planned_node_of.pop(pod.uid, None)
            and pod.uid in self._scheduler.pending
        ):
            self._scheduler.enqueue(pod.uid)

    def _course(self, pod: Pod) -> PlannedNodes | None:
        if node := self.planned_node(pod):
            return node if pod.uid in self._advised else (node,)
        return self._otherwise.get(pod.uid, _BEING_PLANNED)

    def _closed(self) -> Unschedulable | None:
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
    """Our own clock if we saw it come. Otherwise the end of the whole second that it bears."""
    return now if watched else min(now, pod.created + 1)


def _refused(scheduler: Scheduler, pod: Pod) -> bool:
    """Its bind has failed, and it is set aside for a while."""
    wait = scheduler.wait_of(pod.uid)
    return wait is not None and wait.reason == SCHEDULER_ERROR


Item = Pod | Trigger | SchedulePlan


class Sets:
    def __init__(self, scheduler: Scheduler) -> None:
        self.all: dict[tuple[str, str], PodSet] = {}  # by namespace and the name of its plan
        self._scheduler = scheduler
        self._set_of: dict[str, PodSet] = {}  # by the UID of a pod, trigger or plan
        self._obstacle: str | None = None

    def concerns(self, pod: Pod) -> bool:
        return SET_LABEL in pod.labels or pod.uid in self._set_of

    def members_beside(self, pod: Pod) -> Iterable[Pod]:
        pod_set = self._set_of.get(pod.uid)
        return pod_set.members.values() if pod_set else ()

    def observe(self, item: Item, now: float) -> list[PodSet]:
        """The sets that have changed. `now` counts as the time that a new member joined."""
        name = _set_name(item)
        key = item.name if isinstance(item, SchedulePlan) else plan_name(item.namespace, name)
        pod_set = self.all.get((item.namespace, key))
        changed = [] if self._set_of.get(item.uid) is pod_set else self.forget(item)
        if not (name or isinstance(item, SchedulePlan)):
            return changed
        if pod_set is None:
            pod_set = self.all[item.namespace, key] = PodSet(self._scheduler, item.namespace, key)
            pod_set.obstacle = self._obstacle
        pod_set.name = name or pod_set.name
        self._set_of[item.uid] = pod_set
        if isinstance(item, Pod):
            pod_set.take(item, now)
            return [*changed, pod_set]
        if isinstance(item, Trigger):
            pod_set.triggers[item.name] = item
        else:
            pod_set.plan = item
        pod_set.steer(pod_set.pending())
        return [*changed, pod_set]

    def forget(self, item: Item) -> list[PodSet]:
        pod_set = self._set_of.pop(item.uid, None)
        if pod_set is None:
            return []
        if isinstance(item, Pod):
            pod_set.drop(item)
        else:
            if isinstance(item, Trigger):
                del pod_set.triggers[item.name]
            else:
                pod_set.plan = None
                pod_set.void.clear()
            pod_set.steer(pod_set.pending())
        if not (pod_set.members or pod_set.triggers or pod_set.plan):
            del self.all[pod_set.namespace, pod_set.plan_name]
        return [pod_set]

    def obstruct(self, obstacle: str | None) -> None:
        """Hold every set, since triggers or plans cannot be read. None ends that."""
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            for pod_set in self.all.values():
                pod_set.obstacle = obstacle
                pod_set.steer(pod_set.pending())


def _set_name(item: Item) -> str:
    if isinstance(item, Pod):
        return item.labels.get(SET_LABEL, "")
    return item.pod_set if isinstance(item, Trigger) else ""
