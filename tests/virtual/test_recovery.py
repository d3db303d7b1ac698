"""Workers on other machines, and a Redis that comes and goes."""

import json
import threading

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.waiting import wait_for

LEDGER = "podyard:podyard:ledger"


def ledger(redis):
    """The node and name of each pod that is being bound."""
    entries = [json.loads(entry) for entry in redis.hvals(LEDGER)]
    return {(p["name"], p["node"]) for e in entries if e["queue"] == "bind" for p in e["pods"]}


def test_workers_join_freeze_and_leave(kube, podyard, proxy, redis_server):
    url = redis_server.url
    kube.create(node_manifest())
    kube.create(pod_manifest("first"))
    proxy.choose = lambda call: call.is_bind and Fault(gate=threading.Event())
    daemon = podyard.run(redis=url, threadiness=0)
    frozen = podyard.worker(redis=url, api={"timeout": "1m"})
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind", 60)
    frozen.freeze()
    proxy.choose = lambda call: None
    other = podyard.worker(redis=url)
    kube.wait_bound("first", timeout=60)
    assert daemon.metric("podyard_recoveries_total", kind="stale", cause="worker gone") == 1

    frozen.thaw()
    daemon.wait_workers(2)
    assert other.stop() == 0
    daemon.wait_workers(1)
    kube.create(pod_manifest("second"))
    kube.wait_bound("second")
    counted = {"method": "POST", "code": "201"}
    wait_for(lambda: daemon.metric("podyard_worker_api_calls_total", **counted) >= 2, "counts")


def test_a_worker_that_does_not_belong_refuses(kube, podyard, redis_server):
    kube.create(node_manifest())
    kube.create(pod_manifest())
    daemon = podyard.run(redis=redis_server.url, threadiness=0).wait_scheduling()
    different = podyard.worker(redis=redis_server.url, nodeSelector={"pool": "other"})
    assert "settings differ" in different.wait_logged("taking no jobs")[0]["error"]
    assert not kube.node_of("pod")

    redis = redis_server.client()
    ours = json.loads(redis.get("podyard:podyard:identity"))
    redis.set("podyard:podyard:identity", json.dumps(ours | {"cluster": "elsewhere"}))
    assert different.process.wait(30) == 2
    assert "of another cluster (elsewhere" in different.output.splitlines()[-1]
    wait_for(lambda: "another cluster" in daemon.request("/readyz")[1], "/readyz to say so")

    redis.set("podyard:podyard:identity", json.dumps(ours | {"format": 99}))
    newer = podyard.worker(redis=redis_server.url)
    assert newer.process.wait(30) == 2
    assert "in format 99, and this podyard uses format 1" in newer.output


def test_reservations_outlast_contradictions_and_every_fault_of_redis(kube, podyard, redis_server):
    """No worker runs until the end, so each step finds the binds still waiting."""
    redis = redis_server.client()
    doomed = kube.create(node_manifest("doomed", "1", labels={"for": "mover"}))
    kube.create(node_manifest(cpu="4"))
    kube.create(pod_manifest("held", "4"))
    daemon = podyard.run(redis=redis_server.url, threadiness=0)
    held = {("default/held", "node")}

    def recovered(cause, expected=held):
        wait_for(lambda: daemon.metric("podyard_recoveries_total", cause=cause), cause)
        wait_for(lambda: ledger(redis) == expected, f"the ledger to be {expected}")

    def unready(cause):
        def said():
            status, text = daemon.request("/readyz")
            return status == 503 and cause in text

        wait_for(said, f"/readyz to say {cause}")

    wait_for(lambda: ledger(redis) == held, "the ledger entry")
    kube.create(pod_manifest("rival", "4"))
    redis.delete("rq:queue:podyard.bind")
    recovered("job gone")
    sent_again = wait_for(lambda: redis.lindex("rq:queue:podyard.bind", 0), "the next job")
    redis.hset(LEDGER, sent_again, "{broken")
    recovered("unreadable entry")

    mover = pod_manifest("mover", nodeSelector={"for": "mover"})
    kube.create(mover)
    both = held | {("default/mover", "doomed")}
    wait_for(lambda: ledger(redis) == both, "the second entry")
    kube.delete(pod_path("mover"))
    kube.create(mover)
    recovered("pod replaced", both)
    kube.delete(doomed)
    recovered("node gone")

    redis.flushall()
    wait_for(lambda: ledger(redis) == held, "the queues to be rebuilt")
    redis_server.stop()
    unready("cannot use Redis")
    redis_server.start()
    podyard.worker(redis=redis_server.url)
    assert kube.wait_bound("held") == "node"
    wait_for(lambda: daemon.request("/readyz")[0] == 200, "/readyz to recover")
    assert "podyard/reset" not in kube.pod("held")["metadata"].get("annotations", {})
    assert not kube.node_of("rival")
