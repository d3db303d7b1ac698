"""Reads a pod's log line by line, and takes it up again where a connection broke."""

import asyncio
import re
from collections.abc import Callable

from podyard.backoff import backoff
from podyard.kube.api import Api
from podyard.kube.errors import ApiError

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d) ")
_CONNECTION_SECONDS = 3600.0
_LONGEST_LINE = 2**20  # a longer one comes in pieces
_PAUSE_SECONDS = 1.0
_TRIES_OF_A_NODE, _TRIES_OF_THE_SERVER = 4, 30


class LogStream:
    """The log of one container of one pod. It passes each line to `show` once."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        uid: str,
        show: Callable[[bytes], None],
        container: str | None = None,
        tail: int | None = None,
    ) -> None:
        self._api, self._uid, self._show = api, uid, show
        self._container, self._tail = container, tail
        self._path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        # A log can be resumed only at a whole second, so we remember that second's lines.
        self._second = b""
        self._stamps: set[bytes] = set()
        self._first_stamp = b""
        self._failures = 0

    async def read(self, follow: bool) -> None:
        """Show what is there, and with `follow` the rest until the pod ends. Raises ApiError."""
        while True:
            try:
                started, ended = await self._state()
                if started:
                    await self._read_once(follow)
                if ended or not follow:
                    return
                self._failures = 0
            except ApiError as error:
                if error.status == 404 and self._second:  # it was deleted while we followed it
                    return
                self._failures += 1
                tries = _TRIES_OF_A_NODE if error.status == 500 else _TRIES_OF_THE_SERVER
                if self._failures >= tries or not (follow and error.transient):
                    raise
            await asyncio.sleep(backoff(self._failures + 1, _PAUSE_SECONDS / 2, 10.0))

    async def _state(self) -> tuple[bool, bool]:
        """Return whether the container has started, and whether it will write no more."""
        pod = await self._api.get(self._path)
        if pod["metadata"]["uid"] != self._uid:
            raise ApiError(404, "the pod has been deleted")
        spec, status = pod["spec"], pod["status"]
        names = [each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))]
        usual = pod["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER)
        self._container = self._container or (usual if usual in names else names[0])
        if self._container not in names:
            raise ApiError(400, f"it has no container {self._container}, only {', '.join(names)}")
        statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        ours: dict[str, str] = next((s for s in statuses if s["name"] == self._container), {})
        started = {"running", "terminated"} & {*ours.get("state", ()), *ours.get("lastState", ())}
        return bool(started), status["phase"] in ("Succeeded", "Failed")

    async def _read_once(self, follow: bool) -> None:
        query = {"container": self._container or "", "timestamps": "true"}
        query |= {"follow": "true"} if follow else {}
        if self._second:
            query["sinceTime"] = self._second.decode()
        elif self._tail is not None:
            query["tailLines"] = str(self._tail)
        shown, pending = frozenset(self._stamps), b""
        path = f"{self._path}/log"
        async with self._api.open("GET", path, query=query, timeout=_CONNECTION_SECONDS) as reply:
            async for chunk in reply.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                if len(pending) > _LONGEST_LINE:
                    lines, pending = [*lines, pending], b""
                for line in lines:
                    self._take(line, shown)
        if pending:
            self._take(pending, shown)

    def _take(self, line: bytes, shown: frozenset[bytes]) -> None:
        if found := _STAMP.match(line):
            stamp = found[0]
            self._first_stamp = self._first_stamp or stamp
            if shown and (stamp in shown or stamp < self._first_stamp):  # as `tail` left it out
                return
            if (second := found[1] + found[2]) > self._second:
                self._second, self._stamps = second, set()
            self._stamps.add(stamp)
            line, self._failures = line[found.end() :], 0
        self._show(line)
