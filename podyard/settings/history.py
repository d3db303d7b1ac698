"""Defines how much is kept of the jobs that have ended."""

from podyard.model.duration import Duration
from podyard.model.quantity import to_amount
from podyard.settings.section import Section


class HistorySettings(Section, frozen=True):
    """The settings under `history`."""

    keep_for: Duration = Duration(90 * 24 * 3600)
    max_size: str = "128Mi"

    def __post_init__(self) -> None:
        if not self.keep_for:
            raise ValueError("keepFor must be above zero")
        check_size(self.max_size)

    @property
    def max_bytes(self) -> int:
        """Return `maxSize` in bytes."""
        return to_amount("memory", self.max_size)


def check_size(size: str) -> None:
    """Raise ValueError unless this will do for a `maxSize`."""
    try:
        enough = 2**20 <= to_amount("memory", size) <= 2**50
    except ValueError as error:
        raise ValueError(f"maxSize: {error}") from None
    if not enough:
        raise ValueError("maxSize must be between 1Mi and 1Pi")
