"""`podyard explain` asks the daemon why a job or a pod waits."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from podyard.calls import Caller, NoSuchJob
from podyard.cli import job_names, job_report, options, pod_names
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.text import counted, printable

_POD = re.compile(r"[a-z0-9][a-z0-9-]{0,62}/[a-z0-9][a-z0-9.-]{0,252}")


@click.command()
@click.argument("name", shell_complete=job_names.complete)
@click.option("-n", "--namespace", help="Default: default for a pod, and the context's for a job.")
@options.with_connection
@options.output
def explain(name: str, namespace: str | None, connection: Connection, output: str) -> int:
    """Say why a job or a pod waits and what would let it run, or why a job failed.

    NAME is job/NAME, gang/NAME, or a pod's NAME or NAMESPACE/NAME. The exit status is 1 if there
    is no such thing.
    """
    if job_names.kind_in(name) in ("job", "gang"):
        return _explain_job(job_names.parse(name, namespace, connection), connection, output)
    pod = "/".join(pod_names.split(name, namespace))
    if not _POD.fullmatch(pod):
        raise BadInput(f"{pod[:320]!r} is not a pod's NAMESPACE/NAME")
    status, answer = connection.call("GET", f"/v1/pods/{pod}/explain")
    if status != 404 and not (isinstance(answer, dict) and "changes" in answer):
        raise connection.stranger()
    if output == "json":
        click.echo(json.dumps(answer))
    elif status == 404:
        with suppress(NoSuchJob, BadInput):  # as `podyard jobs` prints it, or a pod that has gone
            return _explain_job(job_names.parse(name, namespace, connection), connection, output)
        click.echo(f"podyard: {printable(str(answer['error']))}", err=True)
    else:
        click.echo("\n".join(map(printable, _lines(answer))))
    return int(status == 404)


def _explain_job(name: job_names.JobName, connection: Connection, output: str) -> int:
    caller = Caller(connection, patience=0)
    job_report.show(caller, caller.job(*name), output)
    return 0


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
        if advice["node"]:
            yield f"  It would then fit on {advice['node']}."
