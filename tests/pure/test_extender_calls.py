"""The four calls, and the room that is kept between them, with and without plug-ins."""

import asyncio
import functools
import itertools

import pytest

from podyard.daemon.binding import extender_allocations
from podyard.scheduler.queries.explain.explain import explain
from podyard.settings.plugins import PluginSettings
from tests import plugin_packages
from tests.builders import node_manifest, pod_manifest, stored
from tests.pure.host import Host
from tests.pure.yard import member_of

PRICE, BUDGET = "example.com/price", "example.com/budget"
PAID = {BUDGET: "7"}
NO_BUDGET = "The plug-in teams refused the bind: it names no budget."
HELD = "podyard: gang mpi cannot be placed whole yet; `podyard explain` says why"


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture
def host(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(extender_allocations, "_REVIEW_SECONDS", 0.005)
    yield lambda *manifests, **settings: Host(tmp_path, manifests, **settings)
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def teams(tmp_path, monkeypatch):
    """The manual's plug-in."""
    plugin_packages.install_documented(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return (PluginSettings(name="teams"),)


def guest(name, cpu="4", annotations=(), **fields):
    manifest = pod_manifest(name, cpu, schedulerName="default-scheduler", **fields)
    manifest["metadata"].setdefault("annotations", {}).update(annotations)
    return manifest


def member(name, annotations=()):
    return guest(name, annotations=annotations, metadata=member_of("mpi", 2))


def nodes(names):
    return [node_manifest(name) for name in names]


def low(node):
    return pod_manifest(f"low-{node}", "4", nodeName=node, priority=-1)


@in_a_loop
async def test_a_plug_in_filters_scores_and_annotates_a_guest(host, teams):
    reds = node_manifest("reds", labels={"team": "red"})
    async with host(*nodes("ab"), reds, guest("p", annotations=PAID), plugins=teams) as h:
        h.change("b", {PRICE: "1"})
        reply = await h.offer("filter", "p")
        refusal = "podyard: node(s) were refused by the plug-in teams (it is another team's)"
        assert reply["NodeNames"] == ["a", "b"]
        assert reply["FailedAndUnresolvableNodes"] == {"reds": refusal}
        scores = {each["Host"]: each["Score"] for each in await h.offer("prioritize", "p")}
        assert (scores["a"], scores["b"]) == (0, 10)
        assert await h.bind("p", "reds") == refusal
        assert await h.bind("p", "b") == ""
        assert h.manifests["p"]["metadata"]["annotations"]["example.com/charged-to"] == "7/b"


@in_a_loop
async def test_a_plug_in_that_raises_holds_that_guest_in_the_same_words(host, teams):
    reds = node_manifest("reds", labels={"team": "red"})
    pods = guest("red", "1", PAID, labels={"team": "red"}), guest("other", "1", PAID)
    async with host(node_manifest("a"), reds, low("reds"), *pods, plugins=teams) as h:
        said = set()
        for price in ("unknown", "still unknown"):
            h.change("reds", {PRICE: price})
            reply = await h.offer("filter", "red")
            assert reply["NodeNames"] == []
            said |= {*reply["FailedAndUnresolvableNodes"].values(), await h.bind("red", "a")}
        (text,) = said
        assert text.startswith("podyard: The plug-in teams failed: score raised ValueError at ")
        assert await h.preempt("red", reds="low-reds") == []
        assert await h.bind("other", "a") == ""
        h.change("reds", {PRICE: "1"})
        await h.wait_for(lambda: ("red", "a") in h.wakes)


@in_a_loop
async def test_a_guest_that_a_hook_refuses_keeps_no_room_and_evicts_nobody(host, teams):
    async with host(*nodes("ab"), low("b"), guest("p"), plugins=teams) as h:
        assert [await h.bind("p", "a") for _ in range(2)] == [f"podyard: {NO_BUDGET}"] * 2
        assert not h.allocations
        h.show(low("a"))
        assert await h.preempt("p", b="low-b") == []
        h.change("p", PAID)
        assert await h.preempt("p", b="low-b") == ["b"]


@in_a_loop
async def test_a_gang_of_guests_is_held_while_a_hook_refuses_a_member(host, teams):
    async with host(*nodes("ab"), member("m0", PAID), member("m1"), plugins=teams) as h:
        assert await h.passed("m0") == []
        assert await h.bind("m0", "a") == HELD
        assert (h.allocations, h.wakes) == ({}, [])
        assert explain(h.scheduler, h.context.pods.items["m1"]).message == NO_BUDGET


@pytest.mark.parametrize(
    "spoil",
    [
        lambda h: h.change("m1", {BUDGET: ""}),
        lambda h: h.change(h.allocations["m1"].node, spec={"unschedulable": True}),
        lambda h: h.delete(h.allocations["m1"].node),
        lambda h: h.delete("m1"),
    ],
    ids=["a hook refuses", "a cordon", "its node goes", "it goes"],
)
@in_a_loop
async def test_no_member_is_bound_once_another_cannot_be(host, teams, spoil):
    async with host(*nodes("ab"), member("m0", PAID), member("m1", PAID), plugins=teams) as h:
        (node,) = await h.passed("m0")
        spoil(h)
        h.scheduler.gangs.line_up()  # the decider may get there first
        assert await h.bind("m0", node) == HELD
        assert not h.allocations


@in_a_loop
async def test_the_causes_of_a_refusal_do_not_depend_on_the_sample(host):
    small = [node_manifest(f"small-{i}", "1") for i in range(60)]
    shut = [node_manifest(f"shut-{i}", unschedulable=True) for i in range(60)]
    async with host(*small, *shut, guest("p")) as h:
        names, asking = list(h.scheduler.cluster.nodes), stored(h.manifests["p"])
        one, other = [await h.ask("filter", Pod=asking, NodeNames=names[n:][:100]) for n in (0, 20)]
        assert one == other
        assert len(one["FailedNodes"]) == len(one["FailedAndUnresolvableNodes"]) == 60


@in_a_loop
async def test_a_pod_of_our_own_never_becomes_a_guest(host):
    async with host(*nodes("a"), low("a"), pod_manifest("own", priority=-1)) as h:
        assert await h.passed("own") == []
        assert await h.preempt("own", a="low-a") == []
        assert "not kube-scheduler's to place" in await h.bind("own", "a")
        h.delete("low-a")
        await h.wait_for(lambda: h.context.pods.items["own"].node)


@in_a_loop
async def test_a_dry_run_lets_nobody_be_evicted_or_bound(host):
    async with host(*nodes("a"), low("a"), guest("p"), dry_run=True) as h:
        assert await h.preempt("p", a="low-a") == []
        h.delete("low-a")
        assert await h.passed("p") == ["a"]
        assert "dry run" in await h.bind("p", "a")


@in_a_loop
async def test_a_guest_with_room_preempts_only_once_that_has_lapsed(host):
    async with host(*nodes("ab"), low("a"), guest("p")) as h:
        await h.ask("filter", Pod=stored(h.manifests["p"]), NodeNames=["a"])  # a sample
        await h.wait_for(lambda: h.wakes == [("p", "b")])
        assert await h.preempt("p", a="low-a") == []
        h.change("p", status={"nominatedNodeName": ""})  # as kube-scheduler then does
        h.holds._timeout = 0
        await h.wait_for(lambda: ("p", "") in h.wakes)


@in_a_loop
async def test_a_pause_stops_the_clock_and_its_end_calls_back_those_it_turned_away(host):
    pods = low("c"), member("m0"), member("m1"), guest("urgent", nodeSelector={"has": "victim"})
    full = node_manifest("c", labels={"has": "victim"})
    async with host(*nodes("ab"), full, *pods) as h:
        await h.passed("m0")
        await h.leadership.set_paused(True)
        assert await h.passed("urgent") == await h.preempt("urgent", c="low-c") == []
        assert "paused" in await h.bind("m0", h.allocations["m0"].node)
        h.wakes.clear()
        h.holds._timeout, since = 0, h.holds._holds["m0"].since
        await h.wait_for(lambda: h.holds._holds["m0"].since > since)
        h.holds._timeout = 30
        assert (h.allocations.keys(), h.wakes) == ({"m0", "m1"}, [])
        await h.leadership.set_paused(False)
        await h.wait_for(lambda: {pod for pod, _ in h.wakes} == {"m0", "m1", "urgent"})


@in_a_loop
async def test_a_new_leader_calls_back_those_that_the_last_could_not_judge(host):
    def told(name, cause):
        condition = {"type": "PodScheduled", "status": "False", "message": f"1 podyard: {cause}."}
        return guest(name, status={"conditions": [condition]})

    pods = told("judged", "Insufficient cpu"), told("unjudged", "not ready; see /readyz")
    async with host(*nodes("a"), low("a"), *pods) as h:
        await h.wait_for(lambda: h.wakes)
        assert (h.wakes, h.scheduler.pending.keys()) == ([("unjudged", "")], {"judged", "unjudged"})


@pytest.mark.parametrize("end", ["deleted", "bound elsewhere", "the lead is lost"])
@in_a_loop
async def test_nothing_is_kept_of_a_guest(host, teams, end):
    extender_pods = {
        "m0": member("m0", PAID),
        "m1": member("m1", PAID),
        "refused": guest("refused", "0"),
    }
    extender_pods["nominee"] = guest("nominee", annotations=PAID)
    async with host(*nodes("abc"), low("c"), *extender_pods.values(), plugins=teams) as h:
        await h.passed("m0")
        assert await h.preempt("nominee", c="low-c") == ["c"]
        h.change("nominee", status={"nominatedNodeName": "c"})
        assert NO_BUDGET in await h.bind("refused", "c")
        assert h.allocations.keys() == {"m0", "m1", "nominee"}
        if end != "the lead is lost":
            for name in extender_pods if end == "bound elsewhere" else ():
                h.change(name, spec={"nodeName": "elsewhere"})
                assert name not in h.allocations
            for name in extender_pods:
                h.delete(name)
            h.scheduler.take_news()  # as the reporter would
            parts = (
                h.holds,
                h.binder,
                h.binder._hooks,
                h.scheduler,
                h.scheduler.cluster,
                h.scheduler.gangs,
            )
            tables = itertools.chain.from_iterable(vars(part).values() for part in parts)
            tables = [table for table in tables if isinstance(table, dict | set)]
            await h.wait_for(
                lambda: all(extender_pods.keys().isdisjoint(table) for table in tables)
            )
    assert (h.allocations, h.scheduler.backed_off, h.scheduler.cluster.used.keys()) == (
        {},
        {},
        {"c"},
    )
