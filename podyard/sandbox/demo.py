"""Runs the real daemon on a sandbox with the demo's nodes and shares."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NoReturn

import yaml

from podyard.errors import PodyardError
from podyard.kube.api import Api
from podyard.kube.watch import list_all
from podyard.model.kinds import PODS
from podyard.model.pod import Pod
from podyard.model.submission import job_of
from podyard.sandbox import institute
from podyard.sandbox.cluster import CONTROLLERS, create_all, simulated_nodes
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.daemon import is_ready, start_daemon
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port

_FIRST_JOBS = 14
_ARRIVAL_SECONDS = 10.0
_MOST_WAITING = 4  # jobs of one namespace, so that the line never grows without end


class DemoFailed(PodyardError):
    """A step of the demo did not have the result that it should."""

    exit_status = 1


@dataclass(frozen=True)
class Demo:
    """A control plane, and a daemon that schedules for it."""

    plane: ControlPlane
    daemon: Process
    server: str  # the daemon's URL

    def check(self) -> None:
        """Raise if one of the programs has ended by itself."""
        self.plane.check()
        self.daemon.check()

    @asynccontextmanager
    async def nodes(self, window: bool) -> AsyncIterator[Api]:
        """Create the institute's nodes and namespaces, and play the nodes until the block ends."""
        async with simulated_nodes(self.plane, institute.nodes(window)) as api:
            await create_all(api, institute.namespaces())
            yield api


@contextmanager
def started() -> Iterator[Demo]:
    """Start the control plane and the daemon, and remove both when the block ends."""
    with ControlPlane(CONTROLLERS) as plane:
        port, settings = free_port(), plane.folder / "settings.yaml"
        settings.write_text(yaml.safe_dump(institute.SETTINGS))
        with start_daemon(plane, port, f"--config={settings}") as daemon:
            daemon.wait_until(lambda: is_ready(port))
            yield Demo(plane, daemon, f"http://127.0.0.1:{port}")


async def all_pods(api: Api) -> list[Pod]:
    """Return the cluster's pods, by namespace and name."""
    events, _ = await list_all(api, PODS, None)
    return sorted((e.item for e in events if e.item), key=lambda pod: (pod.namespace, pod.name))


async def keep_busy(demo: Demo, api: Api) -> NoReturn:
    """Fill the cluster with the institute's jobs, and then add one every few seconds."""
    arrivals = institute.arrivals(random.Random(1))
    for _ in range(_FIRST_JOBS):
        await create_all(api, [job_of(next(arrivals))])
    while True:
        await asyncio.sleep(_ARRIVAL_SECONDS)
        demo.check()
        waiting = {pod.workload for pod in await all_pods(api) if not pod.node}
        work = next(arrivals)
        if Counter(job.namespace for job in waiting)[work.namespace] < _MOST_WAITING:
            await create_all(api, [job_of(work)])
