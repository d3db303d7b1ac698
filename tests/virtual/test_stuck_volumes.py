"""A provisioner that never answers is reported after `stuckAfter`, not after `bindTimeout`."""

import time

from tests.builders import node_manifest, pod_manifest
from tests.pure.yard import member_of
from tests.storage_builders import claim, mounts, storage_class


def test_a_dead_provisioner_makes_a_pod_and_a_gang_stuck_once(kube, podyard):
    kube.create_many([node_manifest(), storage_class(), claim("own"), claim("shared")])
    daemon = podyard.run(monitor={"stuckAfter": "10s"}, volumes={"bindTimeout": "30s"})
    daemon.wait_scheduling()
    kube.create(pod_manifest("lone", volumes=mounts("own")))
    kube.create(pod_manifest("m0", metadata=member_of("g", 2), volumes=mounts("shared")))
    kube.create(pod_manifest("m1", metadata=member_of("g", 2)))

    def reasons():
        paths = (f"/v1/pods/default/{name}/outcome?timeout=0" for name in ("lone", "m0", "m1"))
        return [daemon.request(path)[1].get("reason") for path in paths]

    time.sleep(5)
    assert reasons() == [None] * 3
    time.sleep(10)
    for _ in range(25):  # through two timeouts of the wait
        assert reasons() == ["VolumeUnavailable"] * 3
        time.sleep(2)
