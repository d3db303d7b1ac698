"""Nodes that are kept for the first unit in the scheduling queue."""

from podyard.model.meta import Value


class Reservation(Value, frozen=True):
    """A promise of nodes to a waiting unit. Unlike an allocation, it takes no capacity."""

    key: str  # of the unit that holds it
    pods: frozenset[str]  # the UIDs of its pods
    priority: int
    nodes: frozenset[str]
    start: float | None  # by the time limits of the pods in its way, if they all have one
    end: float | None
    # Pods that were nominated for its nodes beforehand. Their victims must not have gone in vain.
    nominees: frozenset[str]
    trusts_annotations: bool  # only while we may turn them into deadlines
