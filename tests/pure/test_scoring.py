from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.model.node import Image
from podyard.settings.placement import ScoringSettings
from tests.builders import container, node, pod
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle, spread

GPU = "nvidia.com/gpu"
WEB = {"app": "web"}
SPREAD = ScoringSettings(strategy="spread")


def gpu_node(name, gpus=8, resource=GPU):
    return node(name, "64", allocatable={resource: str(gpus)})


def gpu_pod(name, gpus, **fields):
    return pod(name, requests={GPU: str(gpus)}, **fields)


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]}


def prefer_nodes(**weights):
    wishes = [
        {
            "weight": weight,
            "preference": {"matchExpressions": [{"key": HOST, "operator": "In", "values": [name]}]},
        }
        for name, weight in weights.items()
    ]
    key = "preferredDuringSchedulingIgnoredDuringExecution"
    return {"affinity": {"nodeAffinity": {key: wishes}}}


def prefer_pods(side):
    wish = {"weight": 1, "podAffinityTerm": selecting(WEB, HOST)}
    return affinity(**{side: [wish]}, when="preferred")


def loads(nodes, pods, **settings):
    return Counter(settle(scheduler_with(nodes, pods, **settings)).values())


def test_pack_fills_one_node_and_spread_evens_them_out():
    nodes, pods = [node("a"), node("b")], [pod(f"p{i}") for i in range(4)]
    assert loads(nodes, pods) == {"a": 4}
    assert loads(nodes, pods, scoring=SPREAD) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        (GPU, {"plain": 4, "special": 1}),
        ("google.com/tpu", {"plain": 4, "special": 1}),
        ("example.com/fuse", {"special": 5}),
    ],
)
def test_pack_keeps_cpu_pods_off_accelerator_nodes_while_others_have_capacity(resource, expected):
    nodes = [gpu_node("special", resource=resource), node("plain")]
    pods = [pod("busy", "50", nodeName="special"), *(pod(f"p{i}") for i in range(5))]
    assert loads(nodes, pods) == expected


def test_pack_keeps_whole_accelerator_nodes_free():
    nodes = [gpu_node("a", 2), gpu_node("b"), gpu_node("c"), gpu_node("d")]
    running = [pod("cpu", "50", nodeName="b"), gpu_pod("gpu", 1, nodeName="d")]
    pods = [*(gpu_pod(f"p{i}", 1) for i in range(9)), gpu_pod("x", 8), gpu_pod("y", 8)]
    assert loads(nodes, running + pods) == {"d": 7, "a": 2, "b": 1, "c": 1}


@pytest.mark.parametrize("gpus", [0, 1])
def test_pack_leaves_cpu_for_the_accelerators_that_are_still_free(gpus):
    nodes = [node(name, "16", allocatable={GPU: "8"}) for name in "ab"]
    pods = [pod(f"p{i}", "4", requests={GPU: str(gpus)}) for i in range(8)]
    assert loads(nodes, pods[:4]) == {"a": 3, "b": 1}
    assert loads(nodes, pods) == {"a": 4, "b": 4}, "it is only a preference"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("ReplicaSet", {"a": 2, "b": 2}), ("StatefulSet", {"a": 2, "b": 2}), ("Job", {"a": 4})],
)
def test_replicas_prefer_different_nodes_but_not_accelerator_nodes(kind, expected):
    pods = [pod(f"p{i}", metadata=owned_by(kind)) for i in range(4)]
    assert loads([node("a"), node("b"), gpu_node("gpu")], pods) == expected


@pytest.mark.parametrize(
    ("fields", "best"),
    [
        ({}, "full"),
        (prefer_nodes(empty=1), "empty"),
        (prefer_nodes(empty=1, gpu=2), "gpu"),
        ({"cpu": "5", **prefer_nodes(empty=100)}, "gpu"),
        (prefer_pods("apart"), "empty"),
        ({"labels": WEB, **spread(WEB, HOST, whenUnsatisfiable="ScheduleAnyway")}, "empty"),
    ],
)
def test_what_a_pod_prefers_comes_before_packing(fields, best):
    nodes = [node("empty"), node("full"), gpu_node("gpu")]
    assert loads(nodes, [pod("web", labels=WEB, nodeName="full"), pod(**fields)]) == {best: 1}


@pytest.mark.parametrize(
    ("occupant", "newcomer"),
    [
        ({"labels": WEB}, prefer_pods("near")),
        (prefer_pods("near"), {"labels": WEB}),
        (affinity(near=[selecting(WEB, HOST)]), {"labels": WEB}),
    ],
)
def test_affinity_draws_in_both_directions(occupant, newcomer):
    pods = [pod("first", nodeName="b", **occupant), pod(**newcomer)]
    assert loads([node("a"), node("b")], pods, scoring=SPREAD) == {"b": 1}


def test_a_soft_taint_is_avoided_unless_tolerated_or_there_is_no_other_node():
    nodes = [node("a", taints=[{"key": "old", "effect": "PreferNoSchedule"}]), node("b")]
    assert settle(scheduler_with(nodes, [pod("x", "3"), pod("y", "3")])) == {"x": "b", "y": "a"}
    assert loads(nodes, [pod(tolerations=[{"key": "old", "operator": "Exists"}])]) == {"a": 1}


def test_a_pulled_image_draws_pods_and_requeues_none():
    scheduler = scheduler_with([node("a"), node("b")], [pod("large", "9")])
    settle(scheduler)
    scheduler.observe(replace(node("b"), images=(Image(("host:5000/torch:latest",), 2**33),)))
    assert scheduler.schedule_one() is None
    scheduler.observe(pod(containers=[container(image="host:5000/torch")]))
    assert settle(scheduler) == {"pod": "b"}
