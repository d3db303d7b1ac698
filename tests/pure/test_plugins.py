"""Plug-ins, each loaded through a real entry point."""

import itertools
import json
import random
import sys

import msgspec
import numpy as np
import pytest

from podyard.errors import BadInput
from podyard.model.node import NodeAnnotations, decode_node
from podyard.plugins import Refused
from podyard.scheduler.plugin_runner import before_bind
from podyard.scheduler.search.pod import select_node
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.journal import Journal, replay
from podyard.scheduler.values.journal import JournalPage
from podyard.settings import sources
from podyard.settings.plugins import PluginSettings
from tests import plugin_packages, simulating
from tests.builders import node, node_manifest, pod, pod_manifest, stored
from tests.pure.asking import check_copies, explain
from tests.pure.yard import feasible, member_of, scheduler_with, settle

HEAT, BUDGET = "example.com/heat", "example.com/budget"
_serial = itertools.count()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    plugin_packages.install_documented(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def install(site, monkeypatch):
    """Make a plug-in of these methods and attributes, and return its name."""

    def installed(**members):
        name = f"own{next(_serial)}"
        members = {k: staticmethod(v) if callable(v) else v for k, v in members.items()}
        monkeypatch.setattr(sys.modules[__name__], name, type(name, (), members), raising=False)
        plugin_packages.install(site, name, {name: f"{__name__}:{name}"})
        monkeypatch.syspath_prepend(site)  # which clears the import system's caches
        return name

    return installed


def using(name, weight=1, **options):
    return (PluginSettings(name=name, options=options, weight=weight),)


def by_heat():
    return using("node-metric", annotation=HEAT, soft="70", hard="90")


def annotated(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def heated(name, heat):
    manifest = annotated(node_manifest(name), {HEAT: str(heat), "unread": "x"})
    return decode_node(json.dumps(stored(manifest)).encode())


def reheat(scheduler, name, heat):
    """Pass on a node's change as the daemon does."""
    changed = heated(name, heat)
    scheduler.observe(changed)
    scheduler.observe(NodeAnnotations.of(changed))


def test_the_example_rejects_hot_nodes_and_leaves_warm_ones_for_last():
    plugins = by_heat()
    nodes = [heated("a", 95), heated("b", 80), heated("c", 10), heated("d", "n/a")]
    scheduler = scheduler_with(nodes, [pod(f"p{i}", "4") for i in range(4)], plugins=plugins)
    assert settle(scheduler) == {"p0": "c", "p1": "d", "p2": "b"}
    assert scheduler.view.why_waiting("p3").message == (
        "0/4 nodes are available: 3 Insufficient cpu, "
        "1 node(s) were refused by the plug-in node-metric (example.com/heat is above 90)."
    )
    assert nodes[0].annotations == {HEAT: "95"}


def test_a_reading_costs_one_call_and_requeues_pods_only_if_the_answer_changes(install):
    asked = []

    def too_hot(pod, node):
        asked.append(node.name)
        return "hot" if int(node.annotations[HEAT]) > 90 else None

    plugins = using(install(filter=too_hot, node_annotations=(HEAT,)))
    scheduler = scheduler_with(
        [heated(n, 99) for n in "abc"], [pod("p"), pod("q", "2")], plugins=plugins
    )
    assert (settle(scheduler), sorted(asked)) == ({}, ["a", "b", "c"])
    table = scheduler._cluster.table
    reheat(scheduler, "b", 98)
    assert scheduler.schedule_one() is None
    reheat(scheduler, "b", 20)
    assert settle(scheduler) == {"p": "b", "q": "b"}
    assert (asked[3:], scheduler._cluster.table) == (["b", "b"], table)


def test_a_run_of_equivalent_pods_leaves_a_node_that_warms_up():
    plugins = by_heat()
    scheduler = scheduler_with(
        [heated("a", 0), heated("b", 0)], [pod("p"), pod("q")], plugins=plugins
    )
    assert settle(scheduler) == {"p": "a", "q": "a"}
    reheat(scheduler, "a", 80)
    scheduler.observe(pod("r"))
    assert settle(scheduler) == {"r": "b"}


def test_pods_that_it_tells_apart_neither_wait_nor_run_together(install):
    name = install(
        pod_labels=("likes",),
        pod_annotations=(BUDGET,),
        filter=lambda pod, node: None if BUDGET in pod.annotations else "no budget",
        score=lambda pod, node: node.name == pod.labels["likes"],
    )
    plugins, paid = using(name), {"annotations": {BUDGET: "x"}}
    pods = [pod("poor"), *(pod(f"p-{n}", labels={"likes": n}, metadata=paid) for n in "ba")]
    scheduler = scheduler_with([node("a"), node("b")], pods, plugins=plugins)
    assert settle(scheduler) == {"p-b": "b", "p-a": "a"}
    scheduler.observe(pod("poor", labels={"likes": "b"}, metadata=paid))
    assert settle(scheduler) == {"poor": "b"}


@pytest.mark.parametrize(("weight", "chosen"), [(1, "a"), (4, "b")])
def test_a_score_is_weighed_against_the_pods_own_preferences(install, weight, chosen):
    plugins = using(install(score=lambda pod, node: np.float32(node.name == "b")), weight)
    nodes = [node("a"), node("b", taints=[{"key": "k", "effect": "PreferNoSchedule"}])]
    assert settle(scheduler_with(nodes, [pod()], plugins=plugins)) == {"pod": chosen}


def test_every_pod_that_could_go_is_requeued_with_more_views_than_are_kept(install):
    name = install(
        pod_labels=("bears",),
        node_annotations=(HEAT,),
        filter=lambda p, n: "hot" if int(n.annotations[HEAT]) > int(p.labels["bears"]) else None,
    )
    plugins, chance = using(name), random.Random(1)
    pods = [pod(f"p{i}", "1m", labels={"bears": str(i)}) for i in reversed(range(300))]
    scheduler = scheduler_with([heated(n, 999) for n in "abc"], pods, plugins=plugins)
    placed = settle(scheduler)
    for heat in (290, 295, 270, 230):
        reheat(scheduler, chance.choice("abc"), heat)
        placed |= settle(scheduler)
        assert f"p{heat}" in placed
    assert placed.keys() == {f"p{i}" for i in range(230, 300)}


def boom(pod, node):
    raise RuntimeError(f"at {object()}")


@pytest.mark.parametrize(
    ("method", "misdeed", "told"),
    [
        ("filter", boom, "filter raised RuntimeError at test_plugins.py:"),
        ("score", boom, "score raised RuntimeError at test_plugins.py:"),
        ("filter", lambda p, n: sys.exit(1), "raised SystemExit"),
        ("filter", lambda p, n: False, "returned a bool, not a string or None"),
        ("filter", lambda p, n: p.labels.get("x"), "read 'x', which is not in its pod_labels"),
        ("filter", lambda p, n: "x" in n.annotations, "not in its node_annotations"),
        ("filter", lambda p, n: n.labels.clear(), "raised AttributeError"),
        *(("score", lambda p, n, s=s: s, "from 0 to 1") for s in (None, "1", 2, -1, np.nan)),
    ],
)
def test_a_fault_stops_that_pod_alone(install, method, misdeed, told):
    def hook(pod, node):
        fine = 1 if method == "score" else None
        return misdeed(pod, node) if pod.labels.get("bad") and node.name == "b" else fine

    plugins = using(install(pod_labels=("bad",), **{method: hook}))
    bad = pod("bad", labels={"bad": "yes"})
    scheduler = scheduler_with([node("a"), node("b")], [bad, pod("good")], plugins=plugins)
    assert settle(scheduler) == {"good": "a"}
    why = scheduler.view.why_waiting("bad")
    assert (why.reason, told in why.message, "0x" in why.message) == ("PluginError", True, False)
    assert explain(scheduler, bad).message == why.message


def test_a_pod_stopped_by_a_malformed_reading_goes_when_it_is_mended(install, caplog):
    plugins = using(
        install(node_annotations=(HEAT,), score=lambda p, n: float(n.annotations[HEAT]))
    )
    scheduler = scheduler_with([heated("a", "oops"), heated("b", "oops")], [pod()], plugins=plugins)
    assert settle(scheduler) == {}
    assert ["to float: 'oops'" in message for message in caplog.messages] == [True]
    reheat(scheduler, "a", 0)
    reheat(scheduler, "b", 1)
    assert settle(scheduler) == {"pod": "b"}


def test_a_reason_for_each_node_makes_a_bounded_message(install):
    plugins = using(install(filter=lambda pod, node: f"{node.name}\n{'x' * 999}"))
    scheduler = scheduler_with([node(f"n{i}") for i in range(50)], plugins=plugins)
    assert feasible(scheduler, pod()) == set()
    message = select_node(scheduler._cluster, pod()).message
    assert (len(message) < 3500, "\n" in message) == (True, False)


def test_a_workers_copy_follows_the_readings_and_never_says_never():
    plugins = by_heat()
    scheduler = scheduler_with([heated("a", 10)], plugins=plugins)
    journal, copy = scheduler._cluster.index(Journal), Cluster(scheduler._cluster.settings)

    def verdict(pages):
        for page in pages:
            replay(copy, msgspec.json.decode(msgspec.json.encode(page), type=JournalPage))
        assert check_copies(copy, pod()) == check_copies(scheduler._cluster, pod())
        return check_copies(copy, pod()).verdict

    assert verdict(journal.begin()) == "now"
    for heat, expected in ((95, "later"), (50, "now")):
        reheat(scheduler, "a", heat)
        assert verdict(journal.changes()) == expected


def refuse(pod, node):
    raise Refused(f"not {pod.name} on {node.name}.")


@pytest.mark.parametrize(
    ("hook", "reason", "told"),
    [
        (refuse, "RefusedByPlugin", "refused the bind: not pod on node."),
        (boom, "PluginError", "before_bind raised RuntimeError"),
        (lambda p, n: "no", "PluginError", "returned a str, not a mapping"),
        (lambda p, n: {"a": 1}, "PluginError", "not a string"),
        *(
            (lambda p, n, key=key: {key: ""}, "PluginError", "key is not like")
            for key in ("", "a b", "a/b/c", "/a", "a..b/c", "a" * 64, "a" * 254 + "/b", "a\n")
        ),
        (lambda p, n: {"podyard/withdrawn": ""}, "PluginError", "kept for podyard"),
        (lambda p, n: {"a": "\ud800"}, "PluginError", "not valid Unicode"),
        (lambda p, n: {"a": "é" * 9000}, "PluginError", "more than 16 KiB"),
    ],
)
def test_a_bind_that_is_stopped_has_a_reason(install, hook, reason, told):
    cluster = scheduler_with([node()], plugins=using(install(before_bind=hook)))._cluster
    why = before_bind.ask(cluster, pod(), "node")
    assert (why.reason, told in why.message) == (reason, True)


def test_annotations_of_several_hooks_are_merged(install):
    answers = {"a": "1", "example.com/b": np.str_("1")}, None, {"a": "2"}
    plugins = sum((using(install(before_bind=lambda p, n, a=a: a)) for a in answers), ())
    annotations = before_bind.ask(scheduler_with([node()], plugins=plugins)._cluster, pod(), "node")
    assert msgspec.json.encode(dict(annotations)) == b'{"a":"2","example.com/b":"1"}'


@pytest.mark.parametrize("mode", [(), ("--each",), ("--timeline",)])
def test_the_manuals_plug_in_acts_in_simulate(site, mode):
    (site / "settings.yaml").write_text("plugins: [{name: teams, options: {dearest: 4}}]")
    given = [
        annotated(node_manifest("a-dear"), {"example.com/price": "3"}),
        annotated(node_manifest("b-cheap"), {"example.com/price": "2"}),
        annotated(node_manifest("c-reds", labels={"team": "red"}), {"example.com/price": "1"}),
        annotated(pod_manifest("red", labels={"team": "red"}), {BUDGET: "7"}),
        annotated(pod_manifest("blue"), {BUDGET: "7"}),
        pod_manifest("poor"),
    ]
    pods = simulating.report("--config", site / "settings.yaml", *mode, given=given)["pods"]
    nodes = {pod["name"]: pod["node"] for pod in pods}
    assert nodes == {"red": "c-reds", "blue": "b-cheap", "poor": None}
    assert "The plug-in teams refused the bind: it names no budget." in json.dumps(pods)


@pytest.mark.parametrize(("minimum", "placed"), [(3, set()), (2, {"m0", "m2"})])
def test_a_simulated_gang_starts_only_if_enough_members_pass(site, minimum, placed):
    (site / "settings.yaml").write_text("plugins: [{name: teams}]")
    members = [pod_manifest(f"m{i}", metadata=member_of("g", minimum)) for i in range(3)]
    for member in members[::2]:
        member["metadata"]["annotations"][BUDGET] = "7"
    given = [node_manifest(), *members]
    found = simulating.placements("--config", site / "settings.yaml", given=given)
    assert {name for name, node in found.items() if node} == placed


def mistake(entry):
    with pytest.raises(BadInput) as caught:
        sources.load(None, {"PODYARD_PLUGINS": f"[{entry}]"}, {})
    return str(caught.value)


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ("{name: team}", "no plug-in named 'team' is installed; did you mean teams?"),
        ("{name: zzz}", "(installed: node-metric, teams)"),
        ("{name: teams, options: {deerest: 1}}", "unknown option deerest; did you mean dearest?"),
        ("{name: teams, weight: 0}", "plugins[0].weight: it must be above 0"),
        ("{name: node-metric}", "plug-in node-metric: it needs the option annotation"),
        ("{name: node-metric, options: {annotation: a}}", "hard, soft or both"),
        ("{name: node-metric, options: {annotation: a, hard: x}}", "hard must be a number"),
    ],
)
def test_a_mistake_in_the_settings_is_named(entry, told):
    assert told in mistake(entry)


async def too_slow(pod, node):
    return None


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ({"filtre": boom}, "has none of the methods filter, score and before_bind"),
        ({"filter": too_slow}, "not an async one"),
        ({"filter": boom, "pod_labels": "team"}, "pod_labels must be a tuple of strings"),
        ({"__init__": lambda *_: 1 / 0}, "failed to start: ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_plug_in_is_named(install, members, told):
    assert told in mistake(f"{{name: {install(**members)}}}")


def test_a_broken_or_ambiguous_entry_point_is_named(site):
    plugin_packages.install(site, "one", {"lost": "no_such_module:X", "twice": "a:X"})
    plugin_packages.install(site, "two", {"twice": "b:X"})
    assert "cannot load no_such_module:X: ModuleNotFoundError" in mistake("{name: lost}")
    assert "several plug-ins are named twice: a:X, b:X" in mistake("{name: twice}")
