"""For whom, and for how long, a node on which pods keep failing is tried last."""

from enum import Enum, auto

AVOID_SECONDS = 600.0


class AvoidedFor(Enum):
    """Whose pods avoid the node."""

    OWNER = auto()
    NAMESPACE = auto()
    EVERYONE = auto()
