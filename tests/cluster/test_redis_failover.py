"""A Redis whose address moves to another server, and one that gives podyard few rights."""

import threading
from contextlib import suppress
from queue import SimpleQueue

import pytest

from podyard.broker import ledger
from podyard.broker.connection import Broker, RedisDown, ping
from podyard.broker.jobs import Sender, TaskMessage
from podyard.broker.listener import Listener, interrupt
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.redis_pair import RedisPair
from tests.cluster.redis_server import restrict
from tests.waiting import wait_for


@pytest.fixture
def pair(tmp_path):
    with RedisPair(tmp_path) as servers:
        servers.replicate()
        yield servers


@pytest.mark.parametrize("old_primary", ["is demoted", "dies", "hangs"])
def test_one_failed_call_moves_every_connection_and_blocked_read(pair, old_primary, monkeypatch):
    monkeypatch.setattr("podyard.broker.listener._POLL_SECONDS", 600)
    store, received = Broker(pair.url, "podyard", "cluster"), SimpleQueue()
    pool = store.client.connection_pool
    for idle in [pool.get_connection() for _ in range(5)]:
        pool.release(idle)
    listener = Listener(store, "bind", "worker", received.put)
    listener.accepting.set()
    listener.start()
    wait_for(lambda: pair.client().info()["blocked_clients"], "the listener to wait")

    pair.fail_over(old_primary)
    with suppress(RedisDown), store.faults():
        store.client.set("first", "write")
    for connection in [pool.get_connection() for _ in range(5)]:
        connection.send_command("INCR", "writes")
        connection.read_response()
    assert pair.client().get("writes") == b"5"
    order = TaskMessage(
        "job", "bind", [], "", "leader", "digest", ledger.LedgerEntry("bind", (), 0)
    )
    Sender(store, ["bind"]).send(store, order)
    assert received.get(timeout=30).id == "job"
    listener.stopping.set()
    interrupt(store, [listener])


@pytest.mark.parametrize("setting", [("requirepass", "changed"), ("maxclients", 1)])
def test_open_connections_are_kept_when_only_new_ones_are_refused(redis_server, setting):
    store = Broker(redis_server.url, "podyard", "cluster")
    store.client.config_set(*setting)
    with pytest.raises(RedisDown), store.faults():
        store.new_client().ping()
    ping(store)


def test_scheduling_outlasts_failovers_and_a_reply_that_the_new_primary_missed(
    kube, podyard, proxy, pair
):
    gate = threading.Event()
    proxy.choose = lambda call: call.is_bind and Fault(gate=gate)
    kube.create_many([node_manifest(), pod_manifest("first")])
    daemon = podyard.run(redis=pair.url)
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind", 60)

    def binds_taken(server):
        return server.client().hscan("podyard:podyard:taken", match="bind-*")[1]

    wait_for(lambda: binds_taken(pair.replica), "the replica to see the job taken")
    pair.stop_replicating()
    gate.set()
    wait_for(lambda: not binds_taken(pair.primary), "the reply")
    for old_primary in ("is demoted", "dies"):
        pair.fail_over(old_primary)
        name = old_primary.split()[-1]
        kube.create(pod_manifest(name))
        kube.wait_bound(name)
        wait_for(lambda: not binds_taken(pair.primary), "the ledger to be put right")
    assert len(daemon.logged("worker started")) == 1


def test_the_documented_acl_is_enough(kube, podyard, redis_server):
    admin, url = redis_server.client(), restrict(redis_server)
    kube.create_many([node_manifest(), pod_manifest(), pod_manifest("large", "9")])
    daemon = podyard.run(redis=url, threadiness=0)

    # A job that is lost is taken back, which uses commands that nothing else does.
    wait_for(lambda: admin.delete("rq:queue:podyard.bind"), "the bind's job")
    wait_for(lambda: daemon.metric("podyard_recoveries_total"), "the job to be taken back")
    worker = podyard.worker(redis=url)
    kube.wait_bound("pod")
    kube.set_phase("pod", "Succeeded")
    wait_for(lambda: admin.hlen("podyard:podyard:outcomes"), "the outcome")
    wait_for(lambda: daemon.request("/v1/notices")[1]["notices"], "a notice")
    daemon.wait_workers(1)  # it may work for a moment before the supervisor counts it
    assert daemon.request("/v1/check", {"cores": 1})[0] == 200
    store = Broker(url, "podyard", "")
    order = TaskMessage(
        "failed", "bind", [], "", "leader", "digest", ledger.LedgerEntry("bind", (), 0)
    )
    Sender(store, ["bind"]).record_failure(store, order, "an error")
    for path in ("/v1/queues", "/v1/queues/jobs", "/metrics"):
        assert daemon.request(path)[0] == 200
    assert (worker.stop(), daemon.stop()) == (0, 0)
    assert {entry["object"] for entry in admin.acl_log(100)} == set()
