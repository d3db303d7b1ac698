"""Delegation between two real clusters, and to a loopback receiver."""

import json
import threading
from contextlib import ExitStack

import pytest

from tests.cluster.kube import PODS
from tests.cluster.overflow import run_overflow
from tests.cluster.proxy import Fault, Proxy
from tests.cluster.site import JOBS, job_manifest, record_of, site
from tests.receiver import Receiver
from tests.waiting import wait_for

OPT_IN = {"podyard/service": "work"}


@pytest.fixture(scope="module")
def home():
    with site() as made:
        yield made


@pytest.fixture(scope="module")
def away():
    with site() as made:
        yield made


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


@pytest.mark.long
def test_each_job_runs_once_through_kills_and_dropped_replies(home, away):
    kills = [("intent", "worker"), ("starting", "worker"), ("suspending", "supervisor")]
    figures = run_overflow(home, away, jobs=20, room=4, kills=kills)
    assert (figures["runs"], figures["at_home"]) == (20, 4)
    assert figures["replies_dropped"]


def test_the_rescheduler_moves_only_what_cannot_have_run(home, enter):
    home.set_room(0)
    receiver, proxy = enter(Receiver()), enter(Proxy(home.plane))
    service = home.service("work", {"type": "endpoint", "url": receiver.url})
    delegation = home.delegation("home", service, onSubmit=False, rememberFor="1s")
    daemon = enter(home.launcher(proxy.url)).run(delegation=delegation)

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
    wait_for(lambda: "podyard/withdrawn" in home.kube.pod(name)["metadata"]["finalizers"], "a hold")
    wait_for(lambda: sum(c[1:3] == ("PATCH", f"{JOBS}/raced") for c in proxy.calls) == 2, "it")
    binding = {"metadata": {"name": name}, "target": {"name": "node"}}
    home.kube.call("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)
    gate.set()
    wait_for(lambda: record(home, "raced").get("stage") == "staying", "the Job to stay")
    assert not home.jobs()["raced"]["spec"]["suspend"]

    # If all refuse, the Job goes on with a new pod, and the old one has cost it no try.
    receiver.choose = lambda post: 503
    refused = outcome(daemon, waiting_pod("refused"))
    assert (refused["outcome"], refused["reason"]) == ("deleted", "Withdrawn")
    home.set_room(10)
    wait_for(lambda: "refused" in home.runs.values(), "the Job to run here")
    assert not home.jobs()["refused"]["status"].get("failed")
    assert {post.body for post in receiver.posts} == set(
        map(wrapped, ["oscar", "plain", "refused"])
    )
