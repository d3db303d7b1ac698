"""Time limits, maintenance and requeued Jobs, with refusals and races."""

import time

import pytest

from podyard.model.job import OUT_OF_TIME
from podyard.model.maintenance import MAINTENANCE, spell
from podyard.model.requeue import REQUEUED, TRACKING
from podyard.model.submission import Submission, job_of
from podyard.text import timestamp
from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import extender_pod
from tests.cluster.proxy import Fault
from tests.cluster.steps import HIGH, terminating, urgent, wait_told
from tests.pure.test_timeline import task
from tests.simulating import workload
from tests.virtual.test_extender import ON, ask_to_bind, ask_to_filter
from tests.waiting import wait_for

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def annotate(kube, text, node="node"):
    kube.patch(node_manifest(node), {"metadata": {"annotations": {MAINTENANCE: text}}})


def notices(daemon):
    return [notice["reason"] for notice in daemon.request("/v1/notices")[1]["notices"]]


@pytest.fixture
def maintenance(command, proxy, kube):
    """Run the command as a caller who may change nodes."""
    role = kube.get(f"{RBAC}/clusterroles/podyard")
    rule = {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}
    kube.patch(role, {"rules": [*role["rules"], rule]})
    return lambda *words: command("maintenance", *words, "--kubeconfig", str(proxy.kubeconfig))


def test_work_starts_when_the_window_ends_and_a_bad_one_is_reported(kube, podyard, maintenance):
    kube.create_many([node_manifest(), pod_manifest("waits")])
    annotate(kube, "next tuesday")
    daemon = podyard.run()
    wait_told(kube, "waits", "unreadable podyard/maintenance")
    wait_for(lambda: "BadMaintenance" in notices(daemon), "the notice")
    assert daemon.metric("podyard_bad_maintenance_nodes") == 1
    assert maintenance("list").returncode == 1
    assert "remove node` clears it" in maintenance("add", "node", "--from=now", "--for=1h").stderr

    end = time.time() + 20
    annotate(kube, spell([(time.time(), end)]))
    wait_told(kube, "waits", "were in maintenance")
    facts = daemon.request("/v1/pods/default/waits/explain")[1]["facts"]
    assert any("maintenance is under way on node; it is back at" in fact for fact in facts)
    kube.wait_bound("waits")
    assert abs(time.time() - end) < 2
    assert maintenance("list").stdout == "No maintenance is planned.\n"


def test_the_command_changes_all_nodes_or_none_and_loses_no_window(kube, proxy, maintenance):
    kube.create_many([node_manifest("a"), node_manifest("b")])
    window = "--from", "2200-01-01 10:00:00 +0200", "--for", "1h"
    for words, problem in [
        (("a", "c", *window), "there is no node c"),
        (("-l", "rack=z", *window), "no node matches"),
        (("a", "--from", "01/02/2200", "--for", "1h"), "is not a time"),
        (("a", "--from", "2001-01-01", "--for", "1h"), "that window ended"),
    ]:
        refused = maintenance("add", *words)
        assert (refused.returncode, problem in refused.stderr) == (2, True)
    assert not any(call.method == "PATCH" for call in proxy.calls)

    theirs = "2200-02-01T00:00:00Z/2200-02-02T00:00:00Z"

    def race(call):
        if call.method == "PATCH":
            proxy.choose = lambda call: None
            annotate(kube, theirs, "a")

    proxy.choose = race
    assert maintenance("add", "a", *window).returncode == 0
    text = kube.get(node_manifest("a"))["metadata"]["annotations"][MAINTENANCE]
    assert text == f"2200-01-01T08:00:00Z/2200-01-01T09:00:00Z,{theirs}"
    assert maintenance("remove", "--all").stdout == "Removed the windows of 1 node.\n"
    assert maintenance("remove", "--all").returncode == 1


def test_the_extender_keeps_to_windows_and_writes_the_default(kube, podyard):
    kube.create_many([node_manifest("soon"), node_manifest("late")])
    annotate(kube, spell([(time.time() + 600, time.time() + 900)]), "soon")
    annotate(kube, spell([(time.time() + 7200, time.time() + 9000)]), "late")
    daemon = podyard.run(extender=ON, timeLimit={"default": "1h"}).wait_scheduling().wait_workers(1)
    pod = kube.create(extender_pod("theirs", "1"))
    assert ask_to_filter(daemon, pod, "soon", "late")["NodeNames"] == ["late"]
    assert "maintenance" in ask_to_bind(daemon, pod, "soon")
    assert ask_to_bind(daemon, pod, "late") == ""
    assert kube.pod("theirs")["spec"]["activeDeadlineSeconds"] == 3600


def test_without_the_right_to_patch_pods_they_still_run_and_it_is_said(kube, podyard):
    for role in kube.list(f"{RBAC}/clusterroles"):
        if any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in role["rules"]):
            kube.patch(role, {"rules": []})
    daemon = podyard.run(timeLimit={"max": "1h"})
    wait_for(lambda: "TimeLimitNotApplied" in notices(daemon), "the notice")
    kube.create_many([node_manifest(), task("silent", "1", None)])
    kube.wait_bound("silent")
    assert "activeDeadlineSeconds" not in kube.pod("silent")["spec"]


def test_a_victim_that_cannot_be_deleted_after_all_is_counted_again(kube, podyard, proxy):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    metadata = {"ownerReferences": [owner], "finalizers": [TRACKING]}
    kube.create_many(
        [HIGH, node_manifest(), pod_manifest("low", "4", metadata=metadata, nodeName="node")]
    )

    def refuse_once_marked(call):
        if call.method == "DELETE" and "low" in call.path and (seen or is_marked()):
            seen.append(call)
            return Fault(status=403)
        return None

    def is_marked():
        return REQUEUED in kube.pod("low")["metadata"].get("annotations", {})

    seen, proxy.choose = [], refuse_once_marked
    podyard.run()
    kube.create(urgent("high", "4"))
    wait_for(lambda: seen and not is_marked(), "the record to be withdrawn")
    assert kube.pod("low")["metadata"]["finalizers"] == [TRACKING]
    assert not terminating(kube)


def test_check_says_what_would_make_an_eviction_fail_a_job(kube, podyard):
    kube.create(node_manifest())
    daemon = podyard.run().wait_scheduling().wait_workers(1)
    fatal = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}

    def warnings(*rules, **spec):
        job = workload("Job", "j", podFailurePolicy={"rules": rules}, **spec)
        return "".join(daemon.request("/v1/check", {"manifests": [job]})[1]["warnings"])

    assert warnings() == warnings(ignore, fatal) == warnings(ignore, managedBy="a.b/c") == ""
    assert "put first in podFailurePolicy: {action: Ignore" in warnings(fatal, ignore)
    assert "add to podFailurePolicy" in warnings(managedBy="a.b/c")
    assert "move that to the pod template" in warnings(activeDeadlineSeconds=60)


def test_a_pod_is_marked_before_its_deadline_if_its_job_is_not_to_retry_it(kube, podyard):
    kube.create(node_manifest())
    podyard.run().wait_scheduling()
    began = time.time()
    for name, retries in ("plain", 0), ("retried", 2):
        job = job_of(Submission(name=name, namespace="default", image="i", retries=retries))
        owner = {"kind": "Job", "name": name, "controller": True}
        owner["uid"] = kube.create(job)["metadata"]["uid"]
        metadata = {"ownerReferences": [owner]}
        pod = pod_manifest(name, metadata=metadata, nodeName="node", activeDeadlineSeconds=20)
        kube.create(pod)
        status = {"status": {"phase": "Running", "startTime": timestamp(began)}}
        kube.patch(pod, status, "status")

    def conditions(name):
        found = kube.get(f"/api/v1/namespaces/default/pods/{name}")["status"].get("conditions", ())
        return [each["type"] for each in found]

    wait_for(lambda: OUT_OF_TIME in conditions("retried"), "the mark")
    assert 16 < time.time() - began < 20
    assert OUT_OF_TIME not in conditions("plain")
