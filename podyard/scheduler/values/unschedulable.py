"""Why a pod is not placed."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.values.events import Event, ThrottleLifted

# Autoscalers buy nodes for pods with this reason, so it is given only when nodes would help.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"
GATED = "SchedulingGated"
HELD = "Held"
WAITING_FOR_JOB = "WaitingForJob"
INVALID_GANG = "InvalidGang"
THROTTLED = "BindsThrottled"
WAITING_FOR_VOLUME = "WaitingForVolume"
WAITING_FOR_CLAIM = "WaitingForResourceClaim"
UNSUPPORTED = "UnsupportedConstraint"
WAITING_FOR_NAMED_NODE = "WaitingForNamedNode"

_MAX_CAUSES = 12
# Of a gang's count the first digit stays, so a small gang is always current and a large one cheap.
_COUNT = re.compile(
    r"\d+/\d+(?= nodes are available)|(?<=[:,] )\d+(?= (?!would fit))"
    r"|(?<=\d)\d+(?= would fit| so far)"
)


class Excess(Value, frozen=True):
    """The least number of a rejection's blockers that must leave each node to lift it.

    `key` identifies the test for a blocker, so that counts of them can be cached.
    """

    key: Hashable
    by_domain: NDArray[np.int32]
    domain_of: NDArray[np.intp]  # for each node
    allowed: int = 0  # in a domain

    @property
    def pods(self) -> NDArray[np.int32]:
        """Return the number for each node. Ask before the cluster changes."""
        return self.by_domain[self.domain_of] - self.allowed


class Rejection(Value, frozen=True):
    """Nodes that a filter keeps a pod from. `cause` reads well after a count of them."""

    cause: str
    nodes: NDArray[np.bool_]
    # The events that may lift it. Freed capacity and changed nodes need none.
    requeue_on: tuple[Event, ...] = ()
    # Picks out the pods whose eviction from a node may lift it there. None if no eviction could.
    blocker: Callable[[Pod], bool] | None = None
    excess: Excess | None = None  # spares preemption a look at nodes with too few blockers


class Unschedulable(Value, frozen=True):
    """The reason and message of a pod's PodScheduled condition."""

    reason: str
    message: str
    requeue_on: tuple[Event, ...] = ()  # as in a Rejection
    awaits_capacity: bool = True  # False if no pod's end and no change to a node could lift it

    @property
    def gist(self) -> tuple[str, str]:
        """Return the reason and the message less its node counts, which change far more often."""
        return self.reason, _COUNT.sub("", self.message)


def first_rejections(
    by_filter: Iterable[Sequence[Rejection]], node_count: int
) -> Iterator[Rejection]:
    """Yield the rejections, with each node kept only in those of the first filter to reject it."""
    left = np.ones(node_count, dtype=np.bool_)
    for rejections in by_filter:
        reached = left.copy()
        for rejection in rejections:
            if (rejected := rejection.nodes & reached).any():
                yield replace(rejection, nodes=rejected)
                left &= ~rejected


def count_causes(rejections: Iterable[Rejection]) -> dict[str, int]:
    """Return how many nodes are rejected for each cause."""
    nodes_of: dict[str, NDArray[np.bool_]] = {}
    for rejection in rejections:
        nodes_of[rejection.cause] = rejection.nodes | nodes_of.get(rejection.cause, False)
    return {cause: int(np.count_nonzero(nodes)) for cause, nodes in nodes_of.items()}


def no_node_message(counts: dict[str, int], node_count: int) -> str:
    """Return kube-scheduler's form of message for a pod that no node can take."""
    if not node_count:
        return "0/0 nodes are available: the cluster has no nodes."
    causes = [f"{counts[cause]} {cause}" for cause in sorted(counts)]
    if len(causes) > _MAX_CAUSES:
        causes[_MAX_CAUSES:] = ["and more"]
    return f"0/{node_count} nodes are available: {', '.join(causes)}."


def throttled(namespace: str) -> Unschedulable:
    """Return why the pods of a throttled namespace wait."""
    message = (
        f"Binds in namespace {namespace} hang or are refused, so its pods are tried a few at a "
        "time. Look at the admission webhooks and policies that apply to it."
    )
    return Unschedulable(THROTTLED, message, (ThrottleLifted(namespace),), awaits_capacity=False)
