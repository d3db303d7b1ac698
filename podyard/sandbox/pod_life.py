"""Plays one pod on a simulated node, and reports its status as a kubelet would."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from podyard.model.meta import Wire
from podyard.sandbox.acting import act_of
from podyard.text import timestamp

Status = dict[str, Any]

_TERMINATED = 143  # the exit code of a program that SIGTERM ended
_FIRST_BACKOFF, _LONGEST_BACKOFF = 10, 300


class SimulatedContainer(Wire, frozen=True):
    """The parts of a container that the simulation reads."""

    name: str
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    restart_policy: str = ""


class Spec(Wire, frozen=True):
    """The parts of a pod's spec that the simulation reads."""

    containers: tuple[SimulatedContainer, ...]
    init_containers: tuple[SimulatedContainer, ...] = ()
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None


class PodLife:
    """The lifecycle of one simulated pod. `changed` is awaited whenever it has a new status."""

    def __init__(self, spec: Spec, changed: Callable[[], Awaitable[None]]) -> None:
        self._spec = spec
        self._changed = changed
        self._pod: Status = {"phase": "Pending", "startTime": timestamp()}
        self._since: dict[tuple[str, bool], str] = {}  # when each condition took its value
        self._initialized = False
        self._containers: dict[str, Status] = {
            container.name: {
                "name": container.name,
                "image": container.image,
                "imageID": "",
                "restartCount": 0,
                "state": {"waiting": {"reason": "PodInitializing"}},
            }
            for container in spec.init_containers + spec.containers
        }

    @property
    def ended(self) -> bool:
        """Return whether the pod has succeeded or failed."""
        return self._pod["phase"] in ("Succeeded", "Failed")

    async def run(self) -> None:
        """Play the init containers and then the main ones, until the pod ends."""
        try:
            async with asyncio.timeout(self._spec.active_deadline_seconds):
                succeeded = await self._run_all()
        except TimeoutError:
            self.fail(
                "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
            )
        else:
            self._end("Succeeded" if succeeded else "Failed")
        await self._changed()

    def fail(self, reason: str = "", message: str = "") -> None:
        """Stop whatever still runs, unless the pod has ended already."""
        if not self.ended:
            self._pod |= {"reason": reason, "message": message}
            self._end("Failed")

    def status(self) -> Status:
        """Return the status that a kubelet would write now."""
        main = [self._container_status(c) for c in self._spec.containers]
        ready = all(container["ready"] for container in main)
        conditions = {"Initialized": self._initialized, "ContainersReady": ready, "Ready": ready}
        self._since = {pair: self._since.get(pair) or timestamp() for pair in conditions.items()}
        return self._pod | {
            "conditions": [
                {"type": kind, "status": str(holds), "lastTransitionTime": since}
                for (kind, holds), since in self._since.items()
            ],
            "initContainerStatuses": list(map(self._container_status, self._spec.init_containers)),
            "containerStatuses": main,
        }

    def _container_status(self, container: SimulatedContainer) -> Status:
        status = self._containers[container.name]
        running = "running" in status["state"]
        return status | {"ready": running, "started": running}

    async def _run_all(self) -> bool:
        policy = self._spec.restart_policy
        init_policy = "Never" if policy == "Never" else "OnFailure"
        for container in self._spec.init_containers:
            if container.restart_policy == "Always":  # a sidecar, which lasts as long as the pod
                self._start(container)
            elif await self._run(container, init_policy) != 0:
                return False
        self._initialized = True
        self._pod["phase"] = "Running"
        return not any(await asyncio.gather(*(self._run(c, policy) for c in self._spec.containers)))

    async def _run(self, container: SimulatedContainer, policy: str) -> int:
        """Play one container, and return its exit code once the restart policy lets it end."""
        act = act_of(container.command + container.args, lasting=policy == "Always")
        status = self._containers[container.name]
        backoff = _FIRST_BACKOFF
        while True:
            self._start(container)
            await self._changed()
            await asyncio.sleep(act.seconds)
            _terminate(status, act.exit_code)
            if policy == "Never" or (policy == "OnFailure" and act.exit_code == 0):
                await self._changed()
                return act.exit_code
            status["lastState"] = status["state"]
            status["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
            await self._changed()
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, _LONGEST_BACKOFF)
            status["restartCount"] += 1

    def _start(self, container: SimulatedContainer) -> None:
        self._containers[container.name]["state"] = {"running": {"startedAt": timestamp()}}

    def _end(self, phase: str) -> None:
        self._pod["phase"] = phase
        for status in self._containers.values():
            if "running" in status["state"]:
                _terminate(status, _TERMINATED)


def _terminate(status: Status, exit_code: int) -> None:
    status["state"] = {
        "terminated": {
            "exitCode": exit_code,
            "reason": "Error" if exit_code else "Completed",
            "startedAt": status["state"]["running"]["startedAt"],
            "finishedAt": timestamp(),
        }
    }
