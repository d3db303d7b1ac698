"""A Redis primary and its replica behind one address, as a managed service has them."""

import signal
import socket
import threading
from contextlib import ExitStack, suppress

from podyard.sandbox.scratch import free_port
from tests.cluster.redis_server import RedisServer
from tests.waiting import wait_for

_FLAGS = ("--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb", "--hz", "50")


class RedisPair:
    """A new connection to `url` reaches the primary of that moment, and stays with that server."""

    def __init__(self, folder):
        self.primary, self.replica = RedisServer(folder, *_FLAGS), RedisServer(folder, *_FLAGS)
        self._port = free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.primary)
            stack.enter_context(self.replica)
            door = stack.enter_context(socket.create_server(("127.0.0.1", self._port)))
            stack.callback(door.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=self._accept, args=[door], daemon=True).start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def client(self):
        return self.primary.client()

    def replicate(self):
        """Make the other server a replica with all the data, in whatever state it was left."""
        if self.replica.process.running:
            self.replica.process.child.send_signal(signal.SIGCONT)
        else:
            self.replica.start()
        with self.replica.client() as client:
            client.replicaof("127.0.0.1", self.primary.port)
            wait_for(lambda: client.info()["master_link_status"] == "up", "the replica's link")

    def stop_replicating(self):
        """Let the replica fall behind from now on."""
        with self.replica.client() as client:
            client.replicaof("NO", "ONE")

    def fail_over(self, old_primary):
        """Promote the replica. The old primary "is demoted", "dies" or "hangs"."""
        old = self.primary
        if old_primary == "dies":
            old.stop()
        elif old_primary == "hangs":
            old.process.child.send_signal(signal.SIGSTOP)
        self.stop_replicating()
        self.primary, self.replica = self.replica, old
        if old_primary == "is demoted":
            with old.client() as client:
                client.replicaof("127.0.0.1", self.primary.port)

    def _accept(self, door):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[door.accept()[0]], daemon=True).start()

    def _serve(self, near):
        address = ("127.0.0.1", self.primary.port)
        with suppress(OSError), near, socket.create_connection(address) as far:
            back = threading.Thread(target=_copy, args=[far, near], daemon=True)
            back.start()
            _copy(near, far)
            back.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
