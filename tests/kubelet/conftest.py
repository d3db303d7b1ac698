"""Tests with real containers. They need root, and are skipped without it.

The chosen tests of this folder run together in a second pytest inside confine.sh, and their reports
are passed back. Set REQUIRE_KUBELET=1 to have them fail where they would be skipped.
"""

import fcntl
import functools
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.cluster.kube import LEASES, NODES, PODS, Kube
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.kubelet import runtime
from tests.kubelet.node import NODE, real_node

_HERE = Path(__file__).parent
_REPORTS = "CONFINED_TEST_REPORTS"  # set only inside: the file to write them to
# For pods that do not use the host's network. It lies within the confinement's own.
_NETWORK = {"type": "bridge", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane(controllers=["job"]) as plane:
        yield plane


@pytest.fixture(scope="session")
def _with_node(control_plane):
    with closing(Kube(control_plane)) as client, real_node(control_plane, _NETWORK) as kubelet:

        def ready():
            conditions = (
                (client.get(f"{NODES}/{NODE}") or {}).get("status", {}).get("conditions", ())
            )
            return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)

        kubelet.wait_until(ready)
        yield client


@pytest.fixture
def kube(_with_node):
    """The administrator of a cluster of one real node. Each test's pods are deleted after it."""
    yield _with_node
    leases = _with_node.list(LEASES, fieldSelector="metadata.name=podyard")
    for left in (*_with_node.list(PODS), *leases):
        _with_node.delete(left)


@pytest.fixture(scope="session")
def podyard_token(control_plane):
    return grant_shipped_roles(control_plane)


@pytest.fixture
def podyard(control_plane, podyard_token, kube):
    with scratch_folder() as folder:
        kubeconfig = control_plane.write_kubeconfig(folder / "kubeconfig", token=podyard_token)
        with closing(Launcher(folder, kubeconfig)) as launcher:
            yield launcher


def pytest_runtest_logreport(report):
    if file := os.environ.get(_REPORTS):
        with open(file, "a") as reports:
            print(json.dumps(report._to_json()), file=reports)


def pytest_itemcollected(item):
    if _REPORTS not in os.environ:  # out here one test waits for them all, which time themselves
        item.add_marker(pytest.mark.timeout(1200), append=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if _HERE not in item.path.parents or _REPORTS in os.environ:
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports, outcome, why = _run_confined(item.session)
    own = [report for report in reports if report.nodeid == item.nodeid]
    if not any(report.when == "teardown" for report in own):
        why = (str(item.path), item.location[1] + 1, why) if outcome == "skipped" else why
        own = [pytest.TestReport(item.nodeid, item.location, {}, outcome, why, "call")]
    for report in own:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@functools.cache
def _run_confined(session):
    """The reports, and what to say of a test that has none.

    Under pytest-xdist the first process to get here runs them all, and the others read its reports.
    """
    parallel = hasattr(session.config, "workerinput")
    with tempfile.TemporaryDirectory() as own:
        folder = Path(session.config.option.basetemp).parent if parallel else Path(own)
        with (folder / "kubelet-reports").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            try:
                output = "" if file.read(1) else _run_pytest(session, file.name)
            except runtime.Unavailable as error:
                return [], "failed" if os.environ.get("REQUIRE_KUBELET") else "skipped", str(error)
            file.seek(0)
            reports = [pytest.TestReport._from_json(json.loads(line)) for line in file]
    for report in reports:
        if isinstance(report.longrepr, list):  # of a skip, which must be a tuple
            report.longrepr = tuple(report.longrepr)
    return reports, "failed", f"the confined run ended early:\n{output}"


def _run_pytest(session, reports):
    runtime.prepare()
    chosen = [item.nodeid for item in session.items if _HERE in item.path.parents]
    options = ["-p", "no:cacheprovider", "-o", "addopts="]
    done = subprocess.run(
        [*runtime.CONFINE, sys.executable, "-m", "pytest", *options, *chosen],
        cwd=session.config.rootpath,
        env=os.environ | {_REPORTS: reports, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr
