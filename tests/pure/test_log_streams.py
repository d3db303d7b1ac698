"""A log that is followed through broken connections has each line once."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from podyard.kube import log_streams
from podyard.kube.errors import ApiError

# Three lines are written in each second.
LOG = [f"2030-01-01T00:00:0{n // 3}.{n:09}Z line {n}\n".encode() for n in range(9)]


class BreakingServer:
    """It breaks its first connection after so many bytes. The pod has ended by the second."""

    def __init__(self, after):
        self.after = after

    async def get(self, path):
        status = {
            "phase": "Succeeded" if self.after is None else "Running",
            "containerStatuses": [{"name": "main", "state": {"running": {}}}],
        }
        spec = {"containers": [{"name": "main"}]}
        return {"metadata": {"uid": "1"}, "spec": spec, "status": status}

    @asynccontextmanager
    async def open(self, method, path, query, timeout):
        since = query.get("sinceTime", "").encode()[:19]
        lines = [line for line in LOG if line[:19] >= since][-int(query.get("tailLines", 99)) :]
        after, self.after = self.after, None

        async def chunks():
            yield b"".join(lines)[:after]
            if after is not None:
                raise ApiError(0, "the connection was reset")

        yield SimpleNamespace(content=SimpleNamespace(iter_any=chunks))


@pytest.mark.parametrize("tail", [None, 5])
def test_wherever_the_connection_breaks_no_line_is_lost_or_repeated(tail, monkeypatch):
    monkeypatch.setattr(log_streams, "backoff", lambda *_: 0)
    for after in range(0, len(b"".join(LOG)), 7):
        shown = []
        stream = log_streams.LogStream(
            BreakingServer(after), "a", "b", "1", shown.append, tail=tail
        )
        asyncio.run(stream.read(follow=True))
        assert shown == [f"line {n}".encode() for n in range(9 - (tail or 9), 9)]
