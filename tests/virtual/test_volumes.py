"""Binding claims. The tests play the volume controller and the provisioner."""

from podyard.model.storage import SELECTED_NODE
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    wait_event,
    wait_reason,
    wait_told,
)
from tests.storage_builders import (
    NO_PROVISIONER,
    claim,
    mounts,
    storage_class,
    volume,
)
from tests.waiting import wait_for

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


def selected_node(kube, name):
    return kube.get(f"{CLAIMS}/{name}")["metadata"].get("annotations", {}).get(SELECTED_NODE)


def wait_selected(kube, name):
    return wait_for(lambda: selected_node(kube, name), f"a node to be selected for {name}")


def complete(kube, name, volume_name):
    """Bind the claim to the volume, as the volume controller does."""
    bound = claim(name, bound_to=volume_name)
    kube.patch(bound, bound)
    kube.patch(bound, bound, "status")


def provision(kube, name, node):
    owner = kube.get(f"{CLAIMS}/{name}")["metadata"]
    ref = {key: owner[key] for key in ("namespace", "name", "uid")}
    kube.create(volume(f"for-{name}", on=node, claimRef=ref))
    complete(kube, name, f"for-{name}")


def test_a_local_volume_is_set_aside_for_the_claim_and_the_pod_follows(kube, podyard):
    kube.create_many([node_manifest("a"), node_manifest("b"), claim("data")])
    kube.create(storage_class(provisioner=NO_PROVISIONER))
    kube.create(pod_manifest(volumes=mounts("data")))
    podyard.run()
    assert wait_reason(kube, "pod", "didn't find available persistent") == "WaitingForVolume"
    local = kube.create(volume("local", on="b"))
    kube.patch(local, {"status": {"phase": "Available"}}, "status")
    owner = wait_for(lambda: kube.get(local)["spec"].get("claimRef"), "the volume to be taken")
    assert (owner["name"], kube.node_of("pod")) == ("data", None)
    complete(kube, "data", "local")
    assert kube.wait_bound("pod") == "b"


def test_capacity_is_held_for_the_provisioner_and_moves_when_it_gives_up(kube, podyard):
    kube.create_many([node_manifest("a"), node_manifest("b"), storage_class(), claim("data")])
    kube.create(pod_manifest("pod", "3", volumes=mounts("data")))
    daemon = podyard.run()
    assert wait_selected(kube, "data") == "a"
    kube.create(pod_manifest("rival", "3", nodeSelector={"kubernetes.io/hostname": "a"}))
    wait_told(kube, "rival", "Insufficient cpu")
    assert "Holding room on a" in wait_event(kube, "pod", "WaitingForVolume")

    kube.delete(pod_path("rival"))
    kube.patch(f"{CLAIMS}/data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert "could not be provisioned for node a" in wait_event(kube, "pod", "VolumeBindingFailed")
    assert wait_selected(kube, "data") == "b"

    assert daemon.request("/v1/pause", {})[0] == 200
    provision(kube, "data", "b")
    wait_for(lambda: kube.get(f"{CLAIMS}/data")["status"]["phase"] == "Bound", "the claim")
    assert daemon.metric("podyard_volume_waits_in_flight") == 1
    assert not kube.node_of("pod")
    daemon.request("/v1/resume", {})
    assert kube.wait_bound("pod") == "b"

    # A volume that its node cannot reach, and a node that is cordoned during the wait.
    kube.create_many([claim("astray"), claim("slow")])
    kube.create(pod_manifest("strayed", "1", volumes=mounts("astray")))
    elsewhere = {"a": "b", "b": "a"}[wait_selected(kube, "astray")]
    provision(kube, "astray", elsewhere)
    assert kube.wait_bound("strayed") == elsewhere
    kube.create(pod_manifest("cordoned", "1", volumes=mounts("slow")))
    kube.patch(f"/api/v1/nodes/{wait_selected(kube, 'slow')}", {"spec": {"unschedulable": True}})
    assert wait_told(kube, "cordoned", "0/2 nodes")["reason"] == "WaitingForNamedNode"


def test_a_wait_has_a_limit_and_the_next_leader_takes_it_up(kube, podyard, proxy):
    kube.create_many([node_manifest("a"), storage_class(), claim("data")])
    kube.create(pod_manifest("pod", "3", volumes=mounts("data")))
    rehearsal = podyard.run("--dry-run")
    assert rehearsal.wait_logged("would bind")[0]["after"] == "data"
    assert rehearsal.stop() == 0
    assert selected_node(kube, "data") is None

    first = podyard.run(volumes={"bindTimeout": "500ms"})
    wait_selected(kube, "data")
    kube.create(pod_manifest("behind", "3"))
    kube.wait_bound("behind")
    assert "volumes.bindTimeout: data" in wait_event(kube, "pod", "VolumeBindingFailed")
    assert first.stop() == 0

    kube.delete(pod_path("behind"))
    kube.create(node_manifest("0-would-win"))
    second = podyard.run()
    wait_for(lambda: second.metric("podyard_volume_waits_in_flight"), "the wait to be taken up")
    provision(kube, "data", "a")
    assert kube.wait_bound("pod") == "a"

    proxy.choose = lambda call: call.path == f"{CLAIMS}/guarded" and Fault(422)
    kube.create(claim("guarded"))
    kube.create(pod_manifest("refused", volumes=mounts("guarded")))
    assert "injected" in wait_event(kube, "refused", "VolumeBindingFailed")
