"""Plays a whole run of the real daemon on a sandbox.

All that it shows comes from the API server.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from podyard.errors import PodyardError
from podyard.kube.informer import Informer
from podyard.model.kinds import NODES, PODS
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.sandbox.cluster import create_all, simulated_nodes
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.daemon import is_ready, start_daemon
from podyard.sandbox.demo_workload import (
    CPU_NODES,
    GPU_NODES,
    LABEL,
    URGENT,
    WORKLOAD,
    DemoWorkload,
)
from podyard.sandbox.nodes import sandbox_nodes
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from podyard.tasks import Tasks

_LIMIT_SECONDS = 120
_FRAME_SECONDS = 0.1


class DemoFailed(PodyardError):
    """A pod of the demo failed, or did not reach its expected state in time."""

    exit_status = 1


@dataclass(frozen=True)
class DemoState:
    """The cluster at one moment."""

    seconds: float
    nodes: list[Node]
    pods: list[Pod]

    def pods_of(self, work: DemoWorkload) -> list[Pod]:
        """Return the pods of one workload."""
        return [pod for pod in self.pods if pod.labels.get(LABEL) == work.name]

    def settled(self, work: DemoWorkload) -> int:
        """Return how many of a workload's pods have reached their expected final state."""
        pods = self.pods_of(work)
        if not work.fits:
            return sum(pod.scheduled is not None for pod in pods)
        return sum(pod.phase == ("Succeeded" if work.seconds else "Running") for pod in pods)


def run_demo(plane: ControlPlane, show: Callable[[DemoState], None]) -> DemoState:
    """Run the workloads, call `show` as they go, and return the final state."""
    port = free_port()
    with start_daemon(plane, port) as daemon:
        daemon.wait_until(lambda: is_ready(port))
        return asyncio.run(_play(plane, daemon, show))


async def _play(
    plane: ControlPlane, daemon: Process, show: Callable[[DemoState], None]
) -> DemoState:
    async with simulated_nodes(plane, sandbox_nodes(CPU_NODES, GPU_NODES)) as api:
        nodes, pods = Informer(api, NODES), Informer(api, PODS)
        tasks = Tasks()
        try:
            tasks.start(nodes.run())
            tasks.start(pods.run())
            await nodes.synced.wait()
            await create_all(api, [URGENT])
            await create_all(api, (work.manifest() for work in WORKLOAD))
            began = time.monotonic()
            while True:
                plane.check()
                daemon.check()
                state = DemoState(
                    time.monotonic() - began,
                    sorted(nodes.items.values(), key=lambda node: node.name),
                    sorted(pods.items.values(), key=lambda pod: pod.name),
                )
                show(state)
                if _is_over(state):
                    return state
                await asyncio.sleep(_FRAME_SECONDS)
        finally:
            tasks.cancel()


def _is_over(state: DemoState) -> bool:
    for pod in state.pods:
        if pod.phase == "Failed":
            raise DemoFailed(f"the demo failed: node {pod.node} refused pod {pod.name}")
    unsettled = [work.name for work in WORKLOAD if state.settled(work) < work.count]
    if unsettled and state.seconds > _LIMIT_SECONDS:
        raise DemoFailed(f"the demo gave up on {', '.join(unsettled)} after {_LIMIT_SECONDS} s")
    return not unsettled
