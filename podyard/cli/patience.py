"""Lets the commands that run for long get through a daemon's restart."""

import click

from podyard.calls import Caller
from podyard.connection import Connection

_SECONDS = 600.0


def patient(connection: Connection) -> Caller:
    """Return a caller that retries through an outage.

    A daemon that is not there at the start is more likely a wrong URL, so that fails at once.
    """
    with connection.open("GET", "/healthz") as reply:
        if reply.status != 200:
            raise connection.stranger()
    return Caller(
        connection, _SECONDS, lambda error: click.echo(f"podyard: {error}; trying again", err=True)
    )
