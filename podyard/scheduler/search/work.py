"""The measure of a search's work.

Searches are bounded by work and not by a clock, so that one state always has one answer. A unit is
about what it takes to look at one pod, or to take it off its node and put it back.
"""

from dataclasses import dataclass

from podyard.model.pod import Pod

PER_PASS = 10  # The units in one pass of the filters over the nodes, for a plain pod.
BATCH = 256  # The members that one step places, of a gang that is too large for one.
UNLIMITED = 2**62


@dataclass(slots=True)
class WorkBudget:
    """The units of work that may still be done. The work in hand may overdraw it."""

    left: int
    part_of: "WorkBudget | None" = None  # A wider budget that is charged for the same work.

    @property
    def is_spent(self) -> bool:
        """Return whether no work is left."""
        return self.left <= 0

    def spend(self, units: int) -> None:
        """Charge for work that has been done."""
        self.left -= units
        if self.part_of:
            self.part_of.spend(units)


def constraints(pod: Pod) -> int:
    """Return how many things the filters and scores test one by one for this pod."""
    shape = pod.shape
    near, apart = shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity
    terms = near.required, near.preferred, apart.required, apart.preferred
    return sum(map(len, (*terms, shape.spreads, shape.host_ports, shape.volumes)))


def of_pass(pod: Pod) -> int:
    """Return the units that one pass of the filters over the nodes takes for this pod."""
    return PER_PASS * max(constraints(pod) // 2, 1)
