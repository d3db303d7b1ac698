import random

import pytest
from msgspec.structs import replace

from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.explain.changes import smallest_changes
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.values.failure import Failure
from podyard.scheduler.values.steps import to_the_end
from podyard.scheduler.values.unschedulable import Unschedulable
from tests.builders import container, node, pod
from tests.pure.asking import explain
from tests.pure.yard import HOST, affinity, feasible, member_of, scheduler_with, selecting, settle

GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
APART = {
    "podAntiAffinity": {
        REQUIRED: [
            {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {"app": "x"}},
            }
        ]
    }
}
PORT = [container(requests={"cpu": "1"}, ports=[{"containerPort": 80, "hostPort": 80}])]


def explained(nodes, others, waiting):
    scheduler = scheduler_with(nodes, [*others, waiting])
    settle(scheduler)
    return explain(scheduler, waiting)


def test_it_says_in_numbers_what_is_short_what_is_ahead_and_what_would_do():
    nodes = [node(f"gpu-{n}", "64", allocatable={GPU: "8"}) for n in (16, 17)]
    others = [
        *(pod(f"one-{n}", requests={GPU: "1"}, nodeName="gpu-16") for n in range(6)),
        pod("three", requests={GPU: "3"}, nodeName="gpu-17", restartPolicy="Never"),
        pod("helper", nodeName="gpu-17"),
        pod("older", requests={GPU: "8"}),
        pod("humble", requests={GPU: "8"}, priority=-1),
    ]
    found = explained(nodes, others, pod("train", requests={GPU: "8"}))
    assert (found.waiting, found.reason) == (True, "Unschedulable")
    assert found.facts == ("needs 8 GPUs; the most free on one node is 5, on gpu-17",)
    assert (found.ahead.count, found.ahead.first) == (1, ("default/older",))
    assert [(advice.change, advice.node) for advice in found.changes] == [
        ("ask for 5 GPUs instead of 8", "gpu-17"),
        ("wait for 1 pod to end (default/three)", "gpu-17"),
    ]


@pytest.mark.parametrize(
    ("nodes", "asked", "fact"),
    [
        ([node()], {"requests": {GPU: "1"}}, "needs 1 GPU; no node has any nvidia.com/gpu"),
        ([node(cpu="2500m")], {"cpu": "10"}, "needs 10 CPUs; the most free on one node is 2.5,"),
        ([node()], {"cpu": "1e30"}, "is 4, on node; the largest node has 4 in all"),
        (
            [node("a", "2"), node("b", "16", taints=[TAINT])],
            {"cpu": "3"},
            "needs 3 CPUs; the most free on one node is 2, on a (of the 1 node that it may use)",
        ),
        (
            [node("a", "2"), node("b", "8", allocatable={"memory": "1Gi"})],
            {"cpu": "4", "requests": {"memory": "8Gi"}},
            "needs 4 CPUs and 8Gi of memory; no one node has all that free",
        ),
    ],
)
def test_a_shortage_is_measured_on_the_nodes_that_the_pod_may_use(nodes, asked, fact):
    (found,) = explained(nodes, [], pod(**asked)).facts
    assert fact in found


@pytest.mark.parametrize(
    ("on_node", "other", "asked", "changes"),
    [
        ({"taints": [TAINT]}, None, {}, ["tolerate the taint team=a:NoSchedule"]),
        ({"unschedulable": True}, None, {}, ["uncordon node"]),
        ({}, None, {"schedulingGates": [{"name": "g"}]}, ["remove the scheduling gate g"]),
        (
            {"labels": {"a": "1"}},
            None,
            {"nodeSelector": {"a": "1", "b": "2"}},
            ["drop b=2 from its nodeSelector"],
        ),
        (
            {},
            {"containers": PORT},
            {"containers": PORT},
            ["do without host port 80", "wait for 1 pod to end (default/other)"],
        ),
        (
            {},
            {"labels": {"app": "x"}},
            {"affinity": APART},
            ["drop its required pod anti-affinity", "wait for 1 pod to end (default/other)"],
        ),
        (
            {},
            {"affinity": APART},
            {"labels": {"app": "x"}},
            ["wait for 1 pod to end (default/other)"],
        ),
        (
            {"taints": [TAINT]},
            {"cpu": "4"},
            {},
            ["tolerate the taint team=a:NoSchedule, and wait for 1 pod to end (default/other)"],
        ),
        ({}, None, {"requests": {GPU: "1"}}, []),
    ],
)
def test_the_smallest_change(on_node, other, asked, changes):
    others = [pod("other", nodeName="node", restartPolicy="Never", **other)] if other else []
    found = explained([node(**on_node)], others, pod(**asked))
    assert [advice.change for advice in found.changes] == changes


def test_the_one_node_that_a_small_change_opens_is_found_among_many():
    sick = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    nodes = [node(f"sick-{n}", "8", taints=[sick, TAINT]) for n in range(20)]
    nodes += [node(f"small-{n}", "1", taints=[TAINT]) for n in range(20)]
    found = explained([*nodes, node("z", "8", taints=[TAINT])], [], pod(cpu="2"))
    assert (found.changes[0].change, found.changes[0].node) == (
        "tolerate the taint team=a:NoSchedule",
        "z",
    )


def test_a_pod_that_no_filter_holds_back_says_where_it_stands():
    mine, theirs = pod("mine"), pod("theirs", schedulerName="other")
    scheduler = scheduler_with([node()], [mine, theirs])
    assert explain(scheduler, mine).message == "It would fit on node now."
    assert explain(scheduler, theirs).message.startswith("Its schedulerName is other, not podyard.")
    settle(scheduler)
    assert (explain(scheduler, mine).reason, explain(scheduler, mine).node) == ("Reserved", "node")
    scheduler.release("mine", Failure(Unschedulable("BindRefused", "A webhook said no.")))
    assert explain(scheduler, mine).message == "A webhook said no."
    assert not explain(scheduler, pod(nodeName="node")).waiting
    assert explained([], [], pod()).changes == ()


def test_every_change_works_in_a_fresh_scheduler_has_no_spare_part_and_leaves_no_trace():
    rng, tried = random.Random(3), 0

    def some(**choices):
        return {key: value for key, value in choices.items() if rng.random() < 0.3}

    def any_pod(name, **fields):
        fields |= some(
            labels={"app": "x"}, affinity=APART, containers=PORT, nodeSelector={"z": "1"}
        )
        return pod(name, str(rng.randint(1, 4)), **fields)

    def fits(edits, ending, where):
        changed = waiting
        for edit in edits:
            changed = edit.apply(changed)
        return where in feasible(
            scheduler_with(nodes, [p for p in bound if p not in ending]), changed
        )

    for _ in range(40):
        nodes = [
            node(n, "6", **some(taints=[TAINT], unschedulable=True, labels={"z": "1"}))
            for n in "abc"
        ]
        bound = [any_pod(f"p{n}", nodeName=rng.choice("abc")) for n in range(7)]
        waiting = any_pod("waiting")
        scheduler = scheduler_with(nodes, [*bound, waiting])
        cluster = scheduler._cluster
        before = select_node(cluster, waiting), dict(cluster.bound), dict(cluster.events)
        changes = to_the_end(smallest_changes(cluster, waiting))
        assert before == (select_node(cluster, waiting), cluster.bound, cluster.events)
        assert bool(changes) != bool(feasible(scheduler, waiting))
        for edits, ending, where, _ in changes:
            tried += 1
            assert fits(edits, ending, where)
            assert not any(fits([e for e in edits if e is not x], ending, where) for x in edits)
            assert not any(fits(edits, [p for p in ending if p is not x], where) for x in ending)
    assert tried > 30


def test_nobody_is_told_to_wait_for_a_service():
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "w", "controller": True}]}
    web = pod("web", "2", nodeName="node", metadata=owner)
    task = pod("task", "2", nodeName="node", restartPolicy="Never")

    def advice(cpu):
        return [each.change for each in explained([node()], [web, task], pod(cpu=cpu)).changes]

    assert advice("2") == ["wait for 1 pod to end (default/task)"]
    assert advice("4") == [
        "wait for 1 pod to end (default/task), and scale down or move 1 pod (default/web)"
    ]


def test_nobody_is_told_to_wait_for_a_pod_that_is_long_past_its_grace_period():
    stuck = replace(pod("stuck", "2", nodeName="node"), terminating=True, deletion_due=100.0)
    scheduler = scheduler_with(
        [node()], [stuck, pod("task", "2", nodeName="node", restartPolicy="Never")]
    )

    def advice(cpu, now):
        scheduler.set_time(now)
        return [each.change for each in explain(scheduler, pod(cpu=cpu)).changes]

    assert advice("4", 110) == ["wait for 2 pods to end (default/stuck, default/task)"]
    assert advice("2", 3600) == ["wait for 1 pod to end (default/task)"]
    assert advice("4", 3600) == [
        "wait for 1 pod to end (default/task), and clear 1 pod stuck in Terminating (default/stuck)"
    ]


def test_the_cluster_may_change_between_the_steps_of_an_explanation():
    nodes = [node(name) for name in "abcd"]
    running = [pod(f"on-{name}", "3", nodeName=name) for name in "abcd"]
    waiting = pod(cpu="2")
    scheduler = scheduler_with(nodes, [*running, waiting])
    for number, _ in enumerate(scheduler.view.explain(waiting)):
        assert (len(scheduler._cluster.bound), scheduler._cluster.allocations) == (4, {})
        if number > 1 and nodes:
            scheduler.forget(nodes.pop(0))
    assert not nodes


@pytest.mark.parametrize(
    "fields",
    [
        {"nodeSelector": {f"k{n}": "v" for n in range(300)}},
        {"metadata": member_of("g", 30)}
        | affinity(apart=[selecting({f"k{n}": "v"}, HOST) for n in range(100)]),
    ],
)
def test_the_work_of_an_explanation_is_bounded(fields, monkeypatch):
    waiting = [pod(f"p{n}", "500m", **fields) for n in range(30)]
    scheduler = scheduler_with([node(cpu="14")], waiting)
    settle(scheduler)
    passes, real = [], FILTERS.rejected_nodes
    monkeypatch.setattr(FILTERS, "rejected_nodes", lambda *each: passes.append(1) or real(*each))
    assert explain(scheduler, waiting[0]).reason == "Unschedulable"
    assert len(passes) < 10
