"""Defines how use is accounted for."""

from zoneinfo import ZoneInfo, available_timezones

from podyard.model.duration import Duration
from podyard.model.quantity import to_amount
from podyard.settings.history import check_size
from podyard.settings.section import Section
from podyard.text import suggest

_DAY = 24 * 3600


class UsageSettings(Section, frozen=True):
    """The settings under `usage`."""

    time_zone: str = "UTC"
    keep_for: Duration = Duration(1096 * _DAY)  # three years, with a leap day
    max_size: str = "32Mi"  # of the figures for single jobs

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.time_zone)
        except (KeyError, ValueError, OSError):
            name = self.time_zone[:60]
            hint = suggest(name, available_timezones()) or "; write one like Europe/Berlin"
            raise ValueError(f"timeZone: there is no time zone {name!r}{hint}") from None
        if not _DAY <= self.keep_for <= 36_600 * _DAY:
            raise ValueError("keepFor must be between 1d and 36600d")
        check_size(self.max_size)

    @property
    def max_bytes(self) -> int:
        """Return `maxSize` in bytes."""
        return to_amount("memory", self.max_size)
