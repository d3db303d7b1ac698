"""A real Redis on loopback, which forgets everything when it stops."""

import re
import shlex
from pathlib import Path

import redis

from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port


def restrict(server):
    """Create the user that the manual describes, and return its URL."""
    page = (Path(__file__).parents[2] / "docs/stored-data.md").read_text()
    rule = re.search(r"redis-cli (ACL SETUSER .*?)\n```", page, re.DOTALL)[1]
    server.client().execute_command(*shlex.split(rule.replace("\\\n", "")))
    return server.url.replace("//", "//podyard:PASSWORD@")


class RedisServer:
    def __init__(self, folder, *flags, program=None):
        self._program = program or programs.fetch() / "redis-server"
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._folder = folder
        self._flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *flags]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def start(self):
        """Always on the same port."""
        command = [self._program, *self._flags]
        self.process = Process("redis-server", command, self._folder / "redis.log")
        self.process.wait_until(self._answers)

    def stop(self):
        self.process.child.kill()
        self.process.child.wait()

    def _answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
