"""The result of one round of planning for a planned set."""

from collections.abc import Mapping

from podyard.model.meta import Value
from podyard.scheduler.values.unschedulable import Unschedulable


class Round(Value, frozen=True):
    """The changes that one round makes to a set's plan."""

    nodes: Mapping[str, str]  # by UID; an empty name takes the pod out of the plan
    # For each pod that was considered, should the plan not hold it. With None it goes anywhere.
    otherwise: Mapping[str, Unschedulable | None]
    planner: str | None = None  # whose plan it is; None for the scheduler's own
    advised: frozenset[str] = frozenset()  # pods that may go elsewhere without a new plan
