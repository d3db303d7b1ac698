"""Running the real `podyard` command as virtual processes."""

import json
import subprocess
import sys

import fakeredis
import redis

from podyard.cli.main import main
from podyard.sandbox.scratch import free_port
from podyard.workers.table import TASKS
from tests.cluster import launcher


class RedisServers:
    """One fakeredis for each URL. No socket is opened."""

    def __init__(self, monkeypatch):
        self._servers = {}
        monkeypatch.setattr(redis.Redis, "from_url", lambda url, **_: self._servers[url].client())

    def new(self):
        server = RedisServer(f"redis://127.0.0.1:1/{len(self._servers)}")
        self._servers[server.url] = server
        return server


class RedisServer:
    """It has the interface of `tests.cluster.redis_server.RedisServer`."""

    def __init__(self, url):
        self.url = url
        self._server = fakeredis.FakeServer()

    def client(self):
        return fakeredis.FakeRedis(server=self._server)

    def start(self):
        self._server.connected = True

    def stop(self):
        self.client().flushall()
        self._server.connected = False


def isolate_tasks(kernel, monkeypatch):
    """Give each worker its own copy of those tasks that are objects, and keep state."""

    def own_copy(kind):
        def run(*args):
            own = kernel.current.globals
            return (own.get(kind) or own.setdefault(kind, kind()))(*args)

        return run

    for task in TASKS.values():
        if type(task.run).__module__.startswith("podyard."):
            monkeypatch.setitem(vars(task), "run", own_copy(type(task.run)))


def start_command(kernel, *arguments):
    def run():
        sys.argv = ["podyard", *map(str, arguments)]
        main()

    return kernel.start_process(run)


def run_command(kernel, *arguments, timeout=600):
    """Run a command that ends by itself, and return what `subprocess.run` would."""
    process = start_command(kernel, *arguments)
    status = process.wait(timeout)
    output = process.stdout.getvalue(), process.stderr.getvalue()
    return subprocess.CompletedProcess(arguments, status, *output)


class Podyard(launcher.Podyard):
    """One `podyard run` or `podyard worker`."""

    def __init__(self, kernel, verb, folder, settings, flags):
        self.folder = folder
        self.url = f"http://{settings.get('listen')}"
        self.config = folder / "podyard.yaml"
        self.config.write_text(json.dumps({"log": {"format": "json"}, **settings}, default=str))
        self.process = start_command(kernel, verb, "--config", self.config, *flags)

    @property
    def output(self):
        return self.process.stderr.getvalue()

    def workers(self):
        """Return the worker processes that are alive."""
        return [child for child in self.process.children if child.alive]

    def worker_pids(self):
        return [worker.pid for worker in self.workers()]

    def send(self, number, family=False):
        for process in self.process.family() if family else [self.process]:
            process.send_signal(number)


class Launcher(launcher.Launcher):
    """A daemon that is given no Redis gets a fakeredis of its own, in place of a private one."""

    def __init__(self, kernel, redis_servers, folder, kubeconfig):
        super().__init__(folder, kubeconfig)
        self._kernel, self._redis_servers = kernel, redis_servers

    def run(self, *flags, **settings):
        daemon = self.start("run", *flags, **settings)
        daemon.wait_logged("listening")
        return daemon

    def start(self, verb, *flags, **settings):
        folder = self._folder / str(len(self.started))
        folder.mkdir()
        defaults = {
            "kubeconfig": self.kubeconfig,
            "listen": f"127.0.0.1:{free_port()}",
            "stateDir": folder,
            "threadiness": 1,
            "redis": self._redis_servers.new().url,
        }
        self.started.append(Podyard(self._kernel, verb, folder, defaults | settings, flags))
        return self.started[-1]
