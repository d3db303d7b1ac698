import re
import subprocess
import sys
from contextlib import suppress

from podyard.connection import Connection
from podyard.errors import Unreachable
from podyard.sandbox import programs
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.cluster.launcher import clean_environment
from tests.cluster.shipped import ROOT
from tests.cluster.test_sandbox import running_sandbox


def has_a_worker(address):
    with suppress(Unreachable):
        return Connection(address).ask("GET", "/v1/queues")["workers"]


def test_the_readmes_commands_work_on_a_sandbox(tmp_path):
    _, start, use = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    with running_sandbox() as (_, told, _):
        address = f"127.0.0.1:{free_port()}"
        environment = clean_environment() | {
            "HOME": str(tmp_path),
            "KUBECONFIG": told.kubeconfig,
            "PATH": f"{sys.prefix}/bin:{programs.fetch()}",
            "PODYARD_LISTEN": address,
            "PODYARD_SERVER": address,
            "PODYARD_STATE_DIR": str(tmp_path),
        }
        command = ["/bin/sh", "-c", f"exec {start.splitlines()[-1]}"]
        with Process("podyard", command, tmp_path / "log", environment) as daemon:
            daemon.wait_until(lambda: has_a_worker(address))
            script = ["/bin/sh", "-exc", use]
            done = subprocess.run(script, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for told in ("vision/big .* waiting", "job/short submitted", "8 GPUs", "vision/big succeeded"):
        assert re.search(told, done.stdout), done.stdout
