"""A reload of the shares, while pods wait, run or are about to evict."""

import json
import signal
import time

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.stage import namespace
from tests.cluster.steps import HIGH, gang, terminating
from tests.groups import pod_of
from tests.job_steps import gpu_nodes, submit
from tests.waiting import wait_for


def reload(daemon, shares):
    daemon.config.write_text(json.dumps(json.loads(daemon.config.read_text()) | {"shares": shares}))
    daemon.send(signal.SIGHUP)
    daemon.wait_logged("reloaded")


@pytest.mark.parametrize(
    ("shares", "evicted"),
    [
        ({"vision": {"maxPriority": 0}}, set()),
        ({"vision": {"caps": {"cpu": 0}}}, set()),
        ({"default": {"guarantee": {"cpu": 1}}}, set()),
        ({"unrelated": {"weight": 2}}, {"low"}),
    ],
)
def test_an_eviction_that_has_yet_to_be_sent_goes_by_the_new_shares(
    kube, podyard, proxy, command, shares, evicted
):
    kube.create_many([namespace("vision"), HIGH, node_manifest("a", "1")])
    kube.create(pod_manifest("low", nodeName="a"))
    kube.create(pod_of("vision", "urgent", priorityClassName="high"))
    proxy.choose = lambda call: call.is_bind and Fault(delay=3)
    daemon = podyard.run()
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the dry run")
    command("pause", "--server", daemon.url)
    proxy.choose = lambda call: None
    reload(daemon, shares)
    assert not terminating(kube)

    command("resume", "--server", daemon.url)
    time.sleep(30)
    assert terminating(kube) == evicted


def test_a_gang_that_waits_for_its_nominations_goes_by_the_new_shares(kube, podyard, proxy):
    kube.create_many([HIGH, node_manifest("a", "2"), pod_manifest("low", "2", nodeName="a")])
    kube.create_many(gang("g", 2, priorityClassName="high"))
    proxy.choose = lambda call: call.path.endswith("/g-1/status") and Fault(delay=8)
    daemon = podyard.run()
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the dry run")
    reload(daemon, {"default": {"maxPriority": 0}})
    time.sleep(40)
    assert not terminating(kube)


def test_a_job_can_still_stop_being_a_gang(kube, podyard):
    gpu_nodes(kube, 1)
    job = submit(kube, "j", 2, gpus=8, gang="true")
    daemon = podyard.run().wait_scheduling()
    time.sleep(60)  # until their status has settled, since a write would hide the fault
    reload(daemon, {"unrelated": {"weight": 2}})
    time.sleep(5)
    assert not any(kube.placements().values())
    kube.patch(job, {"metadata": {"annotations": {"podyard/gang": None}}})
    wait_for(lambda: any(kube.placements().values()), "one pod to start")


def test_running_pods_move_to_their_new_share_during_a_pause(kube, podyard, command):
    kube.create_many([namespace("vision"), node_manifest(cpu="8")])
    kube.create_many(pod_of("vision", f"p{n}", nodeName="node") for n in range(4))
    daemon = podyard.run().wait_scheduling()
    command("pause", "--server", daemon.url)
    reload(daemon, {"lab": {"namespaces": ["vision"]}})

    def used():
        rows = daemon.request("/v1/shares")[1]["shares"]
        return {row["name"]: row["used"].get("cpu") for row in rows}

    wait_for(lambda: used() == {"lab": "4"}, "the new share to be charged")


def test_victims_are_chosen_again_after_a_long_pause(kube, podyard, proxy, command):
    kube.create_many([namespace("vision"), HIGH, node_manifest("a", "1"), node_manifest("b", "1")])
    kube.create_many([pod_manifest("low", nodeName="a"), pod_manifest("other", nodeName="b")])
    on_a = {"kubernetes.io/hostname": "a"}
    kube.create(pod_of("vision", "urgent", priorityClassName="high", nodeSelector=on_a))
    proxy.choose = lambda call: call.is_bind and Fault(delay=3)
    daemon = podyard.run(shares={"default": {"guarantee": {"cpu": 1}}})
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the dry run")
    command("pause", "--server", daemon.url)
    proxy.choose = lambda call: None
    kube.set_phase("other", "Succeeded")  # which brings the victim within its guarantee
    time.sleep(60)
    command("resume", "--server", daemon.url)
    time.sleep(30)
    assert not terminating(kube)
