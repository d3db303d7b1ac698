"""Ask a podyard daemon from Python. This module is public, and imports only the standard library.

    client = Client("http://127.0.0.1:9470")
    if client.check(cores=8, ram="32Gi").verdict != "never":
        ...  # create the pod
        print(client.wait("align-17", "genomics").outcome)

Threads may share a client. docs/client.md has the rest.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from os import PathLike
from typing import Any

from podyard.calls import Caller, NoSuchJob, NoSuchPod
from podyard.connection import DEFAULT_SERVER, Connection
from podyard.errors import BadInput, Denied, PodyardError, Unreachable
from podyard.results import (
    Advice,
    Ahead,
    Blocker,
    Check,
    Explanation,
    FirstFailure,
    Job,
    JobDetail,
    JobEvent,
    Member,
    Node,
    Notice,
    Outcome,
    PodCounts,
    Share,
    Usage,
    UsageRow,
    Window,
    typed,
)

__all__ = [
    "Advice",
    "Ahead",
    "BadInput",
    "Blocker",
    "Check",
    "Client",
    "Denied",
    "Explanation",
    "FirstFailure",
    "Job",
    "JobDetail",
    "JobEvent",
    "Member",
    "NoSuchJob",
    "NoSuchPod",
    "Node",
    "Notice",
    "Outcome",
    "PodCounts",
    "PodyardError",
    "Share",
    "Unreachable",
    "Usage",
    "UsageRow",
    "Window",
]

_Amount = str | int | float
_File = str | PathLike[str]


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
        return typed(Check, self._caller.check(given))

    def check_pod(self, manifest: Mapping[str, Any]) -> Check:
        """Ask whether the manifest of a Pod, a Job or another workload fits."""
        return typed(Check, self._caller.check({"pod": dict(manifest)}))

    def check_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Check]:
        """Return the answers to several requests, each of which is judged alone.

        A request holds the arguments of `check`, or a manifest under `pod`.
        """
        answers = self._caller.check([dict(request) for request in requests])
        return [typed(Check, answer) for answer in answers]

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
        return typed(Outcome, reply)

    def notices(
        self, *, after: str | None = None, follow: bool = False, namespace: str | None = None
    ) -> Iterator[Notice]:
        """Yield the stored notices, oldest first.

        To resume, give the `id` of the last one handled.
        """
        return (typed(Notice, notice) for notice in self._caller.notices(after, follow, namespace))

    def jobs(
        self,
        namespace: str | None = None,
        *,
        state: str | None = None,
        share: str | None = None,
        user: str | None = None,
    ) -> Iterator[Job]:
        """Yield the jobs that run, and then the line. With no namespace, of all that we may see."""
        filters = {"namespace": namespace, "state": state, "share": share, "user": user}
        return (typed(Job, job) for job in self._caller.listed("jobs", filters))

    def history(
        self, namespace: str | None = None, *, share: str | None = None, user: str | None = None
    ) -> Iterator[Job]:
        """Yield the jobs that have ended, newest first. Pages are fetched as they are needed."""
        return self.jobs(namespace, state="ended", share=share, user=user)

    def job(
        self, name: str, namespace: str = "default", *, kind: str = "", uid: str = ""
    ) -> JobDetail:
        """Return a job, live or ended, with all its members and why it waits or failed."""
        job = self._caller.job(namespace, name, kind, uid=uid)
        return typed(JobDetail, job | {"members": list(self._caller.members(job))})

    def explain(self, name: str, namespace: str = "default") -> Explanation:
        """Return why a pod waits, and what would let it start."""
        return typed(Explanation, self._caller.explain(namespace, name))

    def nodes(self) -> list[Node]:
        """Return the nodes, in the order of their names."""
        return [typed(Node, node) for node in self._caller.listed("nodes", {})]

    def shares(self) -> list[Share]:
        """Return the shares that cover a namespace which we may see."""
        return [typed(Share, share) for share in self._caller.get("/v1/shares", {})["shares"]]

    def usage(
        self,
        *,
        first: str | date | None = None,
        last: str | date | None = None,
        by: str | Iterable[str] = "share",
        namespace: str | None = None,
        share: str | None = None,
        user: str | None = None,
    ) -> Usage:
        """Return what was used from the first day to the last. The default is this month."""
        query = {"from": str(first or ""), "to": str(last or ""), "namespace": namespace}
        query |= {"by": by if isinstance(by, str) else ",".join(by), "share": share, "user": user}
        report = self._caller.usage(query)
        return typed(Usage, report | {"first": report["from"], "last": report["to"]})
