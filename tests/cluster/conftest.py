"""Real servers for the tests. One control plane serves them all, and is wiped for each."""

from contextlib import closing
from unittest import mock

import pytest

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import scratch_folder
from tests.cluster.auditor import Auditor
from tests.cluster.kube import QUICK_DELETES, Kube
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.cluster.proxy import Proxy
from tests.cluster.redis_server import RedisServer


@pytest.fixture(scope="session", autouse=True)
def _less_garbage_collection():
    """Save a fifth of a control plane's processor time, for about 100 MB."""

    def start(name, command, log, environment=None):
        return Process(name, command, log, {**(environment or {}), "GOGC": "400"})

    with mock.patch("podyard.sandbox.control_plane.Process", start):
        yield


@pytest.fixture(scope="session")
def control_plane():
    """etcd and the API server, with no controllers."""
    with ControlPlane(api_flags=[QUICK_DELETES]) as plane:
        yield plane


@pytest.fixture(scope="session")
def _administrator(control_plane):
    with closing(Kube(control_plane)) as client:
        yield client


@pytest.fixture
def kube(control_plane, _administrator):
    """A client of the control plane, which is running and empty whatever the last test did."""
    control_plane.start_api()
    _administrator.wipe()
    return _administrator


@pytest.fixture
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def podyard_token(control_plane):
    control_plane.start_api()
    return grant_shipped_roles(control_plane)


@pytest.fixture
def auditor(kube):
    """It fails the test if any node was over-committed at any moment."""
    with Auditor(kube) as watching:
        yield watching
    assert not watching.violations


@pytest.fixture
def podyard(control_plane, podyard_token, auditor):
    """Starts daemons and workers, under the auditor's eye."""
    with scratch_folder() as folder:
        kubeconfig = folder / "kubeconfig"
        control_plane.write_kubeconfig(kubeconfig, token=podyard_token)
        with closing(Launcher(folder, kubeconfig)) as launcher:
            yield launcher
            launcher.print_logs()  # pytest shows them if the test has failed


@pytest.fixture
def proxy(control_plane, podyard_token, podyard):
    """Daemons and workers started from now on call the API server through it."""
    with Proxy(control_plane) as running:
        control_plane.write_kubeconfig(podyard.kubeconfig, token=podyard_token, server=running.url)
        yield running
