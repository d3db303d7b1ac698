"""Noticing pods that come to a node without an allocation, so that those there are rechecked."""

import asyncio
from collections.abc import Callable

from podyard.logs import Log
from podyard.model.pod import Pod
from podyard.scheduler.view import SchedulerView

log = Log(__name__)


class Arrivals:
    """Tells its subscribers of each such node, once in a turn of the loop."""

    def __init__(self, view: SchedulerView) -> None:
        self._view = view
        self._nodes: set[str] = set()
        self._subscribers: list[Callable[[str], None]] = []

    def subscribe(self, call: Callable[[str], None]) -> None:
        """Have `call` given each node where a pod has landed, grown or been nominated."""
        self._subscribers.append(call)

    def see(self, pod: Pod) -> None:
        """Compare the pod with what the scheduler knows, before the scheduler observes it."""
        view = self._view
        if not view.allocations:
            return
        if pod.occupies_node:
            known, node = view.place_of(pod.uid) or (pod, "")
            shape = view.devices.stated_shape(known)
            if node != pod.node or shape != pod.shape or known.labels != pod.labels:
                self._note(pod.node)
        elif pod.nominated_node and pod.needs_node and pod.uid not in view.allocations:
            self._note(pod.nominated_node)

    def announce(self) -> None:
        """Tell the subscribers now, and not in the next turn of the loop."""
        while self._nodes:
            node = self._nodes.pop()
            for call in self._subscribers:
                try:
                    call(node)
                except Exception:
                    log.exception("cannot recheck the allocations on a node", node=node)

    def _note(self, node: str) -> None:
        if not self._nodes:
            asyncio.get_running_loop().call_soon(self.announce)
        self._nodes.add(node)
