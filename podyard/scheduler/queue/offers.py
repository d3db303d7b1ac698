"""Offering freed capacity to the parked classes.

They are requeued one at a time, the next only if capacity is still left for it. So a pod's end
costs about the same however many unlike pods wait.

They go in the queue's order, except past a reservation whose holder has to wait. There each user's
work goes first that has waited longest for its size and time limit, which shortens most waits. But
it does not pass older work that would then no longer fit in the gap: long jobs that missed their
gaps would each have the nodes drained for them later, and all would wait longer.
"""

from collections.abc import Iterable

import numpy as np

from podyard.scheduler.queue.opening import Opening
from podyard.scheduler.queue.parked import ParkedClass, ParkedClasses
from podyard.scheduler.queue.scheduling_queue import SchedulingQueue
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.values.events import CapacityFreed, Event


class Offers:
    """Requeues the parked classes that freed capacity could help, each in its turn."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue, parked: ParkedClasses) -> None:
        self.nodes: set[str] = set()  # the freed nodes that may have something left
        self._cluster, self._queue, self._parked = cluster, queue, parked

    def offer(self, nodes: Iterable[str]) -> None:
        """Have the classes that these nodes could now take requeued."""
        parked = self._parked
        parked.follow_queue()
        if parked.by_key:
            self.nodes.update(nodes)
            parked.untried = parked.wants_capacity.copy()

    def requeue_all(self) -> None:
        """Requeue every class, which leaves none to offer capacity to."""
        self._withdraw()
        self._queue.requeue_all()

    def requeue_next(self) -> None:
        """Requeue the next class that the freed capacity could help, if its turn has come."""
        parked, queue = self._parked, self._queue
        parked.follow_queue()
        nodes = [name for name in self.nodes if name in self._cluster.nodes]
        if not (nodes and np.count_nonzero(parked.untried)):
            return self._withdraw()
        opening = Opening(self._cluster, parked, nodes)
        parked.untried = opening.helps(parked.untried)
        if not np.count_nonzero(parked.untried):
            return self._withdraw()
        best, active = self._next_of(parked.untried, opening), queue.first()
        is_contested = active and not queue.is_active(best.key)
        if active and is_contested and next(queue.in_order([active, best.first])) is active:
            return None
        parked.untried[best.row] = False
        return queue.requeue_class(best.key)

    def _withdraw(self) -> None:
        self.nodes.clear()
        self._parked.untried[:] = False

    def _next_of(self, chosen: Mask, opening: Opening) -> ParkedClass:
        parked = self._parked
        best, *others = parked.first_of(chosen, 1)
        if others:
            first = next(self._queue.in_order([each.first for each in (best, *others)]))
            best = parked.by_key[first.equivalence_key]
        if best in parked.holders or not any(each.pool is best.pool for each in parked.holders):
            return best
        if len(peers := parked.sifter.peers_of(best.row, chosen)) == 1:
            return best
        columns = parked.columns
        waited = np.maximum(self._cluster.now - columns["since"][peers], 0) + 1
        row = int(peers[(columns["size"][peers] * columns["limit"][peers] / waited).argmin()])
        if row == best.row or opening.closes_for(best.row, within=columns["limit"][row]):
            return best
        return parked.at(row)


def freed_nodes(events: Iterable[Event]) -> list[str]:
    """Return the nodes on which these events say that capacity was freed."""
    return [event.node for event in events if isinstance(event, CapacityFreed)]
