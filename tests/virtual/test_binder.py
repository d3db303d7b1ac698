"""Binds that hang or are refused, and pods that get in the way of a bind."""

import threading

import pytest

from podyard.daemon.binding.stuck_record import StuckRecordStage
from podyard.daemon.core.dispatch import Dispatcher
from tests.builders import pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.steps import bound_pods, gang, names, wait_told
from tests.virtual.webhook import HANG, REFUSED, bindings, crowd, obstruct, pool, refuse_binds_to
from tests.waiting import wait_for

# A batch is at most a second's calls, so at this rate one worker has 64 slots for binds.
SMALL_BATCHES, SLOTS = {"qps": 8}, 64


@pytest.fixture
def batches(monkeypatch):
    """The work queue and the size of each batch of Bindings that is dispatched."""
    sent, do = [], Dispatcher.do

    def record(dispatcher, task, work, *rest):
        if task.name == "bind":
            sent.append((task.queue, len(work.payload)))
        return do(dispatcher, task, work, *rest)

    monkeypatch.setattr(Dispatcher, "do", record)
    return sent


def foreign(cpu, **fields):
    return pod_manifest("foreign", cpu, schedulerName="other", **fields)


def hold_binds(proxy, dry_run=False):
    """Keep Bindings, or their dry runs, on their way until the returned event is set."""
    gate = threading.Event()
    proxy.choose = lambda c: c.is_bind and ("dryRun" in c.query) == dry_run and Fault(gate=gate)
    return gate


def in_flight(daemon):
    return daemon.metric("podyard_binds_in_flight")


@pytest.mark.parametrize("namespaces", [1, 4])
@pytest.mark.parametrize("fault", [HANG, REFUSED], ids=["hang", "refused"])
def test_namespaces_whose_binds_are_stuck_leave_the_slots_to_the_rest(
    kube, podyard, proxy, fault, namespaces
):
    kube.create(pool("a", "100"))
    bad = [f"bad{n}" for n in range(namespaces)]
    for name in bad:
        crowd(kube, name, 100 // namespaces, priority=9)
    good = names(crowd(kube, "good", 10))
    obstruct(proxy, bad, binding=fault, status=fault)
    daemon = podyard.run(api=SMALL_BATCHES)
    wait_for(lambda: bound_pods(kube) == good, "the other namespace's pods", 120)
    wait_for(lambda: daemon.metric("podyard_throttled_namespaces") == namespaces, "the throttle")
    kube.create(pod_manifest("later"))
    kube.wait_bound("later")
    if namespaces == 1:
        assert in_flight(daemon) <= SLOTS
        said = daemon.request("/v1/pods/bad0/bad0-99/explain")[1]["message"]
        assert "Binds in namespace bad0 hang or are refused" in said


def test_a_throttled_namespace_gets_all_its_pods_tried_and_recovers(kube, podyard, proxy, batches):
    kube.create(pool("a"))
    crowd(kube, "bad", 100)
    faults = {"binding": REFUSED, "status": Fault(delay=0.5)}
    proxy.choose = lambda call: "/bad-99/" not in call.path and faults.get(call.path.split("/")[-1])
    daemon = podyard.run()
    kube.wait_bound("bad-99", "bad", 120)
    wait_for(lambda: "throttled" in dict(batches), "a batch on the throttled queue", 60)
    proxy.choose = lambda call: None
    kube.wait_all_bound(120)
    wait_for(lambda: not in_flight(daemon), "the binds to be seen")
    kube.create(pod_manifest("later", metadata={"namespace": "bad"}))
    kube.wait_bound("later", "bad")
    assert batches[-1] == ("bind", 1)
    assert not daemon.metric("podyard_throttled_namespaces")


def test_a_healthy_namespace_gets_whole_batches(kube, podyard, batches):
    kube.create(pool("a"))
    crowd(kube, "good", 200)
    podyard.run()
    kube.wait_all_bound()
    assert {queue for queue, _ in batches} == {"bind"}
    assert max(size for _, size in batches) == 64


def test_no_namespace_is_blamed_for_a_rate_limit(kube, podyard, proxy, batches):
    kube.create(pool("a"))
    crowd(kube, "good", 30)
    obstruct(proxy, ["good"], binding=Fault(429))
    daemon = podyard.run()
    wait_for(lambda: len(bindings(proxy)) > 60, "each bind to be tried again")
    assert {queue for queue, _ in batches} == {"bind"}
    assert not daemon.metric("podyard_throttled_namespaces")


@pytest.mark.parametrize("how", ["lands", "grows", "is nominated"])
def test_a_bind_is_recalled_when_another_pod_takes_its_capacity(kube, podyard, proxy, how):
    kube.create_many([pool("a"), pod_manifest("ours", "3")])
    if how == "grows":
        kube.create(foreign("1", nodeName="a"))
    gate = hold_binds(proxy)
    podyard.run()
    wait_for(lambda: bindings(proxy), "the bind")
    if how == "lands":
        kube.create(foreign("2", nodeName="a"))
    elif how == "grows":
        kube.patch(foreign("2"), {"spec": foreign("2")["spec"]})
    else:
        kube.patch(kube.create(foreign("2")), {"status": {"nominatedNodeName": "a"}}, "status")
    wait_told(kube, "ours", "0/1 nodes")
    gate.set()
    kube.create(pool("b"))
    assert kube.wait_bound("ours") == "b"


def test_a_bind_stands_if_the_newcomer_fits_beside_it(kube, podyard, proxy):
    kube.create_many([pool("a"), pod_manifest("ours", "3")])
    gate = hold_binds(proxy)
    daemon = podyard.run()
    wait_for(lambda: bindings(proxy), "the bind")
    kube.create(foreign("1", nodeName="a"))
    wait_for(lambda: daemon.request("/v1/pods/default/foreign/explain")[0] == 200, "the watch")
    gate.set()
    kube.wait_bound("ours")
    assert len(bindings(proxy)) == 1


@pytest.mark.parametrize("dry_run", [True, False], ids=["dry run", "bind"])
def test_no_part_of_a_gang_is_bound_once_one_of_its_nodes_has_filled(kube, podyard, proxy, dry_run):
    kube.create_many([pool("a"), pool("b"), *gang("mpi", 2, cpu="4")])
    gate = hold_binds(proxy, dry_run)
    daemon = podyard.run()
    wait_for(lambda: len(bindings(proxy, dry_run)) == 2, "both calls")
    kube.create(foreign("4", nodeName="a"))
    wait_for(lambda: not in_flight(daemon), "the binds to be recalled")
    gate.set()
    wait_told(kube, "mpi-0", "would fit")
    assert bound_pods(kube) == {"foreign"}
    kube.create(pod_manifest("whole-node", "4", priority=1, preemptionPolicy="Never"))
    assert kube.wait_bound("whole-node") == "b"


def test_no_part_of_a_gang_is_bound_if_the_record_rules_out_one_of_its_nodes(
    kube, podyard, proxy, monkeypatch
):
    def confine_to_one_node(_, record):
        record.namespaces["default"] = ("a",)
        return set()

    kube.create_many([pool("a"), pool("b"), *gang("mpi", 2, cpu="4")])
    gate = hold_binds(proxy, dry_run=True)
    daemon = podyard.run()
    wait_for(lambda: len(bindings(proxy, dry_run=True)) == 2, "both dry runs")
    monkeypatch.setattr(StuckRecordStage, "_add_idle_pods", confine_to_one_node)
    wait_for(lambda: daemon.metric("podyard_throttled_namespaces"), "the record")
    gate.set()
    wait_for(lambda: kube.condition("mpi-0") and kube.condition("mpi-1"), "a result for both")
    assert not bindings(proxy)


@pytest.mark.parametrize("pods", [[pod_manifest()], gang("mpi", 2)], ids=["pod", "gang"])
def test_a_node_that_refused_a_bind_is_tried_last(kube, podyard, objects, monkeypatch, pods):
    kube.create_many([pool("a"), pool("b"), *pods])
    refuse_binds_to(objects, monkeypatch, {"a"})
    daemon = podyard.run()
    assert set(kube.wait_all_bound().values()) == {"b"}
    assert daemon.logged("bind failed") or daemon.logged("bind would fail")


def test_no_namespace_is_blamed_for_a_slow_api_server(kube, podyard, proxy):
    def all_bound():
        assert not daemon.logged("throttling a namespace")
        assert not daemon.metric("podyard_throttled_namespaces")
        return all(kube.placements().values())

    kube.create_many([pool("a"), *gang("mpi", 24, cpu="1m")])
    crowd(kube, "other", 30)
    proxy.choose = lambda call: call.is_bind and Fault(delay=2.5)
    daemon = podyard.run()
    wait_for(all_bound, "every pod to be bound", 60)
