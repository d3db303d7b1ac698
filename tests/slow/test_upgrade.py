"""An upgrade from the first release, under load: `make test-upgrade`. It needs the git history."""

import subprocess
import sys

import pytest

from tests.cluster import gang_churn
from tests.cluster.rig import rig
from tests.cluster.shipped import ROOT
from tests.slow.load import under_load
from tests.waiting import wait_for

RELEASE = "3568d0c"
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The variables with which `python -m podyard` is that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    environment = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-c", "import podyard.workers as it; print(it.__file__)"]
    assert str(folder) in subprocess.check_output(where, env=environment, cwd="/", text=True)
    return environment


@pytest.fixture(autouse=True)
def _only_gangs_that_the_release_reads(monkeypatch):
    monkeypatch.setattr(gang_churn, "_KINDS", ("own",))


def wait_ready(daemon):
    wait_for(lambda: daemon.request("/readyz")[0] == 200, "/readyz to say yes", 60)
    return daemon


def test_two_supervisors_and_a_remote_worker_are_replaced_one_by_one(old):
    with rig(through_proxy=False, **gang_churn.SETTINGS) as site:

        def supervisor(port, environment=None):
            options = {"environment": environment, "listen": f"127.0.0.1:{port}"}
            return wait_ready(site.launcher.run(**options, **site.settings))

        leader, standby = (supervisor(port, old) for port in site.ports)
        worker = site.launcher.worker(environment=old, **site.settings)
        with under_load(site, [leader.url, standby.url]) as load:
            load.goes_on()
            before = load.answers()
            assert standby.stop() == 0
            supervisor(site.ports[1])  # ready under the old leader, or a Deployment would not roll
            load.goes_on()
            assert leader.stop() == 0
            supervisor(site.ports[0])
            load.goes_on()
            assert worker.stop() == 0
            site.launcher.worker(**site.settings)
            load.goes_on()
            assert load.asked_again(before) == before
        assert "EndNotSeen" not in {answer.reason for answer in load.answers()}


def test_a_lone_daemon_is_replaced_on_its_private_redis(old, tmp_path):
    with rig(through_proxy=False) as site:
        settings = gang_churn.SETTINGS | {
            "stateDir": tmp_path,
            "listen": f"127.0.0.1:{site.ports[0]}",
        }
        daemon = wait_ready(site.launcher.run(environment=old, **settings))
        with under_load(site, [daemon.url]) as load:
            load.goes_on()
            before = load.answers()
            assert daemon.stop() == 0
            wait_ready(site.launcher.run(**settings))
            load.goes_on()
            assert load.asked_again(before) == before
