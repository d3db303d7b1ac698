"""Filters that depend on other pods: host ports, affinity, anti-affinity and topology spread."""

import random

import pytest
from msgspec.structs import replace

from podyard.model.namespace import Namespace
from tests.builders import container, node, pod
from tests.pure.yard import HOST, affinity, feasible, scheduler_with, selecting, settle, spread

WEB = {"app": "web"}
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def zoned(cpu="16"):
    """a and b are in zone x, c is in zone y, and d is in none."""
    zones = {"a": {"zone": "x"}, "b": {"zone": "x"}, "c": {"zone": "y"}, "d": {}}
    return [node(name, cpu, labels=labels) for name, labels in zones.items()]


def web_on(nodes, **fields):
    return [pod(f"web-{i}", labels=WEB, nodeName=on, **fields) for i, on in enumerate(nodes)]


def listening(address="", protocol="TCP", number=80, **fields):
    port = {"containerPort": 80, "hostPort": number, "hostIP": address, "protocol": protocol}
    return [container("listener", ports=[port], **fields)]


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        (listening("0.0.0.0"), listening("127.0.0.1"), True),
        (listening(), listening("127.0.0.1"), True),
        (listening("127.0.0.1"), listening("127.0.0.1"), True),
        (listening("127.0.0.1"), listening("127.0.0.2"), False),
        (listening(protocol="TCP"), listening(protocol="UDP"), False),
        (listening(number=80), listening(number=81), False),
        (listening(number=0), listening(number=0), False),
    ],
)
def test_host_ports_in_either_order(one, other, clash):
    for first, second in [(one, other), (other, one)]:
        scheduler = scheduler_with([node()], [pod("first", containers=first, nodeName="node")])
        assert feasible(scheduler, pod(containers=second)) == (set() if clash else {"node"})


@pytest.mark.parametrize(("policy", "nodes"), [("Always", set()), ("", {"node"})])
def test_a_sidecar_holds_its_port_and_an_init_container_does_not(policy, nodes):
    first = pod("first", initContainers=listening(restartPolicy=policy), nodeName="node")
    assert feasible(scheduler_with([node()], [first]), pod(containers=listening())) == nodes


@pytest.mark.parametrize(
    ("on", "fields", "nodes"),
    [
        ("a", affinity(near=[selecting(WEB, "zone")]), "ab"),
        ("a", affinity(near=[selecting(WEB, HOST)]), "a"),
        ("", affinity(near=[selecting(WEB, "zone")]), ""),
        ("", {"labels": WEB, **affinity(near=[selecting(WEB, "zone")])}, "abc"),
        ("c", {"labels": WEB, **affinity(near=[selecting(WEB, "zone")])}, "c"),
        ("d", {"labels": WEB, **affinity(near=[selecting(WEB, "zone")])}, "abc"),
        ("a", affinity(near=[selecting(WEB, "zone"), selecting({"app": "db"}, "zone")]), ""),
        ("a", affinity(apart=[selecting(WEB, "zone")]), "cd"),
        ("d", affinity(apart=[selecting(WEB, "zone")]), "abcd"),
        ("ac", affinity(apart=[selecting({}, HOST)]), "bd"),
        ("ac", affinity(apart=[{"topologyKey": HOST}]), "abcd"),
    ],
)
def test_affinity(on, fields, nodes):
    assert feasible(scheduler_with(zoned(), web_on(on)), pod(**fields)) == set(nodes)


@pytest.mark.parametrize(
    ("scope", "reaches"),
    [
        ({}, False),
        ({"namespaces": ["default", "other"]}, True),
        ({"namespaceSelector": {}}, True),
        ({"namespaceSelector": {"matchLabels": {"team": "ml"}}}, True),
        ({"namespaceSelector": {"matchLabels": {"team": "web"}}}, False),
    ],
)
def test_namespaces_in_both_directions(scope, reaches):
    shunning = affinity(apart=[selecting(WEB, "zone", **scope)])
    web = {"labels": WEB, "metadata": {"namespace": "other"}}
    for first, second in [(shunning, web), (web, shunning)]:
        scheduler = scheduler_with(zoned(), [pod("first", nodeName="a", **first)])
        scheduler.observe(Namespace("other", "other", 1, {"team": "ml"}))
        assert feasible(scheduler, pod(**second)) == set("cd" if reaches else "abcd")


@pytest.mark.parametrize(
    ("occupants", "constraint", "fields", "nodes"),
    [
        (web_on(""), {}, {}, "abc"),
        (web_on("a"), {}, {}, "c"),
        (web_on("a"), {"maxSkew": 2}, {}, "abc"),
        (web_on("a"), {}, {"labels": {}}, "abc"),
        (web_on("a", metadata=LEAVING), {}, {}, "abc"),
        (web_on("a", metadata={"namespace": "other"}), {}, {}, "abc"),
        (web_on("ac"), {"minDomains": 3}, {}, ""),
        (web_on("a"), {}, {"nodeSelector": {"zone": "x"}}, "ab"),
        (web_on("a"), {"nodeAffinityPolicy": "Ignore"}, {"nodeSelector": {"zone": "x"}}, ""),
        (web_on("a"), {"matchLabelKeys": ["hash"]}, {"labels": WEB | {"hash": "2"}}, "abc"),
        (web_on("aa"), {"labelSelector": {}}, {}, "abc"),
        (web_on("aa"), {"whenUnsatisfiable": "ScheduleAnyway"}, {}, "abcd"),
    ],
)
def test_spread(occupants, constraint, fields, nodes):
    newcomer = pod(**{"labels": WEB, **spread(WEB, "zone", **constraint), **fields})
    assert feasible(scheduler_with(zoned(), occupants), newcomer) == set(nodes)


@pytest.mark.parametrize(("policy", "nodes"), [("Ignore", ""), ("Honor", "a")])
def test_spread_and_a_tainted_domain(policy, nodes):
    tainted = node("b", taints=[{"key": "down", "effect": "NoSchedule"}])
    scheduler = scheduler_with([node("a"), tainted], web_on("a"))
    newcomer = pod(labels=WEB, **spread(WEB, HOST, nodeTaintsPolicy=policy))
    assert feasible(scheduler, newcomer) == set(nodes)


@pytest.mark.parametrize(
    "fields",
    [
        {"containers": listening()},
        affinity(apart=[selecting(WEB, HOST)]),
        spread(WEB, HOST, minDomains=9),
    ],
)
def test_pods_that_are_not_bound_yet_count(fields):
    scheduler = scheduler_with(zoned(), [pod(f"p{i}", labels=WEB, **fields) for i in range(5)])
    assert sorted(settle(scheduler).values()) == list("abcd")
    assert scheduler.view.why_waiting("p4").message.startswith(
        "0/4 nodes are available: 4 node(s) didn't"
    )


def test_only_labels_that_a_filter_reads_keep_waiting_pods_apart():
    pods = [pod(f"p{i}", "3", labels={"index": str(i)}) for i in range(9)]
    filler = pod("filler", "3", nodeName="node")
    scheduler = scheduler_with([node()], [filler, *pods])
    settle(scheduler)
    assert len(scheduler._backlog.queue.parked) == 1
    shunning = affinity(apart=[selecting({"index": "0"}, HOST)])
    scheduler.observe(pod("shunning", nodeName="node", **shunning))
    scheduler.forget(filler)
    assert settle(scheduler) == {"p1": "node"}


def test_a_pod_that_waits_for_another_sleeps_through_unrelated_pods():
    scheduler = scheduler_with(zoned(), [pod(**affinity(near=[selecting(WEB, HOST)]))])
    settle(scheduler)
    scheduler.observe(pod("db", labels={"app": "db"}, nodeName="a"))
    assert scheduler.schedule_one() is None
    scheduler.observe(*web_on("c"))
    assert settle(scheduler) == {"pod": "c"}


def random_pod(rng, name):
    def term():
        scope = {"namespaceSelector": {"matchLabels": {"team": "a"}}} if rng.random() < 0.3 else {}
        labels = rng.choice([{"app": "a"}, {"app": "b"}, {"tier": "a"}, {}])
        return selecting(labels, rng.choice(["zone", HOST]), **scope)

    fields = rng.choice(
        [
            {},
            {"containers": listening()},
            affinity(near=[term()]),
            affinity(apart=[term()]),
            spread({"app": rng.choice("ab")}, rng.choice(["zone", HOST])),
        ]
    )
    return pod(name, labels={"app": rng.choice("ab"), "tier": rng.choice("ab")}, **fields)


@pytest.mark.parametrize("seed", range(25))
def test_under_churn_the_counts_stay_right_and_no_pod_that_fits_sleeps(seed):
    rng = random.Random(seed)
    scheduler = scheduler_with(zoned("4"))
    cluster = scheduler._cluster
    for step in range(60):
        action, places = rng.random(), [*cluster.allocations, *cluster.bound]
        if action < 0.45 or not places:
            scheduler.observe(random_pod(rng, f"p{step}"))
        elif action < 0.55:
            scheduler.observe(Namespace("default", "default", step, {"team": rng.choice("ab")}))
        elif action < 0.6:
            scheduler.observe(node(rng.choice("abcd"), labels={"zone": rng.choice("xyz")}))
        else:
            placed, where = cluster.place_of(rng.choice(places))
            change = rng.choice([{}, {"labels": {}}, {"terminating": True}, {"phase": "Failed"}])
            scheduler.observe(replace(placed, node=where, **change))
        settle(scheduler)
        occupants = [
            replace(placed, node=where)
            for where, pods in cluster.occupants.items()
            for placed in pods.values()
        ]
        afresh = scheduler_with(
            cluster.nodes.values(), [*cluster.store.all(Namespace).values(), *occupants]
        )
        assert not any(feasible(afresh, unit.pods[0]) for unit in scheduler._backlog.queue)
        probe = random_pod(rng, "probe")
        assert feasible(scheduler, probe) == feasible(afresh, probe)
