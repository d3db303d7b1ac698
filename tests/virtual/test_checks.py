"""Asking whether a pod would fit."""

import json

import yaml

from tests.builders import node_manifest, pod_manifest
from tests.waiting import wait_for

GPU = "nvidia.com/gpu"
JOURNAL = "podyard:podyard:journal"
SHAPE = {"allocatable": {"cpu": "32", "memory": "64Gi"}, "maxNodes": 1}


def test_checks_follow_the_cluster_whatever_befalls_redis_or_the_workers(
    kube, podyard, redis_server, tmp_path, command
):
    kube.create(node_manifest("a"))
    settings = {"redis": redis_server.url, "nodeShapes": [SHAPE]}
    daemon = podyard.run(threadiness=0, **settings).wait_scheduling()
    redis = redis_server.client()

    def verdict(**request):
        return daemon.request("/v1/check", request)[1].get("verdict")

    status, reply = daemon.request("/v1/check", {})
    assert (status, reply) == (503, {"error": "no worker is running to answer checks"})
    worker = podyard.worker(**settings)
    daemon.wait_workers(1)
    assert not redis.exists(JOURNAL)  # nothing is written until it is needed

    fits = {"verdict": "now", "ephemeral": False, "error": None, "reasons": [], "warnings": []}
    assert daemon.request("/v1/check", {"cores": 4}) == (200, fits)
    kube.create(pod_manifest("running", "1"))
    kube.wait_bound("running")
    wait_for(lambda: verdict(cores=4) == "later", "the pod to count")

    pages = redis.llen(JOURNAL)
    status, answers = daemon.request("/v1/check", [{"cores": n / 10} for n in range(600)])
    assert [a["verdict"] for a in answers] == ["now"] * 31 + ["later"] * 290 + ["never"] * 279
    assert redis.llen(JOURNAL) <= pages + 1  # at most the pod's claim becoming a bind
    assert daemon.request("/v1/check", []) == (200, [])

    for body, code, error in [
        ([{}] * 300 + [{"ram": "lots"}], 400, "request [300]: ram: 'lots' is not a quantity"),
        (b"{cores: 1}", 400, "the body is not JSON"),
        (b"[" * 100_000, 400, "the body is not JSON"),
        (b'{"cores": 1e999}', 400, "cannot read the request"),
        ([{}] * 10_001, 413, "at most 10,000 requests"),
    ]:
        status, reply = daemon.request("/v1/check", body)
        assert (status, error in reply["error"]) == (code, True), reply

    check = ("check", "--server", daemon.url)
    never = command(*check, "--cores", 33, "--other", "queue\x1b[2J=long")
    assert (never.returncode, never.stdout.splitlines()[0]) == (
        1,
        "never: No node is large enough: "
        "cpu is short (33 asked, and the largest that would fit is 32).",
    )
    assert never.stderr == "warning: these entries of other have no effect: queue\\x1b[2J\n"
    file = tmp_path / "pod.yaml"
    file.write_text(yaml.safe_dump(pod_manifest(cpu="2")), encoding="utf-16")
    later = command(*check, file, "--count", 2, "-o", "json")
    assert (later.returncode, json.loads(later.stdout)["reasons"]) == (
        0,
        ["only 1 of the 2 copies fit the free room"],
    )

    gpus = {"allocatable": {GPU: "2"}, "taints": [{"key": GPU, "effect": "NoSchedule"}]}
    kube.create(node_manifest("g", "1", **gpus))
    tolerant = {"resources": {GPU: 2}, "other": {f"toleration.{GPU}": ""}}
    wait_for(lambda: verdict(**tolerant) == "now", "the node to count")
    assert f"must tolerate the taint {GPU}" in command(*check, "--gpus", 2).stdout
    flags = ("--gpus", 2, "--tolerate", f"{GPU}:NoSchedule", "--time", "2-00:00:00", "-n", "lab")
    assert command(*check, *flags).stdout == "now\n"

    redis.flushall()
    kube.create(node_manifest("b", "8"))
    wait_for(lambda: verdict(cores=8) == "now", "the state to be written again")

    worker.freeze()
    assert daemon.request("/v1/check", {})[0] == 503
    wait_for(lambda: redis.keys("podyard:podyard:withdrawn:*"), "the check to be withdrawn")
    worker.thaw()
    redis.close()
