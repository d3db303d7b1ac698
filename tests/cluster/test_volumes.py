"""Binding claims, with the real volume controller. The tests play the provisioner."""

import pytest

from podyard.model.storage import SELECTED_NODE
from podyard.sandbox.process import Process
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.steps import (
    wait_event,
    wait_told,
)
from tests.storage_builders import (
    NO_PROVISIONER,
    claim,
    ephemeral,
    mounts,
    storage_class,
    volume,
)
from tests.waiting import wait_for

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"


@pytest.fixture(scope="module")
def controllers(control_plane):
    control_plane.start_api()
    command = [
        control_plane.bin / "kube-controller-manager",
        f"--kubeconfig={control_plane.kubeconfig}",
        "--controllers=persistentvolume-binder,ephemeral-volume,pvc-protection",
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=500",
        "--pvclaimbinder-sync-period=1s",
        f"--flex-volume-plugin-dir={control_plane.folder}/flex",
    ]
    with Process("kube-controller-manager", command, control_plane.folder / "volumes.log", {}):
        yield


def selected_node(kube, name):
    return kube.get(f"{CLAIMS}/{name}")["metadata"].get("annotations", {}).get(SELECTED_NODE)


def wait_selected(kube, name):
    return wait_for(lambda: selected_node(kube, name), f"a node to be selected for {name}")


def provision(kube, name, node):
    owner = kube.get(f"{CLAIMS}/{name}")["metadata"]
    ref = {key: owner[key] for key in ("namespace", "name", "uid")}
    kube.create(volume(f"for-{name}", on=node, claimRef=ref))


def test_each_local_volume_goes_to_one_claim_and_its_pod_follows(kube, controllers, podyard):
    kube.create_many(node_manifest(name, "100") for name in "abc")
    kube.create(storage_class(provisioner=NO_PROVISIONER))
    kube.create_many(volume(f"{node}{n}", on=node) for node in "bc" for n in range(5))
    kube.create_many(claim(f"data-{n}") for n in range(10))
    kube.create_many(pod_manifest(f"pod-{n}", volumes=mounts(f"data-{n}")) for n in range(10))
    daemon = podyard.run()

    for name, node in kube.wait_all_bound().items():
        its_claim = kube.get(f"{CLAIMS}/{name.replace('pod', 'data')}")
        assert its_claim["spec"]["volumeName"].startswith(node)
    assert len({each["spec"]["volumeName"] for each in kube.list(CLAIMS)}) == 10
    assert daemon.metric("podyard_volume_waits_total") == 10

    kube.create(pod_manifest("late", volumes=[ephemeral()]))
    condition = wait_told(kube, "late", "3 node(s) didn't find available persistent volumes")
    assert condition["reason"] == "WaitingForVolume"
    kube.create(volume("one-more", on="a"))
    assert kube.wait_bound("late") == "a"
    assert kube.get(f"{VOLUMES}/one-more")["spec"]["claimRef"]["name"] == "late-scratch"
    kube.delete(pod_path("late"))
    kube.delete(f"{CLAIMS}/late-scratch")
    wait_for(lambda: not kube.get(f"{CLAIMS}/late-scratch"), "the claim that no wipe knows to go")


def test_capacity_is_held_for_the_provisioner_and_moves_when_it_gives_up(
    kube, controllers, podyard
):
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
