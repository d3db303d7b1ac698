"""Shares in a running daemon: seeing them, changing them, and keeping their past use."""

import json
import re
import signal
import time

import pytest

from tests.builders import node_manifest
from tests.cluster.kube import pod_path
from tests.groups import pod_of
from tests.job_steps import GPU, end_pod, gpu_nodes, submit
from tests.job_steps import pod_of as job_pod
from tests.waiting import wait_for

SHARES = {
    "science": {"guarantee": {"cpu": 12}},
    "vision": {"parent": "science", "guarantee": {"cpu": 2}, "caps": {"cpu": 3}},
}


@pytest.fixture
def cluster(kube):
    kube.create(node_manifest(cpu="8"))
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vision"}})
    kube.create_many([pod_of("vision", f"train-{i}") for i in range(5)])


def share(daemon, name="vision"):
    status, reply = daemon.request("/v1/shares")
    rows = reply["shares"] if status == 200 else ()
    return next((row for row in rows if row["name"] == name), {"used": {}})


def wait_used(daemon, cpus):
    wait_for(lambda: share(daemon)["used"].get("cpu") == cpus, f"{cpus} CPUs in use")


def test_the_command_prints_the_tree_and_says_what_is_scaled_down(cluster, podyard, command):
    daemon = podyard.run(shares=SHARES).wait_scheduling()
    wait_used(daemon, "3")

    def shares(*arguments):
        return command("shares", "--server", daemon.url, *arguments)

    assert shares("--users").stdout.splitlines() == [
        "SHARE      WEIGHT  RESOURCE  GUARANTEE  CAP  USED  BORROWED  WAITING  PAST USE",
        "science    1       cpu       8          -    3     -         2        0.0%",
        "  vision   1       cpu       2          3    3     1         2        0.0%",
        "    (ada)          cpu       -          -    3     -         2        0.0%",
        "Guarantees are scaled down to fit the parent or the cluster: science from 12 cpu.",
    ]
    assert "vision,science,,1,cpu,2.0,3.0,3.0,1.0,2.0,0\n" in shares("-o", "csv").stdout
    assert json.loads(shares("-o", "json").stdout)["capacity"]["cpu"] == "8"
    assert "did you mean cpu" in shares("--resource", "cpus").stderr
    assert daemon.metric("podyard_share_waiting", share="science", resource="cpu") == 2


def set_shares(daemon, shares):
    settings = json.loads(daemon.config.read_text()) | {"shares": shares}
    daemon.config.write_text(json.dumps(settings, indent=1))


def test_a_changed_file_reaches_the_leader_and_its_workers_and_a_bad_one_does_not(cluster, podyard):
    daemon = podyard.run(shares=SHARES).wait_scheduling()
    wait_used(daemon, "3")

    def verdict():
        question = {"cores": 4, "namespace": "vision"}
        return daemon.request("/v1/check", method="POST", body=question)[1]["verdict"]

    assert verdict() == "never"
    set_shares(daemon, {"vision": {"caps": {"cpu": 4}}})
    wait_used(daemon, "4")
    assert verdict() == "later"

    set_shares(daemon, {"vision": {"parent": "nobody"}})
    (refusal,) = daemon.wait_logged("keeping the old settings")
    lines = daemon.config.read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "nobody" in text)
    assert re.search(rf"\b{line}\b.*its parent 'nobody' is no share", refusal["error"])
    assert share(daemon)["caps"] == {"cpu": "4"}
    assert daemon.metric("podyard_settings_refused") == 1

    set_shares(daemon, {})
    daemon.send(signal.SIGHUP)
    wait_used(daemon, "5")
    assert daemon.metric("podyard_settings_refused") == 0
    assert len(daemon.wait_logged("worker started")) == 1


def test_a_file_that_is_half_written_or_gone_lifts_no_cap(cluster, podyard):
    daemon = podyard.run(shares=SHARES).wait_scheduling()
    text = daemon.config.read_text()
    for _ in range(4):
        daemon.config.write_text("shares: {}")
        time.sleep(1.5)
        daemon.config.write_text(text)
        time.sleep(3)
    daemon.config.write_text("")
    time.sleep(5)
    daemon.config.unlink()
    time.sleep(5)
    empty, gone = daemon.wait_logged("keeping the old settings")
    assert "is empty" in empty["error"]
    assert "cannot read" in gone["error"]
    assert share(daemon)["used"]["cpu"] == "3"


def test_past_use_outlives_the_leader_that_saw_it(cluster, kube, podyard, redis_server):
    settings = {"shares": SHARES, "fairness": {"halfLife": "10m"}, "redis": redis_server.url}
    first = podyard.run(**settings).wait_scheduling()
    time.sleep(60)
    for number in range(5):
        kube.delete(pod_path(f"train-{number}", "vision"))
    wait_used(first, None)
    time.sleep(11)
    before = share(first)["pastUse"]
    assert before == pytest.approx(3 / 8 * (1 - 0.5**0.1), rel=0.1)
    first.send(signal.SIGKILL)
    second = podyard.run(**settings).wait_scheduling()
    after = wait_for(lambda: share(second).get("pastUse"), "the stored past use")
    assert 0.9 * before < after < before


def test_doctor_names_shares_with_no_namespace_and_guarantees_too_large(cluster, podyard, command):
    daemon = podyard.run(shares=SHARES | {"visoin": {}})
    report = command("doctor", "--config", str(daemon.config)).stdout
    assert "no existing namespace is covered by visoin;" in report
    assert "scaled down: science from 12 to 8 cpu;" in report


def test_relabelling_a_running_job_frees_no_room_under_a_cap(kube, podyard):
    gpu_nodes(kube, 1)
    main = {"namespaces": ["default"], "default": True, "caps": {GPU: 2}}
    daemon = podyard.run(shares={"main": main, "side": {"namespaces": ["default"]}})
    job = submit(kube, "first", 1, gpus=2)
    kube.wait_bound("first-0")
    kube.patch(job, {"metadata": {"labels": {"podyard/share": "side"}}})
    submit(kube, "second", 1, gpus=2)
    time.sleep(20)
    assert (kube.node_of("second-0"), share(daemon, "main")["used"][GPU]) == (None, "2")


def test_a_gang_that_only_asks_for_more_does_not_pass_the_line(kube, podyard):
    gpu_nodes(kube, 1)
    job = submit(kube, "gang", 2, gpus=2, gang="true")
    submit(kube, "other", 1, gpus=4)
    podyard.run()
    kube.wait_all_bound()
    submit(kube, "earlier", 1, gpus=4, nice="-1")
    kube.patch(job, {"spec": {"parallelism": 3, "completions": 3}})
    kube.create(job_pod(job, 2))
    time.sleep(10)
    end_pod(kube, "other-0")
    time.sleep(10)
    assert (bool(kube.node_of("earlier-0")), kube.node_of("gang-2")) == (True, None)
