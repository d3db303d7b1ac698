"""Callers with Kubernetes credentials: what they are shown, and what their reviews may cost."""

import base64
import itertools
import json
import re
import time
from collections import Counter
from urllib.parse import quote

import pytest
from aiohttp import web

from podyard.daemon.api.pause import PauseController
from podyard.daemon.http import reviewer
from podyard.daemon.http.access import RouteGroup
from podyard.daemon.http.replies import Deferred, as_json
from podyard.daemon.http.rights import for_users, is_for_users
from podyard.daemon.http.server import Server
from tests.builders import node_manifest
from tests.cluster.outcomes import in_background, main_container
from tests.cluster.proxy import Fault
from tests.groups import OURS, SECRET, SHARES, THEIRS, fill, grant, pod_of, to_get
from tests.waiting import wait_for

EXPLAIN = f"/v1/pods/{OURS}/train/explain"
# What the walk sends. A route that answers none of it fails the test: add what that route needs.
QUERIES = ["", "timeout=0s", "state=ended", "by=share", "by=user", "by=namespace", "by=job"]
QUERIES += [f"namespace={OURS}", f"namespace={THEIRS}", "share=zz-share", "user=zz-user"]
NAMES = {OURS: ["train", "failed"], THEIRS: ["zz-waiting", "zz-failed"]}
BODIES = {
    "/v1/check": [
        {"cores": 4, "namespace": OURS},
        {"cores": 4, "namespace": THEIRS},
        {"pod": pod_of(OURS, "trial", "4")},
        {"pod": pod_of(THEIRS, "trial", "4"), "namespace": OURS},
    ]
}


def ask(daemon, path=EXPLAIN, token="ada's", **request):
    return daemon.request(path, headers={"Authorization": f"Bearer {token}"}, **request)


def reviews(proxy):
    return Counter(call.path.rpartition("/")[2] for call in proxy.calls)


@pytest.fixture
def binding(kube, proxy):
    fill(kube)
    proxy.users |= {"ada's": "ada", "bob's": "bob", "olga's": "olga"}
    grant(kube, "operators", "podyard-operator", "olga")
    return grant(kube, "readers", to_get("pods"), "ada", OURS)


@pytest.fixture
def start(podyard, binding, tmp_path):
    (tmp_path / "token").write_text("api")
    return lambda **more: podyard.run(tokenFile=tmp_path / "token", shares=SHARES, **more)


def requests_for(route):
    for namespace, query in itertools.product(NAMES, QUERIES):
        for name in NAMES[namespace]:
            parts = {"namespace": namespace, "name": name, "node": "node"}
            path = re.sub(r"\{(\w+)[^}]*\}", lambda m, p=parts: p.get(m[1], "x"), route.path)
            if path.endswith("/outcome") and not query.startswith("timeout"):
                continue  # it would only wait
            if route.method == "GET":
                yield f"{path}?{query}", "null"
            else:
                yield from ((path, json.dumps(body)) for body in BODIES.get(route.path, [{}]))


def test_no_route_shows_a_user_anything_of_another_group(kube, start, monkeypatch):
    routes, serving = [], Server.serving

    def recording(self, context, given, *more):
        routes[:] = given
        return serving(self, context, given, *more)

    monkeypatch.setattr(Server, "serving", recording)
    leader = start().wait_scheduling()
    leader.wait_logged("monitoring")
    standby = start(threadiness=0)
    standby.wait_logged("standing by")
    failing = [(THEIRS, "zz-failed"), *((THEIRS, f"zz-{i}") for i in range(6)), (OURS, "failed")]
    for namespace, name in failing:
        kube.create(pod_of(namespace, name, "0", nodeName="node"))
        time.sleep(1)
        end = main_container({"terminated": {"exitCode": 1, "message": f"{name} is out of luck"}})
        kube.set_phase(name, "Failed", namespace, containerStatuses=end)
    wait_for(lambda: "lastly zz-lab/" in str(ask(leader, "/v1/notices", "api")), "a node's notice")
    time.sleep(10)

    hidden_somewhere = set()
    for route in routes:
        group, statuses = RouteGroup.of(route.path), set()
        for path, body in sorted(set(requests_for(route))):
            request = {"method": route.method, "body": json.loads(body)}
            status, reply = ask(leader, path, **request)
            statuses.add(status)
            # A reply may repeat what the user typed.
            found = set(re.findall(rf"{SECRET}-[a-z0-9]+", json.dumps(reply)))
            assert [word for word in found if word not in path + body] == [], (path, reply)
            if f"/{THEIRS}/" in path or f"namespace={THEIRS}" in path or THEIRS in body:
                assert status == 403 or group is RouteGroup.OPEN, (path, body)
            if group is RouteGroup.API and path.endswith("?"):
                assert ask(standby, path, **request)[0] == status, path
                assert not found or status != 200
                assert SECRET + "-user" not in str(ask(standby, path, **request))
                assert ask(leader, path, "bob's", **request)[0] == 403, path
            if status == 200 and route.method == "GET":
                everything = str(ask(leader, path, "api", **request))
                hidden_somewhere |= {route.path} if f"{SECRET}-" in everything else set()
        if is_for_users(route.handler):
            assert 200 in statuses, f"the walk has no request that {route.path} answers"
        elif group is not RouteGroup.OPEN:
            assert statuses <= {401, 403, 404}, route.path
    # So there was something to hide.
    assert {"/metrics", "/v1/notices", "/v1/pods/{namespace}/{name}/explain"} <= hidden_somewhere
    assert ask(standby)[1]["ahead"] == {"count": 1, "first": ["a job of another group"]}
    assert ask(leader, token="olga's")[1]["ahead"]["first"] == ["zz-lab/zz-waiting"]
    assert {each["namespace"] for each in ask(standby, "/v1/notices")[1]["notices"]} == {OURS}
    assert SECRET not in leader.request("/metrics")[1]
    assert leader.metric("podyard_leader") == 1


def test_a_user_lists_all_that_they_may_see_in_full_pages(kube, start):
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "audio"}})
    grant(kube, "second", "readers", "ada", "audio")
    kube.create(pod_of("audio", "mix", "2"))
    daemon = start().wait_scheduling()
    time.sleep(5)
    pages = [ask(daemon, "/v1/jobs?limit=1")[1]]
    while after := pages[-1]["next"]:
        pages.append(ask(daemon, f"/v1/jobs?limit=1&after={quote(after)}")[1])
    names = sorted([job["name"] for job in page["jobs"]] for page in pages)
    assert names == [["mix"], ["notebook"], ["train"]]


def test_a_victim_of_another_group_is_not_named(kube, start):
    kube.create(node_manifest("spare", "1", labels={"spare": "yes"}))
    kube.create(pod_of(THEIRS, "zz-victim", nodeName="spare"))
    kube.create(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "urgent"},
            "value": 99,
        }
    )
    kube.create(pod_of(OURS, "hurry", priorityClassName="urgent", nodeSelector={"spare": "yes"}))
    daemon = start().wait_scheduling()
    path = f"/v1/pods/{OURS}/hurry/explain"
    wait_for(lambda: "zz-lab/zz-victim" in ask(daemon, path, "api")[1]["message"], "the eviction")
    assert ask(daemon, path)[1]["message"].endswith("have left: a job of another group.")
    assert SECRET not in str(ask(daemon, f"/v1/jobs/{OURS}/hurry"))


def test_a_careless_route_is_closed_or_redacted(start, monkeypatch, podyard):
    rows = [{"namespace": THEIRS}, {"namespace": OURS, "why": "behind zz-lab/zz-waiting"}]

    async def render(value):
        return web.Response(text=str(value), content_type="text/html")

    def route(path, reply, mark=for_users):
        async def handler(_):
            return reply()

        return web.get(path, mark(handler))

    @for_users
    async def stream(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b"zz-lab")
        return reply

    careless = [
        route("/unmarked", lambda: as_json({}), mark=lambda handler: handler),
        route("/text", lambda: web.Response(text=THEIRS)),
        route("/one", lambda: as_json(rows[0])),
        route("/page", lambda: Deferred(rows, render)),
        web.get("/stream", stream),
    ]
    monkeypatch.setattr(PauseController, "routes", lambda _: careless)
    daemon = start(threadiness=0).wait_scheduling()
    assert [ask(daemon, path)[0] for path in ("/unmarked", "/text", "/one")] == [403] * 3
    assert ask(daemon, "/page")[1] == str([rows[1] | {"why": "behind a job of another group"}])
    status, text = ask(daemon, "/stream")
    assert (status, THEIRS in text) == (500, False)
    assert podyard.take_tracebacks()


@pytest.mark.parametrize("what", ["right", "token"])
def test_what_is_revoked_ends_within_a_minute_even_for_a_call_that_waits(
    kube, proxy, binding, start, what
):
    leader = start().wait_scheduling()
    standby = start(threadiness=0)
    standby.wait_logged("standing by")
    path = f"/v1/pods/{OURS}/notebook/outcome?timeout=1h"
    waits = [in_background(ask, each, path, timeout=3600) for each in (leader, standby)]
    time.sleep(1)
    assert ask(leader)[0] == ask(standby)[0] == 200
    before = reviews(proxy)
    assert {ask(leader)[0] for _ in range(20)} == {200}
    assert all(reviews(proxy)[k] == before[k] for k in ("tokenreviews", "subjectaccessreviews"))

    refusal = 403 if what == "right" else 401
    kube.delete(binding) if what == "right" else proxy.users.clear()
    time.sleep(reviewer.FRESH_SECONDS)
    assert ask(leader)[0] == ask(standby)[0] == refusal
    kube.set_phase("notebook", "Succeeded", OURS)
    assert [wait.result()[0] for wait in waits] == [refusal] * 2


def test_bad_tokens_cost_few_reviews_and_lock_out_nobody_who_was_in(proxy, start):
    daemon = start(threadiness=0).wait_scheduling()
    assert ask(daemon)[0] == 200
    time.sleep(60)
    assert {ask(daemon, token="typo")[0] for _ in range(10)} == {401}
    assert reviews(proxy)["tokenreviews"] == 2
    statuses = Counter(ask(daemon, token=f"expired-{i}")[0] for i in range(100))
    assert statuses == {401: 49, 429: 51}
    assert reviews(proxy)["tokenreviews"] == 51
    assert ask(daemon)[0] == ask(daemon, token="api")[0] == 200
    time.sleep(1)
    assert ask(daemon, token="olga's")[0] == 200


@pytest.mark.parametrize("failing", ["/tokenreviews", "/subjectaccessreviews"])
def test_with_no_review_the_answer_is_no(proxy, start, failing):
    daemon = start(threadiness=0).wait_scheduling()
    assert ask(daemon, token="olga's")[0] == 200
    proxy.choose = lambda call: call.path.endswith(failing) and Fault(500)
    time.sleep(reviewer.FRESH_SECONDS)
    refused = 503, {"error": "the API server could not review your credentials"}
    assert ask(daemon, token="olga's") == ask(daemon, "/v1/pause", "olga's", body=b"") == refused
    assert not daemon.logged("paused")
    as_a_browser = {"Authorization": "Bearer olga's", "Accept": "text/html"}
    status, page = daemon.request("/jobs", headers=as_a_browser)
    assert (status, "Waiting for podyard" in page, 'data-refresh="2"' in page) == (503, True, True)
    assert SECRET not in ask(daemon, "/metrics", "olga's")[1]
    assert ask(daemon, token="api")[0] == 200


def test_without_its_role_or_by_a_setting_the_daemon_takes_only_its_own_token(kube, start):
    def state(daemon):
        return ask(daemon)[0], SECRET in daemon.request("/metrics")[1]

    for settings, expected in [({"kubernetes": False}, 401), ({"publicMetrics": True}, 200)]:
        daemon = start(threadiness=0, access=settings).wait_scheduling()
        assert state(daemon) == (expected, True)
        daemon.stop()
    daemon = start(threadiness=0).wait_scheduling()
    assert state(daemon) == (200, False)
    kube.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/podyard-access")
    time.sleep(reviewer.POLL_SECONDS + 1)
    assert state(daemon) == (401, True)
    assert "config/rbac-access.yaml" in daemon.output


def test_only_a_standby_may_speak_for_a_user(start):
    daemon = start(threadiness=0).wait_scheduling()
    olga = {"Podyard-On-Behalf-Of": "eyJ1c2VybmFtZSI6Im9sZ2EifQ=="}
    for token, status in [("", 403), ("ada's", 403), ("api", 200)]:
        headers = olga | {"Authorization": f"Bearer {token}"}
        assert daemon.request("/v1/queues", headers=headers)[0] == status


def test_a_scraper_gets_every_series_and_nothing_else(kube, start):
    grant(kube, "scraper", "podyard-metrics", "bob")
    daemon = start(threadiness=0).wait_scheduling()
    assert SECRET in ask(daemon, "/metrics", "bob's")[1]
    assert [ask(daemon, path, "bob's")[0] for path in (EXPLAIN, "/v1/queues")] == [403, 403]


def test_a_log_needs_its_own_right_and_is_shown_unchanged(kube, objects, start):
    objects.logs["notebook"] = said = "cannot open zz-lab/data.csv"
    daemon = start().wait_scheduling()
    daemon.wait_logged("monitoring")
    end = main_container({"terminated": {"exitCode": 1, "message": said}})
    kube.set_phase("notebook", "Failed", OURS, containerStatuses=end)
    path = f"/v1/pods/{OURS}/notebook/outcome"
    for token in ("ada's", "olga's"):
        outcome = ask(daemon, path, token)[1]
        assert (outcome["logs"], "pods/log" in outcome["logsError"]) == (None, True)
        assert said in outcome["message"]
    grant(kube, "logs", to_get("pods/log"), "ada", OURS)
    time.sleep(reviewer.DENIAL_SECONDS)
    assert ask(daemon, path)[1]["logs"] == said
    for page in (f"/v1/jobs/{OURS}/notebook", f"/jobs/{OURS}/notebook"):
        assert "zz-lab/data.csv" in str(ask(daemon, page)[1])
        assert "data.csv" not in str(ask(daemon, page, "olga's")[1])


def test_a_browser_sends_the_token_as_a_password(start):
    daemon = start(threadiness=0).wait_scheduling()
    password = base64.b64encode(b"anyone:ada's").decode()
    assert daemon.request(EXPLAIN, headers={"Authorization": f"Basic {password}"})[0] == 200


def test_a_broken_form_is_refused_with_a_cause(start):
    daemon = start(threadiness=0).wait_scheduling()
    kinds = "application/x-www-form-urlencoded; charset=none", "multipart/form-data"
    for path, kind in itertools.product(("/sign-in", "/fit"), kinds):
        headers = {"Content-Type": kind, "Authorization": "Bearer ada's"}
        status, reply = daemon.request(path, b"token=\xff", headers=headers)
        assert (status, "form" in reply["error"]) == (400, True)


def test_lists_review_denied_namespaces_less_often_in_a_large_cluster(kube, proxy, start):
    for i in range(150):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"lab-{i}"}})
    daemon = start(threadiness=0).wait_scheduling()
    costs = []
    for wait in (0, 70, 10):
        time.sleep(wait)
        before = reviews(proxy)["subjectaccessreviews"]
        assert ask(daemon, "/v1/jobs")[0] == 200
        costs.append(reviews(proxy)["subjectaccessreviews"] - before)
    assert costs[0] > 150 > 5 > costs[1]
    assert costs[2] > 100


def test_a_member_is_told_that_a_shares_users_may_be_left_out(kube, podyard, binding, tmp_path):
    elsewhere = pod_of(THEIRS, "zz-visit")
    elsewhere["metadata"]["annotations"]["podyard/user"] = "ada"
    kube.create(elsewhere)
    (tmp_path / "token").write_text("api")
    shares = {"lab": {"namespaces": [OURS, THEIRS]}}
    daemon = podyard.run(tokenFile=tmp_path / "token", shares=shares).wait_scheduling()
    assert "that you may not read are left out" in ask(daemon, "/shares?share=lab")[1]
