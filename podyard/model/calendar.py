"""Cuts time into the days of one time zone. A day is written as 2026-12-31."""

from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo


class Calendar:
    """The days of a time zone, of which some have 23 or 25 hours."""

    def __init__(self, zone: str) -> None:
        self.zone, self._info = zone, ZoneInfo(zone)
        self.bounds = lru_cache(4096)(self._bounds)
        self.day_of = lru_cache(4096)(self._day_of)

    def split(self, start: int, end: int) -> Iterator[tuple[str, int]]:
        """Yield each day that the span touches, with the seconds that fall in it."""
        while start < end:
            day = self.day_of(start)
            until = min(max(self.bounds(day)[1], start + 1), end)
            yield day, until - start
            start = until

    def _day_of(self, moment: int) -> str:
        return datetime.fromtimestamp(moment, self._info).date().isoformat()

    def _bounds(self, day: str) -> tuple[int, int]:
        """Return the day's first second, and that of the next day."""
        midnight = datetime.combine(date.fromisoformat(day), time(), self._info)
        return int(midnight.timestamp()), int((midnight + timedelta(days=1)).timestamp())


def days_between(first: str, last: str) -> list[str]:
    """Return the days from one to another, with both."""
    numbers = range(date.fromisoformat(first).toordinal(), date.fromisoformat(last).toordinal() + 1)
    return [date.fromordinal(number).isoformat() for number in numbers]


def days_of(month: str) -> list[str]:
    """Return the days of a month such as 2026-12."""
    return [f"{month}-{day + 1:02}" for day in range(monthrange(*map(int, month.split("-")))[1])]
