"""Timing degraded gangs against `gang.completeWithin`.

Only time in which podyard may bind counts, so an outage or a pause costs a gang nothing.
"""

from podyard.scheduler.queue.gangs import GangQueue
from podyard.scheduler.queue.timers import NEVER
from podyard.scheduler.state.gangs import Gang
from podyard.scheduler.values.expired_gang import ExpiredGang
from podyard.settings.schema import Settings

_EVICTION_SECONDS = 0.5  # between the reports of an abandoned gang


class GangExpiry:
    """Ends the recovery priority of gangs that stay degraded, and says which are to be evicted."""

    def __init__(self, gangs: GangQueue, settings: Settings) -> None:
        self._gangs, self._settings = gangs, settings.gang
        self._since: dict[Gang, float] = {}  # when each became degraded, or was last reported
        self._ticked_at = 0.0
        self._stopped = False

    def stop(self) -> None:
        """Count none of the time from the last tick to the next."""
        self._stopped = True

    def reset(self) -> None:
        """Start every gang's time afresh."""
        self._since.clear()

    def tick(self, now: float) -> tuple[list[ExpiredGang], float]:
        """Return the gangs whose time is up, and when the next one's will be."""
        stopped = now - self._ticked_at if self._stopped else 0.0
        self._ticked_at, self._stopped = now, False
        self._since = {
            gang: self._since[gang] + stopped if gang in self._since else now
            for gang in self._gangs.degraded.values()
        }
        expired = [self._expire(gang, now) for gang in self._since if self._due(gang) <= now]
        return expired, min(map(self._due, self._since), default=NEVER)

    def _due(self, gang: Gang) -> float:
        members_on_their_way = len(gang.present) > len(gang.running)
        if members_on_their_way or (gang.expired and not self._is_to_be_evicted(gang)):
            return NEVER
        seconds = _EVICTION_SECONDS if gang.abandoned else self._settings.complete_within
        return self._since[gang] + (max(seconds, _EVICTION_SECONDS) if gang.expired else seconds)

    def _is_to_be_evicted(self, gang: Gang) -> bool:
        return gang.abandoned or (self._settings.evict_partial and not gang.started)

    def _expire(self, gang: Gang, now: float) -> ExpiredGang:
        is_news, evict = not gang.expired, self._is_to_be_evicted(gang)
        self._gangs.expire(gang)
        self._since[gang] = now  # if the eviction fails, it is tried again after as long
        message = (
            f"Gang {gang.name} has {gang.bound} of the {gang.minimum} members that it needs, "
            "and gang.completeWithin has passed. "
        ) + ("Its members are evicted." if evict else "Room is no longer kept for it.")
        members = list(gang.running.values())
        unmarked = [pod for pod in members if pod.uid not in gang.marked]
        return ExpiredGang(gang.key, members, unmarked, evict, is_news, message)
