"""The scheduling loop goes on past a fault in one pod, and says when it cannot go on."""

import pytest

from podyard.scheduler.actions import allocate
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.queue.opening import Opening
from podyard.scheduler.queue.ordering import Standings
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.steps import bound_pods, wait_told
from tests.pure.yard import member_of
from tests.virtual.webhook import crowd, pool
from tests.waiting import wait_for


def break_for(patch, owner, name, is_bad):
    """Make the function raise for the arguments that `is_bad` picks out."""
    original = getattr(owner, name)

    def call(*arguments):
        if is_bad(*arguments):
            raise OverflowError("too vast")
        return original(*arguments)

    patch.setattr(owner, name, call)


def is_bad_pod(_, pod, *__):
    return pod.namespace == "bad"


@pytest.mark.parametrize(
    ("fault", "metadata"),
    [
        ((allocate, "select_node", is_bad_pod), None),
        ((Standings, "of", lambda _, account: account == "bad"), None),
        ((before_bind, "ask", is_bad_pod), None),
        ((before_bind, "ask", is_bad_pod), member_of("gang", 2)),
    ],
    ids=["a filter", "its share", "the binder", "its gang's permit"],
)
def test_a_pod_that_cannot_be_handled_backs_off_until_it_can(kube, podyard, fault, metadata):
    kube.create(pool("a"))
    crowd(kube, "bad", 2, "2", metadata, priority=9)
    good = crowd(kube, "good", 2, "2")
    with pytest.MonkeyPatch.context() as patch:
        break_for(patch, *fault)
        podyard.run(preemption={"victims": "none"})
        wait_told(kube, "bad-1", "OverflowError: too vast", "bad")
        wait_for(lambda: bound_pods(kube) == {"good-0", "good-1"}, "the others to take the node")
    for pod in good:
        kube.delete(pod)
    kube.wait_all_bound(120)
    assert podyard.take_tracebacks()


def test_a_parked_pod_that_cannot_be_requeued_stops_no_other(kube, podyard, monkeypatch):
    running = pod_manifest("running", nodeName="a")
    kube.create_many([pool("a"), running, pod_manifest("large", "9")])
    daemon = podyard.run()
    wait_told(kube, "large", "Insufficient")
    break_for(monkeypatch, Opening, "helps", lambda *_: True)
    kube.delete(running)
    kube.create(pod_manifest("next"))
    kube.wait_bound("next")
    assert not daemon.metric("podyard_pending_pods", reason="SchedulerError")
    podyard.take_tracebacks()


def test_the_reasons_of_every_parked_pod_are_brought_up_to_date(kube, podyard):
    def lacking(resource):
        conditions = (kube.condition(f"large-{n}") or {} for n in range(40))
        return sum(f"Insufficient {resource}" in each.get("message", "") for each in conditions)

    kube.create(node_manifest("a", allocatable={"memory": "1Gi"}))
    for n in range(40):
        kube.create(pod_manifest(f"large-{n}", f"{5000 + n}m", requests={"memory": "1Gi"}))
    podyard.run()
    wait_for(lambda: lacking("cpu") == 40, "the first reasons")
    assert not lacking("memory")
    kube.create(pod_manifest("tenant", "1", requests={"memory": "1Mi"}, nodeName="a"))
    wait_for(lambda: lacking("memory") == 40, "the new reasons", 120)


def test_the_time_in_which_nothing_can_be_allocated_counts_unless_paused(podyard, redis_server):
    daemon = podyard.run(redis=redis_server.url).wait_scheduling()
    redis_server.stop()
    wait_for(lambda: daemon.metric("podyard_stalled_seconds") > 3, "the stall to be counted")
    daemon.request("/v1/pause", b"")
    assert daemon.metric("podyard_stalled_seconds") == 0


def test_a_daemon_is_ready_only_with_a_leader_and_a_worker(podyard, proxy, redis_server):
    def wait_unready(daemon, why):
        wait_for(lambda: why in str(daemon.request("/readyz")[1]), why)

    proxy.choose = lambda call: "/leases" in call.path and call.method != "GET" and Fault(500)
    first = podyard.run(redis=redis_server.url, threadiness=0)
    wait_unready(first, "no supervisor is leading at the moment")
    assert first.request("/readyz")[0] == 503
    assert first.metric("podyard_ready") == 0
    proxy.choose = lambda call: None
    wait_unready(first, "no worker is running")
    podyard.worker(redis=redis_server.url)
    wait_for(lambda: first.request("/readyz")[0] == 200, "it to be ready")
    assert first.stop() == 0
