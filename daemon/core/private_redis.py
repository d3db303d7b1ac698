"""Runs a Redis when none is given, as a child process on a socket in the state folder."""

import asyncio
import errno
import fcntl
import functools
import shutil
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from podyard import children
from podyard.backoff import backoff
from podyard.broker.connection import Broker, RedisDown, ping
from podyard.daemon.core import redis_repair
from podyard.errors import BadInput, PodyardError, Unreachable
from podyard.history import notices
from podyard.logs import Log
from podyard.sandbox import programs
from podyard.tasks import in_thread, to_tick
from podyard.text import one_line

log = Log(__name__)

_MAX_SOCKET_PATH = 107
_TRANSIENT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)
_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "save": "",
    "appendonly": "yes",
    "aof-load-truncated": "no",  # Redis would cut the file, and keep no copy
    "aof-use-rdb-preamble": "no",  # damage costs a few plain commands, but a whole snapshot
    "auto-aof-rewrite-min-size": "16mb",
    "hz": "2",  # its chores ten times a second would be a fifth of what podyard uses at rest
    "loglevel": "warning",
}


def socket_url(folder: Path) -> str:
    """Return the URL of the private Redis of a state folder."""
    path = str(folder / "redis.sock")
    if len(path.encode()) > _MAX_SOCKET_PATH:
        raise BadInput(f"the state folder's path is too long for a unix socket: {folder}")
    return f"unix://{quote(path)}"


@asynccontextmanager
async def private_redis(folder: Path, broker: Broker) -> AsyncIterator[None]:
    """Run the private Redis. It answers once this is entered, and is restarted whenever it ends."""
    # Data is kept by cluster, so that one state folder can serve one sandbox after another.
    data = folder / "redis" / broker.cluster
    server = _Server(find_program(), folder, data, broker)
    with _locked(folder, data):
        restarter = None
        try:
            await server.start()
            restarter = asyncio.create_task(server.keep_running())
            yield
        finally:
            if restarter:
                restarter.cancel()
            server.stop()


def _locked(folder: Path, data: Path) -> TextIO:
    try:
        for each in (folder, data.parent, data):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Unreachable(f"another podyard is using the state folder {folder}") from None
    except OSError as error:
        kind = Unreachable if error.errno in _TRANSIENT_ERRORS else BadInput
        raise kind(f"cannot use the state folder {folder}: {error.strerror}") from None
    return lock


class _FailedByItself(Unreachable):
    """Redis ended before it answered, and was not killed. Its data may be the cause."""


class _Server:
    def __init__(self, program: str, folder: Path, data: Path, broker: Broker) -> None:
        options = {**_OPTIONS, "unixsocket": str(folder / "redis.sock")}
        self._command = [program, *(w for k, v in options.items() for w in (f"--{k}", v))]
        self._data = data
        self._log = folder / "redis.log"
        self._broker = broker
        self._child: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        """Start Redis on its data, or on what can be kept of it if it is damaged."""
        try:
            if redis_repair.has_unlisted_files(self._data):  # Redis would ignore or overwrite them
                return await self._repair("its manifest does not list every file")
            try:
                await self._launch(self._data)
            except _FailedByItself:
                await self._repair(self._log_tail())
        except OSError as error:
            raise Unreachable(f"cannot repair the private Redis's data: {error}") from None

    async def _repair(self, cause: str) -> None:
        """Start Redis on a repaired copy of its data.

        The original is moved only once that works, so trouble of another kind leaves it in place.
        """
        copy = self._data.with_name(f"{self._data.name}.repairing")
        try:
            result = await self._launch_on_best(copy)
            original = self._data.with_name(f"{self._data.name}.damaged-{time.time_ns() // 10**6}")
            self._data.rename(original)
            copy.rename(self._data)  # Redis finds its files through its working directory
        finally:
            shutil.rmtree(copy, ignore_errors=True)
        log.warning(
            "the private Redis's data was damaged", result=result, original=original, cause=cause
        )
        message = f"The private Redis's data was damaged; {result}. The original is in {original}."
        notice = notices.Notice(kind="error", reason="RedisDataDamaged", message=message)
        with suppress(RedisDown):
            await self._broker.run(notices.append, [notices.Posting("", notice)])

    async def _launch_on_best(self, copy: Path) -> str:
        """Start Redis on the fullest repair that it accepts, and say what that one lacks."""
        for repair in await in_thread(lambda: redis_repair.repairs(self._data)):
            await in_thread(functools.partial(repair.write, copy))
            with suppress(_FailedByItself):
                await self._launch(copy)
                return repair.summary
        raise Unreachable(self._failure())

    async def _launch(self, data: Path) -> None:
        try:
            with self._log.open("wb") as output:
                command = [*self._command, "--dir", str(data)]
                self._child = children.start(command, stdout=output, stderr=output)
        except OSError as error:
            raise Unreachable(f"cannot start {self._command[0]}: {error.strerror}") from None
        while (status := self._child.poll()) is None:
            try:
                return await self._broker.run(ping)
            except RedisDown:  # not listening yet, or still loading its data
                await asyncio.sleep(0.02)
        killed = status in (0, -signal.SIGKILL, -signal.SIGTERM)
        raise (Unreachable if killed else _FailedByItself)(self._failure())

    def _failure(self) -> str:
        return f"the private Redis did not start (see {self._log}): {self._log_tail()}"

    def _log_tail(self) -> str:
        return one_line(self._log.read_text(errors="replace")[-300:])

    async def keep_running(self) -> None:
        """Restart Redis whenever it ends, with backoff."""
        failures = 0
        while True:
            await asyncio.sleep(backoff(failures + 1, 0.5, 10.0) if failures else to_tick(0.5))
            if self._child and self._child.poll() is not None:
                log.warning("restarting the private Redis", status=self._child.returncode)
                try:
                    await self.start()
                    failures = 0
                except PodyardError as error:
                    log.error("cannot restart the private Redis", error=error)
                    failures += 1

    def stop(self) -> None:
        """Stop Redis if it was started."""
        if self._child:
            children.stop(self._child, grace=1.0)


def find_program() -> str:
    """Return the path of a Redis or Valkey server, or raise Unreachable."""
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if program := found or programs.cached("redis-server"):
        return str(program)
    raise Unreachable(
        "no Redis: give --redis URL, or install redis-server or valkey-server (such as with "
        "`apt install redis-server`), or run `podyard sandbox` once, which fetches one"
    )
