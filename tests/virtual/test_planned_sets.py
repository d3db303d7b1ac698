"""Sets of pods that wait for a trigger, and follow a planner's plan."""

import time

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import pod_path
from tests.cluster.planning import (
    install_crds,
    plan_object,
    service,
    stored_plan,
    wait_plan,
)
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    wait_told,
)
from tests.planned_builders import member, trigger
from tests.virtual.harness.planners import Planners
from tests.waiting import wait_for

OPEN = {"spec": {"state": "Schedule"}}


@pytest.fixture
def planner(monkeypatch):
    return Planners(monkeypatch).new


@pytest.fixture(autouse=True)
def _nodes(kube):
    kube.create_many(node_manifest(name) for name in "abc")


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def test_a_set_waits_for_its_trigger_and_follows_the_best_plan(kube, podyard, planner):
    name = "planner-podset"
    kube.create_many([namespace("planners"), namespace("strangers")])
    kube.create_many(member(f"p{i}", name, "2") for i in range(3))
    kube.create(pod_manifest("plain", "100m", nodeSelector={"kubernetes.io/hostname": "a"}))
    daemon = podyard.run(planners={"namespaces": ["planners"]})
    kube.wait_bound("plain")
    wait_told(kube, "p0", "pod-cannot-be-assigned: scheduletriggers.planner.ciena.io/v1alpha1 is")

    install_crds(kube)
    assert wait_told(kube, "p0", "no ScheduleTrigger has")["reason"] == "WaitingForTrigger"
    gate = kube.create(trigger(name, "Planning"))
    wait_told(kube, "p2", "does not say Schedule")
    assert daemon.request("/v1/pods/default/p1/explain")[1]["reason"] == "WaitingForTrigger"

    best = {"p0": "c", "p1": "b", "p2": "c"}
    good, broken = planner(best | {"plain": "b"}), planner("no idea")
    crowded, loose = planner(dict.fromkeys(best, "b")), planner({"p0": "a", "p1": "b", "p2": "c"})
    unasked = planner(best)
    kube.create_many(
        [
            service("good", good.port, name, namespace="planners"),
            service("broken", broken.port, name),
            service("crowded", crowded.port, name),
            service("loose", loose.port, name),
            service("fallback", unasked.port, "default"),
            service("volunteer", unasked.port, name, namespace="strangers"),
        ]
    )
    kube.patch(gate, OPEN)
    assert kube.wait_all_bound() == best | {"plain": "a"}
    [asked] = good.requests
    assert (asked.namespace, asked.podSet, list(asked.eligibleNodes)) == ("default", name, [*"abc"])
    assert asked.scheduledPod in best
    assert [len(each.requests) for each in (broken, crowded, loose, unasked)] == [1, 1, 1, 0]
    plan = plan_object(kube, name)
    assert plan["metadata"]["name"] == "planner-podset-d4cd7dc68"
    assert plan["metadata"]["ownerReferences"][0]["uid"] == gate["metadata"]["uid"]
    assert plan["spec"]["plan"] == [{"pod": pod, "node": node} for pod, node in best.items()]

    kube.create(member("p3", name, nodeName="a"))
    wait_plan(kube, name, best | {"p3": "a"})
    kube.delete(pod_path("p0"), grace=30)
    wait_plan(kube, name, {"p1": "b", "p2": "c", "p3": "a"})
    for pod in ("p1", "p2", "p3"):
        kube.delete(pod_path(pod))
    wait_plan(kube, name, None)


def test_a_set_is_planned_again_until_its_plan_can_be_followed(kube, podyard, planner):
    install_crds(kube)
    source = planner("out of order")
    kube.create_many([service("fallback", source.port, "default"), trigger("s")])
    kube.create(member("p", "s", "3"))
    kube.create(pod_manifest("low", "4", nodeName="a"))
    kube.patch("/api/v1/nodes/c", {"spec": {"unschedulable": True}})
    podyard.run(planners={"updatePeriod": "200ms"})
    said = wait_told(kube, "p", "plan-build-failure: planner default/fallback: INTERNAL: out of")
    assert said["reason"] == "WaitingForPlan"
    source.answer = {}
    wait_told(kube, "p", "not-found")
    source.answer = {"p": "c"}
    wait_told(kube, "p", "chose node c, which cannot take it: node(s) were cordoned")
    assert (stored_plan(kube, "s"), list(source.requests[-1].eligibleNodes)) == (None, ["b"])
    source.answer = {"p": "b"}
    assert kube.wait_bound("p") == "b"

    # The planned node is the place to preempt, though another has room.
    kube.patch("/api/v1/nodes/c", {"spec": {"unschedulable": False}})
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    kube.create(urgent | {"metadata": {"name": "urgent"}})
    source.answer = {"high": "a"}
    kube.create(member("high", "s", "3", priorityClassName="urgent"))
    wait_for(lambda: kube.pod("low")["metadata"].get("deletionTimestamp"), "the preemption")
    kube.delete(pod_path("low"))
    assert kube.wait_bound("high") == "a"

    kube.create(member("vast", "s", "9"))
    assert wait_told(kube, "vast", "3 Insufficient cpu")["reason"] == "Unschedulable"


def test_a_dry_run_plans_and_writes_nothing(kube, podyard, planner):
    install_crds(kube)
    kube.create_many([service("own", planner({"p": "c"}).port, "s"), member("p", "s")])
    gate = kube.create(trigger("s", "Planning", quiet="1ms"))
    assert podyard.run("--dry-run").wait_logged("would bind")[0]["node"] == "c"
    assert (kube.get(gate), stored_plan(kube, "s"), kube.node_of("p")) == (gate, None, None)


def test_dead_planners_delay_only_their_own_sets_and_a_gang_goes_whole(kube, podyard, planner):
    install_crds(kube)
    silent, live = planner(None), planner({"ok": "b"})
    stuck = [f"stuck{i}" for i in range(20)]
    kube.create_many([service("silent", silent.port, *stuck), service("live", live.port, "fine")])
    kube.create(service("absent", 999, "fine", "lost"))
    kube.create_many(map(trigger, [*stuck, "fine", "lost"]))
    kube.create_many(member(name, name) for name in stuck)
    podyard.run(planners={"callTimeout": "2m", "updatePeriod": "500ms"})
    wait_for(lambda: len(silent.requests) == len(stuck), "every call to be under way")
    kube.create_many([member("ok", "fine"), member("orphan", "lost")])
    assert kube.wait_bound("ok") == "b"
    wait_told(kube, "orphan", "plan-build-failure: planner default/absent: UNAVAILABLE")

    # As a gang, a set goes to its planned nodes whole or not at all.
    live.answer = {"g0": "c", "g1": "c"}
    gang = {"metadata": {"annotations": {"podyard/min-members": "2"}}}
    kube.create_many(
        member(name, "fine", "3", {"podyard/gang": "g"}, **gang) for name in live.answer
    )
    for name in live.answer:
        wait_told(kube, name, "chose node c, which cannot take it: Insufficient cpu")
    assert (kube.node_of("g0"), kube.node_of("g1")) == (None, None)
    live.answer = {"g0": "c", "g1": "a"}
    assert {name: kube.wait_bound(name) for name in live.answer} == live.answer


def test_quiet_time_runs_from_the_newest_pod_and_through_a_restart(kube, podyard):
    install_crds(kube)
    gate = kube.create(trigger("s", "Planning", quiet="1h"))
    kube.create(member("old", "s"))
    kube.create_many([trigger("gone"), member("early", "gone")])
    first = podyard.run()
    wait_told(kube, "old", "once no pod has joined the set for 1h")
    wait_plan(kube, "gone", {"early": kube.wait_bound("early")})
    first.stop()

    kube.patch(gate, trigger("s", "Planning", quiet="1500ms"))
    kube.delete(pod_path("early"))
    podyard.run()
    node = kube.wait_bound("old")
    wait_plan(kube, "s", {"old": node})
    wait_plan(kube, "gone", None)
    planned = wait_for(lambda: kube.events("old", reason="Planned"), "the event")
    assert planned[0]["message"] == "no-planners: podyard planned 1 pod of set s."

    kube.patch(gate, trigger("s", "Planning", quiet="1h"))
    kube.create(member("next", "s"))
    wait_told(kube, "next", "does not say Schedule")
    before_last = time.monotonic()
    kube.create(member("last", "s"))
    wait_told(kube, "last", "does not say Schedule")
    kube.patch(gate, trigger("s", "Planning", quiet="1500ms"))
    kube.wait_all_bound()
    assert time.monotonic() - before_last >= 1.5


def test_a_failed_bind_is_trimmed_and_a_silent_planner_times_out(kube, podyard, planner, proxy):
    install_crds(kube)
    proxy.choose = lambda call: call.path == f"{pod_path('q')}/binding" and Fault(422)
    source = planner({"p": "a", "q": "c"})
    kube.create_many([service("own", source.port, "s"), member("p", "s"), member("q", "s")])
    podyard.run(planners={"callTimeout": "1s", "updatePeriod": "200ms"}).wait_workers(1)
    kube.create(trigger("s"))
    kube.wait_bound("p")
    source.answer = None
    wait_told(kube, "q", "plan-build-failure: planner default/own: no answer in 1s")
    assert stored_plan(kube, "s") == {"p": "a"}
    source.answer, proxy.choose = {"q": "b"}, lambda call: None
    assert kube.wait_bound("q") == "b"
    assert stored_plan(kube, "s") == {"p": "a", "q": "b"}
