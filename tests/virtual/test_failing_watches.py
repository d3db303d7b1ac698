"""An optional kind whose list fails is not taken to have no objects."""

import time

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import HIGH, terminating, urgent, wait_told
from tests.device_builders import DRIVER, GPUS, claim, device_class, pod_with, resource_slice
from tests.job_steps import GPU, end_job, end_pod, gpu_nodes, job_manifest, pod_of, submit
from tests.virtual.test_gangs import JOINS, VOLCANO, definition, member_of, pod_group, quota
from tests.virtual.test_usage import report
from tests.waiting import wait_for

JOBS = "/batch/v1/jobs"


def fail(proxy, path, status=429):
    proxy.choose = lambda call: call.method == "GET" and call.path.endswith(path) and Fault(status)


def start_while_failing(podyard, proxy, path, **settings):
    fail(proxy, path)
    daemon = podyard.run(**settings)
    time.sleep(20)
    proxy.choose = lambda call: None
    return daemon.wait_scheduling()


def test_a_gang_that_is_marked_on_its_job_is_still_evicted_whole(kube, podyard, proxy):
    gpu_nodes(kube, 1)
    kube.create(HIGH)
    first = podyard.run().wait_scheduling()
    submit(kube, "train", 8, gang="true")
    kube.wait_all_bound()
    first.stop()
    kube.create(pod_manifest("urgent", requests={GPU: 1}, priorityClassName="high"))
    fail(proxy, JOBS)
    daemon = podyard.run()
    time.sleep(20)
    assert not terminating(kube)
    assert daemon.request("/readyz") == (503, "jobs: injected (HTTP 429)\n")
    proxy.choose = lambda call: None
    wait_for(lambda: len(terminating(kube)) == 8, "the whole gang to be evicted")


def test_no_job_goes_into_the_history_as_deleted(kube, podyard, proxy, redis_server):
    gpu_nodes(kube, 1)
    first = podyard.run(redis=redis_server.url).wait_scheduling()
    suspended = job_manifest("suspended", 1)
    kube.create(suspended | {"spec": suspended["spec"] | {"suspend": True}})
    late = submit(kube, "late", 1)
    time.sleep(10)
    first.stop()
    kube.delete(pod_path("late-0"))
    end_job(kube, late, "Failed", "DeadlineExceeded")
    daemon = start_while_failing(podyard, proxy, JOBS, redis=redis_server.url)
    time.sleep(30)
    ended = daemon.request("/v1/jobs?state=ended")[1]["jobs"]
    assert [(job["name"], job["state"]) for job in ended] == [("late", "failed")]


def test_a_hold_that_comes_while_the_watch_of_jobs_is_down_holds(kube, podyard, proxy):
    gpu_nodes(kube, 1)
    podyard.run().wait_scheduling()
    submit(kube, "first", 1, gpus=8)
    kube.wait_all_bound()
    second = submit(kube, "second", 1, gpus=8)
    time.sleep(5)
    fail(proxy, JOBS)
    proxy.expire_watches()
    time.sleep(2)
    kube.patch(second, {"metadata": {"annotations": {"podyard/hold": "true"}}})
    end_pod(kube, "first-0")
    time.sleep(20)
    proxy.choose = lambda call: None
    wait_for(lambda: kube.condition("second-0")["reason"] == "Held", "the hold")
    assert kube.node_of("second-0") is None


def test_nobody_is_evicted_until_running_gangs_podgroups_are_read(kube, podyard, proxy):
    top = HIGH | {"metadata": {"name": "top"}, "value": 2 * HIGH["value"]}
    kube.create_many([HIGH, top, node_manifest(cpu="2500m"), definition("PodGroup", VOLCANO)])
    group = pod_group(VOLCANO)
    kube.create(group | {"spec": group["spec"] | {"priorityClassName": "top"}})
    kube.create_many(pod_manifest(n, metadata=JOINS[VOLCANO], nodeName="node") for n in "ab")
    kube.create_many([urgent("urgent", "1"), pod_manifest("small", "500m")])
    fail(proxy, f"{VOLCANO}/podgroups")
    podyard.run()
    wait_told(kube, "urgent", "PodGroups of running gangs cannot be read")
    kube.wait_bound("small")  # a broken custom resource stops nothing else
    proxy.choose = lambda call: None
    wait_for(lambda: "PodGroups" not in kube.condition("urgent")["message"], "the groups")
    assert not terminating(kube)


@pytest.mark.parametrize("has_class_at_start", [True, False])
def test_no_tainted_device_is_given_out(kube, podyard, proxy, has_class_at_start):
    version = "resource.k8s.io/v1beta2"
    kind = definition("DeviceTaintRule", version)
    kube.create(kind | {"spec": kind["spec"] | {"scope": "Cluster"}})
    taint = {"key": "broken", "effect": "NoSchedule"}
    rule = {"apiVersion": version, "kind": "DeviceTaintRule", "metadata": {"name": "bad"}}
    rule = kube.create(rule | {"spec": {"deviceSelector": {"driver": DRIVER}, "taint": taint}})
    fail(proxy, "v1beta2/devicetaintrules")
    if not has_class_at_start:
        podyard.run().wait_scheduling()
    for each in node_manifest("a"), device_class(), resource_slice("a", 1), claim("c"):
        kube.create(each)
    kube.create(pod_with("pod", "c"))
    if has_class_at_start:
        podyard.run()
    time.sleep(20)
    proxy.choose = lambda call: None
    time.sleep(20)
    assert kube.node_of("pod") is None
    kube.delete(rule)
    assert kube.wait_bound("pod") == "a"


@pytest.mark.parametrize("trouble", ["/resourceclaims", "/resourceslices", "a driver restarts"])
def test_a_running_pods_devices_are_charged_throughout(kube, podyard, proxy, redis_server, trouble):
    devices = resource_slice("a", 1)
    for each in node_manifest("a"), device_class(), devices, claim("c"):
        kube.create(each)
    kube.create(pod_with("pod", "c", cpu="1"))
    daemon = podyard.run(redis=redis_server.url).wait_scheduling()
    kube.wait_bound("pod")
    time.sleep(100)
    if trouble.startswith("/"):
        daemon.stop()
        time.sleep(100)
        daemon = start_while_failing(podyard, proxy, trouble, redis=redis_server.url)
    else:
        kube.delete(devices)
        time.sleep(100)
        kube.create(devices)
    time.sleep(100)
    hours = report(daemon)["total"]["hours"]
    assert hours["deviceclass.resource.kubernetes.io/gpu"] == hours["cpu"] > 290 / 3600


@pytest.mark.parametrize("doubt", ["has scopes", "was deleted unseen"])
def test_no_gang_gives_way_for_a_quota_that_may_not_be_the_cause(kube, podyard, proxy, doubt):
    spent = quota("4")
    if doubt == "has scopes":
        spent["spec"]["scopes"] = ["Terminating"]
    kube.create_many([node_manifest(), spent])
    podyard.run(gang={"completeWithin": "5s"}).wait_scheduling()
    if doubt == "was deleted unseen":
        fail(proxy, "/resourcequotas", 403)
        proxy.expire_watches()
        time.sleep(2)
        kube.delete(spent)
    for name in "old", "young":
        owner = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": name, "uid": name}
        metadata = member_of(name, 3) | {"ownerReferences": [owner | {"controller": True}]}
        kube.create_many(pod_manifest(f"{name}-{n}", metadata=metadata) for n in range(2))
    time.sleep(20)
    assert len(kube.placements()) == 4


def test_a_job_that_gave_way_stays_suspended_while_quotas_are_unread(kube, podyard, proxy):
    kube.create_many([node_manifest(), quota("4")])
    for name in "old", "young":
        job = kube.create(job_manifest(name, 3, gang="true"))
        spec = pod_manifest()["spec"]
        kube.create_many(pod_of(job, rank) | {"spec": spec} for rank in range(2))
        time.sleep(1)
    podyard.run(gang={"completeWithin": "60s"})
    wait_for(lambda: kube.get(job)["spec"].get("suspend"), "the younger Job to give way", 100)
    fail(proxy, "/resourcequotas")
    proxy.expire_watches()
    time.sleep(5)
    proxy.choose = lambda call: None
    time.sleep(5)
    assert kube.get(job)["spec"]["suspend"]


def test_readyz_names_the_list_that_keeps_it_from_leading(podyard, proxy):
    fail(proxy, "/resourcequotas", 500)
    daemon = podyard.run()
    time.sleep(10)
    assert daemon.request("/readyz") == (503, "resourcequotas: injected (HTTP 500)\n")


def test_a_cap_holds_while_a_driver_restarts(kube, podyard):
    kube.create_many([node_manifest("a"), node_manifest("b"), device_class()])
    devices = kube.create(resource_slice("a", 2))
    settings = {"shares": {"default": {"caps": {GPUS: 2}}}}
    daemon = podyard.run(**settings)
    for n in range(4):
        kube.create_many([claim(f"c{n}"), pod_with(f"p{n}", f"c{n}")])
    time.sleep(10)
    kube.create(resource_slice("b", 2))
    kube.delete(devices)
    time.sleep(20)
    daemon.stop()
    podyard.run(**settings).wait_scheduling()
    time.sleep(20)
    assert sorted(filter(None, kube.placements().values())) == ["a", "a"]
