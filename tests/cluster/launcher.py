"""Running the real `podyard` command, with no more rights than config/rbac*.yaml grants."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from podyard import children
from podyard.sandbox.scratch import free_port
from tests.cluster.kube import Kube, Refused
from tests.waiting import wait_for

PODYARD = [sys.executable, "-m", "podyard"]
QUICK_LEASE = {"duration": "3s", "renewEvery": "400ms", "renewDeadline": "2s"}

# No test calls a public server, and reading the system's authorities is a tenth of each start.
_NO_PUBLIC_CAS = {"SSL_CERT_FILE": os.devnull}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def grant_shipped_roles(plane):
    """The token of the service account that they are bound to. A wipe leaves them."""
    admin = Kube(plane)
    for file in sorted(files("podyard.config").iterdir(), key=lambda file: file.name):
        if file.name.startswith("rbac"):
            for manifest in yaml.safe_load_all(file.read_text()):
                if not admin.get(manifest):
                    admin.create(manifest)
    request = {"spec": {"expirationSeconds": 86400}}
    path = "/api/v1/namespaces/kube-system/serviceaccounts/podyard/token"
    token = admin.call("POST", path, request)["status"]["token"]
    account = Kube(plane, token)

    def granted():
        with suppress(Refused):
            return account.call("GET", "/api/v1/nodes", limit=1)

    wait_for(granted, "the roles to take effect")
    admin.close()
    account.close()
    return token


def clean_environment():
    unwanted = ("PODYARD_", "KUBE", "PYTHONDONTWRITEBYTECODE")
    return {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}


def command(*arguments, **options):
    """Run a command that ends by itself."""
    options = {"env": clean_environment() | _NO_PUBLIC_CAS, "timeout": 60, **options}
    return subprocess.run(
        [*PODYARD, *map(str, arguments)], capture_output=True, text=True, **options
    )


def descendants(pid):
    found = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, file.read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Podyard:
    """One `podyard run` or `podyard worker`."""

    def __init__(self, verb, folder, settings, flags=(), environment=None):
        self.folder = folder
        self.url = f"http://{settings.get('listen')}"
        self.config = folder / "podyard.yaml"
        self.config.write_text(json.dumps({"log": {"format": "json"}, **settings}, default=str))
        self._log = folder / "stderr"
        with self._log.open("wb") as log:
            self.process = children.start(
                [*PODYARD, verb, "--config", str(self.config), *map(str, flags)],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=clean_environment() | _NO_PUBLIC_CAS | (environment or {}),
            )

    @property
    def output(self):
        return self._log.read_text()

    def logged(self, message):
        """The log's records with this message."""
        lines = [line for line in self.output.splitlines() if line[:1] + line[-1:] == "{}"]
        return [record for record in map(json.loads, lines) if record["msg"] == message]

    def wait_logged(self, message, count=1, timeout=60):
        def found():
            records = self.logged(message)
            assert len(records) >= count or self.process.poll() is None, self.output
            return len(records) >= count and records

        return wait_for(found, f"the log to say {message!r}", timeout)

    def wait_scheduling(self):
        self.wait_logged("scheduling")
        return self

    def wait_workers(self, count):
        wait_for(lambda: self.metric("podyard_workers") == count, f"{count} workers", 60)
        return self

    def worker_pids(self):
        pids = [record["worker_pid"] for record in self.logged("worker started")]
        return [pid for pid in pids if is_alive(pid)]

    def request(self, path, body=None, method=None, headers=None, timeout=30):
        """The status, and the body: decoded if it is JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        try:
            reply = _direct.open(
                urllib.request.Request(self.url + path, data, headers, method=method),
                timeout=timeout,
            )
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            text = reply.read().decode()
            return reply.status, json.loads(text) if "json" in reply.headers[
                "Content-Type"
            ] else text

    def metric(self, name, **labels):
        """The sum of the samples with these labels."""
        lines = self.request("/metrics")[1].splitlines(keepends=True)
        families = text_string_to_metric_families("".join(s for s in lines if s.startswith(name)))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self, timeout=30):
        """The exit status after SIGTERM."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, number, family=False):
        """A signal, to the children too if `family`."""
        for pid in [self.process.pid, *(descendants(self.process.pid) if family else ())]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def freeze(self):
        self.send(signal.SIGSTOP, family=True)

    def thaw(self):
        self.send(signal.SIGCONT, family=True)


class Launcher:
    """Keywords are settings, spelled as in the file."""

    def __init__(self, folder, kubeconfig):
        self.kubeconfig = kubeconfig
        self.started = []
        self._folder = folder
        self._taken = set()

    def run(self, *flags, environment=None, **settings):
        """A daemon that is serving HTTP. It has one worker, unless told otherwise."""
        daemon = self.start("run", *flags, environment=environment, **settings)
        daemon.wait_logged("listening")
        return daemon

    def worker(self, *flags, **settings):
        return self.start("worker", *flags, **settings)

    def start(self, verb, *flags, environment=None, **settings):
        folder = self._folder / str(len(self.started))
        folder.mkdir()
        defaults = {
            "kubeconfig": self.kubeconfig,
            "listen": f"127.0.0.1:{free_port()}",
            "stateDir": folder,
            "threadiness": 1,
        }
        self.started.append(Podyard(verb, folder, defaults | settings, flags, environment))
        return self.started[-1]

    def close(self):
        """Kill them all, and fail if any logged a fault of its own."""
        for each in self.started:
            each.kill()
        faults = self.take_tracebacks()
        assert not faults, faults[0]

    def take_tracebacks(self):
        """Return the log lines with a traceback that no earlier call has returned."""
        lines = (line for each in self.started for line in each.output.splitlines())
        new = [line for line in lines if "Traceback" in line and line not in self._taken]
        self._taken.update(new)
        return new

    def print_logs(self):
        for each in self.started[-8:]:
            print(f"--- podyard {each.folder.name}\n{each.output[-6000:]}")
