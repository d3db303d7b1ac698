from tests.builders import node_manifest, pod_manifest
from tests.cluster.launcher import command
from tests.waiting import wait_for


def test_a_check_follows_the_cluster_and_outlasts_a_flush(kube, podyard, redis_server):
    kube.create_many([node_manifest("a"), pod_manifest("running", "1", nodeName="a")])
    daemon = podyard.run(redis=redis_server.url).wait_scheduling().wait_workers(1)

    def verdict(cores):
        return daemon.request("/v1/check", {"cores": cores})[1].get("verdict")

    assert [verdict(3), verdict(4)] == ["now", "later"]
    never = command("check", "--server", daemon.url, "--cores", 8)
    assert (never.returncode, never.stdout[:6]) == (1, "never:")
    redis_server.client().flushall()
    kube.create(node_manifest("b", "8"))
    wait_for(lambda: verdict(8) == "now", "the state to be written again")
