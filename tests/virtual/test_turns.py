"""Fair share, reservations and backfill."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import PODS, pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    wait_told,
)
from tests.simulating import thing, workload
from tests.waiting import wait_for

AT_ONCE = {"reserveAfter": "0"}
RESERVED = "node(s) were reserved for earlier work"


def task(name, cpu="1", *, limit=None, stated=None, metadata=None, **spec):
    annotations = {"podyard/time-limit": stated} if stated else {}
    spec = {"restartPolicy": "Never", "activeDeadlineSeconds": limit, **spec}
    return pod_manifest(
        name, cpu, metadata={"annotations": annotations, **(metadata or {})}, **spec
    )


def start(kube, manifest):
    """As a kubelet would. Returns when."""
    kube.create(manifest)
    now = datetime.now(UTC).replace(microsecond=0)
    kube.set_phase(manifest["metadata"]["name"], "Running", startTime=now.isoformat())
    return now


def job_pod(kube, name, seconds, **spec):
    job = kube.create(workload("Job", name, activeDeadlineSeconds=seconds))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
    owners = [owner | {"uid": job["metadata"]["uid"]}]
    return task(name, metadata={"ownerReferences": owners}, **spec)


def explained(daemon, name, namespace="default"):
    return daemon.request(f"/v1/pods/{namespace}/{name}/explain")[1]


def wait_fact(daemon, name, words):
    def found():
        answer = explained(daemon, name)
        return any(words in fact for fact in answer.get("facts", ())) and answer

    return wait_for(found, f"the explanation of {name} to say {words!r}")


def deadline(kube, name):
    return kube.pod(name)["spec"].get("activeDeadlineSeconds")


def test_teams_get_their_weighted_shares_and_stay_within_caps(kube, podyard):
    kube.create(node_manifest(cpu="9"))
    for team, count in (("flood", 20), ("b", 3), ("c", 5), ("capped", 2)):
        kube.create(thing("Namespace", team))
        for i in range(count):
            kube.create(pod_manifest(f"{team}-{i}", metadata={"namespace": team}))
    shares = {"c": {"weight": 2}, "capped": {"caps": {"cpu": 1}}}
    daemon = podyard.run(shares=shares)

    def held():
        bound = kube.list(PODS, fieldSelector="spec.nodeName=node,status.phase=Pending")
        return Counter(pod["metadata"]["namespace"] for pod in bound)

    wait_for(lambda: held().total() == 9, "the node to fill", 60)
    assert held() == {"flood": 2, "b": 2, "c": 4, "capped": 1}
    assert wait_told(kube, "capped-1", "is capped at 1 cpu", "capped")["reason"] == "OverCap"
    assert daemon.metric("podyard_share_dominant", namespace="c") == 4 / 9
    assert daemon.metric("podyard_share_weighted", namespace="c") == 2 / 9
    assert daemon.metric("podyard_share_cap_used", namespace="capped") == 1
    share = "namespace c holds 44.4% of all cpu at weight 2: its weighted share is 22.2%"
    assert share in explained(daemon, "c-4", "c")["facts"]

    kube.set_phase("capped-0", "Succeeded", "capped")
    kube.wait_bound("capped-1", "capped")
    for team in ("b", "c"):
        kube.delete(f"/api/v1/namespaces/{team}/pods")
    wait_for(lambda: held() == {"flood": 8, "capped": 1}, "idle shares to be used")


def test_a_big_pod_gets_a_node_and_only_what_ends_in_time_backfills(kube, podyard, command):
    for name in ("soon", "late", "serving"):
        kube.create(node_manifest(name, "8"))
    kube.create(pod_manifest("web", "8", nodeName="serving"))
    kube.create(task("long", "8", limit=9000, nodeName="late"))
    began = start(kube, task("old", limit=600, nodeName="soon"))
    kube.create(task("vast", "9"))
    kube.create(task("behind-service", nodeSelector={"kubernetes.io/hostname": "serving"}))
    kube.create(task("big", "8", limit=100))
    daemon = podyard.run(backfill={"reserveAfter": "1s"}).wait_scheduling()

    def after(seconds):
        return f"{began + timedelta(seconds=seconds):%FT%TZ}"

    assert wait_fact(daemon, "big", "soon is reserved for it")["estimatedStart"] == after(600)
    assert daemon.metric("podyard_reserved_nodes") == 1
    kept_out = [task("unlimited"), task("too-long", limit=700), job_pod(kube, "long-job", 700)]
    let_in = [task("short", limit=60), task("liar", stated="1s"), job_pod(kube, "short-job", 300)]
    kube.create(thing("PriorityClass", "high", value=5, preemptionPolicy="Never"))
    kube.create_many([*kept_out, *let_in])
    for name in ("short", "liar", "short-job"):
        assert kube.wait_bound(name) == "soon"
    for name in ("unlimited", "too-long", "long-job"):
        wait_told(kube, name, RESERVED)
    assert [deadline(kube, name) for name in ("short", "liar")] == [60, 1]
    assert 60 < deadline(kube, "short-job") <= 600, "or its Job's deadline could be raised"
    [event] = wait_for(lambda: kube.events("liar", reason="Backfilled"), "the event")
    assert "activeDeadlineSeconds is set to 1" in event["message"]

    def check(limit):
        found = daemon.request("/v1/check", {"cores": 1, "time": limit})[1]
        return found["verdict"], found.get("estimatedStart")

    assert [check("5m"), check("1h")] == [("now", None), ("later", after(700))]
    shown = command("explain", "unlimited", "--server", daemon.url).stdout
    assert f"Estimated start: {after(700)}." in shown

    kube.create(task("urgent", stated="1m", priorityClassName="high"))
    assert (kube.wait_bound("urgent"), deadline(kube, "urgent")) == ("soon", None)
    for name in ("old", "short", "liar", "short-job", "urgent"):
        kube.set_phase(name, "Succeeded")
    assert kube.wait_bound("big") == "soon"


def test_a_gang_is_reserved_for_within_the_cap_and_an_overrun_moves_the_estimate(kube, podyard):
    def members(name, size):
        marks = {
            "labels": {"podyard/gang": name},
            "annotations": {"podyard/min-members": f"{size}"},
        }
        return [task(f"{name}-{i}", "4", metadata=marks) for i in range(size)]

    for name in "abc":
        kube.create(node_manifest(name))
    kube.create(task("on-c", "4", nodeName="c", restartPolicy="OnFailure"))
    kube.create(task("on-b", nodeName="b"))
    began = start(kube, task("on-a", stated="1s", nodeName="a"))
    for member in (*members("all", 3), *members("pair", 2)):
        kube.create(member)
    daemon = podyard.run(backfill={**AT_ONCE, "maxShare": 0.7}).wait_scheduling()

    answer = wait_fact(daemon, "pair-0", "a, b are reserved for it; it waits for pods that have no")
    assert answer["estimatedStart"] is None
    kube.create(task("brief", limit=1))
    wait_told(kube, "brief", RESERVED)
    kube.delete(pod_path("brief"))

    kube.set_phase("on-b", "Succeeded")
    first = wait_for(lambda: explained(daemon, "pair-0")["estimatedStart"], "an estimate")
    wait_for(lambda: explained(daemon, "pair-0")["estimatedStart"] > first, "it to move")
    assert datetime.fromisoformat(first) > began
    assert (kube.pod("on-a")["status"]["phase"], deadline(kube, "on-a")) == ("Running", None)
    kube.set_phase("on-a", "Succeeded")
    assert {kube.wait_bound("pair-0"), kube.wait_bound("pair-1")} == {"a", "b"}


def test_without_its_optional_powers_only_enforced_limits_backfill(kube, podyard):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/podyard-backfill"
    rules = kube.get(path)["rules"]
    kube.patch(path, {"rules": []})
    try:
        kube.create(node_manifest())
        kube.create(task("old", limit=600, nodeName="node"))
        kube.create(task("big", "4"))
        daemon = podyard.run(backfill=AT_ONCE).wait_scheduling()
        wait_fact(daemon, "big", "is reserved for it")
        kube.create_many([task("stated", stated="1s"), job_pod(kube, "job", 60)])
        kube.create(task("short", limit=60))
        kube.wait_bound("short")
        wait_fact(daemon, "stated", "podyard may not patch pods")
        kube.wait_bound("job")
        assert daemon.request("/readyz")[0] == 200
    finally:
        kube.patch(path, {"rules": rules})


def test_a_pod_whose_deadline_cannot_be_written_is_not_bound(kube, podyard, proxy):
    proxy.choose = lambda call: call[1:3] == ("PATCH", pod_path("stated")) and Fault(422)
    kube.create(node_manifest())
    kube.create(task("old", limit=600, nodeName="node"))
    kube.create(task("big", "4"))
    daemon = podyard.run(backfill=AT_ONCE).wait_scheduling()
    wait_fact(daemon, "big", "is reserved for it")
    kube.create(task("stated", stated="1m"))
    assert wait_told(kube, "stated", "injected")["reason"] == "SchedulerError"
    assert kube.node_of("stated") is None
    proxy.choose = lambda call: None
    kube.wait_bound("stated")
    assert deadline(kube, "stated") == 60


def test_an_event_gives_each_pod_its_start_and_is_not_repeated(kube, podyard):
    kube.create(node_manifest("a"))
    began = start(kube, task("old", "4", limit=3600, nodeName="a"))
    names = [f"next-{n}" for n in range(1, 4)]
    for name in names:
        kube.create(task(name, "4", limit=3600))
    podyard.run().wait_scheduling()
    for hours, name in enumerate(names, 1):
        [event] = wait_for(lambda n=name: kube.events(n, reason="EstimatedStart"), "its event")
        assert f"{began + timedelta(hours=hours):%Y-%m-%dT%H:%M:%S}" in event["message"]
    time.sleep(150)
    assert [len(kube.events(name, reason="EstimatedStart")) for name in names] == [1, 1, 1]


def test_a_notice_names_the_pod_that_keeps_a_job_from_a_start(kube, podyard):
    kube.create(node_manifest("a"))
    start(kube, task("notebook", nodeName="a"))
    kube.create(task("big", "4"))
    daemon = podyard.run().wait_scheduling()
    time.sleep(720)
    notices = daemon.request("/v1/notices")[1]["notices"]
    [notice] = [each for each in notices if each["reason"] == "ReservationBlocked"]
    assert (notice["name"], "default/notebook" in notice["message"]) == ("big", True)
    kube.create(task("small"))
    assert kube.wait_bound("small") == "a"
