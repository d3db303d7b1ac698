"""A whole run of the real daemon on a sandbox. All that it tells is read from the API server."""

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
from podyard.sandbox.demo_workload import CPU_NODES, GPU_NODES, LABEL, URGENT, WORKLOAD, Work
from podyard.sandbox.nodes import sandbox_nodes
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from podyard.tasks import Tasks

_LIMIT_SECONDS = 120
_FRAME_SECONDS = 0.1


class DemoFailed(PodyardError):
    exit_status = 1


@dataclass(frozen=True)
class Scene:
    """The cluster at one moment."""

    seconds: float
    nodes: list[Node]
    pods: list[Pod]

    def pods_of(self, work: Work) -> list[Pod]:
        return [pod for pod in self.pods if pod.labels.get(LABEL) == work.name]

    def settled(self, work: Work) -> int:
        """How many of its pods are as they should be in the end."""
        pods = self.pods_of(work)
        if not work.fits:
            return sum(pod.scheduled is not None for pod in pods)
        return sum(pod.phase == ("Succeeded" if work.seconds else "Running") for pod in pods)


def run_demo(plane: ControlPlane, show: Callable[[Scene], None]) -> Scene:
    """The last scene, once all the work has settled."""
    port = free_port()
    with start_daemon(plane, port) as daemon:
        daemon.wait_until(lambda: is_ready(port))
        return asyncio.run(_play(plane, daemon, show))


async def _play(plane: ControlPlane, daemon: Process, show: Callable[[Scene], None]) -> Scene:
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
                scene = Scene(
                    time.monotonic() - began,
                    sorted(nodes.items.values(), key=lambda node: node.name),
                    sorted(pods.items.values(), key=lambda pod: pod.name),
                )
                show(scene)
                if _is_over(scene):
                    return scene
                await asyncio.sleep(_FRAME_SECONDS)
        finally:
            tasks.cancel()


def _is_over(scene: Scene) -> bool:
    for pod in scene.pods:
        if pod.phase == "Failed":
            raise DemoFailed(f"the demo failed: node {pod.node} refused pod {pod.name}")
    unsettled = [work.name for work in WORKLOAD if scene.settled(work) < work.count]
    if unsettled and scene.seconds > _LIMIT_SECONDS:
        raise DemoFailed(f"the demo gave up on {', '.join(unsettled)} after {_LIMIT_SECONDS} s")
    return not unsettled
