"""`podyard notices` prints the daemon's stream of notices."""

import json
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import options
from podyard.cli.patience import patient
from podyard.connection import Connection
from podyard.text import one_line


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing notices as they come.")
@click.option("--after", metavar="ID", help="Resume after the notice with this id.")
@click.option("-n", "--namespace", help="Only the notices about this namespace's pods.")
@options.with_connection
@options.output
def notices(
    connection: Connection, follow: bool, after: str | None, namespace: str | None, output: str
) -> int:
    """Print errors, unschedulable pods, bad pods and bad nodes, one a line and oldest first."""
    caller = patient(connection) if follow else Caller(connection, patience=0)
    for notice in caller.notices(after, follow, namespace):
        click.echo(json.dumps(notice) if output == "json" else _describe(notice))
    return 0


def _describe(notice: dict[str, Any]) -> str:
    subject = f"{notice['namespace']}/{notice['name']}" if notice["name"] else notice["node"]
    words = [notice["time"], notice["kind"], subject or "", notice["reason"]]
    return one_line(f"{' '.join(words)}: {notice['message']}")
