"""`podyard resume` ends a pause."""

import json

import click

from podyard.cli import options
from podyard.connection import Connection


@click.command()
@options.with_connection
@options.output
def resume(connection: Connection, output: str) -> None:
    """Go on after `podyard pause`."""
    answer = connection.ask("POST", "/v1/resume")
    click.echo(json.dumps(answer) if output == "json" else "resumed")
