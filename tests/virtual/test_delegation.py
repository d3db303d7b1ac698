"""Delegating Jobs to other clusters and to endpoints."""

import json
import threading
from contextlib import ExitStack

import pytest

from podyard.sandbox.scratch import free_port
from tests import oscar_sender as oscar
from tests.cluster.kube import PODS
from tests.cluster.proxy import Fault
from tests.cluster.site import JOBS, TOKEN, job_manifest, record_of, submit
from tests.receiver import DROP, PASSWORD, Receiver, basic
from tests.virtual.harness.site import VirtualSite
from tests.waiting import wait_for

OPT_IN = {"podyard/service": "work"}


@pytest.fixture
def home(kernel, redis_servers, tmp_path):
    return VirtualSite(kernel, redis_servers, tmp_path / "home")


@pytest.fixture
def away(kernel, redis_servers, tmp_path):
    return VirtualSite(kernel, redis_servers, tmp_path / "away")


@pytest.fixture
def enter():
    with ExitStack() as stack:
        yield stack.enter_context


def wrapped(event, by="home"):
    return json.dumps({"storage_provider": by, "event": event}, separators=(",", ":"))


def record(where, name):
    return record_of(where.kube.get(f"{JOBS}/{name}"))


def pods_of(where, job):
    return where.kube.list(PODS, labelSelector=f"job-name={job}")


def outcome(daemon, pod):
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    return daemon.request(f"/v1/pods/default/{name}/outcome?uid={uid}&timeout=25&final=true")[1]


def notices(daemon, **headers):
    return [
        notice["reason"] for notice in daemon.request("/v1/notices", headers=headers)[1]["notices"]
    ]


def test_two_full_clusters_that_list_each_other_do_not_bounce_a_job(home, away, enter):
    ports = {"home": free_port(), "away": free_port()}
    daemons = []
    for where, name, other in ((home, "home", "away"), (away, "away", "home")):
        where.set_room(0)
        service = where.service("work", where.oscar(f"http://127.0.0.1:{ports[other]}"))
        settings = {
            "listen": f"127.0.0.1:{ports[name]}",
            "delegation": where.delegation(name, service),
        }
        daemons.append(enter(where.launcher()).start("run", **settings))
    first, second = (daemon.wait_scheduling() for daemon in daemons)

    assert submit(first, "work", "one") == 201
    second.wait_logged("a job stays here", count=2)  # on arrival, and again by the rescheduler
    assert not home.jobs()
    [job] = away.jobs().values()
    assert record_of(job)["visited"] == ["home"]
    assert first.metric("podyard_submitted_jobs_total") == 1

    away.set_room(1)
    wait_for(lambda: away.runs, "the job to run")
    assert (list(away.runs.values()), home.runs) == ([wrapped("one")], {})


def test_oscar_counts_as_taken_exactly_the_jobs_that_run_here(home, enter, redis_server):
    home.set_room(4)
    settings = {
        "redis": redis_server.url,
        "tokenFile": home.file("api-token", "for-v1"),
        "delegation": home.delegation("home", home.service("work")),
    }
    launcher = enter(home.launcher())
    launcher.run(**settings).wait_scheduling()
    url = launcher.run(threadiness=0, **settings).url  # a standby, which must pass everything on
    wait_for(lambda: oscar.has_room(url, 4000, 2**30), "the standby to find the leader")
    assert oscar.call(f"{url}/system/status")[0] == oscar.call(f"{url}/system/logs/work")[0] == 401

    bearer, own = [("Authorization", f"Bearer {TOKEN}")], [("Podyard-Token", TOKEN)]
    taken = [
        oscar.to_cluster(url, "work", "{}", "shared-token", TOKEN),
        oscar.to_cluster(url, "work", "{}", "rescheduled"),
        oscar.to_cluster(url, "work", "{}", "own-header", "callers.own.token", own),
        oscar.to_endpoint(f"{url}/job/work?status=200", "{}", bearer),
    ]
    left = [
        oscar.to_cluster(url, "work", "{}", "retried", "callers.own.token"),
        oscar.to_cluster(url, "work", "not JSON", "emptied", TOKEN),
        oscar.to_endpoint(f"{url}/job/work", "{}", bearer),
        oscar.to_endpoint(f"{url}/job/work", "not JSON", bearer),
        oscar.to_endpoint(f"{url}/job/work?status=200", "not JSON", bearer),
    ]
    assert (all(taken), any(left), len(home.jobs())) == (True, False, len(taken))
    wait_for(lambda: len(home.runs) == len(taken), "the jobs to run")
    assert not oscar.has_room(url, 1, 0)
    assert json.loads(oscar.call(f"{url}/system/logs/work", bearer)[1]).keys() == home.jobs().keys()


def test_submission_through_a_standby(home, away, enter, redis_server, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "key-from-the-environment")
    home.set_room(3)
    away.set_room(0)
    first, second = enter(Receiver()), enter(Receiver())
    hook = {"type": "endpoint", "url": first.url, "priority": 1, "headers": {"Key": "${HOOK_KEY}"}}
    full = {"type": "kubernetes", "clusterId": "away", "kubeconfig": away.kubeconfig("for-home")}
    service = home.service("work", home.oscar(second.url, priority=2), hook, full)
    settings = {
        "redis": redis_server.url,
        "tokenFile": home.file("api-token", "for-v1"),
        "delegation": home.delegation("home", service, rescheduler={"enabled": False}),
    }
    launcher = enter(home.launcher())
    leader = launcher.run(**settings).wait_scheduling()
    standby = launcher.run(threadiness=0, **settings)
    wait_for(lambda: submit(standby, "none", "") == 404, "the standby to find the leader")

    assert [submit(standby, "work", "", token) for token in ("wrong", "for-v1")] == [401, 401]
    assert [submit(standby, "work", bad) for bad in (b"\0", b"\xff", b'"' * 70_000)] == [
        400,
        400,
        413,
    ]
    assert submit(standby, "work", "", X_Delegated_Job_ID="../up") == 400
    assert submit(standby, "work", "", X_Delegated_From="home") == 508
    path = "/system/services/work"
    assert standby.request(path, headers={"Authorization": basic("oscar", "wrong")})[0] == 401
    about = standby.request(path, headers={"Authorization": basic("oscar", PASSWORD)})
    assert about[1]["token"] == TOKEN
    assert not home.jobs()

    # A burst is given the free room once, and the rest goes to the first replica that has room.
    burst = [threading.Thread(target=submit, args=[standby, "work", f"${n}"]) for n in range(10)]
    for thread in burst:
        thread.start()
    wait_for(lambda: len(first.jobs) == 7 and len(home.runs) == len(home.jobs()) == 3, "the burst")
    assert {*map(wrapped, home.runs.values()), *first.jobs.values()} == {
        wrapped(f"${n}") for n in range(10)
    }
    assert first.posts[0].headers["Key"] == "key-from-the-environment"
    assert (second.posts, away.jobs()) == ([], {})

    # After a lost reply a refusal proves nothing, so no other replica is tried.
    fates = iter([DROP, 503, 404])
    first.choose = lambda post: next(fates, None)
    for _ in range(2):
        assert submit(standby, "work", "unclear", X_Delegated_Job_ID="unclear") == 201
    wait_for(lambda: record(home, "unclear").get("stage") == "delegated", "the fourth try")
    assert submit(standby, "work", "unclear", X_Delegated_Job_ID="unclear") == 201
    assert (len(first.posts), len(first.jobs), second.posts) == (11, 8, [])

    wait_for(lambda: "DelegationUnclear" in notices(leader, Authorization="Bearer for-v1"), "word")

    first.choose = lambda post: 500
    assert submit(standby, "work", "next") == 201
    wait_for(lambda: list(second.jobs.values()) == [wrapped("next")], "the next replica")

    second.choose = first.choose
    assert submit(standby, "work", "back", X_Delegated_Job_ID="back") == 201
    wait_for(lambda: pods_of(home, "back"), "the Job to be resumed")

    # At the hop limit, and during a pause, a Job is not even suspended.
    assert submit(standby, "work", "", X_Delegated_Job_ID="far", X_Delegated_Via="a,b,c") == 201
    leader.request("/v1/pause", {}, headers={"Authorization": "Bearer for-v1"})
    assert submit(standby, "work", "", X_Delegated_Job_ID="paused") == 201
    for job in map(home.jobs().get, ("far", "paused")):
        assert (job["spec"]["suspend"], job["metadata"]["generation"]) == (False, 1)
    for secret in (TOKEN, PASSWORD, second.token, "key-from-the-environment"):
        assert secret not in leader.output + json.dumps(home.jobs())


def test_the_rescheduler_moves_only_what_cannot_have_run(home, enter):
    home.set_room(0)
    receiver, proxy = enter(Receiver()), home.server
    service = home.service("work", {"type": "endpoint", "url": receiver.url})
    delegation = home.delegation("home", service, onSubmit=False, rememberFor="1s")
    daemon = enter(home.launcher()).run(delegation=delegation)

    def waiting_pod(name, labels=OPT_IN, scheduler="podyard", **spec):
        job = job_manifest(name, labels, event=name, **spec)
        job["spec"]["template"]["spec"]["schedulerName"] = scheduler
        home.kube.create(job)
        return wait_for(lambda: pods_of(home, name), f"the pod of {name}")[0]

    daemon.wait_scheduling().request("/v1/pause", {})
    retried = waiting_pod("retried", backoffLimit=1)
    home.kube.set_phase(retried["metadata"]["name"], "Failed")
    wait_for(lambda: len(pods_of(home, "retried")) == 2, "the second pod")
    waiting_pod("unlabelled", {})
    waiting_pod("patient", {"oscar_service": "work", "oscar_rescheduler": "3600"})
    plain = waiting_pod("plain", parallelism=2, completions=2)
    waiting_pod("oscar", {"oscar_service": "work", "oscar_rescheduler": "1"}, "default-scheduler")
    assert not receiver.posts
    daemon.request("/v1/resume", {})
    answer = outcome(daemon, plain)
    assert (answer["outcome"], answer["delegatedTo"]) == ("delegated", receiver.url)
    wait_for(lambda: not (pods_of(home, "plain") or pods_of(home, "oscar")), "the pods to go")
    assert home.jobs().keys() == {"retried", "unlabelled", "patient"}
    assert sorted(receiver.jobs.values()) == [wrapped("oscar"), wrapped("plain")]

    # Another scheduler binds a pod just before the suspension reaches the API server.
    gate = threading.Event()

    def delay_the_suspension(call):
        patches = [c for c in proxy.calls if c.method == "PATCH" and c.path == f"{JOBS}/raced"]
        return Fault(gate=gate) if patches[1:] == [call] else None

    proxy.choose = delay_the_suspension
    name = waiting_pod("raced", scheduler="another")["metadata"]["name"]
    wait_for(
        lambda: "podyard/withdrawn" in home.kube.pod(name)["metadata"].get("finalizers", ()),
        "a hold",
    )
    wait_for(lambda: sum(c[1:3] == ("PATCH", f"{JOBS}/raced") for c in proxy.calls) == 2, "it")
    binding = {"metadata": {"name": name}, "target": {"name": "node"}}
    home.kube.call("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)
    gate.set()
    wait_for(lambda: record(home, "raced").get("stage") == "staying", "the Job to stay")
    assert not home.jobs()["raced"]["spec"]["suspend"]

    # A replica that never gives a clear answer leaves the choice to a person.
    receiver.choose = lambda post: 504
    for name in ("resumed", "deleted"):
        assert submit(daemon, "work", name, X_Delegated_Job_ID=name) == 201
    wait_for(lambda: notices(daemon).count("DelegationAbandoned") == 2, "the tries to end")
    [held] = pods_of(home, "resumed")  # so it was not offered on submission
    home.kube.patch(f"{JOBS}/resumed", {"spec": {"suspend": False}})
    home.kube.delete(f"{JOBS}/deleted")
    wait_for(lambda: not (home.kube.get(held) or pods_of(home, "deleted")), "the pods to be let go")
    assert record(home, "resumed")["stage"] == "staying"

    # If all refuse, the Job goes on with a new pod, and the old one has cost it no try.
    receiver.choose = lambda post: 503
    refused = outcome(daemon, waiting_pod("refused"))
    assert (refused["outcome"], refused["reason"]) == ("deleted", "Withdrawn")
    home.set_room(10)
    wait_for(lambda: "refused" in home.runs.values(), "the Job to run here")
    assert not home.jobs()["refused"]["status"].get("failed")
    assert {post.body for post in receiver.posts} == set(
        map(wrapped, ["oscar", "plain", "resumed", "deleted", "refused"])
    )


def test_a_namespace_that_the_role_is_not_bound_in_stops_the_start(home, enter):
    delegation = home.delegation("home", {"name": "work", "namespace": "kube-public"})
    daemon = enter(home.launcher()).start("run", delegation=delegation)
    assert daemon.process.wait(60) == 3
    assert "create jobs in kube-public" in daemon.output
    assert "config/rbac-delegation.yaml" in daemon.output
    assert not daemon.logged("leading")
