"""`podyard demo` shows podyard at work on a sandbox."""

import asyncio
import json
import shlex
from contextlib import suppress

import click

from podyard import logs
from podyard.cli import demo_tour, options
from podyard.cli.sandbox import commands_folder
from podyard.sandbox.demo import Demo, all_pods, keep_busy, started
from podyard.sandbox.process import interrupt_on_signals
from podyard.sandbox.programs import KUBERNETES_VERSION

_INSTRUCTIONS = """\
The console is at {console}

The cluster has 64 simulated GPUs in two racks, four groups with shares, and a maintenance window
in 20 minutes. Jobs keep arriving. To join in, in another terminal:

  export KUBECONFIG={kubeconfig} PODYARD_SERVER={server}
  export PATH={path}:"$PATH"
  podyard jobs -A
  podyard submit -n vision --image busybox --nodes 2 --gpus 8 --time 5m --wait -- sleep 30

Containers are acted out, never run. Press Ctrl-C to stop and remove everything."""


@click.command()
@click.option("--keep", is_flag=True, help="Run a busy cluster until Ctrl-C, with its console.")
@options.output
def demo(keep: bool, output: str) -> None:
    """Watch podyard schedule a gang, shares and backfill.

    It starts a sandbox, runs the real daemon and commands on it, and removes everything. No cluster
    of yours is touched.
    """
    logs.configure("warning", "text")
    interrupt_on_signals()
    click.echo(f"Starting Kubernetes {KUBERNETES_VERSION} and podyard on this machine", err=True)
    with started() as running:
        if keep:
            with suppress(KeyboardInterrupt):
                asyncio.run(_keep(running, output))
        else:
            asyncio.run(_tour(running, output))


async def _tour(running: Demo, output: str) -> None:
    async with running.nodes(window=False) as api:
        await demo_tour.play(running, api, to_stderr=output == "json")
        if output == "json":
            pods = [
                {
                    "namespace": pod.namespace,
                    "name": pod.name,
                    "node": pod.node or None,
                    "reason": pod.scheduled.message if pod.scheduled else None,
                }
                for pod in await all_pods(api)
            ]
            click.echo(json.dumps({"pods": pods}))


async def _keep(running: Demo, output: str) -> None:
    async with running.nodes(window=True) as api:
        told = {
            "console": f"{running.server}/",
            "server": running.server,
            "kubeconfig": str(running.plane.kubeconfig),
            "path": str(commands_folder(running.plane)),
        }
        quoted = {name: shlex.quote(text) for name, text in told.items()}
        click.echo(json.dumps(told) if output == "json" else _INSTRUCTIONS.format(**quoted))
        await keep_busy(running, api)
