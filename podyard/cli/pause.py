"""`podyard pause` stops the daemon from changing the cluster."""

import json

import click

from podyard.cli import options
from podyard.connection import Connection


@click.command()
@options.with_connection
@options.output
def pause(connection: Connection, output: str) -> int:
    """Stop binds, evictions and delegation until `podyard resume`.

    The pause outlasts restarts and failovers. The exit status is 1 if work that was already
    sent could not be called back.
    """
    answer = connection.ask("POST", "/v1/pause")
    note = "" if answer["settled"] else ", but work already sent may still take effect"
    click.echo(json.dumps(answer) if output == "json" else f"paused{note}")
    return 0 if answer["settled"] else 1
