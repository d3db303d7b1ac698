"""Plays the demo's story with the real commands, and prints each with what it printed."""

import asyncio
import shlex
import sys
import textwrap
import time
from collections.abc import Callable
from typing import Any

import click

from podyard.calls import Caller
from podyard.connection import Connection
from podyard.kube.api import Api
from podyard.sandbox.daemon import clean_environment
from podyard.sandbox.demo import Demo, DemoFailed, all_pods
from podyard.text import one_line

Job = dict[str, Any]

_LIMIT_SECONDS = 120
_WORK = "--image busybox -- sleep 5m"


async def play(demo: Demo, api: Api, to_stderr: bool) -> None:
    """Tell the story. Raises DemoFailed if podyard does not do what is told of it."""
    tour = _Tour(demo, to_stderr)
    tour.say("The cluster has 64 GPUs on 8 simulated nodes. The group nlp takes 20 of them.")
    await tour.run(f"submit -n nlp --name sweep --array 20 --gpus 1 --time 1h {_WORK}")
    await tour.until("sweep", lambda job: job["pods"]["running"] == 20)

    tour.say("The group vision needs all 64 at once, so nodes are reserved for its gang.")
    await tour.run(f"submit -n vision --name big --nodes 8 --gpus 8 --time 2h {_WORK}")
    await tour.until("big", lambda job: job["estimatedStart"] and "reserved" in job["why"])

    tour.say(
        "A short job can backfill, since it will end before the gang is due to start. A long one "
        "would delay the gang, so it waits. The students' share is capped at 4 GPUs."
    )
    await tour.run(f"submit -n nlp --name short --gpus 8 --time 10m {_WORK}")
    await tour.run(f"submit -n genomics --name long --gpus 8 --time 6h {_WORK}")
    await tour.run(f"submit -n students --name class --array 6 --gpus 1 --time 30m {_WORK}")
    await tour.until("short", lambda job: job["state"] == "running")
    await tour.until("class", lambda job: job["pods"]["running"] == 4 and job["reason"])
    await tour.until("long", lambda job: job["state"] == "waiting" and job["reason"] != "InLine")
    await tour.run("jobs -A")
    await tour.run("explain -n vision job/big")

    tour.say("Once the work in its way has gone, the gang starts whole.")
    await tour.run("cancel nlp/sweep nlp/short students/class")
    await tour.until("big", lambda job: job["pods"]["running"] == 8)
    await tour.until("long", lambda job: job["estimatedStart"] and job["position"] == 1)
    await tour.run("jobs -A")

    for pod in await all_pods(api):
        if pod.phase == "Failed" and not pod.terminating:
            raise DemoFailed(f"the demo failed: node {pod.node} refused pod {pod.name}")
    tour.say("For a busy cluster that keeps running, with its console, run `podyard demo --keep`.")


class _Tour:
    def __init__(self, demo: Demo, to_stderr: bool) -> None:
        self._demo, self._to_stderr = demo, to_stderr
        self._caller = Caller(Connection(demo.server, kubeconfig=demo.plane.kubeconfig), 10)
        self._deadline = time.monotonic() + _LIMIT_SECONDS

    def say(self, text: str) -> None:
        click.secho(f"\n{textwrap.fill(text, 100)}", fg="cyan", err=self._to_stderr)

    async def run(self, command: str) -> None:
        click.secho(f"\n$ podyard {command}", bold=True, err=self._to_stderr)
        ours = {"KUBECONFIG": str(self._demo.plane.kubeconfig), "PODYARD_SERVER": self._demo.server}
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "podyard", *shlex.split(command)),
            env=clean_environment() | ours,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        printed = (await child.communicate())[0].decode()
        if child.returncode:
            raise DemoFailed(f"the demo failed: {one_line(printed)}")
        click.echo(printed, nl=False, err=self._to_stderr)

    async def until(self, name: str, holds: Callable[[Job], object]) -> None:
        while True:
            jobs = await asyncio.to_thread(lambda: list(self._caller.listed("jobs", {})))
            if any(job["name"] == name and holds(job) for job in jobs):
                return
            self._demo.check()
            if time.monotonic() > self._deadline:
                await self.run("jobs -A")
                raise DemoFailed(f"the demo gave up on job {name} after {_LIMIT_SECONDS} s")
            await asyncio.sleep(0.1)
