"""`podyard wait` waits for a pod's outcome."""

import json
import math
from typing import Any

import click

from podyard.cli import options, pod_names
from podyard.cli.patience import patient
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.model.timeout import parse_timeout
from podyard.text import one_line, printable


@click.command()
@click.argument("pod")
@click.option("-n", "--namespace", metavar="NAME", help="Default: default.")
@click.option("--uid", metavar="UID", help="Wait for this very pod, whatever has its name now.")
@click.option("--timeout", metavar="DURATION", help="Such as 90s or 2h. Default: no limit.")
@click.option("--final", is_flag=True, help="Go on waiting while the pod is stuck.")
@options.with_connection
@options.output
def wait(
    connection: Connection,
    pod: str,
    namespace: str | None,
    uid: str | None,
    timeout: str | None,
    final: bool,
    output: str,
) -> int:
    """Wait for POD (NAME or NAMESPACE/NAME) to end, and say how it did.

    The exit status is 0 if it succeeded. It is 1 if it failed, was deleted or delegated, is stuck,
    is unknown, or is still alive at the timeout.
    """
    namespace, name = pod_names.split(pod, namespace)
    try:
        seconds = math.inf if timeout is None else parse_timeout(timeout)
    except ValueError as error:
        raise BadInput(f"--timeout: {error}") from None
    reply = patient(connection).outcome(namespace, name, uid, seconds, final)
    click.echo(json.dumps(reply) if output == "json" else _describe(reply))
    return 0 if reply["outcome"] == "succeeded" else 1


def _describe(reply: dict[str, Any]) -> str:
    details = [
        form.format(reply[key])
        for key, form in (("reason", "{}"), ("exitCode", "exit code {}"), ("node", "on {}"))
        if reply.get(key)
    ]
    head = f"{reply['namespace']}/{reply['name']} {reply['outcome'] or 'has not ended'}"
    head += f" to {reply['delegatedTo']}" if reply.get("delegatedTo") else ""
    lines = [head + (f" ({', '.join(details)})" if details else ""), reply.get("message")]
    if reply.get("logsError"):
        lines.append(f"No log: {reply['logsError']}")
    text = [one_line(line) for line in lines if line]
    if logs := reply.get("logs"):
        text.append(one_line(f"The end of the log of {reply['container']}:"))
        text += ["  " + printable(line, keep="\t") for line in logs.splitlines()]
    return "\n".join(text)
