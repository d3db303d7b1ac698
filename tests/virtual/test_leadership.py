"""Several supervisors, of which one decides."""

import threading
import time

from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.rig import LEASE
from tests.cluster.steps import (
    HIGH,
    bound_pods,
    urgent,
)
from tests.waiting import wait_for


def test_a_clean_stop_hands_over_with_no_resets_and_the_pause_still_on(
    kube, podyard, redis_server, tmp_path, command
):
    token = tmp_path / "token"
    token.write_text("s3cret\n")
    shared = {"redis": redis_server.url, "tokenFile": token}
    kube.create(node_manifest())
    leader = podyard.run(**shared).wait_scheduling()
    standby = podyard.run(**shared)
    standby.wait_logged("standing by")
    wait_for(lambda: standby.request("/readyz")[0] == 200, "the standby to be ready")
    assert kube.get(LEASE)["spec"]["leaseDurationSeconds"] == 10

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


def test_a_leader_that_cannot_renew_stops_deciding_and_one_that_slept_steps_down(
    kube, podyard, proxy, redis_server
):
    shared = {"redis": redis_server.url}
    kube.create(node_manifest())
    first = podyard.run(**shared).wait_scheduling()
    proxy.choose = lambda call: "/leases" in call.path and Fault(500)
    wait_for(lambda: not first.metric("podyard_leader"), "the deadline to pass")
    kube.create(pod_manifest("meanwhile"))
    wait_for(lambda: first.metric("podyard_pending_pods") == 1, "the pod to be seen")
    assert first.metric("podyard_attempts_total") == 0
    proxy.choose = lambda call: None
    kube.wait_bound("meanwhile")

    old = kube.get(LEASE)["metadata"]["uid"]
    kube.delete(LEASE)
    assert wait_for(lambda: kube.get(LEASE), "the Lease to be back")["metadata"]["uid"] != old

    second = podyard.run(**shared)
    second.wait_logged("standing by")
    first.freeze()
    kube.create(pod_manifest("while-frozen"))
    kube.wait_bound("while-frozen")
    attempts = second.metric("podyard_attempts_total")
    first.thaw()
    first.wait_logged("standing by")
    kube.create(pod_manifest("after"))
    kube.wait_bound("after")
    assert second.metric("podyard_attempts_total") > attempts
    assert first.metric("podyard_attempts_total") == 1

    second.kill()
    first.wait_logged("scheduling", count=2)  # with no pod pending, and none on its way
    kube.create(pod_manifest("second-term"))
    kube.wait_bound("second-term")


def test_pause_calls_back_a_bind_in_flight_and_needs_no_lease(kube, podyard, proxy):
    gate = threading.Event()
    proxy.choose = lambda call: call.is_bind and Fault(gate=gate)
    kube.create(node_manifest())
    kube.create(pod_manifest())
    daemon = podyard.run(lease={"enabled": False})
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind")
    assert daemon.request("/v1/pause", b"") == (200, {"paused": True, "settled": True})
    gate.set()
    assert daemon.stop() == 0

    again = podyard.run(lease={"enabled": False}, stateDir=daemon.folder).wait_scheduling()
    assert again.metric("podyard_paused") == 1
    assert not kube.node_of("pod")
    assert kube.get(LEASE) is None


def test_pause_calls_off_an_eviction_that_is_still_queued(kube, podyard, proxy, redis_server):
    kube.create(HIGH)
    kube.create(node_manifest(cpu="1"))
    victim = kube.create(pod_manifest("victim", nodeName="node"))
    kube.create(urgent("urgent", "1"))
    daemon, redis = podyard.run(redis=redis_server.url, threadiness=0), redis_server.client()
    # A worker does the dry run of the bind, and has left before the daemon hears of its result.
    dry_run = threading.Event()
    proxy.choose = lambda call: call.is_bind and Fault(gate=dry_run)
    worker = podyard.worker(redis=redis_server.url)
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the dry run")
    daemon.freeze()
    dry_run.set()
    worker.stop()
    daemon.thaw()
    wait_for(lambda: redis.llen("rq:queue:podyard.preempt"), "the eviction to be queued")

    assert daemon.request("/v1/pause", b"") == (200, {"paused": True, "settled": True})
    assert not redis.llen("rq:queue:podyard.preempt")
    assert kube.pod("victim") == victim
    daemon.request("/v1/resume", b"")
    wait_for(lambda: redis.llen("rq:queue:podyard.preempt"), "the eviction to be queued again")


def test_a_takeover_waits_for_a_node_that_only_the_last_leader_had_seen(
    kube, podyard, proxy, new_api_server
):
    late, blind, leaders = threading.Event(), threading.Event(), new_api_server()
    leaders.choose = lambda call: call.is_bind and Fault(gate=late)
    leader = podyard.run(kubeconfig=leaders.kubeconfig).wait_scheduling()
    standby = podyard.run(api={"watchTimeout": "1s"})
    standby.wait_logged("standing by")
    proxy.choose = lambda c: c.path.endswith("/nodes") and "watch" in c.query and Fault(gate=blind)
    wait_for(lambda: standby.request("/readyz")[0] == 503, "its watch of nodes to fail")

    # With annotations at their limit, the reset has to write something else.
    kube.create(pod_manifest("full", metadata={"annotations": {"a": "x" * (256 * 1024 - 1)}}))
    kube.create(node_manifest(cpu="1"))
    wait_for(lambda: any(call.is_bind for call in leaders.calls), "the bind")
    leader.kill()
    standby.wait_logged("leading")
    blind.set()
    kube.wait_bound("full")
    assert standby.metric("podyard_resets_total", cause="takeover") == 1


def late_binds(kube, podyard, new_api_server):
    """Let a dead leader's binds arrive after the next has filled the node. Return their pods."""
    late, leaders = threading.Event(), new_api_server()
    leaders.choose = lambda call: call.is_bind and Fault(gate=late)
    kube.create_many([HIGH | {"preemptionPolicy": "Never"}, node_manifest(cpu="4")])
    zombies = kube.create_many(pod_manifest(f"zombie-{i}") for i in range(4))
    leader = podyard.run(kubeconfig=leaders.kubeconfig)
    wait_for(lambda: sum(call.is_bind for call in leaders.calls) == 4, "the binds")
    leader.kill()

    kube.create(urgent("urgent", "4"))
    podyard.run()
    kube.wait_bound("urgent")
    late.set()
    time.sleep(1)
    return zombies


def test_binds_from_before_a_takeover_cannot_land(kube, podyard, new_api_server):
    zombies = late_binds(kube, podyard, new_api_server)
    assert bound_pods(kube) == {"urgent"}
    assert all("podyard/reset" in kube.get(pod)["metadata"]["annotations"] for pod in zombies)


def test_the_auditor_fails_when_the_fence_is_off(kube, podyard, new_api_server, auditor, objects):
    handle = objects.handle

    def without_preconditions(method, path, query, body=None, *rest):
        if path.endswith("/binding"):
            body["metadata"] = {}
        return handle(method, path, query, body, *rest)

    objects.handle = without_preconditions
    late_binds(kube, podyard, new_api_server)
    auditor.stop()
    assert any("takes node to 5 cpu of 4" in violation for violation in auditor.violations)
    auditor.violations.clear()


def test_a_restored_lease_is_no_obstacle_and_ready_means_served(kube, podyard):
    marks = {"podyard/released-clean": "9000000000"}
    metadata = {"name": "podyard", "namespace": "kube-system", "annotations": marks}
    kube.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata})
    kube.create_many([node_manifest(), pod_manifest()])
    daemon = podyard.run()
    daemon.wait_logged("listening")
    wait_for(lambda: daemon.request("/readyz")[0] == 200, "it to be ready")
    assert daemon.request("/v1/check", {"cores": 1})[0] == 200
    kube.wait_bound("pod")
    assert daemon.stop() == 0
    assert int(kube.get(LEASE)["metadata"]["annotations"]["podyard/released-clean"]) < 9000000000


def test_a_lease_deleted_after_a_crash_is_not_taken_for_a_first_start(kube, podyard, redis_server):
    shared = {"redis": redis_server.url, "threadiness": 0}
    first = podyard.run(**shared)
    assert first.wait_logged("leading")[0]["clean_handover"]
    wait_for(lambda: redis_server.client().exists("podyard:podyard:settings"), "its settings")
    first.kill()
    kube.delete(LEASE)
    assert not podyard.run(**shared).wait_logged("leading")[0]["clean_handover"]


def break_watch_of_pods(server):
    server.choose = lambda call: call.method == "GET" and call.path.endswith("/pods") and Fault(500)
    server.expire_watches()


def test_a_leader_whose_watch_fails_leads_until_a_sound_standby_comes(
    kube, podyard, new_api_server, redis_server
):
    kube.create(node_manifest())
    server = new_api_server()
    blind = podyard.run(redis=redis_server.url, kubeconfig=server.kubeconfig).wait_scheduling()
    break_watch_of_pods(server)
    kube.create(pod_manifest())
    time.sleep(120)
    assert (blind.metric("podyard_leader"), len(blind.logged("leading"))) == (1, 1)

    sound = podyard.run(redis=redis_server.url)
    assert kube.wait_bound("pod") == "node"
    server.choose = lambda call: None
    wait_for(lambda: blind.request("/readyz")[0] == 200, "the old leader to stand by")
    sound.stop()
    kube.create(pod_manifest("later"))
    assert kube.wait_bound("later") == "node"


def test_a_standby_whose_watch_fails_leaves_the_lease_to_a_sound_one(
    kube, podyard, new_api_server, redis_server
):
    leader, server = podyard.run(redis=redis_server.url).wait_scheduling(), new_api_server()
    blind = podyard.run(redis=redis_server.url, kubeconfig=server.kubeconfig)
    blind.wait_logged("standing by")
    sound = podyard.run(redis=redis_server.url)
    break_watch_of_pods(server)
    time.sleep(60)
    leader.stop()
    sound.wait_scheduling()
    assert not blind.logged("leading")


def test_a_standby_that_cannot_take_the_lease_costs_only_a_moment(
    kube, podyard, new_api_server, redis_server
):
    first, second = new_api_server(), new_api_server()
    blind = podyard.run(redis=redis_server.url, kubeconfig=first.kubeconfig).wait_scheduling()
    podyard.run(redis=redis_server.url, kubeconfig=second.kubeconfig).wait_logged("standing by")
    second.choose = lambda call: call.method == "PUT" and "/leases" in call.path and Fault(500)
    break_watch_of_pods(first)
    time.sleep(240)
    assert (blind.metric("podyard_leader"), len(blind.logged("leading"))) == (1, 2)
