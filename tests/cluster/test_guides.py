"""The `sh` blocks of the README and the guides, run by a shell on one sandbox."""

import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import yaml

from podyard.connection import Connection
from podyard.errors import Unreachable
from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.cluster import helm
from tests.cluster.launcher import clean_environment
from tests.cluster.shipped import ROOT
from tests.cluster.test_sandbox import running_sandbox


@pytest.fixture(scope="module")
def kubeconfig():
    with running_sandbox() as (_, told, _):
        yield told.kubeconfig


@pytest.fixture
def environment(kubeconfig, tmp_path):
    """A reader's variables, in a folder that has what the commands need of a checkout."""
    for name in ("chart", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    address = f"127.0.0.1:{free_port()}"
    return clean_environment() | {
        "HOME": str(tmp_path),
        "KUBECONFIG": kubeconfig,
        "PATH": f"{sys.prefix}/bin:{programs.fetch()}:{helm.program('4').parent}:/usr/bin:/bin",
        "PODYARD_LISTEN": address,
        "PODYARD_SERVER": address,
        "PODYARD_STATE_DIR": str(tmp_path),
    }


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)


def has_a_worker(address):
    with suppress(Unreachable):
        return Connection(address).ask("GET", "/v1/queues")["workers"]


@contextmanager
def daemon(command, environment, folder):
    shell = ["/bin/sh", "-c", f"exec {command}"]
    with Process("podyard", shell, folder / "log", environment, grace=10) as process:
        process.wait_until(lambda: has_a_worker(environment["PODYARD_SERVER"]))
        yield


def run(script, environment, folder, *expected):
    shell = ["/bin/sh", "-exc", script]
    done = subprocess.run(shell, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for pattern in expected:
        assert re.search(pattern, done.stdout), done.stdout + done.stderr


def test_the_readmes_commands_work(environment, tmp_path):
    _, start, use = blocks("README.md")
    expected = ("vision/big .* waiting", "job/short submitted", "8 GPUs", "vision/big succeeded")
    with daemon(start.splitlines()[-1], environment, tmp_path):
        run(use, environment, tmp_path, *expected)


@pytest.mark.timeout(400)  # it starts some forty commands, one after another
def test_jobs_run_on_a_cluster_that_is_set_up_as_the_guides_say(environment, tmp_path):
    # The sandbox runs no containers, so this daemon stands in for the pods that Helm makes.
    settings = yaml.safe_load((ROOT / "examples/site.yaml").read_text())["settings"]
    (tmp_path / "podyard.yaml").write_text(yaml.safe_dump(settings | {"threadiness": 1}))
    with daemon("podyard run --config podyard.yaml", environment, tmp_path):
        set_up = "".join(blocks("docs/run-a-cluster.md"))
        run(set_up, environment, tmp_path, "students .* 4", "4h .* gpu-1", "Europe/Berlin")
        assert (tmp_path / "report.csv").read_text().startswith("share,user")

        log_in = "kubectl config set-context --current --namespace genomics\n"
        use = log_in + "".join(blocks("docs/run-jobs.md"))
        expected = ("hello succeeded", "train .* running", "big waits", "exit code 3")
        run(use, environment, tmp_path, *expected)
