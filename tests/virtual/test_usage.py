"""What was used is counted once, whatever happens to the daemons and to Redis."""

import csv
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import PODS, pod_path
from tests.cluster.outcomes import main_container
from tests.cluster.proxy import Fault
from tests.job_steps import GPU, end_pod, gpu_nodes, submit
from tests.virtual.test_reloading import reload
from tests.waiting import wait_for

EVER = "from=2000-01-01"


@pytest.fixture
def start(kube, podyard, redis_server):
    kube.create(node_manifest("node", "64"))

    def run(**settings):
        return podyard.run(**{"redis": redis_server.url, "threadiness": 1} | settings)

    return run


@pytest.fixture
def ask(command, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    return lambda daemon, *words: command("usage", *words, "--server", daemon.url)


def report(daemon, query=EVER):
    def answer():
        status, reply = daemon.request(f"/v1/usage?{query}")
        return status == 200 and reply

    return wait_for(answer, "a report", 60)


def cpu_seconds(daemon, figure="hours"):
    return round(report(daemon)["total"][figure].get("cpu", 0) * 3600)


def run_pod(kube, name, cpu="1", user="ada", ago=0):
    """Returns the second in which the pod was bound."""
    pod, at = pod_manifest(name, cpu, nodeName="node"), int(time.time()) - ago
    pod["metadata"]["annotations"] = {"podyard/user": user}
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(at)}
    kube.create(pod)
    kube.set_phase(name, "Running", conditions=[bound])
    return at


def finish(kube, name, delete=False):
    """Returns the second in which the pod ended."""
    at = int(time.time())
    state = main_container({"terminated": {"exitCode": 0, "finishedAt": timestamp(at)}})
    kube.set_phase(name, "Succeeded", containerStatuses=state)
    if delete:
        kube.delete(pod_path(name))
    return at


def expired_before(version):
    def choose(call):
        asked = call.path == PODS and call.query.get("watch") and call.query["resourceVersion"]
        return asked and int(asked) < version and Fault(410)

    return choose


def later_gaps(daemon):
    return report(daemon)["gaps"][1:]


def test_a_job_is_charged_and_counted_once_for_all_its_pods(kube, start, ask):
    gpu_nodes(kube, 1)
    daemon = start().wait_scheduling()
    daemon.request("/v1/pause", method="POST")
    submit(kube, "train", 2)
    time.sleep(30)
    daemon.request("/v1/resume", method="POST")
    kube.wait_all_bound()
    time.sleep(36)
    [row] = report(daemon, "by=job")["rows"]
    assert row["hours"][GPU] == pytest.approx(0.02, abs=0.0006)
    assert (row["job"], row["kind"], row["jobs"], row["failed"]) == ("train", "Job", 1, 0)
    assert row["medianWait"] in (30, 31)
    assert "GPU" in ask(daemon).stdout
    assert daemon.metric("podyard_job_wait_seconds_count", share="default") == 1
    assert daemon.metric("podyard_usage_seconds_total", resource=GPU) >= 72


def test_a_failover_a_frozen_leader_and_an_outage_of_redis_count_nothing_twice(
    kube, start, redis_server
):
    first = start().wait_scheduling()
    second = start()
    second.wait_logged("standing by")
    expected = -2 * run_pod(kube, "long", "2") - run_pod(kube, "short")
    time.sleep(12)
    first.freeze()
    expected += finish(kube, "short", delete=True)
    second.wait_scheduling()
    redis_server.stop()
    expected -= run_pod(kube, "unsaved")
    first.thaw()
    time.sleep(15)
    expected += finish(kube, "unsaved", delete=True)
    redis_server.start()
    time.sleep(10)
    expected += 2 * finish(kube, "long")
    time.sleep(1)
    assert cpu_seconds(second) == cpu_seconds(first) == expected
    assert report(second)["total"]["jobs"] == 3
    assert later_gaps(second) == []


def test_pods_that_ended_while_no_daemon_ran_are_charged_to_their_ends(kube, start):
    daemon = start().wait_scheduling()
    expected = -run_pod(kube, "kept") - run_pod(kube, "deleted")
    time.sleep(8)
    daemon.kill()
    expected -= run_pod(kube, "unseen")
    time.sleep(100)
    expected += finish(kube, "kept") + sum(finish(kube, n, True) for n in ("deleted", "unseen"))
    time.sleep(100)
    daemon = start().wait_scheduling()
    assert (cpu_seconds(daemon), cpu_seconds(daemon, "uncertainHours")) == (expected, 0)
    assert later_gaps(daemon) == []


def test_an_end_that_nobody_saw_is_reported_as_uncertain(kube, proxy, start, ask):
    daemon = start().wait_scheduling()
    began = run_pod(kube, "lost")
    time.sleep(20)
    known = cpu_seconds(daemon)
    daemon.kill()
    time.sleep(100)
    finish(kube, "lost", delete=True)
    proxy.choose = expired_before(int(kube.call("GET", PODS)["metadata"]["resourceVersion"]))
    daemon = start().wait_scheduling()
    assert cpu_seconds(daemon) == known
    assert known + cpu_seconds(daemon, "uncertainHours") == pytest.approx(
        time.time() - began, abs=6
    )
    assert len(later_gaps(daemon)) == 1
    said = ask(daemon)
    assert "Some ends were not seen" in said.stdout
    assert "There is no record from" in said.stderr


@pytest.mark.parametrize("lost_during_outage", [False, True])
def test_an_unseen_end_is_not_charged_up_to_a_later_loss_of_redis(
    kube, proxy, start, redis_server, lost_during_outage
):
    daemon = start().wait_scheduling()
    began = run_pod(kube, "lost")
    time.sleep(10)
    proxy.choose = lambda call: call.path == PODS and Fault(500)
    proxy.expire_watches()
    time.sleep(1)
    used = finish(kube, "lost", delete=True) - began
    if lost_during_outage:
        time.sleep(20)
        redis_server.client().flushall()
        time.sleep(40)
    proxy.choose = lambda call: None
    time.sleep(30)
    if not lost_during_outage:
        redis_server.client().flushall()
    charged = cpu_seconds(daemon)
    assert charged <= used <= charged + cpu_seconds(daemon, "uncertainHours")


def test_a_redis_that_goes_back_in_time_is_brought_up_to_date(kube, start, redis_server):
    daemon, client = start().wait_scheduling(), redis_server.client()
    expected = -run_pod(kube, "a")
    time.sleep(10)
    report(daemon)
    earlier = {key: client.dump(key) for key in client.keys("*:usage:*")}
    expected -= run_pod(kube, "b")
    time.sleep(10)
    expected += finish(kube, "a", delete=True) + finish(kube, "b", delete=True)
    time.sleep(10)
    client.delete(*client.keys("*:usage:*"))
    for key, value in earlier.items():
        client.restore(key, 0, value)
    assert cpu_seconds(daemon) == expected
    assert later_gaps(daemon) == []


def test_after_a_loss_the_report_says_so_and_an_export_counts_once(
    kube, start, redis_server, ask, tmp_path
):
    run_pod(kube, "old", user="=1+1", ago=3 * 86400)
    run_pod(kube, "running", ago=2 * 86400)
    daemon, file = start().wait_scheduling(), tmp_path / "usage.json"
    time.sleep(10)
    finish(kube, "old", delete=True)
    time.sleep(1)
    before, at = cpu_seconds(daemon), time.time()
    assert before == pytest.approx(5 * 86400, abs=60)
    assert ask(daemon, "export", str(file)).returncode == 0
    assert ask(daemon, "import", str(file)).returncode == 0
    assert cpu_seconds(daemon) == pytest.approx(before + time.time() - at, abs=1)

    daemon.kill()
    redis_server.client().flushall()
    daemon = start().wait_scheduling()
    short = report(daemon)
    assert not short["complete"]
    assert short["completeFrom"] >= timestamp(at)
    assert "not on record" in ask(daemon).stderr
    for _ in range(2):
        assert ask(daemon, "import", str(file)).returncode == 0
        assert cpu_seconds(daemon) == pytest.approx(before + time.time() - at, abs=1)
    assert report(daemon)["total"]["jobs"] == 2
    rows = list(csv.DictReader(ask(daemon, "--by", "user", "-o", "csv").stdout.splitlines()))
    assert [(row["user"], row["complete"]) for row in rows] == [
        ("'=1+1", "false"),
        ("ada", "false"),
    ]

    file.write_text(file.read_text()[:-20])
    refused = ask(daemon, "import", str(file))
    assert (refused.returncode, "not a whole export" in refused.stderr) == (2, True)


def test_days_are_cut_in_the_set_zone_and_come_in_pages(kube, start, ask):
    run_pod(kube, "old", ago=3 * 86400)
    daemon = start(usage={"timeZone": "Asia/Kolkata"}).wait_scheduling()
    whole = json.loads(ask(daemon, "--from", "2000-01", "--by", "day", "-o", "json").stdout)
    there = datetime.now(UTC) + timedelta(hours=5.5)
    today = there.hour + there.minute / 60
    hours = [row["hours"]["cpu"] for row in whole["rows"]]
    assert hours == pytest.approx([24 - today, 24, 24, today], abs=0.02)
    assert (whole["timeZone"], whole["to"]) == ("Asia/Kolkata", there.date().isoformat())
    page = report(daemon, f"{EVER}&by=day,job&limit=3")
    rest = report(daemon, f"{EVER}&by=day,job&after={page['next']}")
    assert [row["day"] for row in page["rows"] + rest["rows"]] == [r["day"] for r in whole["rows"]]
    assert {row["job"] for row in page["rows"]} == {"old"}
    for words, cause in {
        ("--by", "usr"): "did you mean user?",
        ("--from", "2026-02-30"): "no such date",
        ("--from", "2026-02", "--to", "2026-01"): "is after",
        ("--month", "march"): "is not a day like",
    }.items():
        refused = ask(daemon, *words)
        assert (refused.returncode, cause in refused.stderr) == (2, True), words


def test_an_import_after_a_change_of_shares_counts_once(kube, start, redis_server, ask, tmp_path):
    daemon, file = start().wait_scheduling(), tmp_path / "usage.json"
    began = run_pod(kube, "long")
    time.sleep(120)
    reload(daemon, {"lab": {"namespaces": ["default"]}})
    assert ask(daemon, "export", file).returncode == 0
    redis_server.client().flushall()
    time.sleep(1)
    report(daemon)
    assert ask(daemon, "import", file).returncode == 0
    assert cpu_seconds(daemon) == pytest.approx(time.time() - began, abs=3)


def test_an_export_does_not_replace_the_only_copy(kube, start, redis_server, ask, tmp_path):
    daemon, file = start().wait_scheduling(), tmp_path / "usage.json"
    run_pod(kube, "done")
    time.sleep(30)
    finish(kube, "done", delete=True)
    time.sleep(10)
    assert [ask(daemon, "export", file).returncode for _ in range(2)] == [0, 0]
    daemon.kill()
    redis_server.client().flushall()
    daemon, saved = start().wait_scheduling(), file.read_text()
    assert "import it first" in ask(daemon, "export", file).stderr
    assert file.read_text() == saved
    assert [ask(daemon, verb, file).returncode for verb in ("import", "export")] == [0, 0]


def test_a_driver_and_the_pods_that_it_owns_are_one_job(kube, start):
    daemon = start().wait_scheduling()
    uid = kube.create(pod_manifest("driver"))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": uid, "controller": True}
    kube.create_many(pod_manifest(name, metadata={"ownerReferences": [owner]}) for name in "ab")
    kube.wait_all_bound()
    for name, code in ("a", 1), ("b", 0), ("driver", 0):
        end_pod(kube, name, code)
    time.sleep(30)
    total = report(daemon)["total"]
    assert (total["jobs"], total["failed"]) == (1, 0)
