"""Writing devices into claims, when the API server or a claim's owner makes trouble."""

import json

import pytest

from tests.builders import node_manifest
from tests.cluster.proxy import Fault
from tests.device_builders import (
    DRIVER,
    FINALIZER,
    claim,
    device,
    device_class,
    pod_with,
    resource_slice,
)
from tests.waiting import wait_for


def one_device(kube, *others, **fields):
    only = resource_slice("a", [device("only", **fields)])
    for each in node_manifest("a"), device_class(), only, *others:
        kube.create(each)


def allocation_of(kube, name):
    return kube.get(claim(name)).get("status", {}).get("allocation")


def test_a_claim_that_cannot_be_written_leaves_its_device_to_the_next(kube, podyard, proxy):
    one_device(kube, claim("bad"), claim("good"), pod_with("bad", "bad"), pod_with("good", "good"))
    proxy.choose = lambda call: call.path.endswith("/resourceclaims/bad/status") and Fault(403)
    podyard.run().wait_scheduling()
    assert kube.wait_bound("good") == "a"
    assert not allocation_of(kube, "bad")


def test_a_lost_reply_allocates_once(kube, podyard, proxy):
    one_device(kube, claim("c"), pod_with("pod", "c"))
    faults = [Fault(lose_reply=True)]
    proxy.choose = lambda call: call.is_allocation and faults and faults.pop()
    podyard.run().wait_scheduling()
    assert kube.wait_bound("pod") == "a"
    assert not faults
    assert [each["name"] for each in kube.get(claim("c"))["status"]["reservedFor"]] == ["pod"]


@pytest.mark.parametrize("scheduler", ["podyard", "another"])
def test_an_annotation_alone_keeps_no_device(kube, podyard, scheduler):
    uses = [{"request": "r0", "device": [DRIVER, "a", "only"]}]
    intent = json.dumps({"scheduler": scheduler, "pod": "none", "uses": uses})
    copied = claim("copied")
    copied["metadata"] |= {"finalizers": [FINALIZER], "annotations": {"podyard/allocating": intent}}
    one_device(kube, copied, claim("c"), pod_with("pod", "c"))
    podyard.run().wait_scheduling()
    assert kube.wait_bound("pod") == "a"


def test_claims_that_announce_each_others_devices_do_not_wait_for_each_other(kube, podyard):
    for each in device_class(), *map(node_manifest, "ab"), *(resource_slice(n, 1) for n in "ab"):
        kube.create(each)
    for node, other in "ab", "ba":
        uses = [{"request": "r0", "device": [DRIVER, other, "gpu-0"]}]
        notes = {
            "podyard/allocating": json.dumps({"scheduler": "podyard", "pod": "", "uses": uses})
        }
        left = claim(node)
        left["metadata"] |= {"finalizers": [FINALIZER], "annotations": notes}
        kube.create(left)
        kube.create(pod_with(node, node, nodeSelector={"kubernetes.io/hostname": node}))
    daemon = podyard.run().wait_scheduling()
    assert [kube.wait_bound(name) for name in "ab"] == ["a", "b"]
    assert not daemon.logged("a claim keeps its devices")


def test_a_device_that_fails_to_attach_is_freed(kube, podyard):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    one_device(kube, claim("c"), pod_with("pod", "c"), **conditions)
    podyard.run().wait_scheduling()
    wait_for(lambda: allocation_of(kube, "c"), "the allocation")
    broken = {"driver": DRIVER, "pool": "a", "device": "only"}
    broken["conditions"] = [{"type": "Broken", "status": "True"}]
    kube.patch(claim("c"), {"status": {"devices": [broken]}}, "status")
    wait_for(lambda: "devices" not in kube.get(claim("c"))["status"], "the claim to be cleared")
    assert kube.node_of("pod") is None


def test_a_pod_says_so_while_claims_may_not_be_read(kube, podyard, proxy):
    one_device(kube, claim("c"), pod_with("pod", "c"))
    proxy.choose = lambda call: call.path.endswith("/resourceclaims") and Fault(403)
    podyard.run().wait_scheduling()
    wait_for(lambda: "may not list" in (kube.condition("pod") or {}).get("message", ""), "a reason")
    proxy.choose = lambda call: None
    assert kube.wait_bound("pod", timeout=90) == "a"
