"""`podyard explain` asks the daemon why a pod waits."""

import json
import re
from collections.abc import Iterator
from typing import Any

import click

from podyard.cli import options, pod_names
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.text import counted, printable

_POD = re.compile(r"[a-z0-9][a-z0-9-]{0,62}/[a-z0-9][a-z0-9.-]{0,252}")


@click.command()
@click.argument("pod")
@click.option("-n", "--namespace", help="The pod's namespace. Default: default.")
@options.with_connection
@options.output
def explain(pod: str, namespace: str | None, connection: Connection, output: str) -> int:
    """Say why a pod waits, what is ahead of it, and what would let it run.

    POD is NAME or NAMESPACE/NAME. The exit status is 1 if there is no such pod.
    """
    pod = "/".join(pod_names.split(pod, namespace))
    if not _POD.fullmatch(pod):
        raise BadInput(f"{pod[:320]!r} is not a pod's NAMESPACE/NAME")
    status, answer = connection.call("GET", f"/v1/pods/{pod}/explain")
    if status != 404 and not (isinstance(answer, dict) and "changes" in answer):
        raise connection.stranger()
    if output == "json":
        click.echo(json.dumps(answer))
    elif status == 404:
        click.echo(f"podyard: {printable(str(answer['error']))}", err=True)
    else:
        click.echo("\n".join(map(printable, _lines(answer))))
    return int(status == 404)


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    state = f"waits ({answer['reason']})" if answer["waiting"] else "does not wait for a node"
    yield f"{answer['namespace']}/{answer['name']} {state}."
    yield f"  {answer['message']}"
    for fact in answer["facts"]:
        yield f"  - {fact}"
    if start := answer.get("estimatedStart"):
        yield f"Estimated start: {start}."
    ahead = answer["ahead"]
    if ahead["count"]:
        more = ", ..." if ahead["count"] > len(ahead["first"]) else ""
        yield f"Ahead of it: {counted(ahead['count'], 'pod')} ({', '.join(ahead['first'])}{more})."
    for index, advice in enumerate(answer["changes"]):
        yield f"{'Or' if index else 'Smallest change'}: {advice['change']}."
        yield f"  It would then fit on {advice['node']}."
