"""The eviction of a movable pod, whose replacement has a place on another node."""

from podyard.model.meta import Wire


class Move(Wire, frozen=True):
    """One pod's move. A leader stores those of the last hour for the next."""

    pod: str  # its UID
    namespace: str
    name: str
    controller: str  # the UID of what makes its replacement
    to: str  # the node
    made_for: str  # the key of the waiting unit
    at: float
    is_open: bool = True  # the place is still kept
