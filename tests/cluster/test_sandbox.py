"""`podyard sandbox` and `podyard demo`, run as a user runs them."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from podyard import children
from podyard.errors import Unreachable
from podyard.sandbox import conda, programs
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.builders import container, pod_manifest
from tests.cluster.kube import NODES, PODS, Kube, pod_path
from tests.waiting import wait_for

PODYARD = [sys.executable, "-m", "podyard"]


@contextmanager
def running_sandbox(*flags):
    with children.start([*PODYARD, "sandbox", "-ojson", *flags], stdout=subprocess.PIPE) as child:
        try:
            told = SimpleNamespace(**json.loads(child.stdout.readline()))
            yield child, told, Path(told.kubeconfig).parent
        finally:
            children.stop(child, 20)


def programs_in(folder):
    """The names of the live processes whose working directory it is."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "cwd").startswith(str(folder)):
                names.append((process / "comm").read_text().strip())
    return sorted(names)


@pytest.fixture(scope="module")
def sandbox():
    with running_sandbox("--nodes=3", "--gpu-nodes=1", "--dra-nodes=0") as (child, told, folder):
        config = yaml.safe_load(Path(told.kubeconfig).read_text())
        plane = SimpleNamespace(
            port=int(told.server.rpartition(":")[2]),
            token=config["users"][0]["user"]["token"],
            ca_file=config["clusters"][0]["cluster"]["certificate-authority"],
        )
        with closing(Kube(plane)) as client:
            yield SimpleNamespace(kube=client, told=told, child=child, folder=folder)


def script(name, text, **fields):
    return container(name, command=["sh", "-c", text], **fields)


def on_node(name, *containers, node="cpu-1", restartPolicy="Never", **spec):
    spec |= {"nodeName": node, "restartPolicy": restartPolicy}
    return pod_manifest(name, containers=list(containers), **spec)


def status_in_phase(kube, name, phase):
    def status():
        found = kube.pod(name)["status"]
        return found["phase"] == phase and found

    return wait_for(status, f"{name} to be {phase}")


def exit_codes(statuses):
    return [status["state"].get("terminated", {}).get("exitCode") for status in statuses]


def test_its_kubectl_sees_nodes_in_zones_and_gpus(sandbox):
    command = [sandbox.told.kubectl, f"--kubeconfig={sandbox.told.kubeconfig}", "get", "nodes"]
    command += ["--no-headers", "-Ltopology.kubernetes.io/zone", f"--cache-dir={sandbox.folder}/k"]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("cpu-1", "Ready", "zone-a"),
        ("cpu-2", "Ready", "zone-b"),
        ("cpu-3", "Ready", "zone-c"),
        ("gpu-1", "Ready", "zone-a"),
    ]
    assert sandbox.kube.get(f"{NODES}/gpu-1")["status"]["allocatable"]["nvidia.com/gpu"] == "4"


def test_pods_end_as_their_commands_say(sandbox):
    kube = sandbox.kube
    sidecar = container("sidecar", restartPolicy="Always")
    kube.create_many(
        [
            on_node("good", script("a", "true"), initContainers=[sidecar, script("i", "true")]),
            on_node("bad", script("a", "sleep 0.1; exit 3"), script("b", "true")),
            on_node("bad-init", script("a", "true"), initContainers=[script("i", "exit 7")]),
            on_node("late", script("a", "sleep 1h"), activeDeadlineSeconds=1),
            on_node("crashing", script("a", "false"), restartPolicy="OnFailure"),
        ]
    )

    good = status_in_phase(kube, "good", "Succeeded")
    assert exit_codes(good["initContainerStatuses"] + good["containerStatuses"]) == [143, 0, 0]
    assert exit_codes(status_in_phase(kube, "bad", "Failed")["containerStatuses"]) == [3, 0]
    early = status_in_phase(kube, "bad-init", "Failed")
    assert exit_codes(early["initContainerStatuses"] + early["containerStatuses"]) == [7, None]
    assert status_in_phase(kube, "late", "Failed")["reason"] == "DeadlineExceeded"
    [crashing] = status_in_phase(kube, "crashing", "Running")["containerStatuses"]
    assert crashing["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert crashing["lastState"]["terminated"]["exitCode"] == 1


def test_a_full_node_refuses_a_pod_until_a_deletion_frees_it(sandbox):
    kube = sandbox.kube
    whole_node = script("a", "sleep 1h", requests={"cpu": "16"})
    kube.create(on_node("first", whole_node, node="cpu-2"))
    kube.create(on_node("second", whole_node, node="cpu-2"))
    assert status_in_phase(kube, "second", "Failed")["reason"] == "OutOfcpu"

    kube.delete(pod_path("first"), grace=3600)
    wait_for(lambda: kube.pod("first") is None, "the deletion to complete")
    kube.create(on_node("third", whole_node, node="cpu-2"))
    assert status_in_phase(kube, "third", "Running")["containerStatuses"][0]["ready"]


def test_jobs_complete_and_deployments_come_and_go(sandbox):
    kube = sandbox.kube
    labels = {"app": "web"}
    task = {"spec": on_node("", script("a", "true"))["spec"]}
    server = on_node("", container(), restartPolicy="Always")["spec"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
    job["spec"] = {"completions": 2, "parallelism": 2, "template": task}
    template = {"metadata": {"labels": labels}, "spec": server}
    web["spec"] = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    kube.create_many([job, web])

    wait_for(lambda: kube.get(job)["status"].get("completionTime"), "the Job to complete")
    wait_for(lambda: kube.get(web)["status"].get("availableReplicas") == 2, "two replicas")
    kube.delete(web)
    wait_for(lambda: not kube.list(PODS, labelSelector="app=web"), "the replicas to go")


def test_sigterm_leaves_nothing(sandbox):
    """The last to use the module's sandbox."""
    assert programs_in(sandbox.folder) == ["etcd", "kube-apiserver", "kube-controller"]
    sandbox.child.terminate()
    assert sandbox.child.wait(20) == 0
    assert programs_in(sandbox.folder) == []
    assert not sandbox.folder.exists()


def test_sigkill_leaves_no_process_and_the_next_start_removes_the_files():
    with running_sandbox() as (child, _, folder), scratch_folder() as in_use:
        assert len(programs_in(folder)) == 3
        child.send_signal(signal.SIGKILL)
        child.wait()
        wait_for(lambda: not programs_in(folder), "its programs to end")
        with scratch_folder():
            assert not folder.exists()
            assert in_use.exists()


def test_a_program_that_will_not_start_is_quoted():
    plane = ControlPlane(api_flags=["--no-such-flag"])
    with pytest.raises(Unreachable, match=r"kube-apiserver ended .*unknown flag: --no-such-flag"):
        plane.__enter__()
    assert programs_in(plane.folder) == []
    assert not plane.folder.exists()


def test_a_failed_fetch_is_one_line_and_leaves_nothing_that_looks_usable(tmp_path, monkeypatch):
    async def cut_short(_channel, _specs, staging, _prefix):
        (staging / "prefix/bin").mkdir(parents=True)
        raise RuntimeError("connection\nreset")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(conda, "install", cut_short)
    with pytest.raises(Unreachable, match="from conda-forge: connection reset"):
        programs.fetch()
    assert programs.cached("etcd") is None
    assert os.listdir(tmp_path / "podyard") == ["lock"]


def test_without_the_extra_it_says_what_to_install(tmp_path):
    hide = "import sys; sys.modules['rattler'] = None; from podyard.cli.main import main; main()"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", hide, "sandbox"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].endswith("pip install '.[sandbox]'")


def test_the_demo_shows_a_gang_shares_and_backfill(tmp_path):
    environment = os.environ | {"PODYARD_SCHEDULER_NAME": "of-the-user", "KUBECONFIG": "/missing"}
    command = [*PODYARD, "demo", "-o", "json"]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stderr
    for row in (
        r"nlp/short .* running",
        r"vision/big .* waiting .* reserved",
        r"students/class .* 4/6 .* cap: 4 GPUs",
        r"vision/big .* running +8/8",
    ):
        assert re.search(row, done.stderr), done.stderr
    pods = json.loads(done.stdout)["pods"]
    gang = {pod["node"] for pod in pods if pod["namespace"] == "vision"}
    assert gang == {f"gpu-{number}" for number in range(1, 9)}
    [waiting] = [pod for pod in pods if pod["namespace"] == "genomics"]
    assert waiting["node"] is None
    assert waiting["reason"]
