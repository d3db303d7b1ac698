"""Defines which pods' outcomes are kept, for how long, and when a pod counts as stuck."""

from msgspec import field

from podyard.model.duration import Duration
from podyard.model.meta import Labels
from podyard.model.quantity import to_amount
from podyard.settings.history import check_size
from podyard.settings.section import Section


class MonitorSettings(Section, frozen=True):
    """The settings under `monitor`."""

    selector: dict[str, str] = field(default_factory=dict)
    stuck_after: Duration = Duration(300)
    delete_stuck: bool = False
    keep_for: Duration = Duration(24 * 3600)
    max_size: str = "256Mi"

    def __post_init__(self) -> None:
        if not self.stuck_after or not self.keep_for:
            raise ValueError("stuckAfter and keepFor must be above zero")
        check_size(self.max_size)

    @property
    def max_bytes(self) -> int:
        """Return `maxSize` in bytes."""
        return to_amount("memory", self.max_size)

    def selects(self, labels: Labels) -> bool:
        """Return whether `selector` matches the labels. An empty one matches nothing."""
        return bool(self.selector) and self.selector.items() <= labels.items()
