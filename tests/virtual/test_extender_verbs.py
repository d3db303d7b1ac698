"""The extender's four calls, and the allocations that are kept between them."""

import json

import pytest

from podyard.daemon import components
from tests import plugin_packages
from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import STOCK
from tests.cluster.kube import NODES, pod_path
from tests.cluster.steps import names, nomination, wait_event
from tests.pure.yard import member_of
from tests.virtual.webhook import refuse_binds_to
from tests.waiting import wait_for

PRICE, BUDGET = "example.com/price", "example.com/budget"
PAID = {BUDGET: "7"}
NO_BUDGET = "The plug-in teams refused the bind: it names no budget."
HELD = "podyard: gang mpi cannot be placed whole yet; `podyard explain` says why"
KEEPERS = "podyard.daemon.binding", "podyard.scheduler"


class KubeScheduler:
    """Makes kube-scheduler's calls to a daemon. Pods and nodes go by their names."""

    def __init__(self, kube, daemon):
        self.kube, self.daemon = kube, daemon

    def ask(self, verb, **fields):
        status, reply = self.daemon.request(f"/scheduler/{verb}", fields)
        assert status == 200
        return reply

    def offer(self, verb, pod, nodes=None):
        nodes = nodes or sorted(names(self.kube.list(NODES)))
        return self.ask(verb, Pod=self.kube.pod(pod), NodeNames=nodes)

    def passed(self, pod):
        return self.offer("filter", pod)["NodeNames"]

    def preempt(self, pod, **victims):
        """Return the nodes that are approved. The keywords name the victim on each."""
        by_node = {node: {"Pods": [{"UID": self.uid(name)}]} for node, name in victims.items()}
        reply = self.ask("preempt", Pod=self.kube.pod(pod), NodeNameToMetaVictims=by_node)
        return list(reply["NodeNameToMetaVictims"])

    def bind(self, pod, node):
        fields = {"PodName": pod, "PodNamespace": "default", "PodUID": self.uid(pod), "Node": node}
        return self.ask("bind", **fields)["Error"]

    def uid(self, pod):
        return self.kube.pod(pod)["metadata"]["uid"]

    def annotate(self, path, annotations):
        self.kube.patch(path, {"metadata": {"annotations": annotations}})
        self.catch_up()

    def nominate(self, pod, node):
        self.kube.patch(pod_path(pod), {"status": {"nominatedNodeName": node}}, "status")
        self.catch_up()

    def catch_up(self):
        """Return once the daemon's watches have shown all that was written."""
        self.daemon.request("/healthz")

    def last_wake(self, pod):
        return self.kube.pod(pod)["metadata"].get("annotations", {}).get("podyard/wake")

    @property
    def allocations(self):
        return self.daemon.metric("podyard_extender_holds")


@pytest.fixture
def start(kube, podyard):
    """Creates the objects, starts a daemon as the extender, and returns its caller."""

    def run(*manifests, hold="30s", **settings):
        for manifest in manifests:
            kube.patch(kube.create(manifest), {"status": manifest["status"]}, "status")
        daemon = podyard.run(extender={"enabled": True, "holdTimeout": hold}, **settings)
        return KubeScheduler(kube, daemon.wait_scheduling().wait_workers(1))

    return run


@pytest.fixture
def teams(tmp_path, monkeypatch):
    """The manual's plug-in."""
    plugin_packages.install_documented(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return [{"name": "teams"}]


def extender_pod(name, cpu="4", annotations=(), **fields):
    manifest = pod_manifest(name, cpu, **STOCK, **fields)
    manifest["metadata"].setdefault("annotations", {}).update(annotations)
    return manifest


def member(name, annotations=()):
    return extender_pod(name, annotations=annotations, metadata=member_of("mpi", 2))


def nodes(letters):
    return [node_manifest(name) for name in letters]


def low(node):
    return pod_manifest(f"low-{node}", "4", nodeName=node, priority=-1)


def test_a_plug_in_filters_scores_and_annotates_an_extender_pod(kube, start, teams):
    reds = node_manifest("reds", labels={"team": "red"})
    caller = start(*nodes("ab"), reds, extender_pod("p", annotations=PAID), plugins=teams)
    caller.annotate(f"{NODES}/b", {PRICE: "1"})
    reply = caller.offer("filter", "p")
    rejection = "podyard: node(s) were refused by the plug-in teams (it is another team's)"
    assert reply["NodeNames"] == ["a", "b"]
    assert reply["FailedAndUnresolvableNodes"] == {"reds": rejection}
    scores = {each["Host"]: each["Score"] for each in caller.offer("prioritize", "p")}
    assert (scores["a"], scores["b"]) == (0, 10)
    assert caller.bind("p", "reds") == rejection
    assert caller.bind("p", "b") == ""
    assert kube.pod("p")["metadata"]["annotations"]["example.com/charged-to"] == "7/b"


def test_a_plug_in_that_raises_rejects_that_pod_in_the_same_words(kube, start, teams):
    reds = node_manifest("reds", labels={"team": "red"})
    pods = extender_pod("red", "1", PAID, labels={"team": "red"}), extender_pod("other", "1", PAID)
    caller = start(node_manifest("a"), reds, low("reds"), *pods, plugins=teams)
    said = set()
    for price in ("unknown", "still unknown"):
        caller.annotate(reds, {PRICE: price})
        reply = caller.offer("filter", "red")
        assert reply["NodeNames"] == []
        said |= {*reply["FailedAndUnresolvableNodes"].values(), caller.bind("red", "a")}
    (text,) = said
    assert text.startswith("podyard: The plug-in teams failed: score raised ValueError at ")
    assert caller.preempt("red", reds="low-reds") == []
    assert caller.bind("other", "a") == ""
    caller.annotate(reds, {PRICE: "1"})
    wait_for(lambda: nomination(kube, "red") == "a", "the pod to be woken")


def test_a_pod_that_a_hook_refuses_keeps_no_capacity_and_evicts_nobody(kube, start, teams):
    caller = start(*nodes("ab"), low("b"), extender_pod("p"), plugins=teams)
    assert [caller.bind("p", "a") for _ in range(2)] == [f"podyard: {NO_BUDGET}"] * 2
    kube.create(pod_manifest("low-a", "4", priority=-1, metadata={"annotations": PAID}))
    assert kube.wait_bound("low-a") == "a"
    assert caller.preempt("p", b="low-b") == []
    caller.annotate(pod_path("p"), PAID)
    assert caller.preempt("p", b="low-b") == ["b"]


def test_a_gang_is_rejected_while_a_hook_refuses_a_member(start, teams):
    caller = start(*nodes("ab"), member("m0", PAID), member("m1"), plugins=teams)
    assert caller.passed("m0") == []
    assert caller.bind("m0", "a") == HELD
    assert not any([caller.allocations, caller.last_wake("m0"), caller.last_wake("m1")])
    assert caller.daemon.request("/v1/pods/default/m1/explain")[1]["message"] == NO_BUDGET


@pytest.mark.parametrize(
    "spoil",
    [
        lambda kube, _: kube.patch(pod_path("m1"), {"metadata": {"annotations": {BUDGET: ""}}}),
        lambda kube, node: kube.patch(f"{NODES}/{node}", {"spec": {"unschedulable": True}}),
        lambda kube, node: kube.delete(f"{NODES}/{node}"),
        lambda kube, _: kube.delete(pod_path("m1")),
    ],
    ids=["a hook refuses", "a cordon", "its node goes", "it goes"],
)
def test_no_member_is_bound_once_another_cannot_be(kube, start, teams, spoil):
    caller = start(*nodes("ab"), member("m0", PAID), member("m1", PAID), plugins=teams)
    (node,), (other,) = caller.passed("m0"), caller.passed("m1")
    spoil(kube, other)
    caller.catch_up()
    assert caller.bind("m0", node) == HELD
    wait_for(lambda: not caller.allocations, "the gang's capacity to be released", 1)


def test_the_causes_of_a_rejection_do_not_depend_on_the_sample(start):
    small = [node_manifest(f"small-{i}", "1") for i in range(60)]
    shut = [node_manifest(f"shut-{i}", unschedulable=True) for i in range(60)]
    caller, every = start(*small, *shut, extender_pod("p")), sorted(names(small + shut))
    one, other = [caller.offer("filter", "p", every[n:][:100]) for n in (0, 20)]
    assert one == other
    assert len(one["FailedNodes"]) == len(one["FailedAndUnresolvableNodes"]) == 60


def test_a_pod_of_our_own_never_becomes_an_extender_pod(kube, start):
    caller = start(*nodes("a"), low("a"), pod_manifest("own", priority=-1))
    assert caller.passed("own") == []
    assert caller.preempt("own", a="low-a") == []
    assert "not kube-scheduler's to place" in caller.bind("own", "a")
    kube.delete(low("a"))
    kube.wait_bound("own")


def test_a_dry_run_lets_nobody_be_evicted_or_bound(kube, start):
    caller = start(*nodes("a"), low("a"), extender_pod("p"), dryRun=True)
    assert caller.preempt("p", a="low-a") == []
    kube.delete(low("a"))
    wait_for(lambda: caller.passed("p") == ["a"], "the node to pass")
    assert "dry run" in caller.bind("p", "a")


def test_a_pod_with_an_allocation_preempts_only_once_that_has_expired(kube, start):
    caller = start(*nodes("ab"), low("a"), extender_pod("p"), hold="2s")
    caller.offer("filter", "p", ["a"])  # a sample
    wait_for(lambda: nomination(kube, "p") == "b", "the pod to be woken")
    assert caller.preempt("p", a="low-a") == []
    wait_event(kube, "p", "HoldLapsed")
    wait_for(lambda: not nomination(kube, "p"), "the pod to be woken with no node")
    assert caller.preempt("p", a="low-a") == ["a"]


def test_a_pause_stops_the_clock_and_its_end_wakes_the_pods_that_it_rejected(kernel, kube, start):
    pods = member("m0"), member("m1"), extender_pod("urgent", nodeSelector={"has": "victim"})
    full = node_manifest("c", labels={"has": "victim"})
    caller = start(*nodes("ab"), full, low("c"), *pods, hold="2s")
    (node,) = caller.passed("m0")
    wait_for(lambda: caller.last_wake("m0") and caller.last_wake("m1"), "the first wakes")
    caller.daemon.request("/v1/pause", b"")
    assert caller.passed("urgent") == caller.preempt("urgent", c="low-c") == []
    assert "paused" in caller.bind("m0", node)
    before = {name: caller.last_wake(name) for name in names(pods)}
    kernel.sleep(5)
    assert caller.allocations == 2
    assert {name: caller.last_wake(name) for name in before} == before
    caller.daemon.request("/v1/resume", b"")
    wait_for(lambda: all(caller.last_wake(name) != before[name] for name in before), "the wakes")
    assert not kube.events("m0", reason="HoldLapsed")


def test_a_new_leader_wakes_the_pods_that_the_last_could_not_judge(kube, start):
    def told(name, cause):
        condition = {"type": "PodScheduled", "status": "False", "message": f"1 podyard: {cause}."}
        return extender_pod(name, status={"conditions": [condition]})

    pods = told("judged", "Insufficient cpu"), told("unjudged", "not ready; see /readyz")
    caller = start(*nodes("a"), low("a"), *pods)
    wait_for(lambda: caller.last_wake("unjudged"), "the wake")
    assert not caller.last_wake("judged")
    assert not nomination(kube, "unjudged")
    assert caller.daemon.metric("podyard_pending_pods") == 2


def test_a_node_whose_bind_would_be_refused_is_not_approved(kube, start, objects, monkeypatch):
    caller, refusing = start(*nodes("ab"), low("a"), low("b"), extender_pod("p")), {"a"}
    refuse_binds_to(objects, monkeypatch, refusing)
    assert caller.preempt("p", a="low-a", b="low-b") == ["b"]
    refusing.add("b")
    assert caller.preempt("p", a="low-a", b="low-b") == []
    assert "not there" in wait_event(kube, "p", "FailedScheduling")
    assert not kube.node_of("p")


def test_a_node_whose_victim_is_a_mirror_pod_is_not_approved(start):
    static = low("a")
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
    caller = start(*nodes("ab"), static, low("b"), extender_pod("p"))
    assert caller.preempt("p", a="low-a", b="low-b") == ["b"]


def tables_of(part, depth=3):
    """Yield the dicts and sets of the binding cycle and the scheduler that `part` leads to."""
    for value in getattr(part, "__dict__", {}).values():
        if isinstance(value, dict | set):
            yield value
        elif depth and type(value).__module__.startswith(KEEPERS):
            yield from tables_of(value, depth - 1)


@pytest.mark.parametrize("end", ["deleted", "bound elsewhere", "the daemon stops"])
def test_nothing_is_kept_of_an_extender_pod(kube, start, teams, monkeypatch, end):
    built, build = {}, components.build

    def record(context, *others):
        built.update(context=context, parts=build(context, *others))
        return built["parts"]

    monkeypatch.setattr(components, "build", record)
    pods = [member("m0", PAID), member("m1", PAID), extender_pod("refused", "0")]
    pods.append(extender_pod("nominee", annotations=PAID))
    caller = start(*nodes("abc"), low("c"), *pods, plugins=teams)
    scheduler, uids = built["context"].scheduler, set(map(caller.uid, names(pods)))
    caller.passed("m0")
    assert caller.preempt("nominee", c="low-c") == ["c"]
    caller.nominate("nominee", "c")
    assert NO_BUDGET in caller.bind("refused", "c")
    assert caller.allocations == len(scheduler._cluster.allocations) == 3
    if end == "the daemon stops":
        assert caller.daemon.stop() == 0
    else:
        if end == "bound elsewhere":
            kube.create(node_manifest("elsewhere", "12"))
            for pod in pods:
                kube.patch(pod, {"spec": {"nodeName": "elsewhere"}})
            wait_for(lambda: not scheduler._cluster.allocations, "the allocations to end", 1)
        for pod in pods:
            kube.delete(pod)
        parts = [part for part in built["parts"].all if type(part).__module__.startswith(KEEPERS)]
        wait_for(
            lambda: all(
                uids.isdisjoint(t) for part in [scheduler, *parts] for t in tables_of(part)
            ),
            "the pods to be forgotten",
        )
    assert (scheduler.view.allocations, scheduler.view.backed_off) == ({}, {})
    assert scheduler._cluster.used.keys() == {"c"}


def test_deeply_nested_managed_fields_do_not_spoil_a_call(kube, start):
    caller, pod = start(*nodes("a"), extender_pod("p")), kube.pod("p")
    pod["metadata"]["managedFields"] = [{"fieldsV1": "deep"}]
    body = json.dumps({"Pod": pod, "NodeNames": ["a"]})
    body = body.replace('"deep"', '{"f:a":' * 9000 + "{}" + "}" * 9000)
    status, reply = caller.daemon.request("/scheduler/filter", body.encode())
    assert (status, reply["NodeNames"]) == (200, ["a"])
