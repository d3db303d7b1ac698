"""Keeps each moved pod's new place with a placeholder, and gives it to the pod's replacement."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from podyard.model.pod import Pod
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.search.moves.movable import stand_in_for, stand_in_uid
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.moves import HOUR, Moves
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import Allocation, AllocationKind, Decision
from podyard.scheduler.values.events import CapacityFreed
from podyard.scheduler.values.move import Move

_KEPT_SECONDS = 120.0  # once the pod has gone
_DOUBTFUL_SECONDS = 15.0  # for the watch to show an eviction that was thought to have failed
_CLOCK_SKEW = 5.0
# The reservations and the headroom have allowed for the placeholder.
_ITS_OWN_PLACE = Scope(reservations=False, headroom=False, rechecking=True)


@dataclass(slots=True)
class _Place:
    move: Move
    until: float
    replacement: str = ""  # its UID, once it has been made
    is_inherited: bool = False  # from an earlier leader, which may have seen the replacement


class KeptPlaces:
    """Follows each move until the replacement has a node, or is given up."""

    def __init__(self, backlog: Backlog) -> None:
        self.open: dict[str, _Place] = {}  # by the moved pod's UID
        self._backlog, self._cluster = backlog, backlog.cluster
        self._moves = backlog.cluster.index(Moves)
        self._tried: tuple[object, ...] = ()  # the state in which no replacement could be placed

    def keep(self, move: Move, placeholder: Allocation | None) -> None:
        """Record a move, and keep its place."""
        self._moves.recent[move.pod] = move
        self.open[move.pod] = _Place(move, self._cluster.now + _KEPT_SECONDS)
        if placeholder:
            self._cluster.put(placeholder)

    def restore(self, moves: Sequence[Move]) -> None:
        """Keep the places of an earlier leader's moves, and find their replacements."""
        cluster = self._cluster
        self._moves.recent = {move.pod: replace(move, is_open=False) for move in moves}
        for move in moves:
            pod = cluster.bound.get(move.pod)
            is_recent = pod or cluster.now < move.at + HOUR
            if move.is_open and is_recent and not self._has_arrived(move, moves):
                self.keep(move, self._placeholder(pod, move.to) if pod else None)
                self.open[move.pod].is_inherited = True
        if self.open:
            since = min(place.move.at for place in self.open.values()) - _CLOCK_SKEW
            made = (pod for pod in self._backlog.pending.values() if pod.created >= since)
            for pod in sorted(made, key=lambda pod: pod.created):
                self._match(pod)
            for uid in self._backlog.pending.keys() & {p.replacement for p in self.open.values()}:
                self._backlog.enqueue(uid)  # it has left its equivalence class

    def _has_arrived(self, move: Move, moves: Sequence[Move]) -> bool:
        """Return whether its controller has a new pod on that node for each open move to there."""
        alike = [
            m for m in moves if m.is_open and (m.controller, m.to) == (move.controller, move.to)
        ]
        since = min(each.at for each in alike) - _CLOCK_SKEW
        there = self._cluster.occupants.get(move.to, {}).values()
        owners = (pod.controller for pod in there if pod.node and pod.created >= since)
        return sum(each.uid == move.controller for each in owners if each) >= len(alike)

    def notice(self, pod: Pod) -> None:
        """Look at a pod from the watch before the backlog does, in case it is a replacement."""
        is_known = pod.uid in self._backlog.pending or self._cluster.entry(pod.uid)
        if not (is_known or pod.finished or pod.terminating):
            self._match(pod)

    def awaits_replacement(self, uid: str) -> bool:
        """Return whether this pod is being moved, and its replacement has yet to be made."""
        return uid in self.open and not self.open[uid].replacement

    def hand_over(self) -> Decision:
        """Allocate their places to the replacements that can take them now."""
        backlog, cluster = self._backlog, self._cluster
        state = backlog.pod_changes, cluster.store.changes, cluster.table, int(cluster.now)
        if state == self._tried:
            return []
        self._tried, decision = state, []
        for place in list(self.open.values()):
            pod = backlog.pending.get(place.replacement)
            if place.replacement and (pod is None or cluster.entry(pod.uid)):
                self._close(place)
            elif pod and backlog.queue.get(pod.uid) and (allocation := self._take(pod, place.move)):
                backlog.queue.remove(pod.uid)
                decision.append(allocation)
                self._close(place)
        return decision

    def tick(self, now: float) -> float:
        """Give up the places that have been kept for too long, and return when the next is due."""
        cluster = self._cluster
        for place in list(self.open.values()):
            pod = cluster.bound.get(place.move.pod)
            if pod and cluster.is_leaving(pod):
                place.until = cluster.now + _KEPT_SECONDS
            elif pod and not pod.terminating:
                place.until = min(place.until, cluster.now + _DOUBTFUL_SECONDS)
            if cluster.now < place.until:
                continue
            self._close(place)
            if pod and not pod.terminating:  # it was not moved, so the rate limit need not count it
                del self._moves.recent[pod.uid]
            else:
                self._distrust(place)
        return now + min((each.until for each in self.open.values()), default=NEVER) - cluster.now

    def prolong(self) -> None:
        """Start each place's time afresh, since no replacement can be bound at present."""
        for place in self.open.values():
            place.until = self._cluster.now + _KEPT_SECONDS

    def forget(self) -> None:
        """Leave the places to the next leader."""
        for place in self.open.values():
            self._lift_bar(place.replacement)
        self.open.clear()

    def _match(self, pod: Pod) -> None:
        if (owner := pod.controller) is None:
            return
        whose = pod.namespace, owner.uid
        places = (p for p in self.open.values() if (p.move.namespace, p.move.controller) == whose)
        for place in sorted(places, key=lambda each: each.is_inherited):
            if place.replacement:
                continue
            move = place.move
            if owner.kind != "StatefulSet" or pod.name == move.name:
                place.replacement, self._tried = pod.uid, ()
                if pod.node:  # its template names the node
                    self._distrust(place)
                else:
                    why = f"room is kept for it on {move.to}"
                    self._cluster.preemptions.barred[pod.uid] = NEVER, why
                return

    def _take(self, pod: Pod, move: Move) -> Allocation | None:
        """Allocate the kept node, or any other that suits the pod once the placeholder has gone."""
        cluster = self._cluster
        with cluster.begin() as tx:
            tx.remove(stand_in_uid(move.pod))
            if FILTERS.pre_filter(cluster, pod, _ITS_OWN_PLACE):
                return None
            suits = FILTERS.allows(cluster, pod, move.to, _ITS_OWN_PLACE)
            node = move.to if suits else select_node(cluster, pod)
            if not isinstance(node, str):
                return None
            if not suits:
                cluster.events.emit(CapacityFreed(move.to))
            allocation = registry.allocate(cluster, pod, node)
            tx.commit()
        return allocation

    def _placeholder(self, pod: Pod, node: str) -> Allocation | None:
        cluster, stand_in = self._cluster, stand_in_for(self._cluster, pod)
        with cluster.begin() as tx:
            tx.remove(pod.uid)
            if not FILTERS.allows(cluster, stand_in, node, _ITS_OWN_PLACE):
                return None
            allocation = registry.allocate(cluster, stand_in, node)
        return replace(allocation, kind=AllocationKind.PLACEHOLDER)

    def _close(self, place: _Place) -> None:
        move = place.move
        del self.open[move.pod]
        self._moves.recent[move.pod] = replace(move, is_open=False)
        self._backlog.free(stand_in_uid(move.pod))
        self._lift_bar(place.replacement)

    def _lift_bar(self, uid: str) -> None:
        if self._cluster.preemptions.barred.pop(uid, None) and uid in self._backlog.pending:
            self._backlog.enqueue(uid)

    def _distrust(self, place: _Place) -> None:
        if not place.is_inherited:
            self._moves.unreliable[place.move.controller] = self._cluster.now + HOUR
