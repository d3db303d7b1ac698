"""Tracks the gangs that have started, and keep room for members that they have yet to create.

That ends when those members have all been placed, or after `gang.keepRoomFor`. The time counts from
the start of the first member, so a new leader does not prolong it.
"""

from collections.abc import Callable

from podyard.scheduler.queue.timers import Timers
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang


class GangRooms:
    """Says which gangs keep room for later members."""

    def __init__(self, cluster: Cluster, timers: Timers, on_end: Callable[[Gang], None]) -> None:
        self.keeping: dict[str, object] = {}  # each one's timer, by key, the oldest first
        self.kept: set[str] = set()  # those that had all their room at their last turn
        self._cluster, self._timers, self._on_end = cluster, timers, on_end

    def update(self, gang: Gang) -> bool:
        """Work out whether the gang keeps room, and return that."""
        if not (gang.key in self.keeping or gang.room_ended or gang.spec.has_later_members):
            return False
        self.kept.discard(gang.key)
        member = next(gang.placed(), None)
        if member is None:
            gang.room_ended = False  # it may run again
        elif not (gang.room_ended or any(gang.still_to_come())):
            gang.room_ended = True
        gang.keeps_room = bool(member and not gang.room_ended and self._cluster.looks_after(member))
        if not gang.keeps_room:
            self.keeping.pop(gang.key, None)
        elif gang.key not in self.keeping:
            self._begin(gang)
        return gang.keeps_room

    def _begin(self, gang: Gang) -> None:
        now, token = self._cluster.now, object()
        began = min(
            (pod.started or now for pod in gang.members.values() if pod.occupies_node), default=now
        )
        left = self._cluster.settings.gang.keep_room_for - max(now - began, 0)
        if left <= 0:
            gang.room_ended, gang.keeps_room = True, False
            return

        def end() -> None:
            if self.keeping.get(gang.key) is token:
                gang.room_ended = True
                self._on_end(gang)

        self.keeping[gang.key] = token
        self._timers.after(left, end)
