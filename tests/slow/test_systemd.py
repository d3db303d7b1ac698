"""Both units under a real systemd, installed by the manual's own commands: `make test-systemd`."""

import json
import os
import re
from contextlib import closing
from pathlib import Path

import pytest

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.process import Process
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import Kube
from tests.cluster.launcher import descendants
from tests.cluster.shipped import ROOT
from tests.slow.debian import disposable_copy, run
from tests.waiting import wait_for

UNITS = ("podyard", "podyard-worker")
SETTINGS = "/etc/podyard/podyard.yaml"
pytestmark = pytest.mark.timeout(900)


def commands_under(heading):
    """The blocks of shell commands in a section of the manual."""
    section = (ROOT / "docs/deploying.md").read_text().split(f"\n## {heading}\n")[1]
    return re.findall(r"```sh\n(.*?)```", section.split("\n## ")[0], re.DOTALL)


class Machine:
    """A booted Debian."""

    def __init__(self, init):
        self._enter = ["nsenter", "--all", f"--target={init}", "--root", "--wdns=/src"]
        self._environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}

    def sh(self, script):
        return run(*self._enter, "sh", "-ec", script, env=self._environment)

    def show(self, unit, name):
        return self.sh(f"systemctl show --value --property={name} {unit}")

    def journal(self, unit):
        return self.sh(f"journalctl --output=cat --unit={unit}")

    def wait_said(self, unit, text):
        wait_for(lambda: text in self.journal(unit), f"{unit} to say {text}", 60)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as running:
        yield running


@pytest.fixture(scope="module")
def kube(plane):
    with closing(Kube(plane)) as client:
        client.create(node_manifest(cpu="100"))
        yield client


@pytest.fixture(scope="module")
def installed(plane):
    root = disposable_copy("systemd")
    administrator = {"KUBECONFIG": str(plane.kubeconfig), "PATH": f"{plane.bin}:{os.defpath}"}
    script = commands_under("Credentials")[0]
    run("sh", "-ec", script, cwd=root / "src", env=administrator | {"HOME": "/run"})

    [libraries] = root.glob("usr/lib/*-linux-gnu")
    nspawn = [root / "usr/bin/systemd-nspawn", f"--directory={root}", "--boot", "--register=no"]
    nspawn += ["--keep-unit", "--console=read-only", "--link-journal=no", "--resolv-conf=off"]
    environment = {"LD_LIBRARY_PATH": f"{libraries}/systemd:{libraries}"}
    with Process("systemd-nspawn", nspawn, Path("/run/boot.log"), environment, 30) as boot:
        boot.wait_until(lambda: "Multi-User System" in boot.log.read_text())
        machine = Machine(descendants(boot.child.pid)[0])
        try:
            machine.sh(commands_under("systemd")[0])
            # As on a further machine, but with the supervisor's own Redis.
            machine.sh(
                "mkdir /etc/systemd/system/podyard-worker.service.d\n"
                "printf '[Service]\\nEnvironment=PODYARD_REDIS=unix:///var/lib/podyard/redis.sock' "
                "> /etc/systemd/system/podyard-worker.service.d/redis.conf; systemctl daemon-reload"
            )
            yield machine
        finally:
            print(machine.sh("journalctl --lines=100 --unit='podyard*'"))


@pytest.fixture
def machine(installed):
    """Both units run, with the shipped settings and an empty journal."""
    installed.sh(
        f"cp config/podyard.yaml {SETTINGS}; systemctl reset-failed\n"
        "journalctl --quiet --rotate --vacuum-time=1us\n"
        "systemctl start podyard; systemctl start podyard-worker"
    )
    return installed


def assert_binds(kube, name):
    kube.create(pod_manifest(name))
    assert kube.wait_bound(name, timeout=60) == "node"


def test_they_start_confined_and_bind(machine, kube):
    assert_binds(kube, "first")
    wait_for(lambda: machine.show("podyard", "StatusText").endswith("4 workers"), "the status")
    for unit in UNITS:
        pid = machine.show(unit, "MainPID")
        assert machine.sh(f"stat -c %U /proc/{pid}") == "podyard"
        status = machine.sh(f"cat /proc/{pid}/status")
        assert re.search(r"CapBnd:\s0+\n.*NoNewPrivs:\s1\nSeccomp:\s2\n", status, re.DOTALL)
        assert machine.sh(f"findmnt --task {pid} --noheadings --output VFS-OPTIONS /")[:3] == "ro,"
    assert json.loads(machine.sh("/opt/podyard/bin/podyard queues -o json"))


def test_they_reload_and_keep_running_on_a_bad_file(machine, kube):
    pids = [machine.show(unit, "MainPID") for unit in UNITS]
    machine.sh(f"echo 'threadiness: 1' > {SETTINGS}; systemctl reload {' '.join(UNITS)}")
    wait_for(lambda: machine.show("podyard", "StatusText").endswith("2 workers"), "the status")
    machine.sh(f"echo 'threadyness: 1' > {SETTINGS}; systemctl reload {' '.join(UNITS)}")
    for unit in UNITS:
        machine.wait_said(unit, "did you mean threadiness")
    assert_binds(kube, "reloaded")
    assert [machine.show(unit, "MainPID") for unit in UNITS] == pids


def test_they_stop_cleanly_and_a_bad_setting_does_not_loop(machine):
    machine.sh("systemctl stop podyard-worker; systemctl stop podyard")
    for unit in UNITS:
        assert (machine.show(unit, "Result"), machine.show(unit, "MainPID")) == ("success", "0")
    assert "podyard" not in machine.sh("stat -c %U /proc/[0-9]* || true")

    machine.sh(f"echo 'threadyness: 1' > {SETTINGS}")
    for unit in UNITS:
        machine.sh(f"! systemctl start {unit}")
        machine.wait_said(unit, "did you mean threadiness")
        # A unit that is to be restarted is in the state auto-restart.
        state = [machine.show(unit, name) for name in ("SubState", "ExecMainStatus", "NRestarts")]
        assert state == ["failed", "2", "0"]


def test_the_watchdog_restarts_them_when_they_hang(machine, kube):
    hung = [machine.show(unit, "MainPID") for unit in UNITS]
    machine.sh(f"kill -STOP {' '.join(hung)}")

    def restarted():
        pids = {machine.show(unit, "MainPID") for unit in UNITS}
        return pids.isdisjoint(hung) and all(
            machine.show(u, "SubState") == "running" for u in UNITS
        )

    wait_for(restarted, "both units to run again", 240)
    for unit in UNITS:
        assert "Watchdog timeout" in machine.journal(unit)
    assert_binds(kube, "revived")
