"""Reads the name of a job from a command's arguments."""

import os
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlencode

import click

from podyard.connection import DEFAULT_SERVER, Connection
from podyard.errors import BadInput, PodyardError
from podyard.model.names import DNS_LABEL

if TYPE_CHECKING:
    from podyard.cli.cluster import CallersCluster

# `kubectl -o name` prints job.batch/NAME.
_KINDS = {"job": "job", "job.batch": "job", "gang": "gang", "pod": "pod"}


class JobName(NamedTuple):
    """A job as a person has named it."""

    namespace: str
    name: str
    kind: str  # "job" for any kind of owner, "gang" or "pod"; empty for any of these


def default_namespace(connection: "Connection | CallersCluster") -> str:
    """Return the namespace of the caller's kubeconfig."""
    from podyard.cli.cluster import CallersCluster  # it is slow to import, and -n spares that

    return CallersCluster(connection.kubeconfig, connection.context).default_namespace()


def kind_in(text: str) -> str:
    """Return the kind that a name begins with, or an empty string."""
    return _KINDS.get(text.partition("/")[0], "") if "/" in text else ""


def parse(text: str, namespace: str | None, connection: "Connection | CallersCluster") -> JobName:
    """Read `[KIND/][NAMESPACE/]NAME`, with the value of `--namespace`. Raises BadInput."""
    kind = kind_in(text)
    given, _, name = (text.partition("/")[2] if kind else text).rpartition("/")
    if "/" in given or not name.strip(".") or text.startswith("-"):
        raise BadInput(f"{text[:320]!r} is not a job; write job/NAME, gang/NAME or pod/NAME")
    if given and namespace not in (None, given):
        raise BadInput(f"{text} is not in --namespace {namespace}")
    namespace = given or namespace or default_namespace(connection)
    if not DNS_LABEL.fullmatch(namespace):
        raise BadInput(f"no namespace can be named {namespace[:80]!r}")
    return JobName(namespace, name, kind)


def complete(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """Return the names of the live jobs that a shell may offer, or none if the daemon is silent."""

    def given(name: str) -> str | None:
        return context.params.get(name) or os.environ.get(f"PODYARD_{name.upper()}")

    try:
        connection = Connection(
            given("server") or DEFAULT_SERVER,
            *map(
                given, ("token_file", "ca_file", "cert_file", "key_file", "kubeconfig", "context")
            ),
        )
        namespace = context.params.get("namespace") or default_namespace(connection)
        query = {"namespace": namespace, "search": begun.partition("/")[2], "limit": 1000}
        jobs = connection.ask("GET", f"/v1/jobs?{urlencode(query)}", timeout=2)["jobs"]
    except PodyardError:
        return []
    prefixes = {"Gang": "gang", "Pod": "pod"}
    names = (f"{prefixes.get(job['kind'], 'job')}/{job['name']}" for job in jobs)
    return [name for name in names if name.startswith(begun)]
