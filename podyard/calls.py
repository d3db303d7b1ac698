"""Makes calls to a daemon that outlast its restarts, for `client` and the commands."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from podyard.backoff import backoff
from podyard.connection import Connection
from podyard.errors import BadInput, Denied, PodyardError, Unreachable
from podyard.text import one_line, timestamp

_POLL_SECONDS = 30.0  # short of the minute after which proxies cut a silent request
_SLACK_SECONDS = 25.0  # the daemon may overstay a timeout while it collects a failed pod's log
_PAGE = 1000


class NoSuchPod(PodyardError):
    """The pod does not exist, and the daemon remembers none of that name."""

    exit_status = 1


class NoSuchJob(PodyardError):
    """The job does not exist, and the daemon remembers none of that name."""

    exit_status = 1


class Caller:
    """Calls a daemon, and retries for `patience` seconds while it is unreachable.

    It calls `on_outage` at the start of each outage.
    """

    def __init__(
        self,
        connection: Connection,
        patience: float,
        on_outage: Callable[[Unreachable], None] = lambda _: None,
    ) -> None:
        self._connection, self._patience, self._on_outage = connection, patience, on_outage

    def check(self, request: object) -> Any:
        """Post one check request, or a list of them, and return the reply."""
        return self._retry(lambda: self._connection.ask("POST", "/v1/check", request, timeout=60))

    def outcome(
        self, namespace: str, name: str, uid: str | None, timeout: float, final: bool
    ) -> Any:
        """Wait for a pod's outcome, and return the last reply.

        On a timeout its `outcome` is None.
        """
        if not (namespace and name):
            raise BadInput("the pod's name and namespace must not be empty")
        path = f"/v1/pods/{_segment(namespace)}/{_segment(name)}/outcome"
        deadline = time.monotonic() + timeout

        def poll() -> Any:
            # Learn the UID at once, so that a later pod of the same name is not taken for this one.
            seconds = max(min(deadline - time.monotonic(), _POLL_SECONDS), 0) if uid else 0
            query = {"uid": uid or "", "timeout": f"{seconds:.3f}s"}
            query |= {"final": "true"} if final else {}
            status, reply = self._connection.call(
                "GET", f"{path}?{urlencode(query)}", timeout=seconds + _SLACK_SECONDS
            )
            if not isinstance(reply, dict) or "name" not in reply:
                raise self._connection.stranger()
            if status == 404:
                raise NoSuchPod(one_line(reply["error"]))
            return reply

        while True:
            reply = self._retry(poll, deadline)
            if reply["outcome"] or time.monotonic() >= deadline:
                return reply
            uid = reply["uid"]

    def listed(
        self, what: str, filters: Mapping[str, str | None], most: int | None = None
    ) -> Iterator[Any]:
        """Yield up to `most` rows of /v1/jobs, /v1/nodes or the like, from page after page."""
        for page in self.pages(what, filters, most):
            yield from page[what]

    def pages(
        self, what: str, filters: Mapping[str, str | None], most: int | None = None
    ) -> Iterator[Any]:
        """Yield the pages that hold those rows."""
        query = {name: value for name, value in filters.items() if value}
        left = math.inf if most is None else most
        while left > 0:
            page = self.get(f"/v1/{what}", query | {"limit": str(min(left, _PAGE))})
            if not (isinstance(page, dict) and isinstance(page.get(what), list)):
                raise self._connection.stranger()
            yield page
            if not page.get("next"):
                return
            left, query["after"] = left - len(page[what]), page["next"]

    def get(self, path: str, query: Mapping[str, str], timeout: float = 10) -> Any:
        """Return the reply of a route that always exists."""
        target = f"{path}?{_query(query)}"
        return self._retry(lambda: self._connection.ask("GET", target, timeout=timeout))

    def post(self, path: str, body: object) -> Any:
        """Return the reply of a route that is safe to call twice."""
        return self._retry(lambda: self._connection.ask("POST", path, body, _SLACK_SECONDS))

    def usage(self, parameters: Mapping[str, str | None]) -> Any:
        """Return a report of usage, with the rows of all its pages."""
        query = {name: value or "" for name, value in parameters.items()} | {"limit": "20000"}
        report = page = self.get("/v1/usage", query, timeout=60)
        if not (isinstance(report, dict) and "rows" in report):
            raise self._connection.stranger()
        query |= {"from": report["from"], "to": report["to"]}  # in case midnight comes
        while page["next"]:
            page = self.get("/v1/usage", query | {"after": page["next"]}, timeout=60)
            report["rows"] += page["rows"]
        return report | {"next": None}

    def job(
        self, namespace: str, name: str, kind: str = "", deadline: float = math.inf, **query: str
    ) -> Any:
        """Return one job, with the first page of its members. Raises NoSuchJob."""
        if not (namespace and name):
            raise BadInput("the job's name and namespace must not be empty")
        path = f"/v1/jobs/{_segment(namespace)}/{_segment(name)}?{_query({'kind': kind, **query})}"
        status, reply = self._retry(
            lambda: self._connection.call("GET", path, timeout=_SLACK_SECONDS), deadline
        )
        if status == 404:
            raise NoSuchJob(one_line(reply["error"]))
        if not (isinstance(reply, dict) and "members" in reply):
            raise self._connection.stranger()
        return reply

    def explain(self, namespace: str, name: str) -> Any:
        """Return why a pod waits. Raises NoSuchPod."""
        path = f"/v1/pods/{_segment(namespace)}/{_segment(name)}/explain"
        status, reply = self._retry(lambda: self._connection.call("GET", path))
        if status == 404:
            raise NoSuchPod(one_line(reply["error"]))
        return reply

    def members(self, job: Mapping[str, Any]) -> Iterator[Any]:
        """Yield all the members of a job that `job` has returned."""
        yield from job["members"]
        while job["next"]:
            more = {
                "uid": job["uid"],
                "after": job["next"],
                "limit": str(_PAGE),
                "explain": "false",
            }
            job = self.job(job["namespace"], job["name"], **more)
            yield from job["members"]

    def notices(
        self, after: str | None, follow: bool, namespace: str | None = None
    ) -> Iterator[Any]:
        """Yield the notices after an ID. A gap in the stream is itself reported as a notice."""

        def poll() -> Any:
            seconds = _POLL_SECONDS if follow else 0
            query = _query(
                {"after": after or "", "timeout": f"{seconds}s", "namespace": namespace or ""}
            )
            timeout = seconds + _SLACK_SECONDS
            return self._connection.ask("GET", f"/v1/notices?{query}", timeout=timeout)

        while True:
            page = self._retry(poll)
            if page["missed"]:
                yield _gap()
            yield from page["notices"]
            if not (follow or page["more"]):
                return
            after = page["next"]

    def _retry(self, attempt: Callable[[], Any], deadline: float = math.inf) -> Any:
        failures = 0
        while True:
            try:
                return attempt()
            except Denied:
                raise
            except Unreachable as error:
                failures += 1
                if failures == 1:
                    deadline = min(deadline, time.monotonic() + self._patience)
                left = deadline - time.monotonic()
                if left <= 0:
                    raise
                if failures == 1:
                    self._on_outage(error)
                time.sleep(min(backoff(failures, 0.1, 2.0), left))


def _query(parameters: Mapping[str, str]) -> str:
    return urlencode({name: value for name, value in parameters.items() if value}, errors="replace")


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _gap() -> dict[str, str | None]:
    return {
        "id": "0",  # resuming from here starts at the oldest that is kept, which comes next
        "time": timestamp(),
        "kind": "error",
        "reason": "NoticesMissed",
        "message": "The place to resume from is no longer kept, so notices may have been missed.",
        **dict.fromkeys(("namespace", "name", "uid", "node")),
    }
