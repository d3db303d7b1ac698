"""Closes the connections to a Redis that is no longer the primary.

A failover points one name at another server, but open connections stay with the old one, which may
be a replica by now, or silent. So when one connection of a process finds that, all are closed, and
each opens again by name, or where the Sentinels now point, when it is next used.
"""

import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

import redis
from redis.exceptions import MasterDownError

from podyard.broker.sentinel import Sentinels


class Sockets:
    """Tracks the sockets that a process has open to one Redis URL."""

    def __init__(self, sentinels: Sentinels | None) -> None:
        self.sentinels = sentinels
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()

    def track(self, pool: redis.ConnectionPool) -> None:
        """Include the connections that the pool makes from now on, if they cross a network."""
        if tracked := _TRACKED.get(pool.connection_class):
            pool.connection_class = tracked
            pool.connection_kwargs["sockets"] = self

    def add(self, opened: socket.socket) -> None:
        """Track a socket that has just connected."""
        with self._lock:
            self._open.add(opened)

    def shut_down_all(self, failed: socket.socket | None) -> None:
        """End every socket, and with it any read that is blocked on one.

        Nothing happens if `failed` was itself ended here, or each round would cause another.
        """
        with self._lock:
            if failed in self._open:
                for each in self._open:
                    with suppress(OSError):  # its thread has closed it
                        # SSLSocket's own method would turn off TLS under the thread that uses it.
                        socket.socket.shutdown(each, socket.SHUT_RDWR)
                self._open.clear()


class _Connection(redis.Connection):
    def __init__(self, sockets: Sockets, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._sockets = sockets

    def _connect(self) -> socket.socket:
        if self._sockets.sentinels:
            self.host, self.port = self._sockets.sentinels.primary()
        opened: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        self._sockets.add(opened)
        return opened

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        used = self._sock
        try:
            return super().read_response(*args, **kwargs)
        except redis.RedisError as error:
            if _suggests_failover(error):
                self._sockets.shut_down_all(used)
            raise


class _SSLConnection(_Connection, redis.SSLConnection):
    pass


_TRACKED: dict[type, type[_Connection]] = {
    redis.Connection: _Connection,
    redis.SSLConnection: _SSLConnection,
}


def _suggests_failover(error: redis.RedisError) -> bool:
    # A server that only refuses new connections still serves the open ones, so they must be kept.
    if isinstance(error, redis.AuthenticationError) or "max number of clients" in str(error):
        return False
    kinds = redis.ReadOnlyError, MasterDownError, redis.TimeoutError, redis.ConnectionError
    return isinstance(error, kinds)
