"""`podyard sandbox` runs a local cluster until it is interrupted."""

import asyncio
import json
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from podyard import logs
from podyard.cli import options
from podyard.errors import BadInput
from podyard.sandbox.cluster import CONTROLLERS, Manifest, simulated_nodes
from podyard.sandbox.control_plane import POLICY_FLAGS, ControlPlane
from podyard.sandbox.devices import DEVICE_API_FLAGS
from podyard.sandbox.nodes import dra_objects, sandbox_nodes
from podyard.sandbox.process import interrupt_on_signals
from podyard.sandbox.programs import KUBERNETES_VERSION
from podyard.text import counted, is_loopback

_count_option = partial(click.option, type=click.IntRange(0, 5000), metavar="N", show_default=True)
_INSTRUCTIONS = """\
The sandbox is ready at {server}, with {nodes}.
In another terminal:

  export KUBECONFIG={kubeconfig}
  export PATH={path}:"$PATH"
  podyard run &
  kubectl run hello --image=busybox --restart=Never \\
    --overrides='{{"spec": {{"schedulerName": "podyard"}}}}' -- sleep 5
  kubectl get pods -o wide --watch

Containers are acted out, never run. Press Ctrl-C to stop and remove the sandbox."""


@click.command()
@_count_option("--nodes", default=6, help="Nodes with 16 cores and 64Gi.")
@_count_option("--gpu-nodes", default=2, help="Further nodes, tainted, with 4 GPUs.")
@_count_option("--dra-nodes", default=2, help="Further nodes, tainted, with 4 GPUs for claims.")
@click.option(
    "--share",
    type=(str, click.Path(dir_okay=False, path_type=Path)),
    metavar="HOST FILE",
    help="For containers: serve on every address, and write a kubeconfig that names HOST.",
)
@options.output
def sandbox(
    nodes: int, gpu_nodes: int, dra_nodes: int, share: tuple[str, Path] | None, output: str
) -> None:
    """Start a throwaway local cluster to try podyard on.

    It has a real etcd, API server and controllers, on loopback, and simulated nodes. The first run
    downloads the programs into your cache. Ctrl-C stops it and leaves nothing behind.
    """
    logs.configure("warning", "text")
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        click.echo(f"Starting Kubernetes {KUBERNETES_VERSION}", err=True)
        everywhere = share and not is_loopback(share[0])
        flags = [
            *POLICY_FLAGS,
            *DEVICE_API_FLAGS,
            *(["--bind-address=0.0.0.0"] if everywhere else []),
        ]
        with ControlPlane(CONTROLLERS, flags) as plane:
            if share:
                try:
                    plane.share(share[1], share[0])
                except OSError as error:
                    raise BadInput(f"cannot write {share[1]}: {error.strerror}") from None
            objects = [*sandbox_nodes(nodes, gpu_nodes), *dra_objects(dra_nodes)]
            asyncio.run(_serve(plane, objects, output))


async def _serve(plane: ControlPlane, objects: Sequence[Manifest], output: str) -> None:
    nodes = sum(each["kind"] == "Node" for each in objects)
    async with simulated_nodes(plane, objects):
        kubectl = plane.bin / "kubectl"
        if output == "json":
            paths = {"kubeconfig": str(plane.kubeconfig), "kubectl": str(kubectl)}
            click.echo(json.dumps({"server": plane.server, **paths}))
        else:
            click.echo(
                _INSTRUCTIONS.format(
                    server=plane.server,
                    nodes=counted(nodes, "simulated node"),
                    kubeconfig=shlex.quote(str(plane.kubeconfig)),
                    path=shlex.quote(str(commands_folder(plane))),
                )
            )
        while True:
            plane.check()
            await asyncio.sleep(0.5)


def commands_folder(plane: ControlPlane) -> Path:
    """Return a new folder that holds only kubectl and podyard.

    On the PATH, their own folders would hide the user's openssl and python.
    """
    folder = plane.folder / "bin"
    folder.mkdir()
    (folder / "kubectl").symlink_to(plane.bin / "kubectl")
    for name in ("podyard", "kubectl-podyard", "kubectl_complete-podyard"):
        if program := shutil.which(name, path=Path(sys.executable).parent):
            (folder / name).symlink_to(program)
    return folder
