"""Every waiter gets the right answer."""

import asyncio
import json
import resource
import signal

import aiohttp
import pytest

from podyard.client import BadInput, Client, Denied, NoSuchPod
from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.outcomes import (
    ask,
    bound,
    create,
    fail,
    foreign,
    gist,
    in_background,
    main_container,
    wait_saved,
    wait_waiters,
)
from tests.cluster.proxy import Fault
from tests.pure.yard import member_of
from tests.storage_builders import mounts
from tests.virtual.harness.launcher import start_command
from tests.waiting import wait_for

SUCCEEDED = ("succeeded", None, 0)
DELETED = ("deleted", "Deleted", None)
NOT_SEEN = ("deleted", "EndNotSeen", None)


def local_node(name="node", room="2000"):
    """With no address, so that the API server dials nothing for a log."""
    return node_manifest(name, allocatable={"pods": room})


def test_each_kind_of_end_is_told_by_name_by_uid_and_at_the_command_line(
    kube, podyard, tmp_path, command
):
    kube.create(local_node())
    uids = create(
        kube,
        *map(bound, ["good", "oom", "evicted", "cut", "forced", "preempted", "alive", "reused"]),
        foreign("selected", labels={"wr": "runner"}),
        foreign("theirs"),
        foreign("unwatched"),
    )
    daemon = podyard.run(monitor={"selector": {"wr": "runner"}})
    daemon.wait_logged("monitoring")
    client = Client(daemon.url)

    kube.set_phase("good", "Succeeded")
    assert gist(daemon, "good", uid=uids["good"]) == SUCCEEDED
    theirs = in_background(client.wait, "theirs")
    wait_waiters(daemon, 1)
    fail(kube, "theirs", 4, message="a secret")
    fail(kube, "selected", 5, message="last words")
    fail(kube, "oom", 137, "OOMKilled", message="\x1b]0;title\x07")
    kube.set_phase("evicted", "Failed", reason="Evicted", message="The node was low on memory.")
    kube.delete(pod_path("cut"), grace=600)
    kube.set_phase("cut", "Succeeded")  # it caught the signal, and left with 0
    why = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    kube.set_phase("preempted", "Running", conditions=[why])
    fail(kube, "reused")
    for name in ("good", "oom", "cut", "forced", "preempted", "selected", "unwatched", "reused"):
        kube.delete(pod_path(name))

    assert gist(daemon, "good") == SUCCEEDED
    assert gist(daemon, "oom") == ("failed", "OOMKilled", 137)
    assert gist(daemon, "evicted") == ("failed", "Evicted", None)
    assert gist(daemon, "cut") == gist(daemon, "forced") == DELETED
    assert gist(daemon, "preempted") == ("deleted", "PreemptionByScheduler", None)
    assert gist(daemon, "unwatched", uid=uids["unwatched"]) == NOT_SEEN
    assert ask(daemon, "unwatched")[0] == 404
    selected = client.wait("selected")
    assert selected.message == "Container main exited with code 5. last words"
    assert selected.logs_error.startswith("cannot read the log: ")
    assert theirs.result().message == "Container main exited with code 4."
    assert "monitor.selector" in theirs.result().logs_error

    again = create(kube, bound("reused"))["reused"]
    assert ask(daemon, "reused") == (
        202,
        {"outcome": None, "namespace": "default", "name": "reused", "uid": again},
    )
    assert gist(daemon, "reused", uid=uids["reused"]) == ("failed", "Error", 1)
    with pytest.raises(TimeoutError):
        client.wait("alive", timeout=0.1)
    with pytest.raises(NoSuchPod):
        client.wait("nobody")
    assert client.check(cores=0.5, ram="1Gi", time="1h", count=2).verdict == "now"
    checks = client.check_many([{"cores": 64}, {"pod": pod_manifest()}])
    assert [(each.verdict, bool(each.error)) for each in checks] == [
        ("never", True),
        ("now", False),
    ]

    def wait(*arguments):
        done = command("wait", "--server", daemon.url, *arguments)
        return done.returncode, done.stdout + done.stderr

    assert wait("pod/good") == (0, "default/good succeeded (on node)\n")
    assert wait("default/alive", "--timeout", "0") == (1, "default/alive has not ended\n")
    status, text = wait("oom")
    assert (status, "\x1b" in text) == (1, False)
    assert text.startswith("default/oom failed (OOMKilled, exit code 137, on node)\n")
    assert json.loads(wait("cut", "-o", "json")[1])["uid"] == uids["cut"]
    assert wait("No/pe")[0] == wait("good", "--timeout", "soon")[0] == 2

    for path, field in {
        "pods/default/good/outcome?timeout=-1": "timeout",
        "pods/default/good/outcome?timeout=9999h": "timeout",
        "pods/default/good/outcome?timout=1": "timout",
        "pods/default/good/outcome?uid=a%20b": "uid",
        f"pods/default/alive/outcome?uid={uids['good']}": "uid",
        f"pods/default/good/outcome?uid={uids['alive']}": "uid",
        "pods/default/good/outcome?final=1": "final",
        "pods/default/..%2Fsecrets/outcome": "name",
        "pods/%1B/good/outcome": "namespace",
        "notices?after=yesterday": "after",
    }.items():
        status, reply = daemon.request(f"/v1/{path}")
        assert (status, field in reply["error"]) == (400, True), path
    with pytest.raises(BadInput, match="name"):
        client.wait("Not a name")
    for path in ("/v1/notices", "/v1/pods/default/good/outcome"):
        assert daemon.request(path, headers={"Origin": "http://example.com"})[0] == 403


def test_waiters_outlast_a_frozen_leader_a_flush_and_a_dead_redis(kube, podyard, redis_server):
    kube.create(local_node())
    names = ["early", "kept", "gap-good", "gap-bad", "gap-cut", "flushed", "dark"]
    uids = create(kube, *map(bound, names), foreign("theirs"))
    token = podyard.kubeconfig.with_name("token")
    token.write_text("open-sesame")
    settings = {"redis": redis_server.url, "tokenFile": token}
    first = podyard.run(**settings)
    first.wait_logged("monitoring")
    second = podyard.run(**settings)
    client = Client(second.url, token_file=token)
    with pytest.raises(Denied):
        Client(second.url).wait("early")
    with pytest.raises(Denied):
        next(Client(second.url).notices())

    def told(name):
        found = client.wait(name, uid=uids[name], timeout=120)
        return found.outcome, found.reason, found.exit_code

    fail(kube, "early", 2)
    kube.set_phase("kept", "Succeeded")
    assert told("early") == ("failed", "Error", 2)
    kube.delete(pod_path("early"))
    waiting = {
        name: in_background(told, name) for name in ("theirs", "gap-good", "flushed", "dark")
    }
    bearer = {"Authorization": "Bearer open-sesame"}
    raw = in_background(second.request, "/v1/pods/default/dark/outcome?timeout=1h", headers=bearer)
    wait_waiters(first, 5)
    redis = redis_server.client()
    wait_for(lambda: redis.hexists("podyard:podyard:monitor:pods", uids["theirs"]), "a checkpoint")

    first.freeze()  # as in a power cut, its connections stay open
    uids |= create(kube, bound("brief"))
    for name in ("theirs", "gap-good", "brief"):
        kube.set_phase(name, "Succeeded")
    fail(kube, "gap-bad", 3)
    kube.delete(pod_path("gap-cut"), grace=600)
    kube.set_phase("gap-cut", "Succeeded")
    for name in ("theirs", "gap-good", "brief", "gap-bad", "gap-cut"):
        kube.delete(pod_path(name))
    assert raw.result()[0] == 503
    first.send(signal.SIGKILL, family=True)
    assert waiting["theirs"].result() == waiting["gap-good"].result() == told("brief") == SUCCEEDED
    assert [told("gap-bad"), told("gap-cut")] == [("failed", "Error", 3), DELETED]
    assert told("early") == ("failed", "Error", 2)
    wait_saved(second)
    wait_for(lambda: len(list(client.notices())) >= 2, "the notices")
    before = list(client.notices())
    assert [notice.name for notice in before] == ["early", "gap-bad"]

    redis.flushall()
    fail(kube, "flushed", 6)
    assert waiting["flushed"].result() == ("failed", "Error", 6)
    assert told("early") == NOT_SEEN
    wait_for(lambda: redis.hexists("podyard:podyard:outcomes", uids["kept"]), "a second save")
    assert next(client.notices(after=before[-1].id)).reason == "NoticesMissed"

    redis_server.stop()
    fail(kube, "dark", 7)
    kube.delete(pod_path("dark"))
    assert waiting["dark"].result() == ("failed", "Error", 7)
    assert told("kept") == SUCCEEDED
    path = f"/v1/pods/default/brief/outcome?uid={uids['brief']}"
    assert second.request(path, headers=bearer)[0] == 503
    redis_server.start()
    wait_saved(second)
    assert told("dark") == ("failed", "Error", 7)


def test_outcomes_outlast_a_restart_and_a_missed_end_is_not_guessed(
    kube, podyard, proxy, redis_server
):
    kube.create(local_node())
    held = {"metadata": {"finalizers": ["example.com/hold"]}}
    create(kube, bound("before"), bound("missed"), bound("stayed"), bound("held", **held))
    first = podyard.run(redis=redis_server.url)
    first.wait_logged("monitoring")
    kube.set_phase("before", "Succeeded")
    kube.delete(pod_path("before"))
    assert gist(first, "before") == SUCCEEDED
    first.wait_workers(1).stop()

    kube.delete(pod_path("held"), grace=600)
    for name in ("missed", "stayed", "held"):
        kube.set_phase(name, "Succeeded")
    kube.delete(pod_path("missed"))
    # The changes since the checkpoint have expired. Only the replay asks for so short a watch.
    proxy.choose = lambda call: call.query.get("timeoutSeconds") == "1" and Fault(410)

    second = podyard.run(redis=redis_server.url)
    second.wait_logged("monitoring")
    proxy.choose = lambda call: None
    assert gist(second, "before") == gist(second, "stayed") == SUCCEEDED
    assert gist(second, "missed") == gist(second, "held") == NOT_SEEN


def test_stuck_pods_and_bad_nodes_are_told_once_and_the_end_replaces_stuck(
    kube, podyard, kernel, redis_server
):
    kube.create_many([local_node(), local_node("frail"), local_node("sick")])
    create(
        kube,
        *map(bound, ["pull", "loop", "mended"]),
        *(bound(f"doomed-{i}", nodeName="sick") for i in range(7)),
        bound("stranded", nodeName="frail"),
        pod_manifest("huge", "64"),
        pod_manifest("gated", "64", schedulingGates=[{"name": "later"}]),
    )
    daemon = podyard.run(redis=redis_server.url, monitor={"stuckAfter": "500ms"})
    daemon.wait_logged("monitoring")
    follower = start_command(kernel, "notices", "--follow", "--server", daemon.url)
    _go_wrong(kube)
    assert gist(daemon, "pull") == gist(daemon, "mended") == ("stuck", "ImagePullBackOff", None)
    assert gist(daemon, "loop") == ("stuck", "CrashLoopBackOff", 9)
    assert gist(daemon, "stranded") == ("stuck", "NodeLost", None)
    assert gist(daemon, "huge") == ("stuck", "NeverFits", None)
    assert ask(daemon, "gated")[0] == ask(daemon, "pull", final="true")[0] == 202
    _go_wrong(kube, again=True)
    kube.set_phase("mended", "Running", containerStatuses=main_container({"running": {}}))
    wait_for(lambda: ask(daemon, "mended")[0] == 202, "the pod to be alive again")
    kube.delete(pod_path("pull"))
    fail(kube, "loop", 9)
    assert gist(daemon, "pull", final="true") == ("deleted", "DeletedWhileStuck", None)
    assert gist(daemon, "loop", final="true") == ("failed", "Error", 9)
    wait_for(lambda: "default/loop Error" in follower.stdout.getvalue(), "the last notice")
    lines = follower.stdout.getvalue().splitlines()
    assert not any("\x1b" in line for line in lines)
    assert sorted(" ".join(line.split()[1:4]) for line in lines) == [
        "badNode frail NodeLost:",
        "badNode sick FailingPods:",
        *(f"badPod default/doomed-{i} Error:" for i in range(7)),
        "badPod default/huge NeverFits:",
        "badPod default/loop CrashLoopBackOff:",
        "badPod default/loop Error:",
        "badPod default/mended ImagePullBackOff:",
        "badPod default/pull ImagePullBackOff:",
        "badPod default/stranded NodeLost:",
        "unschedulable default/huge Unschedulable:",
    ]
    client = Client(daemon.url)
    notices = list(client.notices())
    assert list(client.notices(after=notices[9].id)) == notices[10:]
    assert kube.pod("huge")

    # The next daemon says none of it again, and deletes only what it is told to and may.
    daemon.stop()
    create(kube, foreign("theirs", nodeName="frail"))
    daemon = podyard.run(redis=redis_server.url, monitor={"stuckAfter": "1s", "deleteStuck": True})
    daemon.wait_logged("monitoring")
    assert gist(daemon, "theirs") == ("stuck", "NodeLost", None)
    for name in ("huge", "stranded"):
        assert gist(daemon, name, final="true") == ("deleted", "DeletedWhileStuck", None)
    news = wait_for(lambda: list(Client(daemon.url).notices(after=notices[-1].id)), "a notice")
    assert [notice.name for notice in news] == ["theirs"]
    assert not any("deletionTimestamp" in kube.pod(n)["metadata"] for n in ("theirs", "mended"))


def test_gangs_and_claims_that_never_come_reach_the_waiter(kube, podyard, command):
    kube.create_many([local_node(), local_node("other")])
    create(
        kube,
        *(pod_manifest(f"large-{n}", "4", metadata=member_of("large", 3)) for n in range(3)),
        *(pod_manifest(f"few-{n}", metadata=member_of("few", 4)) for n in range(2)),
        pod_manifest("claimless", volumes=mounts("absent")),
    )
    daemon = podyard.run(monitor={"stuckAfter": "500ms", "deleteStuck": True})
    daemon.wait_logged("monitoring")
    assert gist(daemon, "few-0") == ("stuck", "GangIncomplete", None)
    assert gist(daemon, "claimless") == ("stuck", "VolumeUnavailable", None)
    for name in ("large-0", "large-1", "large-2"):
        reply = ask(daemon, name, 20, final="true")[1]
        assert (reply["reason"], reply["message"][:9]) == ("DeletedWhileStuck", "NeverFits")
    assert kube.placements().keys() == {"few-0", "few-1", "claimless"}

    create(kube, bound("shut-down"))
    stopped = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    kube.set_phase("shut-down", "Succeeded", conditions=[stopped])
    done = command("wait", "shut-down", "--server", daemon.url)
    assert done.returncode == 1
    assert done.stdout.startswith("default/shut-down failed (TerminationByKubelet, on node)")


def _go_wrong(kube, again=False):
    pulling = {"waiting": {"reason": "ImagePullBackOff", "message": f"no \x1b[2J image {again}"}}
    for name in ("pull", "mended"):
        kube.set_phase(name, "Pending", containerStatuses=main_container(pulling))
    looping = main_container(
        {"waiting": {"reason": "CrashLoopBackOff"}},
        lastState={"terminated": {"exitCode": 9}},
        restartCount=1 + again,
    )
    kube.set_phase("loop", "Running", containerStatuses=looping)
    lost = {"type": "Ready", "status": "Unknown", "message": str(again)}
    kube.patch("/api/v1/nodes/frail", {"status": {"conditions": [lost]}}, "status")
    for i in range(7):
        fail(kube, f"doomed-{i}", message=str(again))


def test_a_dead_watch_leads_to_no_guess_and_an_expired_one_to_no_hang(kube, podyard, proxy):
    kube.create(node_manifest())
    create(kube, bound("forbidden"), bound("missed"))
    daemon = podyard.run(api={"watchTimeout": "5m"})
    daemon.wait_logged("monitoring")
    proxy.choose = lambda call: call.path.endswith("/log") and Fault(403)
    fail(kube, "forbidden", 3)
    reply = ask(daemon, "forbidden", 60)[1]
    assert (reply["exitCode"], "rbac-logs.yaml" in reply["logsError"]) == (3, True)

    proxy.silence_watches()
    uid = create(kube, bound("unseen"))["unseen"]
    kube.set_phase("unseen", "Succeeded")
    kube.delete(pod_path("unseen"))
    assert ask(daemon, "unseen", uid=uid) == (503, {"error": "the watch of pods is behind"})
    proxy.inject('{"type": "ERROR", "object": {"code": 500}}', "/pods")
    assert gist(daemon, "unseen", uid=uid) == ("succeeded", None, 0)

    missed = in_background(gist, daemon, "missed")
    wait_waiters(daemon, 1)
    proxy.silence_watches()
    kube.set_phase("missed", "Succeeded")
    kube.delete(pod_path("missed"))
    proxy.expire_watches()
    assert missed.result() == ("deleted", "EndNotSeen", None)


def test_a_thousand_waiters_each_get_their_own_answer(kube, podyard):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    daemon = podyard.run(threadiness=2)
    kube.create(local_node())
    uids = create(kube, *(bound(str(i)) for i in range(1000)))
    daemon.wait_logged("monitoring")
    expected = {str(i): [SUCCEEDED] * 2 + [DELETED, ("failed", "Error", i % 255 + 1)]
                for i in range(1000)}  # fmt: skip
    expected = {name: choices[int(name) % 4] for name, choices in expected.items()}

    async def ask_all():
        async def one(name):
            url = f"{daemon.url}/v1/pods/default/{name}/outcome"
            async with session.get(url, params={"uid": uids[name], "timeout": "2m"}) as reply:
                found = await reply.json()
            assert found["uid"] == uids[name]
            return name, (found["outcome"], found["reason"], found["exitCode"])

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return dict(await asyncio.gather(*map(one, uids)))

    def end(name):
        match expected[name]:
            case "succeeded", _, _:
                kube.set_phase(name, "Succeeded")
            case "failed", _, code:
                fail(kube, name, code)
            case _:
                kube.delete(pod_path(name))

    answers = in_background(asyncio.run, ask_all())
    wait_waiters(daemon, 1000)
    for name in uids:
        end(name)
    assert answers.result() == expected
    wait_waiters(daemon, 0)

    # Late, and so from Redis. Only the failures have cost the workers a call, and its one retry.
    wait_saved(daemon)
    assert asyncio.run(ask_all()) == expected
    wait_for(lambda: daemon.metric("podyard_outcomes_total") == 1000, "the workers' counts")
    assert daemon.metric("podyard_worker_api_calls_total") <= 2 * 250


def test_a_failure_comes_with_the_end_of_its_log_which_outlives_the_pod(kube, podyard, objects):
    kube.create_many([local_node(), bound("bad")])
    objects.logs["bad"] = "out of input\n"
    daemon = podyard.run()
    daemon.wait_logged("monitoring")
    fail(kube, "bad")
    assert ask(daemon, "bad", 20)[1]["logs"] == "out of input\n"
    kube.delete(pod_path("bad"))
    assert ask(daemon, "bad")[1]["logs"] == "out of input\n"
