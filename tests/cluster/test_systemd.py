import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.cluster.launcher import command
from tests.cluster.shipped import ROOT, assert_binds, moved
from tests.waiting import wait_for

UNITS = ["podyard.service", "podyard-worker.service"]


@pytest.fixture
def etc(tmp_path):
    """The files, as docs/deploying.md installs them."""
    places = {"/opt/podyard": sys.prefix, "/etc/podyard": tmp_path, "/var/lib/podyard": tmp_path}
    for file in (ROOT / "config/podyard.yaml", *(ROOT / "systemd").iterdir()):
        (tmp_path / file.name).write_text(moved(file.read_text(), places))
    return tmp_path


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("name", UNITS)
def test_systemd_finds_the_unit_sound_and_well_confined(etc, name):
    def analyze(*words):
        return subprocess.run(
            ["systemd-analyze", *words, etc / name], capture_output=True, text=True
        )

    done = analyze("verify")
    assert done.returncode == 0
    assert name not in done.stdout + done.stderr  # an unknown key only draws a warning
    verdict = analyze("security", "--offline=true").stdout.strip().splitlines()[-1]
    assert re.search(r"\d (OK|SAFE|PERFECT)", verdict), verdict


def test_a_failing_credential_plugin_is_tried_again_and_a_bad_kubeconfig_is_not(etc):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
        "users": [{"name": "a", "user": {"exec": plugin}}],
    }

    def status(text):
        (etc / "kubeconfig").write_text(text)
        flags = ["--kubeconfig", etc / "kubeconfig", "--listen", "127.0.0.1:0", "--threadiness", 0]
        return command("run", *flags).returncode

    assert (status(json.dumps(config)), status("just words")) == (3, 2)
    assert all("\nRestartPreventExitStatus=2\n" in (etc / name).read_text() for name in UNITS)


class Unit:
    """Does for a unit what systemd would."""

    def __init__(self, stack, etc, name, **overrides):
        text = (etc / name).read_text()
        variables = (etc / re.search("^EnvironmentFile=(.*)", text, re.M)[1]).read_text()
        self.heard = []
        self._reload = re.search("^ExecReload=(.*)", text, re.M)[1]
        self._socket = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(address := f"\0podyard-test-{free_port()}")
        self._socket.settimeout(60)
        environment = dict(re.findall(r"^(\w+)=(.*)", variables, re.M)) | overrides
        environment |= {"PATH": str(programs.fetch()), "NOTIFY_SOCKET": address.replace("\0", "@")}
        words = shlex.split(re.search("^ExecStart=(.*)", text, re.M)[1])
        self.process = stack.enter_context(Process(name, words, etc / f"{name}.log", environment))

    def hear(self, pattern):
        def heard():
            self.heard += (lines := self._socket.recv(4096).decode().splitlines())
            return any(re.fullmatch(pattern, line) for line in lines)

        wait_for(heard, f"the unit to say {pattern}", 60)

    def reload(self, expected):
        before = self.process.log.read_text().count(expected)
        words = self._reload.replace("$MAINPID", str(self.process.child.pid))
        subprocess.run(shlex.split(words), env={"PATH": ""}, check=True)
        wait_for(lambda: self.process.log.read_text().count(expected) > before, expected)


def test_the_units_notify_reload_and_bind(etc, kube, podyard):
    shutil.copy(podyard.kubeconfig, etc / "kubeconfig")
    settings = etc / "podyard.yaml"
    settings.write_text("threadiness: 0")
    with ExitStack() as stack:
        daemon = Unit(stack, etc, UNITS[0], PODYARD_LISTEN=f"127.0.0.1:{free_port()}")
        daemon.hear("READY=1")
        daemon.hear("STATUS=Leading: 0 pods pending, 0 workers")
        daemon.hear("WATCHDOG=1")

        settings.write_text("threadiness: 1\napi: {qps: 5}")
        daemon.reload("need a restart")
        daemon.hear("STATUS=.* 1 worker")
        settings.write_text("threadyness: 0")
        daemon.reload("did you mean threadiness")
        assert_binds(kube, "local", daemon.process)
        settings.write_text("threadiness: 0")
        daemon.reload("reloaded")
        daemon.hear("STATUS=.* 0 workers")

        settings.write_text("threadiness: 1")
        worker = Unit(stack, etc, UNITS[1], PODYARD_REDIS=f"unix://{etc}/redis.sock")
        worker.hear("READY=1")
        assert_binds(kube, "remote", daemon.process, worker.process)
        for unit in (worker, daemon):
            unit.process.child.terminate()
            unit.hear("STOPPING=1")
            assert unit.process.child.wait(20) == 0
