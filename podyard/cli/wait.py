"""`podyard wait` waits for a job or a pod to end."""

import json
import math
from contextlib import suppress
from typing import Any

import click

from podyard.calls import NoSuchJob, NoSuchPod
from podyard.cli import job_names, job_waiting, options, pod_names
from podyard.cli.patience import patient
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.model.timeout import parse_timeout
from podyard.text import one_line, printable


@click.command()
@click.argument("name", shell_complete=job_names.complete)
@click.option("-n", "--namespace", help="Default: default for a pod, and the context's for a job.")
@click.option("--uid", metavar="UID", help="Wait for this very one, whatever has its name now.")
@click.option("--timeout", metavar="DURATION", help="Such as 90s or 2h. Default: no limit.")
@click.option("--final", is_flag=True, help="Go on waiting while a pod is stuck.")
@options.with_connection
@options.output
def wait(
    connection: Connection,
    name: str,
    namespace: str | None,
    uid: str | None,
    timeout: str | None,
    final: bool,
    output: str,
) -> int:
    """Wait for a job or a pod to end, and say how it did.

    NAME is job/NAME, gang/NAME, or a pod's NAME or NAMESPACE/NAME. The exit status is 0 if it
    succeeded. It is 1 if it failed, was deleted, is unknown, or is still alive at the timeout, and
    also if a pod is stuck or was delegated.
    """
    try:
        seconds = math.inf if timeout is None else parse_timeout(timeout)
    except ValueError as error:
        raise BadInput(f"--timeout: {error}") from None

    def wait_for_job() -> int:
        job = job_names.parse(name, namespace, connection)
        return job_waiting.wait(connection, job, uid, seconds, output)

    if job_names.kind_in(name) in ("job", "gang"):
        return wait_for_job()
    try:
        reply = patient(connection).outcome(*pod_names.split(name, namespace), uid, seconds, final)
    except NoSuchPod:
        if not job_names.kind_in(name):
            with suppress(NoSuchJob, BadInput):  # as `podyard jobs` prints it
                return wait_for_job()
        raise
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
