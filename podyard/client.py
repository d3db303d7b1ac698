"""Ask a podyard daemon from Python. This module is public, and imports only the standard library.

    client = Client("http://127.0.0.1:9470")
    if client.check(cores=8, ram="32Gi").verdict != "never":
        ...  # create the pod
        print(client.wait("align-17", "genomics").outcome)

Threads may share a client. docs/client.md has the rest.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Literal, TypeVar

from podyard.calls import Caller, NoSuchPod
from podyard.connection import DEFAULT_SERVER, Connection
from podyard.errors import BadInput, Denied, PodyardError, Unreachable

__all__ = [
    "BadInput",
    "Check",
    "Client",
    "Denied",
    "NoSuchPod",
    "Notice",
    "Outcome",
    "PodyardError",
    "Unreachable",
]

_Amount = str | int | float
_File = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Check:
    """The answer to a check."""

    verdict: Literal["now", "later", "never"]
    ephemeral: bool
    error: str | None = None
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    estimated_start: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a pod ended, or why it is stuck."""

    outcome: Literal["succeeded", "failed", "deleted", "stuck", "delegated"]
    namespace: str
    name: str
    uid: str
    time: str
    node: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    container: str | None = None
    logs: str | None = None
    logs_error: str | None = None
    delegated_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Notice:
    """One entry in the daemon's stream of errors, unschedulable pods, bad pods and bad nodes."""

    id: str
    time: str
    kind: str
    reason: str
    message: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    node: str | None = None


class Client:
    """A client of one daemon.

    Given no token or certificate, it uses those of the kubeconfig or of the pod that it runs in.
    While the daemon cannot answer, each call retries for `patience` seconds before it raises.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        token_file: _File | None = None,
        ca_file: _File | None = None,
        cert_file: _File | None = None,
        key_file: _File | None = None,
        kubeconfig: _File | None = None,
        context: str | None = None,
        patience: float = 60,
    ) -> None:
        connection = Connection(
            server, token_file, ca_file, cert_file, key_file, kubeconfig, context
        )
        self._caller = Caller(connection, patience)

    def check(
        self,
        *,
        cores: _Amount | None = None,
        ram: _Amount | None = None,
        disk: _Amount | None = None,
        time: str | None = None,
        resources: Mapping[str, _Amount] | None = None,
        count: int | None = None,
        other: Mapping[str, str] | None = None,
        namespace: str | None = None,
    ) -> Check:
        """Ask whether `count` pods of this size fit now, later or never. Nothing is reserved."""
        request: dict[str, object] = {"cores": cores, "ram": ram, "disk": disk, "time": time}
        request |= {"resources": resources and dict(resources), "other": other and dict(other)}
        request |= {"count": count, "namespace": namespace}
        given = {key: value for key, value in request.items() if value is not None}
        return _typed(Check, self._caller.check(given))

    def check_pod(self, manifest: Mapping[str, Any]) -> Check:
        """Ask whether the manifest of a Pod, a Job or another workload fits."""
        return _typed(Check, self._caller.check({"pod": dict(manifest)}))

    def check_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Check]:
        """Return the answers to several requests, each of which is judged alone.

        A request holds the arguments of `check`, or a manifest under `pod`.
        """
        answers = self._caller.check([dict(request) for request in requests])
        return [_typed(Check, answer) for answer in answers]

    def wait(
        self,
        name: str,
        namespace: str = "default",
        *,
        uid: str | None = None,
        timeout: float | None = None,
        final: bool = False,
    ) -> Outcome:
        """Wait until the pod ends, or is stuck unless `final` is set. Give the UID if you have it.

        Raises TimeoutError if it is still alive after `timeout` seconds.
        """
        seconds = math.inf if timeout is None else timeout
        reply = self._caller.outcome(namespace, name, uid, seconds, final)
        if reply["outcome"] is None:
            raise TimeoutError(f"pod {namespace}/{name} has not ended")
        return _typed(Outcome, reply)

    def notices(self, *, after: str | None = None, follow: bool = False) -> Iterator[Notice]:
        """Yield the stored notices, oldest first.

        To resume, give the `id` of the last one handled.
        """
        return (_typed(Notice, notice) for notice in self._caller.notices(after, follow))


_T = TypeVar("_T", Check, Outcome, Notice)


def _typed(kind: type[_T], reply: Mapping[str, Any]) -> _T:
    """Build a result from a reply, leaving out any field that a later daemon has added."""
    named = {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in reply.items()}
    return kind(**{each.name: named[each.name] for each in fields(kind) if each.name in named})
