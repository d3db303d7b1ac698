"""Fair share, reservations and backfill, on a real API server."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import PODS
from tests.cluster.launcher import command
from tests.cluster.steps import (
    wait_told,
)
from tests.simulating import placements, report, thing, workload
from tests.waiting import wait_for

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


def test_a_big_pod_gets_a_node_and_only_what_ends_in_time_backfills(kube, podyard):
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

    def check(time):
        found = daemon.request("/v1/check", {"cores": 1, "time": time})[1]
        return found["verdict"], found.get("estimatedStart")

    assert [check("5m"), check("1h")] == [("now", None), ("later", after(700))]
    shown = command("explain", "unlimited", "--server", daemon.url).stdout
    assert f"Estimated start: {after(700)}." in shown

    kube.create(task("urgent", stated="1m", priorityClassName="high"))
    assert (kube.wait_bound("urgent"), deadline(kube, "urgent")) == ("soon", None)
    for name in ("old", "short", "liar", "short-job", "urgent"):
        kube.set_phase(name, "Succeeded")
    assert kube.wait_bound("big") == "soon"


def test_a_timeline_from_the_cluster_knows_its_jobs_deadlines(control_plane, kube):
    kube.create(node_manifest())
    kube.create(job_pod(kube, "running", 600, nodeName="node"))
    kube.create(workload("Job", "unlimited"))
    live, given = ("--from-cluster", "--kubeconfig", control_plane.kubeconfig), [task("big", "4")]
    assert placements(*live, given=given) == {"big": None}
    [big] = report("--timeline", *live, given=given)["pods"]
    assert 500 < big["started"] <= 600
