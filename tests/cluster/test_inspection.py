"""Looking at a running daemon: `podyard queues` and redis-cli."""

import json
import subprocess

from podyard.broker import ledger
from podyard.broker.connection import Broker
from podyard.broker.jobs import Sender, TaskMessage
from podyard.sandbox import programs
from tests.builders import node_manifest, pod_manifest
from tests.cluster.launcher import command
from tests.waiting import wait_for


def test_jobs_can_be_found_shown_retried_and_dropped(kube, podyard, redis_server):
    kube.create(node_manifest())
    kube.create(pod_manifest("first"))
    daemon, redis = podyard.run(redis=redis_server.url, threadiness=0), redis_server.client()

    def queues(*words):
        return command("queues", "--server", daemon.url, *words)

    def redis_cli(*words):
        program = [programs.fetch() / "redis-cli", "-u", redis_server.url, *words]
        return subprocess.check_output(program, text=True).strip()

    job = wait_for(lambda: redis_cli("lindex", "rq:queue:podyard.bind", "0"), "the job")
    assert redis_cli("hget", f"rq:job:{job}", "description") == "bind default/first"
    order = json.loads(queues("show", job).stdout)
    assert (order["state"], order["payload"][0]["node"]) == ("queued", "node")

    # Two copies of it have failed for good.
    store, digest = Broker(redis_server.url, "podyard", ""), redis.get("podyard:podyard:settings")
    entry = ledger.LedgerEntry("bind", (ledger.PodRef("uid", "default/first"),), 14)
    for name in ("failed-1", "failed-2"):
        failed = TaskMessage(
            name, "bind", order["payload"], "bind", "nobody", digest.decode(), entry
        )
        Sender(store, ["bind"]).record_failure(store, failed, "it broke \x1b[2J")

    before = {key: redis.dump(key) for key in redis.keys("rq:*")}
    assert queues().stdout.splitlines()[1].split()[:4] == ["podyard.bind", "1", "0", "2"]
    listed = queues("list", "--pod", "first").stdout
    assert [line.split()[0] for line in listed.splitlines()[1:]] == [job, "failed-1", "failed-2"]
    assert r"it broke \x1b[2J" in listed
    assert {key: redis.dump(key) for key in redis.keys("rq:*")} == before
    assert daemon.request("/v1/queues/jobs?pod=other") == (200, {"jobs": []})
    assert daemon.request("/v1/queues/jobs?queue=bnid")[0] == 400
    assert daemon.request(f"/v1/queues/jobs/{job}", method="DELETE")[0] == 400

    assert queues("drop", "failed-1").stdout == "failed-1 dropped\n"
    assert queues("drop", "failed-1").returncode == 1
    assert queues("retry", "failed-2").stdout == "failed-2 queued\n"
    podyard.worker(redis=redis_server.url)
    kube.wait_bound("first")
    wait_for(lambda: redis.llen("podyard:podyard:replies:nobody"), "the retried job to run")
    wait_for(lambda: not redis.keys("rq:*failed-*"), "both to leave no trace")
    assert [worker["state"] for worker in daemon.request("/v1/queues")[1]["workers"]] == ["ready"]
