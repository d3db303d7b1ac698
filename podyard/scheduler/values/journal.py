"""The pages in which the journal sends a cluster's state to another process."""

from typing import Any, get_type_hints

from podyard.model.gang import PodGroup
from podyard.model.kinds import DEVICE_KINDS, JOBS, NODES, PLACEMENT_KINDS, PODS
from podyard.model.meta import Value
from podyard.model.node import Node, NodeAnnotations
from podyard.model.pod import Pod
from podyard.model.priority_class import PriorityClass
from podyard.scheduler.values.allocation import Allocation
from podyard.scheduler.values.devices import DevicesUnreadable, Lingering
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.reservation import Forecast, Reservation

# The type of each stored object that the journal copies, by the name of its kind.
STORED: dict[str, type[Any]] = {
    kind.name: get_type_hints(kind.decode)["return"]
    for kind in (*PLACEMENT_KINDS, JOBS, *DEVICE_KINDS)
    if kind not in (NODES, PODS)
} | {
    each.__name__: each
    for each in (NodeAnnotations, PodGroup, PriorityClass, DevicesUnreadable, Lingering)
}


class JournalPage(Value, frozen=True, omit_defaults=True):
    """Some changes to a cluster. Pages must be replayed in order."""

    nodes: tuple[Node, ...] = ()
    nodes_gone: tuple[str, ...] = ()
    bound: tuple[Pod, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    left: tuple[str, ...] = ()  # UIDs
    nominees: tuple[Pod, ...] = ()  # other schedulers'
    nominees_gone: tuple[str, ...] = ()
    stored: tuple[tuple[str, Any], ...] = ()  # each with its kind's name
    stored_gone: tuple[tuple[str, Any], ...] = ()
    settings: tuple[str, ...] = ()  # those that can be reloaded, as JSON, if they have changed
    # Each of the rest has one item if that has changed.
    reservations: tuple[tuple[Reservation, ...], ...] = ()
    forecast: tuple[Forecast, ...] = ()  # without its starts
    no_deadlines: tuple[str | None, ...] = ()
    no_preemption: tuple[str | None, ...] = ()
    moves: tuple[tuple[Move, ...], ...] = ()
