"""Why a pod is not placed."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard.model.meta import Value
from podyard.model.pod import Pod
from podyard.scheduler.values.events import Event, ThrottleLifted

# Autoscalers buy nodes for pods with this reason, so it is given only when nodes would help.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"
GATED = "SchedulingGated"
INVALID_GANG = "InvalidGang"
THROTTLED = "BindsThrottled"
WAITING_FOR_VOLUME = "WaitingForVolume"
WAITING_FOR_NAMED_NODE = "WaitingForNamedNode"

_MAX_CAUSES = 12
# Of a gang's count the first digit stays, so a small gang is always current and a large one cheap.
_COUNT = re.compile(
    r"\d+/\d+(?= nodes are available)|(?<=[:,] )\d+(?= (?!would fit))"
    r"|(?<=\d)\d+(?= would fit| so far)"
)


class Excess(NamedTuple):
    """At least how many of a refusal's blockers must leave each node. `key` stands for the test."""

    key: Hashable
    pods: NDArray[np.int32]


class Rejection(NamedTuple):
    """A rule's answer: these nodes cannot take the pod. `cause` reads well after a count."""

    cause: str
    nodes: NDArray[np.bool_]
    # Topics (see Cluster.changed) that may lift it. Freed room and changed nodes need none.
    requeue_on: tuple[Event, ...] = ()
    # Picks out the pods whose eviction from a node may lift it there. None if no eviction could.
    blocker: Callable[[Pod], bool] | None = None
    excess: Excess | None = None  # spares preemption a look at nodes with too few blockers


class Unschedulable(Value, frozen=True):
    """The reason and message of a pod's PodScheduled condition."""

    reason: str
    message: str
    requeue_on: tuple[Event, ...] = ()  # as in a Refusal

    @property
    def gist(self) -> tuple[str, str]:
        """What is left without the node counts, which change far more often than the causes."""
        return self.reason, _COUNT.sub("", self.message)


def first_rejections(
    by_rule: Iterable[Sequence[Rejection]], node_count: int
) -> Iterator[Rejection]:
    """Each node is put down to the first rule that refuses it, under each cause of that rule."""
    left = np.ones(node_count, dtype=np.bool_)
    for rejections in by_rule:
        reached = left.copy()
        for rejection in rejections:
            if (refused := rejection.nodes & reached).any():
                yield rejection._replace(nodes=refused)
                left &= ~refused


def count_causes(rejections: Iterable[Rejection]) -> dict[str, int]:
    nodes_of: dict[str, NDArray[np.bool_]] = {}
    for rejection in rejections:
        nodes_of[rejection.cause] = rejection.nodes | nodes_of.get(rejection.cause, False)
    return {cause: int(np.count_nonzero(nodes)) for cause, nodes in nodes_of.items()}


def no_node_message(counts: dict[str, int], node_count: int) -> str:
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
    return Unschedulable(THROTTLED, message, (ThrottleLifted(namespace),))
