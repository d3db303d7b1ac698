"""What long searches remember from one step to the next. The cluster may change in between."""

from collections.abc import Collection

from podyard.scheduler.search.victims.for_pod import Seen


class Progress:
    """The unfinished searches of one scheduler."""

    def __init__(self) -> None:
        self.seen: Seen = {}  # by the searches for lone pods' victims

    def look_again_at(self, nodes: Collection[str]) -> None:
        """Forget what was found out about these nodes, on which capacity has been freed."""
        for seen in self.seen.values():
            seen.nodes.difference_update(nodes)

    def clear(self) -> None:
        """Forget every search, because nothing is left in the scheduling queue to try."""
        self.seen.clear()
