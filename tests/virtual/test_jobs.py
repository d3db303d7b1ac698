"""What users see of jobs: the line, nodes, one job, and the history."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from podyard.cli import jobs
from podyard.client import Client, NoSuchJob
from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.outcomes import gist, main_container
from tests.cluster.steps import gang
from tests.device_builders import claim, device_class, pod_with, resource_slice
from tests.job_steps import GPU, end_job, end_pod, gpu_nodes, job_manifest, pod_of, submit, wait_job
from tests.pure.yard import member_of
from tests.waiting import wait_for


@pytest.fixture
def ask(command, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")

    def run(daemon, *arguments):
        result = command(*arguments, "--server", daemon.url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def start(podyard, redis_server):
    return lambda **settings: podyard.run(redis=redis_server.url, **settings).wait_scheduling()


def as_in_the_manual(page, command):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.search(rf"\$ podyard {command}\n(.*?)```", manual, re.S)[1]


def listed(daemon, query=""):
    return [job["name"] for job in daemon.request(f"/v1/jobs?{query}")[1]["jobs"]]


def test_the_line_the_nodes_and_a_gang_are_shown_as_the_manual_has_them(kube, podyard, ask):
    gpu_nodes(kube, 8)
    for name in ("nlp", "vision", "students"):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    daemon = podyard.run(shares={"students": {"caps": {GPU: "4"}}}).wait_scheduling()
    submit(kube, "sweep", 20, namespace="nlp", limit=3600)
    kube.wait_all_bound()
    time.sleep(60)
    submit(kube, "big", 64, namespace="vision", limit=7200, gang="true")
    time.sleep(240)
    submit(kube, "over", 6, namespace="students", limit=3600, gang="true")
    time.sleep(240)
    assert ask(daemon, "jobs", "-A") == as_in_the_manual("jobs.md", "jobs -A")
    assert ask(daemon, "nodes") == as_in_the_manual("jobs.md", "nodes")
    assert "It needs 64 GPUs, and 44 are free." in ask(daemon, "explain", "job/big", "-n", "vision")


def test_a_jobs_end_and_past_outlast_its_objects_and_a_failover(kube, start, ask):
    gpu_nodes(kube, 1)
    leader = start()
    job = submit(kube, "train", 2, user="ann")
    kube.wait_all_bound()
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    kube.patch(pod_path("train-0"), {"status": {"conditions": [evicted]}}, "status")
    kube.delete(pod_path("train-0"))
    kube.create(pod_of(job, 0, "train-0b"))
    kube.wait_all_bound()
    time.sleep(2)
    leader.kill()

    daemon = start()
    end_pod(kube, "train-1", 3)
    time.sleep(2)
    end_pod(kube, "train-0b", 1)
    time.sleep(7)
    assert wait_job(daemon, "train")["ended"] is None  # its Job may try again
    end_job(kube, job, "Failed", "BackoffLimitExceeded")
    wait_job(daemon, "train", state="failed")
    for each in (job, pod_path("train-1"), pod_path("train-0b")):
        kube.delete(each)
    time.sleep(2)
    daemon.kill()

    daemon = start()
    found = wait_job(daemon, "train", state="failed", reason="BackoffLimitExceeded", user="ann")
    assert [(event["type"], event["pods"]) for event in found["events"]] == [
        *(("started", 2), ("evicted", 1), ("started", 1), ("failed", 2))
    ]
    assert found["requests"] == {"cpu": "2", GPU: "2"}
    assert [(m["name"], m["rank"], m["state"]) for m in found["members"]] == [
        *(("train-0", 0, "evicted"), ("train-0b", 0, "failed"), ("train-1", 1, "failed"))
    ]
    assert "First to fail: train-1 (rank 1) on gpu-1" in ask(daemon, "explain", "job/train")
    assert ask(daemon, "history").splitlines()[1].split()[:5] == [
        *("default/train", "ann", "failed", "2", "failed")
    ]
    assert listed(daemon) == []


@pytest.mark.parametrize(
    ("code", "retries", "state"), [(0, 0, "succeeded"), (3, 0, "failed"), (3, 1, "cancelled")]
)
def test_a_job_that_is_deleted_as_its_container_exits_keeps_its_result(
    kube, start, code, retries, state
):
    gpu_nodes(kube, 1)
    daemon = start()
    manifest = job_manifest("step", 1)
    manifest["spec"]["backoffLimit"] = retries
    job = kube.create(manifest)
    kube.create(pod_of(job, 0))
    kube.wait_all_bound()
    exited = {"terminated": {"exitCode": code, "finishedAt": timestamp()}}
    kube.set_phase("step-0", "Running", containerStatuses=main_container(exited))
    time.sleep(1)
    kube.delete(job)
    kube.delete(pod_path("step-0"), grace=30)
    wait_job(daemon, "step", state=state)
    assert gist(daemon, "step-0")[::2] == ("failed" if code else "succeeded", code)


def test_a_hold_keeps_a_jobs_place_and_a_waiting_gang_gives_one_notice(kube, start, ask):
    gpu_nodes(kube, 1)
    daemon = start(monitor={"stuckAfter": "10s"})
    client = Client(daemon.url)
    kube.create(pod_manifest("first", requests={GPU: 8}, restartPolicy="Never"))
    kube.wait_bound("first")
    held = submit(kube, "held", 2, gpus=4, gang="true", hold="")
    submit(kube, "never", 3, gpus=4, gang="true")
    time.sleep(2)
    submit(kube, "later", 1, gpus=8)
    wait_job(daemon, "later", position=2)
    assert [(job.name, job.state, job.position) for job in client.jobs()] == [
        *(("first", "running", None), ("never", "waiting", 1)),
        *(("later", "waiting", 2), ("held", "held", None)),
    ]
    assert client.job("held").message.endswith("on the pod or on its Job.")
    assert client.explain("held-0").reason == "Held"
    assert [node.used[GPU] for node in client.nodes()] == ["8"]

    time.sleep(15)
    notices = [(n.name[:-2], n.reason) for n in client.notices(namespace="default")]
    assert sorted(notices) == [
        *(("later", "Unschedulable"), ("never", "NeverFits"), ("never", "Unschedulable"))
    ]
    assert ask(daemon, "notices", "-n", "other") == ""

    kube.patch(held, {"metadata": {"annotations": {"podyard/hold": None}}})
    assert wait_job(daemon, "later", position=3)["ahead"] == ["default/held", "default/never"]
    end_pod(kube, "first")
    wait_job(daemon, "held", state="running")
    assert [event.type for event in client.job("held").events] == ["held", "released", "started"]
    assert [(job.name, job.kind, job.state) for job in client.history()] == [
        ("first", "Pod", "succeeded")
    ]
    with pytest.raises(NoSuchJob):
        client.job("first", kind="job")


def test_pages_have_each_job_once_and_bad_parameters_are_named(kube, start):
    daemon = start()
    kube.create_many([pod_manifest(f"p{n}") for n in range(5)])
    wait_job(daemon, "p4")
    first = daemon.request("/v1/jobs?limit=2")[1]
    kube.create(pod_manifest("urgent", priority=5))
    wait_job(daemon, "urgent", position=1)
    rest = listed(daemon, f"after={first['next']}")
    names = sorted([job["name"] for job in first["jobs"]] + rest)
    assert names == ["p0", "p1", "p2", "p3", "p4", "urgent"]
    assert listed(daemon, "search=urg&state=waiting&share=default") == ["urgent"]
    by_name = daemon.request("/v1/jobs?sort=-name&limit=2")[1]
    assert [job["name"] for job in by_name["jobs"]] == ["urgent", "p4"]
    assert listed(daemon, f"sort=-name&after={by_name['next']}") == ["p3", "p2", "p1", "p0"]
    for query in (
        "sort=size",
        "state=ended&sort=name",
        "state=done",
        "limit=0",
        "after=x",
        "state=ended&after=1.1",
        "namespace=*",
        "x=1",
    ):
        status, reply = daemon.request(f"/v1/jobs?{query}")
        assert (status, query.split("&")[-1].partition("=")[0] in reply["error"]) == (400, True)


def test_the_order_by_gpus_follows_the_pods_that_are_left(kube, start):
    daemon = start()
    gpu_nodes(kube, 1)
    submit(kube, "wide", 3)
    submit(kube, "deep", 1, gpus=2)
    wait_job(daemon, "deep", state="running")
    assert listed(daemon, "sort=-gpus") == ["wide", "deep"]
    end_pod(kube, "wide-0")
    kube.delete(pod_path("wide-1"))
    wait_for(lambda: listed(daemon, "sort=-gpus") == ["deep", "wide"], "the new order")


def test_a_watch_fills_the_screen_and_asks_less_often_for_a_long_list(kube, start, monkeypatch):
    daemon = start()
    kube.create_many([pod_manifest(f"p{n}") for n in range(120)])
    wait_job(daemon, "p119")
    shown, pauses = [], []

    def interrupt(seconds):
        pauses.append(seconds)
        raise KeyboardInterrupt

    monkeypatch.setenv("LINES", "24")
    monkeypatch.setattr(jobs, "sys", SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr(jobs, "time", SimpleNamespace(sleep=interrupt))
    for flags in ([], ["--limit=0"]):
        result = CliRunner().invoke(jobs.jobs, ["-A", "--watch", f"--server={daemon.url}", *flags])
        shown.append(result.stdout.count("default/p"))
    assert (shown, pauses) == ([20, 120], [2, 4])


def test_what_ended_while_no_daemon_ran_is_in_the_history(kube, start):
    gpu_nodes(kube, 1)
    daemon = start()
    job = submit(kube, "quick", 1)
    kube.create_many([*gang("team", 2), pod_manifest("lone")])
    kube.wait_all_bound()
    daemon.stop()
    for name in ("quick-0", "team-0", "team-1"):
        end_pod(kube, name)
    for each in (job, pod_path("quick-0"), pod_path("lone")):
        kube.delete(each)

    daemon = start()
    wait_job(daemon, "team", state="succeeded", kind="Gang")
    wait_job(daemon, "quick", state="succeeded", reason="EndNotSeen")
    wait_job(daemon, "lone", state="cancelled")
    kube.create(pod_manifest("team-next", metadata=member_of("team", 1)))
    wait_job(daemon, "team", state="running")
    assert sorted(listed(daemon, "state=ended")) == ["lone", "quick", "team"]


def test_a_running_job_still_shows_its_devices_after_a_restart(kube, podyard):
    kube.create_many([node_manifest("a"), device_class(), resource_slice("a", 1), claim("c")])
    kube.create(pod_with("pod", "c"))

    def requests(daemon):
        return daemon.request("/v1/jobs/default/pod")[1]["requests"]

    first = podyard.run().wait_scheduling()
    kube.wait_bound("pod")
    before = requests(first)
    first.stop()
    assert len(before) == 2
    assert requests(podyard.run().wait_scheduling()) == before
