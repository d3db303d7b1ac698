"""The fixtures of tests/cluster under the same names, in virtual time. See `harness`."""

import functools
import os
from contextlib import closing

import pytest

from tests.cluster.auditor import Auditor
from tests.cluster.launcher import clean_environment
from tests.virtual.harness.api_server import Administrator, ApiServer
from tests.virtual.harness.launcher import Launcher, RedisServers, isolate_tasks, run_command
from tests.virtual.harness.objects import Objects
from tests.virtual.harness.patches import virtual_machine


@pytest.fixture(autouse=True)
def kernel(monkeypatch):
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)  # reading the system's authorities is slow
    with virtual_machine() as running:
        isolate_tasks(running, monkeypatch)
        yield running
    assert "Traceback" not in running.test.stderr.getvalue()


@pytest.fixture
def objects():
    """What the API server stores, with its whole history."""
    return Objects()


@pytest.fixture
def kube(objects):
    return Administrator(objects)


@pytest.fixture
def new_api_server(kernel, objects, kube, tmp_path):
    """Starts a server for the same cluster. A daemon uses it if it is given its `kubeconfig`."""
    servers = []
    yield lambda: servers.append(ApiServer(kernel, objects, tmp_path)) or servers[-1]
    for server in servers:
        assert "Traceback" not in server.process.stderr.getvalue()


@pytest.fixture
def proxy(new_api_server):
    """The API server that daemons call by default, which can inject faults."""
    return new_api_server()


@pytest.fixture
def redis_servers(monkeypatch):
    return RedisServers(monkeypatch)


@pytest.fixture
def redis_server(redis_servers):
    return redis_servers.new()


@pytest.fixture
def auditor(kube):
    """It fails the test if any node was over-committed at any moment."""
    with Auditor(kube) as watching:
        yield watching
    assert not watching.violations


@pytest.fixture
def podyard(kernel, redis_servers, proxy, auditor, tmp_path):
    """Starts daemons and workers, under the auditor's eye."""
    with closing(Launcher(kernel, redis_servers, tmp_path, proxy.kubeconfig)) as launcher:
        yield launcher
        launcher.print_logs()  # pytest shows them if the test has failed


@pytest.fixture
def command(kernel):
    """Runs a `podyard` command that ends by itself."""
    return functools.partial(run_command, kernel)
