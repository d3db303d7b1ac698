"""Workers on other machines, and a Redis that comes and goes."""

import threading

import trustme

from podyard.sandbox.scratch import free_port
from tests.builders import node_manifest, pod_manifest
from tests.cluster.proxy import Fault
from tests.cluster.redis_server import RedisServer
from tests.waiting import wait_for


def test_a_worker_joins_over_tls_with_a_password(kube, podyard, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "r.pem"
    )
    flags = ["--requirepass", "p@ss/word", "--tls-port", str(port), "--tls-auth-clients", "no"]
    flags += ["--tls-cert-file", tmp_path / "r.pem", "--tls-key-file", tmp_path / "r.pem"]
    url = f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/0?ssl_ca_certs={tmp_path}/ca.pem"
    kube.create(node_manifest())
    kube.create(pod_manifest("first"))
    with RedisServer(tmp_path, *flags):
        daemon = podyard.run(redis=url, threadiness=0)
        podyard.worker(redis=url)
        kube.wait_bound("first", timeout=60)
        counted = {"method": "POST", "code": "201"}
        wait_for(lambda: daemon.metric("podyard_worker_api_calls_total", **counted), "counts")
    assert not any("word" in each.output for each in podyard.started)


def test_a_reply_outlasts_a_moment_in_which_redis_takes_no_writes_and_a_full_one_is_named(
    kube, podyard, proxy, redis_server
):
    gate, redis = threading.Event(), redis_server.client()
    proxy.choose = lambda call: call.is_bind and Fault(gate=gate)
    kube.create(node_manifest())
    kube.create(pod_manifest())
    daemon = podyard.run(redis=redis_server.url)
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind")
    redis.execute_command("ACL", "SETUSER", "default", "-rpush")
    gate.set()
    wait_for(
        lambda: any(entry["object"] == "rpush" for entry in redis.acl_log()), "the reply to fail"
    )
    redis.execute_command("ACL", "SETUSER", "default", "+rpush")
    wait_for(lambda: daemon.metric("podyard_jobs_total", queue="bind"), "the job to end")
    assert daemon.metric("podyard_jobs_total", queue="bind", result="done") == 1

    redis.config_set("maxmemory", 1)
    wait_for(lambda: "is full" in daemon.request("/readyz")[1], "/readyz to say so")
