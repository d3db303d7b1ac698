"""Reads the name of a job from a command's arguments."""

from typing import NamedTuple

from podyard.connection import Connection
from podyard.errors import BadInput

# `kubectl -o name` prints job.batch/NAME.
_KINDS = {"job": "job", "jobs": "job", "job.batch": "job", "gang": "gang", "pod": "pod"}


class JobName(NamedTuple):
    """A job as a person has named it."""

    namespace: str
    name: str
    kind: str  # "job" for any kind of owner, "gang" or "pod"; empty for any of these


def default_namespace(connection: Connection) -> str:
    """Return the namespace of the caller's kubeconfig."""
    from podyard.cli.cluster import CallersCluster  # it is slow to import, and -n spares that

    return CallersCluster(connection.kubeconfig, connection.context).default_namespace()


def kind_in(text: str) -> str:
    """Return the kind that a name begins with, or an empty string."""
    return _KINDS.get(text.partition("/")[0], "") if "/" in text else ""


def parse(text: str, namespace: str | None, connection: Connection) -> JobName:
    """Read `[KIND/][NAMESPACE/]NAME`, with the value of `--namespace`. Raises BadInput."""
    kind = kind_in(text)
    given, _, name = (text.partition("/")[2] if kind else text).rpartition("/")
    if not name or "/" in given or not name.strip("."):
        raise BadInput(f"{text[:320]!r} is not a job; write job/NAME, gang/NAME or pod/NAME")
    if given and namespace not in (None, given):
        raise BadInput(f"{text} is not in --namespace {namespace}")
    return JobName(given or namespace or default_namespace(connection), name, kind)
