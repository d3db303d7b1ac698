"""Events, the choice of replicas, and what a replica's answers are taken to mean."""

import asyncio
import json
import ssl
from unittest.mock import AsyncMock

import pytest
import trustme

from podyard.daemon.controllers.delegation.status import status_info
from podyard.daemon.controllers.delegation.template import Template
from podyard.errors import BadInput, PodyardError
from podyard.kube.errors import ApiError, error_from
from podyard.peers import event
from podyard.peers.replica import ReplicaClient, SendStatus
from podyard.sandbox.scratch import free_port
from podyard.scheduler.scheduler import Scheduler
from podyard.settings.delegation import DelegationSettings, Replica, Service
from podyard.settings.schema import Settings
from podyard.settings.sources import load
from podyard.workers.tasks.delegate import copies
from podyard.workers.tasks.delegate.job import HandoverRecord, decode_job
from tests.builders import node, pod
from tests.cluster.site import job_manifest
from tests.pure.yard import scheduler_with
from tests.receiver import DROP, PASSWORD, Receiver


@pytest.mark.parametrize("text", ["", "$(HOME) $$ $$$(A) $", '{"a": "é\\n"}\r\n', "\ufeff x "])
def test_an_event_is_read_back_unchanged_and_wrapped_once(text):
    job = job_manifest()
    event.put(job, event.read(text.encode(), "a"))
    assert event.of_job(job) == text
    once = event.wrap(text, "a")
    assert json.loads(once) == {"storage_provider": "a", "event": text}
    assert event.wrap(once, "b") == once


def test_the_size_limit_is_on_the_wrapped_form():
    most = b"$" * (131_065 - len('{"storage_provider":"a","event":""}'))
    whole = event.wrap(event.read(most, "a"), "a").encode()
    assert len(event.read(whole, "a-longer-name")) == 131_065
    with pytest.raises(event.TooLarge, match="131,066 bytes"):
        event.read(most + b"$", "a")


def test_replicas_go_by_priority_and_never_back():
    priorities = {"c": 5, "b": 0, "a": 5}
    replicas = [
        Replica(type="endpoint", url="http://x", cluster_id=name, priority=priority)
        for name, priority in priorities.items()
    ]
    service = Service(name="s", replicas=tuple(replicas))

    def order(visited="", resting=""):
        choices = DelegationSettings(cluster_id="h").choices(service, [*visited], [*resting])
        return "".join(replica.name for replica in choices)

    assert [order(), order("b"), order("xy", "c"), order("xyz"), order("h")] == [
        "bca",
        "ca",
        "ba",
        "",
        "",
    ]
    assert event.wrappers(json.dumps({"storage_provider": "o", "event": event.wrap("", "h")})) == [
        "h",
        "o",
    ]


@pytest.mark.parametrize(
    ("replica", "problem"),
    [
        ("{type: endpoint, url: 'ftp://x'}", "must be a URL"),
        ("{type: endpoint, url: 'http://a..b'}", "valid host name"),
        ("{type: endpoint, url: 'http://me:secret@x'}", "no user or password"),
        ("{type: endpoint, url: 'http://x', kubeconfig: k}", "takes no kubeconfig"),
        ("{type: OSCAR, url: 'http://x', user: me}", "either user and passwordFile, or tokenFile"),
        ("{type: kubernetes, kubeconfig: k}", "needs kubeconfig and clusterId"),
        ("&a {type: endpoint, url: 'http://x'}, *a", "two replicas are http://x"),
    ],
)
def test_a_bad_replica_is_named(replica, problem):
    variables = {"PODYARD_DELEGATION_SERVICES": f"[{{name: s, replicas: [{replica}]}}]"}
    with pytest.raises(BadInput, match=rf"delegation.services\[0\].*{problem}") as caught:
        load(None, variables, {})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("kind: Pod", "must hold one Job"),
        ("kind: Job", "has no containers"),
        ("kind: Job\nspec: {template: 3}", "line 2"),
    ],
)
def test_a_bad_template_is_named(tmp_path, text, problem):
    (path := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(BadInput, match=f"job.yaml.*{problem}"):
        Template(Settings(), Service(name="s"), path)


def test_a_job_that_its_sender_named_keeps_the_name_past_its_ttl(tmp_path):
    (path := tmp_path / "job.yaml").write_text(json.dumps(job_manifest(ttlSecondsAfterFinished=5)))
    template = Template(Settings(), Service(name="s"), path)
    jobs = [template.job("j", "", HandoverRecord(named=named)) for named in (True, False)]
    assert [job["spec"]["ttlSecondsAfterFinished"] for job in jobs] == [86400, 5]


@pytest.mark.parametrize(
    ("part", "change", "untouched"),
    [
        ("status", {"uncountedTerminatedPods": {}}, True),
        ("status", {"uncountedTerminatedPods": {"failed": ["uid"]}}, False),
        ("status", {"succeeded": 1}, False),
        ("metadata", {"generation": 3}, False),
        ("metadata", {"ownerReferences": [{"kind": "CronJob", "controller": True}]}, True),
        ("metadata", {"ownerReferences": [{"kind": "JobSet", "controller": True}]}, False),
        ("metadata", {"annotations": {"argocd.argoproj.io/tracking-id": "app"}}, False),
        ("spec", {"parallelism": 2}, False),
        ("spec", {"podFailurePolicy": {"rules": [{"action": "Ignore"}]}}, False),
    ],
)
def test_a_job_that_may_have_run_is_not_untouched(part, change, untouched):
    job = job_manifest() | {"status": {"active": 1}}
    job[part] |= change
    assert decode_job(json.dumps(job).encode()).untouched is untouched


def test_only_the_api_server_can_say_that_a_chosen_copy_has_gone():
    def start(reply):
        api = AsyncMock(**{"call.side_effect": error_from(404, {}, reply)})
        asyncio.run(copies.start(api, "default", "copy", "uid"))

    start(json.dumps({"message": 'jobs.batch "copy" not found'}).encode())
    with pytest.raises(ApiError, match="default backend"):
        start(b"default backend - 404")


def test_a_pod_that_is_withdrawn_in_flight_is_not_bound_again():
    scheduler = Scheduler(Settings())
    for item in (node(), pod()):
        scheduler.observe(item)
    assert scheduler.schedule_one()
    scheduler.observe(pod(metadata={"annotations": {"podyard/withdrawn": "job/1"}}))
    assert not scheduler.still_allowed("pod")
    scheduler.release("pod")
    assert (scheduler.schedule_one(), scheduler.view.why_waiting("pod").reason) == (
        [],
        "Delegating",
    )
    scheduler.observe(pod())
    assert scheduler.schedule_one()


@pytest.fixture(scope="module")
def _receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def receiver(_receiver):
    _receiver.choose = lambda post: None
    _receiver.posts.clear()
    _receiver.jobs.clear()
    return _receiver


def courier_for(url, **replica):
    return ReplicaClient(Replica(**{"type": "endpoint", "url": url} | replica), "work", 30)


def send(courier):
    async def run():
        return await courier.send(await courier.credentials(), "text", "id", ["far", "near"])

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("verdict", "fates"),
    [
        (SendStatus.TAKEN, [200, 202, 204]),
        (SendStatus.REFUSED, [307, 401, 404, 500, 503, 508]),
        (SendStatus.UNCLEAR, [303, 502, 504, 524, DROP]),
    ],
)
def test_what_an_answer_means(receiver, verdict, fates):
    for fate in fates:
        receiver.choose = lambda post, fate=fate: fate
        assert send(courier_for(f"{receiver.url}/hook")).verdict is verdict, fate
    assert [post.path for post in receiver.posts] == ["/hook"] * len(fates)


@pytest.mark.parametrize(
    ("token", "fate", "verdict"),
    [
        ("short", None, SendStatus.REFUSED),
        ("a.b.c", None, SendStatus.REFUSED),
        (None, (502, "<h1>Bad Gateway</h1>"), SendStatus.UNCLEAR),
        (None, (500, 'jobs.batch "id" already exists'), SendStatus.TAKEN),
        (None, (500, 'secrets "id" already exists'), SendStatus.REFUSED),
        (None, (500, 'Post "https://api/namespaces/a/jobs": unexpected EOF'), SendStatus.UNCLEAR),
        (
            None,
            (500, 'Post "https://api/namespaces/a/jobs": dial tcp: refused'),
            SendStatus.REFUSED,
        ),
    ],
)
def test_what_oscars_errors_mean(receiver, tmp_path, token, fate, verdict):
    (file := tmp_path / "token").write_text(token or receiver.token)
    receiver.choose = lambda post: fate
    assert send(courier_for(receiver.url, type="oscar", token_file=file)).verdict is verdict


def test_oscar_is_told_the_free_capacity_on_the_nodes_that_the_service_may_use():
    taint = {"key": "dedicated", "effect": "NoSchedule"}
    nodes = node("a"), node("b"), node("off", unschedulable=True), node("kept", taints=[taint])
    view = scheduler_with(nodes, [pod("on-a", "1500m", nodeName="a")]).view
    told = status_info(view, [pod()])["cluster"]
    assert [each["name"] for each in told["nodes"]] == ["a", "b"]
    assert told["nodes"][0]["cpu"] == {"capacity_cores": 4000, "request_cores": 1500}
    assert told["metrics"] == {
        "cpu": {"total_free_cores": 6500, "max_free_on_node_cores": 4000},
        "memory": {"total_free_bytes": 2**35, "max_free_on_node_bytes": 2**34},
    }
    assert status_info(scheduler_with([]).view, [pod()])["cluster"]["nodes_count"] == 0


def test_a_closed_port_is_a_refusal():
    assert send(courier_for(f"http://127.0.0.1:{free_port()}")) == (
        SendStatus.REFUSED,
        "connection refused",
    )


def test_oscars_token_is_kept_and_fetched_again_once(receiver, tmp_path):
    (password := tmp_path / "password").write_text(PASSWORD + "\n")
    login = {"type": "oscar", "user": "oscar", "password_file": password}
    courier = courier_for(f"{receiver.url}/prefix/", headers={"authorization": "stale"}, **login)
    assert [send(courier).verdict, send(courier).verdict] == [SendStatus.TAKEN] * 2
    receiver.token = "b" * 64
    assert (send(courier).verdict, receiver.token_fetches) == (SendStatus.TAKEN, 2)
    path, headers, body = receiver.posts[-1]
    assert (path, body, headers.get("Content-Type")) == ("/prefix/job/work", "text", None)
    assert [headers[f"X-Delegated-{key}"] for key in ("Job-ID", "From", "Via")] == [
        "id",
        "near",
        "far,near",
    ]

    receiver.choose = lambda post: 401
    assert (send(courier).verdict, len(receiver.posts)) == (SendStatus.REFUSED, 6)
    password.write_text("wrong")
    with pytest.raises(PodyardError, match="token: HTTP 401"):
        send(courier_for(receiver.url, **login))


def test_tls_is_verified_unless_that_is_switched_off(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with Receiver(tls) as receiver:
        answer = send(courier_for(receiver.url))
        assert answer == (SendStatus.REFUSED, "its TLS certificate is not trusted")
        for choice in ({"ca_file": ca_file}, {"insecure_skip_verify": True}):
            assert send(courier_for(receiver.url, **choice)).verdict is SendStatus.TAKEN
