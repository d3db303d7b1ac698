"""Starting, stopping, and the processes in between."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from podyard.sandbox.scratch import free_port
from tests.builders import node_manifest, pod_manifest
from tests.cluster.launcher import clean_environment, command, descendants, is_alive
from tests.cluster.proxy import Fault
from tests.waiting import wait_for


def rq_info(url):
    rq = Path(sys.executable).with_name("rq")
    return subprocess.run(
        [rq, "info", "--raw", "--url", url], capture_output=True, text=True
    ).stdout


def test_children_are_replaced_and_none_outlives_the_supervisor(kube, podyard, proxy, tmp_path):
    kube.create(node_manifest())
    daemon = podyard.run(threadiness=2, log={"format": "json", "dir": tmp_path}).wait_workers(2)
    first_line = daemon.output.splitlines()[0]
    assert '"context"' in first_line
    assert proxy.url in first_line
    assert (tmp_path / "podyard.log").read_text().startswith(first_line)
    assert daemon.request("/readyz") == (200, "ok\n")
    redis_url = f"unix://{daemon.folder}/redis.sock"
    wait_for(lambda: rq_info(redis_url).count("idle podyard.bind") == 2, "rq to list the workers")

    # Both workers are killed, one of them with a bind in hand that will never arrive.
    proxy.choose = lambda call: call.is_bind and Fault(gate=threading.Event())
    kube.create(pod_manifest("in-hand"))
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind")
    proxy.choose = lambda call: None
    for pid in daemon.worker_pids():
        os.kill(pid, signal.SIGKILL)
    kube.wait_bound("in-hand")
    assert daemon.metric("podyard_recoveries_total", kind="stale") == 1
    wait_for(lambda: kube.events("in-hand", reason="BindRecovered"), "the event")
    assert "queue podyard.bind 0, 0 executing" in rq_info(redis_url)

    children = descendants(daemon.process.pid)
    [redis] = [pid for pid in children if "redis" in Path(f"/proc/{pid}/comm").read_text()]
    os.kill(redis, signal.SIGKILL)
    daemon.wait_logged("restarting the private Redis")
    kube.create(pod_manifest("after-redis"))
    kube.wait_bound("after-redis")

    children = descendants(daemon.process.pid)
    daemon.kill()
    wait_for(lambda: not any(map(is_alive, children)), "the children to end")


def test_sigterm_ends_it_even_when_everything_hangs(kube, podyard, proxy, redis_server):
    kube.create(node_manifest())
    daemon = podyard.run(redis=redis_server.url).wait_workers(1)
    proxy.choose = lambda call: Fault(gate=threading.Event())
    kube.create(pod_manifest())
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind")
    redis_server.process.child.send_signal(signal.SIGSTOP)
    assert daemon.stop() == 0
    assert not daemon.worker_pids()


def failure(*arguments, **options):
    """The exit status, and the one line that is not a log record."""
    done = command(*arguments, **options)
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("time=")]
    return done.returncode, line


@pytest.fixture
def run_flags(podyard, tmp_path_factory):
    state = tmp_path_factory.mktemp("s")
    return [
        "run",
        "--kubeconfig",
        podyard.kubeconfig,
        "--listen",
        "127.0.0.1:0",
        "--state-dir",
        state,
    ]


def test_what_cannot_be_reached_is_named_in_one_line(run_flags, podyard, control_plane, tmp_path):
    port = free_port()
    assert failure(*run_flags, "--redis", f"redis://:hunter2@127.0.0.1:{port}") == (
        3,
        f"podyard: cannot use Redis at redis://127.0.0.1:{port}: "
        f"Error 111 connecting to 127.0.0.1:{port}. Connection refused.",
    )

    bare = clean_environment() | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    status, line = failure(*run_flags, env=bare)
    assert status == 3
    assert all(way in line for way in ("--redis", "valkey-server", "podyard sandbox"))

    control_plane.write_kubeconfig(podyard.kubeconfig, token=control_plane.tokens["user-1"])
    status, line = failure(*run_flags)
    assert status == 3
    assert all(
        part in line for part in ("missing permission", "create pods/binding", "watch nodes")
    )


def test_bad_usage_is_named_in_one_line(run_flags, control_plane):
    mistyped = clean_environment() | {"PODYARD_LEASE_NAMESPACE": "nowhere"}
    assert failure(*run_flags, "--kubeconfig", control_plane.kubeconfig, env=mistyped) == (
        2,
        'podyard: lease.namespace: namespaces "nowhere" not found (HTTP 404)',
    )
    assert failure(*run_flags, "--threadiness", "many") == (
        2,
        "podyard: --threadiness: threadiness: 'many' is not a whole number",
    )
