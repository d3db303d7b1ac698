"""Beside a real kube-scheduler that preempts on the same nodes, and has no extender."""

from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import STOCK
from tests.cluster.kube import pod_path
from tests.cluster.steps import (
    HIGH,
    nomination,
    terminating,
    urgent,
    wait_told,
)
from tests.waiting import wait_for

NODES = "abc"


def test_the_capacity_that_its_victims_free_is_left_to_its_nominees(control_plane, kube, podyard):
    kube.create_many([HIGH, *(node_manifest(name, "2") for name in NODES)])
    kube.create_many(pod_manifest(f"low-{name}", "2", nodeName=name) for name in NODES)
    podyard.run()
    kube.create_many(pod_manifest(f"ours-{name}", "2") for name in NODES)
    with control_plane.kube_scheduler():
        for name in NODES:
            kube.create(urgent(f"theirs-{name}", "2", **STOCK))
            wait_for(lambda name=name: nomination(kube, f"theirs-{name}"), "a nomination")
        wait_for(lambda: len(terminating(kube)) == len(NODES), "its evictions")
        kube.delete(pod_path("low-a"))
        kube.delete(pod_path("low-b"))
        wait_for(lambda: sum(bool(kube.node_of(f"theirs-{n}")) for n in NODES) == 2, "its binds")

    # With kube-scheduler stopped there is no race that podyard could lose by luck.
    kube.delete(pod_path("low-c"))
    wait_told(kube, "ours-a", "another scheduler nominated")
    assert not any(kube.node_of(f"ours-{name}") for name in NODES)
    (nominee,) = (f"theirs-{name}" for name in NODES if not kube.node_of(f"theirs-{name}"))
    kube.delete(pod_path(nominee))
    wait_for(lambda: "c" in {kube.node_of(f"ours-{name}") for name in NODES}, "the room to be used")
