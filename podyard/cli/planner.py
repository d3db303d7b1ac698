"""`podyard planner` serves the scheduler as a Pallet planner."""

import os

import click
from msgspec.structs import replace

from podyard.cli.options import with_settings
from podyard.errors import BadInput
from podyard.settings.schema import Settings


@click.command()
@click.option(
    "--listen",
    "address",
    metavar="HOST:PORT",
    default="127.0.0.1:7777",
    show_default=True,
    help="Where to serve gRPC. Give :7777 in a pod.",
)
@click.option(
    "--allow-anonymous",
    is_flag=True,
    help="Beyond loopback and with no tls.clientCaFile, serve whoever can reach the address.",
)
@with_settings("--kubeconfig", "--context", "--log-level")
def planner(address: str, allow_anonymous: bool, settings: Settings) -> None:
    """Serve the scheduler as a Pallet planner, over gRPC.

    It reads the cluster and writes nothing. The `tls` settings make it serve TLS.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log would repeat ours
    from podyard.daemon import planner_server
    from podyard.daemon.core import startup

    try:
        settings = replace(settings, listen=address)
    except ValueError as error:
        raise BadInput(str(error)) from None
    startup.run_until_signalled(lambda: planner_server.serve(settings, allow_anonymous))
