"""Starting, reloading, stopping and looking at a daemon."""

import json
import signal
import threading

from podyard.sandbox.scratch import free_port
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.planning import install_crds
from tests.cluster.proxy import Fault
from tests.cluster.steps import gang, wait_event
from tests.waiting import wait_for

ROLE_BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"


def test_a_worker_that_dies_or_freezes_is_replaced_and_its_bind_is_recovered(kube, podyard, proxy):
    kube.create(node_manifest())
    daemon = podyard.run().wait_workers(1)
    for number, how in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
        name = f"in-hand-{number}"
        proxy.choose = lambda call: call.is_bind and Fault(gate=threading.Event())
        kube.create(pod_manifest(name))
        path = f"{pod_path(name)}/binding"
        wait_for(lambda path=path: any(call.path == path for call in proxy.calls), "the bind")
        proxy.choose = lambda call: None
        [worker] = daemon.workers()
        worker.send_signal(how)
        kube.wait_bound(name, timeout=60)
        wait_event(kube, name, "BindRecovered")
        assert worker.poll() == -signal.SIGKILL
        assert daemon.metric("podyard_worker_restarts_total") == number


def test_sighup_changes_the_workers_and_keeps_the_settings_if_the_file_is_bad(podyard):
    daemon = podyard.run().wait_workers(1)
    settings = json.loads(daemon.config.read_text())

    def reload(**changes):
        daemon.config.write_text(json.dumps(settings | changes))
        daemon.send(signal.SIGHUP)

    reload(threadiness=3)
    daemon.wait_workers(3)
    reload(threadiness="many")
    assert "threadiness" in daemon.wait_logged("keeping the old settings")[0]["error"]
    reload(threadiness=2, dryRun=True)
    assert daemon.wait_logged("some changed settings need a restart")[0]["settings"] == "dryRun"
    daemon.wait_workers(2)


def test_the_console_shows_the_cluster_and_pod_text_as_text(kube, podyard):
    markup = "<img src=x>"
    timed = {"nodeName": "node", "activeDeadlineSeconds": 600, "restartPolicy": "Never"}
    kube.create_many([node_manifest(cpu="4"), pod_manifest("timed", "3", **timed)])
    kube.set_phase("timed", "Running", startTime="2100-01-01T00:00:00Z")
    kube.create_many([pod_manifest("failing", nodeName="node"), pod_manifest("large", "4")])
    kube.create_many(gang("trio", 1, minimum=3))
    daemon = podyard.run().wait_scheduling()
    kube.set_phase("failing", "Failed", reason=markup)
    wait_for(lambda: daemon.metric("podyard_reserved_nodes"), "the reservation", 120)

    status, page = daemon.request("/system")
    assert (status, markup in page, "&lt;img src=x&gt;" in page) == (200, False, True)
    page = daemon.request("/")[1]
    for text in ("3 of 4", "jobs/default/trio", "reserved", "2100-01-01T00:10"):
        assert text in page


def test_the_doctor_says_what_is_missing_and_how_to_mend_it(
    kube, podyard, proxy, redis_server, command
):
    def doctor():
        flags = "--kubeconfig", podyard.kubeconfig, "--redis", redis_server.url
        done = command("doctor", *flags)
        return done.returncode, done.stdout

    kube.delete(f"{ROLE_BINDINGS}/podyard-gangs")
    assert "kubectl apply -f config/rbac-gangs.yaml" in doctor()[1]

    kube.create(node_manifest())
    install_crds(kube)
    daemon = podyard.run(redis=redis_server.url).wait_workers(1)
    status, text = doctor()
    assert (status, "may race with podyard" in text, "1 worker" in text) == (0, True, True)
    daemon.request("/v1/pause", {})
    assert "paused" in doctor()[1]
    assert daemon.stop() == 0

    redis_server.stop()
    kube.delete(f"{ROLE_BINDINGS}/podyard")
    status, text = doctor()
    assert status != 0
    assert all(words in text for words in ("create pods/binding", "cannot use Redis"))
    proxy.stop()
    assert "cannot reach the API server" in doctor()[1]


def test_a_start_that_cannot_succeed_ends_with_one_line(kube, podyard, proxy):
    def failure(**settings):
        daemon = podyard.start("run", **settings)
        return daemon.process.wait(60), daemon.output.splitlines()[-1]

    taken = f"127.0.0.1:{free_port()}"
    podyard.run(listen=taken)
    assert failure(listen=taken) == (
        3,
        f"podyard: cannot listen on {taken}: Address already in use",
    )
    kube.delete(f"{ROLE_BINDINGS}/podyard")
    status, line = failure()
    assert (status, "missing permission" in line, "watch nodes" in line) == (3, True, True)
    proxy.stop()
    status, line = failure()
    assert (status, line.endswith("connection refused")) == (3, True)


def test_sigterm_lets_a_running_bind_finish(kube, podyard, proxy):
    gate = threading.Event()
    proxy.choose = lambda call: call.is_bind and Fault(gate=gate)
    kube.create(node_manifest())
    kube.create(pod_manifest("running"))
    daemon = podyard.run()
    wait_for(lambda: any(call.is_bind for call in proxy.calls), "the bind")
    children = daemon.workers()

    daemon.process.terminate()
    daemon.wait_logged("stopping")
    gate.set()
    kube.create(pod_manifest("too-late"))
    assert daemon.process.wait(30) == 0
    assert kube.placements() == {"running": "node", "too-late": None}
    assert kube.events("running", reason="Scheduled")
    assert [child.poll() for child in children] == [0]


def test_a_job_that_keeps_failing_can_be_found_shown_retried_and_dropped(
    kube, podyard, redis_server, command
):
    kube.create_many([node_manifest(), pod_manifest("first")])
    daemon, redis = podyard.run(redis=redis_server.url, threadiness=0), redis_server.client()

    def queues(*words):
        return command("queues", "--server", daemon.url, *words)

    def lose_jobs():
        redis.delete("rq:queue:podyard.bind")
        return len(daemon.logged("giving up on a job")) == 2

    wait_for(lose_jobs, "two jobs to fail for good", 120)
    dropped, retried = (record["job"] for record in daemon.logged("giving up on a job"))
    queued = wait_for(lambda: redis.lindex("rq:queue:podyard.bind", 0), "the next job").decode()
    order = json.loads(queues("show", queued).stdout)
    assert (order["state"], order["payload"][0]["node"]) == ("queued", "node")
    assert queues().stdout.splitlines()[1].split()[:4] == ["podyard.bind", "1", "0", "2"]
    listed = queues("list", "--queue", "bind", "--pod", "first").stdout.splitlines()[1:]
    assert {line.split()[0] for line in listed} == {queued, dropped, retried}
    assert daemon.request("/v1/queues/jobs?pod=other") == (200, {"jobs": []})
    assert daemon.request("/v1/queues/jobs?queue=bnid")[0] == 400
    assert daemon.request(f"/v1/queues/jobs/{queued}", method="DELETE")[0] == 400

    assert queues("drop", dropped).stdout == f"{dropped} dropped\n"
    assert queues("drop", dropped).returncode == 1
    assert queues("retry", retried).stdout == f"{retried} queued\n"
    podyard.worker(redis=redis_server.url)
    kube.wait_bound("first")
    wait_for(lambda: not redis.keys(f"rq:*{retried}"), "the retried job to run")
    assert [worker["state"] for worker in daemon.request("/v1/queues")[1]["workers"]] == ["ready"]


def test_a_missing_staging_source_or_permission_stops_the_start(podyard, tmp_path):
    def start(verb, namespace, source):
        rule = {"namespace": namespace, "selector": {"a": "b"}, "files": [{"source": source}]}
        return podyard.start(verb, staging=[rule])

    missing = start(
        "worker",
        "default",
        tmp_path / "gone",
    )
    forbidden = start("run", "kube-public", tmp_path)
    assert (missing.process.wait(60), forbidden.process.wait(60)) == (2, 3)
    assert f"staging cannot read {tmp_path}/gone: No such file" in missing.output
    assert "get pods/attach in kube-public; see config/rbac-staging.yaml" in forbidden.output
