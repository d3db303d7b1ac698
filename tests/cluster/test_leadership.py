"""Several supervisors, of which one decides."""

import re

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.launcher import QUICK_LEASE, command
from tests.cluster.rig import LEASE
from tests.waiting import wait_for


def renewals_in_their_own_lane(kube):
    pattern = r'dispatched_requests_total{flow_schema="system-leader-election".*} (\d+)'
    return sum(map(int, re.findall(pattern, kube.call("GET", "/metrics"))))


def test_a_clean_stop_hands_over_with_no_resets_and_the_pause_still_on(
    kube, podyard, redis_server, tmp_path
):
    token = tmp_path / "token"
    token.write_text("s3cret\n")
    shared = {"redis": redis_server.url, "tokenFile": token}
    kube.create(node_manifest())
    before = renewals_in_their_own_lane(kube)
    leader = podyard.run(**shared).wait_scheduling()
    standby = podyard.run(**shared)
    standby.wait_logged("standing by")
    wait_for(lambda: standby.request("/readyz")[0] == 200, "the standby to be ready")
    assert kube.get(LEASE)["spec"]["leaseDurationSeconds"] == 10
    wait_for(
        lambda: renewals_in_their_own_lane(kube) > before + 1, "a renewal that skips the queue"
    )

    assert command("pause", "--server", standby.url).returncode == 3
    assert command("pause", "--server", standby.url, "--token-file", token).stdout == "paused\n"
    assert leader.logged("paused"), "the standby forwarded it"
    kube.create(pod_manifest())
    assert leader.stop() == 0
    assert standby.wait_logged("leading")[0]["clean_handover"]
    wait_for(lambda: standby.metric("podyard_pending_pods") == 1, "the pod to be seen")
    assert standby.metric("podyard_paused") == 1
    assert standby.metric("podyard_attempts_total") == 0

    assert command("resume", "--server", standby.url, "--token-file", token).returncode == 0
    kube.wait_bound("pod")
    assert standby.metric("podyard_resets_total") == 0


def test_binds_from_before_a_takeover_cannot_land(kube, podyard, redis_server):
    """The worst case: a worker frozen with binds in hand, Redis flushed and the leader killed.

    The worker wakes after the next leader has given the room to others.
    """
    shared = {"redis": redis_server.url, "lease": QUICK_LEASE}
    urgent = {"metadata": {"name": "urgent"}, "value": 9, "preemptionPolicy": "Never"}
    kube.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", **urgent})
    kube.create(node_manifest(cpu="4"))
    names = [f"zombie-{i}" for i in range(4)]
    kube.create_many(pod_manifest(name) for name in names)
    leader = podyard.run(threadiness=0, **shared)
    # At this rate the first bind goes at once, and the rest wait their turn in the worker's hands.
    worker = podyard.worker(api={"qps": 1, "burst": 1}, **shared)
    wait_for(lambda: any(kube.placements().values()), "the first bind", 60)
    worker.freeze()
    redis_server.client().flushall()
    leader.kill()

    for name, node in kube.placements().items():
        if node:
            kube.delete(pod_path(name))
            names.remove(name)
    assert names, "the worker was frozen too late"
    kube.create_many(pod_manifest(f"urgent-{i}", priorityClassName="urgent") for i in range(4))
    successor = podyard.run(**shared)
    for i in range(4):
        kube.wait_bound(f"urgent-{i}", timeout=60)

    worker.thaw()
    replies = "podyard:podyard:replies:*"
    wait_for(lambda: redis_server.client().keys(replies), "the woken worker to send its binds")
    successor.kill()
    zombies = [kube.pod(name) for name in names]
    assert not any(pod["spec"].get("nodeName") for pod in zombies)
    assert all("podyard/reset" in pod["metadata"]["annotations"] for pod in zombies)
