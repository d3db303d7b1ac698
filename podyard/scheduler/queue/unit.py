"""What waits in line, and in what order."""

from collections.abc import Hashable

from podyard.model.meta import Value
from podyard.model.pod import Pod

Rank = tuple[float, ...]


class Unit(Value, frozen=True):
    """Pods that are placed together or not at all."""

    key: str
    pods: tuple[Pod, ...]
    # Units that are alike fit the same nodes, so one refusal answers for them all.
    equivalence_key: Hashable
    # The version at which we first saw it. Creation times are whole seconds; this breaks ties.
    first_seen: int
    gang: str = ""  # its key, if it is a gang
    need: int = 1  # how many of the pods must be placed

    @property
    def rank(self) -> Rank:
        """By priority, and then age."""
        first = self.pods[0]
        return -first.priority, first.created, self.first_seen
