"""Nobody is evicted in vain, and a preemptor's trouble stays with it."""

import re

import pytest

from podyard.model.requeue import TRACKING
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.steps import HIGH, bound_pods, gang, terminating, urgent, wait_told
from tests.simulating import workload
from tests.storage_builders import claim, mounts, storage_class
from tests.virtual.webhook import HANG, REFUSED, crowd, obstruct, refuse
from tests.waiting import wait_for

PREEMPTORS = "podyard:podyard:preemptors"


@pytest.fixture(autouse=True)
def _priority_class(kube):
    kube.create(HIGH)


def victim(name, cpu="1", node="node"):
    return pod_manifest(name, cpu, nodeName=node, terminationGracePeriodSeconds=0)


def test_a_victim_whose_status_cannot_be_written_saves_its_neighbours(kube, podyard, proxy):
    kube.create_many([node_manifest(cpu="2"), pod_manifest("neighbour", nodeName="node")])
    crowd(kube, "locked", 1, "1", nodeName="node")
    obstruct(proxy, ["locked"], status=REFUSED)
    kube.create(urgent("urgent", "2"))
    podyard.run()
    wait_told(kube, "urgent", "The preemption failed")
    assert not terminating(kube)


def test_an_eviction_that_fails_halfway_is_not_repeated(kube, podyard, objects, monkeypatch):
    def objection(path, body):
        deletes = path.endswith("/protected") and body and "dryRun" not in body
        return deletes and (403, "only in earnest")

    kube.create_many([node_manifest(cpu="2"), victim("first"), victim("protected")])
    refuse(objects, monkeypatch, objection)
    kube.create(urgent("urgent", "2"))
    daemon = podyard.run()
    wait_for(lambda: not kube.pod("first"), "the first eviction")
    kube.create(victim("second"))
    wait_told(kube, "urgent", "It evicts nobody for a while")
    assert daemon.metric("podyard_preempted_pods_total") == 1


def test_a_pod_that_cannot_be_bound_evicts_no_more_under_a_new_leader(
    kube, podyard, proxy, redis_server
):
    proxy.choose = lambda call: call.is_bind and not kube.pod("first") and Fault(403)
    kube.create_many([node_manifest(cpu="1"), victim("first"), urgent("urgent", "1")])
    daemon = podyard.run(redis=redis_server.url)
    wait_for(lambda: b"bind failed" in (redis_server.client().get(PREEMPTORS) or b""), "the bar")
    daemon.kill()
    proxy.choose = lambda call: None
    kube.create(victim("second"))
    podyard.run(redis=redis_server.url)
    wait_told(kube, "urgent", "It evicts nobody for a while")
    assert kube.pod("second")


@pytest.mark.parametrize("fault", [Fault(429, retry_after=3), Fault(503)], ids=["429", "503"])
@pytest.mark.parametrize("size", [1, 2], ids=["pod", "gang"])
def test_a_preemptor_keeps_its_node_through_passing_errors(kube, podyard, proxy, fault, size):
    faults = [fault] * 8
    proxy.choose = lambda call: call.is_bind and not kube.pod("low") and faults and faults.pop()
    kube.create_many([node_manifest(cpu=str(size)), victim("low", str(size))])
    pods = gang("mpi", 2, priorityClassName="high") if size > 1 else [urgent("mpi-0", "1")]
    kube.create_many([*pods, pod_manifest("rival")])
    daemon = podyard.run()
    kube.wait_bound("mpi-0", timeout=60)
    assert not kube.node_of("rival")
    assert daemon.metric("podyard_preempted_pods_total") == 1


@pytest.mark.parametrize("nodes", [5, 20])
def test_preemptors_whose_binds_hang_leave_the_cluster_to_the_rest(kube, podyard, proxy, nodes):
    for n in range(nodes):
        kube.create_many([node_manifest(f"n{n}"), victim(f"low-{n}", node=f"n{n}")])
    crowd(kube, "bad", 2 * nodes, "4", priorityClassName="high")
    obstruct(proxy, ["bad"], binding=HANG)
    kube.create(pod_manifest("ordinary"))
    daemon = podyard.run().wait_scheduling()
    kube.wait_bound("ordinary", timeout=10)
    if nodes > 16:
        wait_for(lambda: daemon.metric("podyard_throttled_namespaces"), "the throttle", 10)
    wait_for(lambda: daemon.logged("bind would fail"), "a trial to be given up")
    assert not daemon.metric("podyard_preempted_pods_total")


def test_nobody_is_evicted_for_a_pod_whose_volume_cannot_be_asked_for(kube, podyard, proxy):
    kube.create_many([node_manifest(cpu="1"), victim("low"), storage_class(), claim("data")])
    proxy.choose = lambda call: call.path.endswith("/persistentvolumeclaims/data") and REFUSED
    kube.create(urgent("urgent", "1", volumes=mounts("data")))
    podyard.run()
    wait_told(kube, "urgent", "a volume could not be asked for")
    assert kube.pod("low")
    proxy.choose = lambda call: None
    wait_for(lambda: not kube.pod("low"), "the eviction")


def test_a_victim_that_two_preemptors_share_is_counted_once(kube, podyard):
    uid = kube.create(workload("Job", "array", "2", parallelism=2))["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "array", "uid": uid}
    metadata = {"ownerReferences": [owner | {"controller": True}], "finalizers": [TRACKING]}
    kube.create(node_manifest(cpu="4"))
    kube.create_many(pod_manifest(f"array-{n}", "2", metadata=metadata) for n in range(2))
    daemon = podyard.run()
    wait_for(lambda: len(bound_pods(kube)) == 2, "the Job to run")
    daemon.request("/v1/pause", {})  # so that both choose their victims before any is evicted
    kube.create_many([urgent("small", "1"), urgent("large", "3")])
    wait_for(lambda: daemon.metric("podyard_pending_pods") == 2, "the daemon to see both")
    daemon.request("/v1/resume", {})
    wait_for(lambda: len(terminating(kube)) == 2, "both evictions")
    wait_told(kube, "large", "to leave node")
    told = " ".join(event["message"] for event in kube.events("array", reason="Requeued"))
    assert re.findall(r"(\d+) pods? will wait", told) == ["1", "1"]
    assert daemon.metric("podyard_preempted_pods_total") == 2
