"""Keep a new preemption from undoing the nominations that stand.

A nomination counts on its node, so its capacity is safe. But a new pod can upset its spread, and a
new victim can be its affinity partner. Its own victims would then have gone for nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from podyard.model.pod import Pod
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.search.partial_plan import Places, first_rejected
from podyard.scheduler.search.victims import terminating
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.preemption_history import preemptor_key
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.topology.selector_index import Selection
from podyard.scheduler.state.victim_policy import policy_for
from podyard.scheduler.values.allocation import Allocation, AllocationKind
from podyard.scheduler.values.events import Event, NominationEnded

_MOST_CHECKED = 8  # pods and gangs, for one plan


class StandingNominations:
    """The nominations that a preemptor may not evict, and that depend on where other pods are."""

    def __init__(self, cluster: Cluster, preemptor: Pod, scope: Scope) -> None:
        self._cluster, self._scope = cluster, scope
        by_unit: dict[str, list[Allocation]] = defaultdict(list)
        for each in cluster.nominations():
            by_unit[preemptor_key(each.pod)].append(each)
        by_unit.pop(preemptor_key(preemptor), None)
        policy = policy_for(cluster, preemptor, scope)
        self._units: list[tuple[list[Allocation], set[Selection]]] = []
        for _, nominations in sorted(by_unit.items()):
            pods = [each.pod for each in nominations]
            if not all(map(policy.allows, pods)) and (counted := terminating.selections(pods)):
                self._units.append((nominations, counted))
        self._pods = {each.pod.shape: each.pod for unit, _ in self._units for each in unit}
        nominated = (each.pod for unit, _ in self._units for each in unit)
        self._partners = set(filter(None, map(terminating.partners_of, nominated)))

    def is_partner(self, pod: Pod) -> bool:
        """Return whether the required affinity of a nominated pod selects this one."""
        return self._any_counted(self._partners, [pod])

    def events(self) -> tuple[Event, ...]:
        """Return the events after which a plan that would void a nomination may be allowed."""
        if not self._units:
            return ()
        some = islice(self._pods.values(), _MOST_CHECKED)
        events = {
            event for pod in some for event in FILTERS.events(self._cluster, pod, self._scope)
        }
        return NominationEnded(), *events

    def undone_by(self, places: Places, victims: Sequence[Pod]) -> bool:
        """Return whether placing these pods and evicting those would void a nomination."""
        uids = {victim.uid for victim in victims}
        moving = [*victims, *(pod for pod, _ in places)]
        touched = (unit for unit, counted in self._units if self._any_counted(counted, moving))
        for nominations in islice(touched, _MOST_CHECKED):
            with self._cluster.begin() as tx:
                for pod, node in places:
                    tx.allocate(pod, node, AllocationKind.NOMINATION)
                holds = self._holds(nominations, also_leaving=uids)
                tx.remove(*uids)
                holds = holds and self._holds(nominations)
            if not holds and self._holds(nominations):
                return True
        return False

    def _any_counted(self, selections: set[Selection], pods: Sequence[Pod]) -> bool:
        return any(each.matches(pod, self._cluster.store) for each in selections for pod in pods)

    def _holds(self, nominations: list[Allocation], also_leaving: Collection[str] = ()) -> bool:
        """Return whether a unit would fit on its nominated nodes once its victims had gone."""
        cluster, first = self._cluster, nominations[0].pod
        gang = cluster.index(GangIndex).of(first) if first.gang else None
        order = gang.nomination_order if gang else {}
        places = [(each.pod, each.node) for each in nominations]
        places.sort(key=lambda place: order.get(place[0].uid, 0))
        with cluster.begin() as tx:
            tx.remove(*(pod.uid for pod, _ in places))
            return any(
                first_rejected(cluster, places, self._scope, without=gone) is None
                for gone in terminating.awaited_by(cluster, nominations, also_leaving)
            )
