"""The read side of the facade: all that a caller may ask of the scheduler.

No question changes a decision or emits an event. Mappings and gangs are live: copy one before
iterating over it across a change. Answers hold for the scheduler's present time.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence, Set
from typing import TypeVar

from podyard.model.job import Job
from podyard.model.meta import Pairs
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.scheduler.actions.forecast import Forecaster
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.queries import line, shares
from podyard.scheduler.queries.check.shortages import Shortages
from podyard.scheduler.queries.devices import DeviceQueries
from podyard.scheduler.queries.explain import explain
from podyard.scheduler.queries.explain.job import explain_job
from podyard.scheduler.queries.explain.moves import move_facts
from podyard.scheduler.queries.explain.reservations import blocked_reservations
from podyard.scheduler.queries.extender import ExtenderQueries
from podyard.scheduler.queries.node_status import node_status
from podyard.scheduler.queries.nodes import NodeQueries
from podyard.scheduler.queries.volumes import volume_trouble
from podyard.scheduler.queries.what_if import WhatIfQueries
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.state import time_limits
from podyard.scheduler.state.journal import Journal
from podyard.scheduler.state.moves import Moves
from podyard.scheduler.state.object_store import Stored
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.volumes.progress import progress
from podyard.scheduler.values.allocation import Allocation, VolumeGrant
from podyard.scheduler.values.explanation import Explanation
from podyard.scheduler.values.feasibility import NeverFits
from podyard.scheduler.values.gang_status import GangStatus
from podyard.scheduler.values.job_explanation import JobExplanation
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.node_status import NodeStatus
from podyard.scheduler.values.past_use import PastUseRecord
from podyard.scheduler.values.preemptor import Preemptor
from podyard.scheduler.values.reservation import Forecast, Reservation
from podyard.scheduler.values.share_status import ShareStatus
from podyard.scheduler.values.share_tree import ShareNode, ShareTree
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import Unschedulable
from podyard.scheduler.values.volumes import VolumeProgress

T = TypeVar("T", bound=Stored)
J = TypeVar("J")


class SchedulerView:
    """Answers questions about one scheduler. Pods are keyed by UID, and nodes by name."""

    def __init__(self, backlog: Backlog, forecaster: Forecaster) -> None:
        cluster = backlog.cluster
        self._backlog, self._cluster, self._forecaster = backlog, cluster, forecaster
        self.nodes: Mapping[str, Node] = cluster.nodes
        self.bound: Mapping[str, Pod] = cluster.bound
        self.allocations: Mapping[str, Allocation] = cluster.allocations
        # Our pods and extender pods that are not bound yet, with an allocation or without.
        self.pending: Mapping[str, Pod] = backlog.pending
        self.backed_off: Mapping[str, Unschedulable] = backlog.backed_off
        self.extender_pods: Set[str] = cluster.extender_pods
        self.pending_eviction: Set[str] = cluster.pending_eviction
        self.gang_of: Mapping[str, GangStatus] = backlog.gangs.of_pod
        self.degraded_gangs: Mapping[str, GangStatus] = backlog.gangs.degraded  # by key
        # The namespace and name of each Job that pods wait to have seen.
        self.unseen_jobs: Mapping[str, tuple[str, str]] = backlog.owners.unseen
        self._shortages = Shortages(cluster)
        self.capacity = NodeQueries(cluster)
        self.devices = DeviceQueries(cluster)
        self.what_if = WhatIfQueries(cluster)
        self.extender = ExtenderQueries(backlog)

    # The cluster

    def occupants(self, node: str) -> Mapping[str, Pod]:
        """Return the pods that are bound to the node, or have an allocation on it."""
        return self._cluster.occupants.get(node, {})

    def node_status(self, node: Node) -> NodeStatus:
        """Return what the node is doing, and what is planned for it."""
        return node_status(self._backlog, node)

    def place_of(self, uid: str) -> tuple[Pod, str] | None:
        """Return the pod as it is counted, and the node that it is counted on."""
        return self._cluster.place_of(uid)

    def with_job(self, pod: Pod) -> Pod:
        """Return a pod that came from a watch or a request with its Job's marks and its devices."""
        pod = self._backlog.devices.derive(pod)
        return self._cluster.with_bounded_priority(self._backlog.owners.derive(pod))

    def nomination(self, uid: str) -> Allocation | None:
        """Return the pod's allocation if it is a nomination."""
        return self._cluster.nomination(uid)

    def objects(self, kind: type[T]) -> Mapping[tuple[str, str], T]:
        """Return the objects of a kind other than pods and nodes, by namespace and name."""
        return self._cluster.store.all(kind)

    @property
    def objects_revision(self) -> int:
        """Return a number that rises whenever one of `objects` changes."""
        return self._cluster.store.changes

    def departed_nodes(self) -> list[Node]:
        """Return the nodes that have gone and are remembered. Some may have come back."""
        return [node for alike in self._cluster.departed.values() for node in alike.values()]

    @property
    def nodes_revision(self) -> Hashable:
        """Return a value that differs once a node has changed in a way that a filter can see."""
        return self._cluster.table

    @property
    def reservations(self) -> Sequence[Reservation]:
        """Return the reservations that are in force, the strongest first."""
        return self._cluster.reservations.all

    @property
    def forecast(self) -> Forecast:
        """Return the latest forecast of starts. In real time it is renewed in the background."""
        return self._cluster.forecast

    def update_forecast(self) -> Steps[None]:
        """Bring the forecast up to date, unless that would take long."""
        return self._forecaster.update()

    def blocked_reservations(self) -> dict[str, str]:
        """Say what prevents or delays a reservation, by the UID of each unit's first pod."""
        return blocked_reservations(self._backlog)

    @property
    def no_preemption(self) -> str | None:
        """Return why preemption is off, or None if it is on."""
        return self._cluster.no_preemption

    @property
    def journal(self) -> Journal:
        """Return the changes from which a `Replica` is kept. They can have only one reader."""
        return self._cluster.index(Journal)

    @property
    def share_tree(self) -> ShareTree:
        """Return the shares as they are set now. A reload replaces the tree."""
        return self._cluster.share_tree

    def share_of(self, pod: Pod) -> ShareNode:
        """Return the share that the pod is charged to."""
        return self.share_tree.share_of(pod)

    def user_of(self, pod: Pod) -> str:
        """Return whose the pod is, or an empty string if it does not say."""
        return self.share_tree.payer(pod).user

    def shares(self) -> Steps[list[ShareStatus]]:
        """List the shares that are set, hold anything or wait, each before its children."""
        return shares.statuses(self._backlog)

    def past_use(self) -> PastUseRecord:
        """Return the past use of every share and user."""
        return self._cluster.index(PastUse).snapshot()

    # Evictions and moves

    @property
    def preemptors(self) -> list[Preemptor]:
        """Return the records of the waiting pods and gangs that have evicted."""
        return self._cluster.preemptions.records()

    @property
    def moves(self) -> list[Move]:
        """Return the moves of the last hour or more, and any whose places are still kept."""
        return list(self._cluster.index(Moves).recent.values())

    def move_of(self, victim: Pod, waiting: Pod) -> Move | None:
        """Return the victim's move, if it is moved for this pod or its gang, and not preempted."""
        return self._cluster.index(Moves).of(victim, waiting)

    def move_facts(self, pod: Pod) -> Steps[tuple[str, ...]]:
        """Say which moves would start a waiting pod, and what stands in their way."""
        return move_facts(self._backlog, pod)

    # Gangs

    def gang(self, key: str) -> GangStatus | None:
        """Return the gang with this key, if it has a member."""
        return self._backlog.gangs.named(key)

    def dialects_in_use(self, *, waiting: bool) -> set[str]:
        """Return the names of the dialects in which a gang has a pending or a running member."""
        return self._backlog.gangs.dialects_in_use(waiting=waiting)

    def waiting_gang(self, uid: str) -> GangStatus | None:
        """Return the pod's gang, unless the pod waits alone, as it does beyond the minimum."""
        return self.gang_of[uid] if self._backlog.gangs.key_of(uid) != uid else None

    # Why pods wait

    def why_waiting(self, uid: str) -> Unschedulable | None:
        """Return why the pod was last parked or backed off, or None if it is yet to be tried."""
        return self._backlog.why_waiting(uid)

    def waiting_by_reason(self) -> Counter[str]:
        """Count the pending pods that are not on their way to a node, by their reason."""
        waiting = (u for u in self.pending if u not in self.allocations or self.nomination(u))
        return Counter(why.reason if why else "InLine" for why in map(self.why_waiting, waiting))

    def explain(self, pod: Pod) -> Steps[Explanation]:
        """Work out afresh why any pod waits, and what would let it start, in bounded steps."""
        if pod.uid in self.pending:
            yield from self.update_forecast()
        return (yield from explain.explain(self._backlog, self._backlog.devices.derive(pod)))

    def explain_job(self, pod: Pod) -> Steps[JobExplanation]:
        """Work out the same for the whole job whose next pod to start is this one."""
        return explain_job(self._backlog, pod)

    def why_in_brief(self, pod: Pod) -> tuple[str, str]:
        """Return a pending pod's reason as it was last worked out, and a few words for it."""
        return line.in_brief(self._backlog, pod)

    def in_order(self, jobs: Iterable[tuple[J, Collection[Pod]]]) -> Steps[list[J]]:
        """Put jobs, each given with its waiting pods, in the order in which they are tried."""
        return line.in_order(self._backlog, jobs)

    def estimated_start(self, pod: Pod) -> str | None:
        """Return the date when a waiting pod should start, if time limits tell. It is cheap."""
        return explain.estimated_start(self._backlog, pod)

    def never_fits(self, pod: Pod) -> NeverFits | None:
        """Return why a pod of any scheduler, or the gang that it waits for, could never fit."""
        return self._shortages.verdict(self._backlog.devices.derive(pod))

    def volume_trouble(self, pods: Iterable[Pod]) -> str | None:
        """Return the first fault in the pods' claims that no free capacity would cure."""
        return volume_trouble(self._cluster, pods)

    # Time limits

    def job_of(self, pod: Pod) -> Job | None:
        """Return the pod's Job, if it has one."""
        return time_limits.job_of(self._cluster, pod)

    def ends(self, pod: Pod, start: float) -> tuple[float, float]:
        """Return when the pod says that it will end, and when Kubernetes would stop it."""
        stated = time_limits.stated_end(self._cluster, pod, start)
        return stated, time_limits.enforced_end(self._cluster, pod, start)

    def outlasting(self, node: str, time: float) -> list[tuple[Pod, float]]:
        """Return the node's pods that are not due to end by then, each with its expected end."""
        pods = (pod for pod in self.occupants(node).values() if not time_limits.is_permanent(pod))
        ends = ((pod, time_limits.expected_end(self._cluster, pod)) for pod in pods)
        return [(pod, end) for pod, end in ends if end > time]

    def time_limit(self, pod: Pod) -> float | None:
        """Return the seconds for which the pod may run, by its own limits or by the settings."""
        imposed = time_limits.imposed(self._cluster, pod)
        limits = time_limits.asked(self._cluster, pod), imposed.seconds if imposed else None
        return min(filter(None, limits), default=None)

    def is_overdue(self, pod: Pod) -> bool:
        """Return whether the pod has outstayed its grace period, and may never leave."""
        return self._cluster.is_overdue(pod)

    # On the way to a bind

    def before_bind(self, pod: Pod, node: str) -> Pairs | Unschedulable:
        """Return the annotations that plug-ins want on the pod, or why they stop its bind."""
        return before_bind.ask(self._cluster, pod, node)

    def before_bind_key(self, pod: Pod) -> Hashable:
        """Return a value that stays the same while `before_bind` sees nothing new in the pod."""
        return before_bind.key_of(self._cluster, pod)

    def volume_progress(self, grant: VolumeGrant) -> VolumeProgress:
        """Return how far the grant's claim has come towards being bound."""
        return progress(self._cluster.store, grant)
