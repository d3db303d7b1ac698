"""Moving marked pods so that waiting work fits."""

import itertools
import random

import msgspec
import pytest
from msgspec.structs import replace

from podyard.model.budget import decode_budget
from podyard.model.job import decode_job
from podyard.model.maintenance import MAINTENANCE
from podyard.scheduler.replica import SchedulerReplica
from podyard.scheduler.state import journal
from podyard.scheduler.values.move import Move
from podyard.scheduler.values.question import Batch, Question
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.placement import DefragmentationSettings, PreemptionSettings
from podyard.settings.schema import Settings
from podyard.settings.shares import Share
from podyard.simulator import devices as claims
from podyard.simulator.timeline import RUNS_FOR, Timeline
from podyard.text import timestamp
from tests import device_builders as dra
from tests import storage_builders as storage
from tests.builders import node, node_manifest, pod, pod_manifest, stored
from tests.pure.asking import check_copies
from tests.pure.test_devices import add, cluster_of
from tests.pure.test_devices import run as bind
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread
from tests.simulating import report, run, thing, workload

NOW = 1_800_000_000
MARK = {"podyard/movable": "true"}
RACK = "cloud.provider.com/topology-rack"


def owned(name, kind="ReplicaSet", marks=MARK, **more):
    owner = {"kind": kind, "name": name, "uid": f"of-{name}", "controller": True}
    return {"ownerReferences": [owner], "annotations": marks, **more}


def running(name, on, cpu="1", metadata=None, **fields):
    return pod(name, cpu, nodeName=on, metadata=metadata or owned(name), **fields)


def replacement(old):
    name = f"{old.name}-again"
    return replace(old, uid=name, name=name, node="", created=NOW, version=old.version + 10**6)


def decoded(decode, manifest, **metadata):
    manifest["metadata"] |= {"namespace": "default", **metadata}
    return decode(msgspec.json.encode(stored(manifest)))


def nodes(count, cpu="4"):
    return [node(f"n{n}", cpu) for n in range(count)]


def settled(nodes, objects, **settings):
    scheduler = scheduler_with(nodes, objects, **settings)
    scheduler.tick(NOW)
    settle(scheduler)
    return scheduler


def moves(scheduler):
    return {move.name: move.to for move in scheduler.view.moves}


def facts(scheduler, name):
    return " ".join(to_the_end(scheduler.view.explain(scheduler.view.pending[name])).facts)


def split(mover=None, *more, big=None, **settings):
    """Two nodes with a small pod each, of which only the one on n0 may be marked."""
    fixed = pod("fixed", nodeName="n1")
    objects = [mover or running("small", "n0"), fixed, *more, big or pod("big", "4")]
    return settled(nodes(2), objects, **settings)


def test_the_new_place_is_kept_for_the_replacement_and_the_old_for_the_waiting_pod():
    small = running("small", "n0")
    scheduler = split(small)
    assert moves(scheduler) == {"small": "n1"}
    assert scheduler.view.nomination("big").victims == (small,)
    scheduler.observe(pod("rival", "3"))
    scheduler.forget(small)
    assert settle(scheduler) == {"big": "n0"}
    scheduler.observe(pod("filler", "2"))
    scheduler.observe(pod("older", "1"))
    scheduler.observe(replacement(small))
    assert settle(scheduler) == {"small-again": "n1", "filler": "n1"}
    assert set(scheduler.view.allocations) == {"big", "small-again", "filler"}


def job(**spec):
    return decoded(decode_job, workload("Job", "small", **spec), uid="of-small")


def rules(action, **rule):
    return {"podFailurePolicy": {"rules": [{"action": action, **rule}]}}


def budget(allowed, **selector):
    fields = {"spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}}
    return decoded(decode_budget, thing("PodDisruptionBudget", "budget", **fields))


def of_job(**spec):
    return running("small", "n0", metadata=owned("small", "Job")), job(**spec)


EXECUTOR = {"ownerReferences": [{"kind": "Pod", "name": "small", "uid": "small"}]}
STAYS = {
    "unmarked": [running("small", "n0", metadata=owned("small", marks={}))],
    "no controller": [running("small", "n0", metadata={"annotations": MARK})],
    "unknown controller": [running("small", "n0", metadata=owned("small", "Workflow"))],
    "Job gone": [running("small", "n0", metadata=owned("small", "Job"))],
    "Job counts it": of_job(**rules("Count", onPodConditions=[{"type": "DisruptionTarget"}])),
    "Job fails by it": of_job(**rules("FailJob", onExitCodes={"operator": "In", "values": [143]})),
    "another's Job": of_job(managedBy="example.com/other"),
    "work queue that ends": [of_job()[0], replace(job(parallelism=2), succeeded=1)],
    "gang": [
        running("small", "n0", metadata=owned("small", labels={"podyard/gang": "g"})),
    ],
    "owns a pod": [None, pod("executor", nodeName="n1", metadata=EXECUTOR)],
    "higher priority": [running("small", "n0", priority=1)],
    "other scheduler": [running("small", "n0", schedulerName="default-scheduler")],
    "no other place": [running("small", "n0", nodeSelector={HOST: "n0"})],
    "repelled": [
        running("small", "n0", **affinity(apart=[selecting({"a": "b"}, HOST)])),
        pod("foe", nodeName="n1", labels={"a": "b"}),
    ],
    "budget": [running("small", "n0", labels={"a": "b"}), budget(0, matchLabels={"a": "b"})],
    "budget for all": [None, budget(0)],
}


@pytest.mark.parametrize("objects", STAYS.values(), ids=STAYS)
def test_what_is_never_moved(objects):
    scheduler = split(*objects)
    assert not scheduler.view.allocations
    assert not scheduler.view.pending_eviction


def test_a_mark_on_the_job_will_do():
    marked = decoded(decode_job, workload("Job", "small"), uid="of-small", annotations=MARK)
    scheduler = split(running("small", "n0", metadata=owned("small", "Job", marks={})), marked)
    assert moves(scheduler) == {"small": "n1"}


@pytest.mark.parametrize(("allowed", "moved"), [(1, {}), (2, {"small": "n1", "twin": "n1"})])
def test_a_budget_counts_all_the_moves(allowed, moved):
    assert moves(split(None, running("twin", "n0"), budget(allowed))) == moved


def test_explain_says_when_moving_would_help_and_what_it_waits_for():
    would = "would start if 1 pod moved from n0 to room elsewhere"
    young = replace(pod("big", "4"), created=NOW)
    scheduler = split(big=young)
    assert f"{would}; podyard does that once it has waited for 2m" in facts(scheduler, "big")
    assert scheduler.tick(NOW + 119) == NOW + 120
    assert not settle(scheduler)
    scheduler.tick(NOW + 120)
    assert settle(scheduler) == {"big": "n0"}

    scheduler = split(*STAYS["unmarked"])
    assert f"{would}, but podyard/movable is not set on it" in facts(scheduler, "big")
    assert would not in facts(split(*STAYS["no other place"]), "big")
    for why, scheduler in {
        "its preemptionPolicy is Never": split(big=pod("big", "4", preemptionPolicy="Never")),
        "preemption.victims is none": split(preemption=PreemptionSettings(victims="none")),
        "defragmentation is off": split(defragmentation=DefragmentationSettings(max_moves=0)),
    }.items():
        assert not moves(scheduler)
        assert f"{would}; none is moved, because {why}" in facts(scheduler, "big")


def test_the_rate_limit_holds_across_a_restart():
    settings = {"defragmentation": DefragmentationSettings(moves_per_hour=1)}
    earlier = [replace(move, pod="x", is_open=False) for move in split(**settings).view.moves]
    objects = [running("small", "n0"), pod("fixed", nodeName="n1"), pod("big", "4")]
    scheduler = scheduler_with(nodes(2), objects, **settings)
    scheduler.restore_moves(earlier, NOW + 3599)
    assert not settle(scheduler)
    assert "the limit of 1 move an hour" in facts(scheduler, "big")
    assert scheduler.tick(NOW + 3599) == NOW + 3600
    scheduler.tick(NOW + 3600)
    assert settle(scheduler) == {"big": "n0"}


@pytest.mark.parametrize("has_gone", [False, True])
def test_a_new_leader_gives_the_replacement_its_place_and_moves_no_more(has_gone):
    small = running("small", "n0")
    leaving = [] if has_gone else [replace(small, terminating=True, deletion_due=NOW + 30)]
    objects = [pod("fixed", "3", nodeName="n1"), pod("older"), pod("big", "4"), *leaving]
    scheduler = scheduler_with(nodes(2), [*objects, replacement(small)])
    scheduler.restore_moves(split(small).view.moves, NOW + 5)
    assert settle(scheduler) == {"small-again": "n1", "big": "n0"}
    assert len(scheduler.view.moves) == 1


def test_a_place_that_nobody_takes_is_given_up_and_its_controller_left_alone():
    small = running("small", "n0")
    scheduler = split(small, pod("other", "2", nodeName="n1"))
    scheduler.forget(small)
    scheduler.observe(pod("late"))
    assert settle(scheduler) == {"big": "n0"}
    scheduler.tick(NOW + 120)
    assert settle(scheduler) == {"late": "n1"}
    for each in node("n2"), node("n3"), pod("fixed-too", nodeName="n3"):
        scheduler.observe(each)
    scheduler.observe(running("sibling", "n2", metadata=owned("small")))
    scheduler.observe(pod("next", "4"))
    assert not settle(scheduler)
    scheduler.tick(NOW + 120 + 3600)
    scheduler.requeue_all()
    assert settle(scheduler) == {"next": "n2"}


def test_a_place_outlasts_a_pause():
    small = running("small", "n0")
    scheduler = split(small, pod("other", "2", nodeName="n1"))
    scheduler.allow_binding(False)
    scheduler.forget(small)
    for each in pod("older"), replacement(small):
        scheduler.observe(each)
    scheduler.tick(NOW + 600)
    scheduler.allow_binding(True)
    scheduler.tick(NOW + 601)
    assert settle(scheduler) == {"small-again": "n1", "big": "n0"}


def test_a_replacement_evicts_nobody_while_it_has_a_place():
    small = running("small", "n0")
    scheduler = split(small)
    scheduler.observe(node("n1", unschedulable=True))
    for each in node("n2", "1"), pod("low", nodeName="n2", priority=-1), replacement(small):
        scheduler.observe(each)
    assert not settle(scheduler)
    assert "room is kept for it on n1" in scheduler.view.why_waiting("small-again").message
    scheduler.forget(small)
    scheduler.tick(NOW + 120)
    assert settle(scheduler) == {"big": "n0", "small-again": "n2"}


def test_a_move_that_is_called_off_frees_its_place_and_is_not_counted():
    small = running("small", "n0")
    scheduler = split(small)
    scheduler.forget(scheduler.view.pending["big"])
    scheduler.spare([small])
    scheduler.tick(NOW + 1)
    scheduler.tick(NOW + 16)
    assert not scheduler.view.allocations
    assert not scheduler.view.moves


def test_the_rack_that_takes_the_fewest_moves_is_freed():
    held = {"a": [2, 2, 1], "b": [2, 0, 1], "c": [1, 1, 0], "d": [0, 0, 0]}
    racks = [node(f"{r}{n}", labels={RACK: r}) for r in held for n in range(3)]
    pods = [
        running(f"on-{rack}{n}-{k}", f"{rack}{n}")
        for rack, counts in held.items()
        for n, count in enumerate(counts)
        for k in range(count)
    ]
    pods += [pod("fixed-c", nodeName="c2"), pod("fixed-d", nodeName="d0")]
    members = [pod(f"g{n}", "4", metadata=member_of("g", 3, RACK)) for n in range(3)]
    scheduler = settled(racks, [*pods, *members])
    moved = moves(scheduler)
    assert sorted(moved) == ["on-b0-0", "on-b0-1", "on-b2-0"]
    assert not any(to.startswith("b") for to in moved.values())
    for each in pods:
        if each.name in moved:
            scheduler.forget(each)
            scheduler.observe(replacement(each))
    placed = settle(scheduler)
    assert {placed[f"g{n}"] for n in range(3)} == {"b0", "b1", "b2"}
    assert {name: placed[f"{name}-again"] for name in moved} == moved


def test_room_is_made_for_members_of_two_sizes():
    pods = [running(f"small{n}", f"n{n}", "2") for n in range(2)]
    pods += [pod(f"fixed{n}", "2", nodeName=f"n{n}") for n in (2, 3)]
    pods += [pod(f"g{cpu}", cpu, metadata=member_of("g", 2)) for cpu in "43"]
    assert sorted(moves(settled(nodes(4), pods)).values()) == ["n2", "n3"]


def test_a_share_at_its_cap_is_moved_and_keeps_its_part_of_the_cap():
    small = running("small", "n0", metadata=owned("small", namespace="lab"))
    scheduler = split(small, shares={"lab": Share(caps={"cpu": "1"})})
    scheduler.observe(pod("sibling", metadata={"namespace": "lab"}))
    scheduler.observe(replacement(small))
    assert not settle(scheduler)
    scheduler.forget(small)
    assert settle(scheduler) == {"small-again": "n1", "big": "n0"}


@pytest.mark.parametrize(("hours", "moved"), [(1, {"small": "n1"}), (3, {})])
def test_a_restart_must_end_before_the_new_nodes_maintenance(hours, moved):
    serviced = node_manifest("n1")
    window = f"{timestamp(NOW + 2 * 3600)}/{timestamp(NOW + 4 * 3600)}"
    serviced["metadata"]["annotations"] = {MAINTENANCE: window}
    small = running("small", "n0", activeDeadlineSeconds=hours * 3600)
    objects = [small, pod("fixed", nodeName="n1"), pod("big", "4")]
    assert moves(settled([node("n0"), dra.decoded(serviced)], objects)) == moved


@pytest.mark.parametrize(("earlier", "moved"), [(0, {"small": "n1"}), (1, {})])
def test_a_move_delays_no_reservation_but_the_units_own(earlier, moved):
    ending = pod("ending", nodeName="n1", activeDeadlineSeconds=3600)
    first = [pod("first", "4", nodeSelector={HOST: "n1"})] * earlier
    scheduler = settled(nodes(2), [running("small", "n0"), ending, *first, pod("big", "4")])
    assert moves(scheduler) == moved


@pytest.mark.parametrize(
    ("local_to", "placed"), [(None, {"small-again": "n1", "big": "n0"}), ("n0", {})]
)
def test_a_pod_moves_only_where_its_volume_can_follow(local_to, placed):
    claim = storage.claim("data", bound_to="disk", accessModes=["ReadWriteOncePod"])
    small = running("small", "n0", volumes=storage.mounts("data"))
    scheduler = split(small, *map(dra.decoded, [claim, storage.volume("disk", on=local_to)]))
    assert bool(moves(scheduler)) == bool(placed)
    if placed:
        scheduler.observe(replacement(small))
        assert not settle(scheduler)
        scheduler.forget(small)
    assert settle(scheduler) == placed


def test_a_device_is_kept_for_the_replacement():
    def user(name, template, **fields):
        return dra.pod_with(name, templates=[template], **fields)

    templates = dra.template("one"), dra.template("two", dra.asking(2))
    scheduler = cluster_of(dra.resource_slice("n0", 2), *templates)
    add(scheduler, user("small", "one", metadata=owned("small")))
    bind(scheduler)
    add(scheduler, dra.resource_slice("n1", 1), node_manifest("n1"), user("big", "two"))
    scheduler.tick(NOW)
    assert settle(scheduler) == {"big": "n0"}
    add(scheduler, user("rival", "one"))
    assert not settle(scheduler)
    add(scheduler, user("small-again", "one", metadata=owned("small")))
    assert bind(scheduler) == {"small-again": "n1"}
    small = scheduler.view.bound["small"]
    claims.release(scheduler, small)
    scheduler.forget(small)
    assert bind(scheduler) == {"big": "n0"}


def fewest_by_brute_force(count, held, wanted):
    """`held` has a node, a size and a mark for each pod, and `wanted` the sizes that wait."""

    def fit(free, sizes):
        if not sizes:
            return True
        (size, off), *rest = sizes
        rows = (n for n in range(count) if n != off and free[n] >= size)
        return any(fit([f - size * (n == row) for n, f in enumerate(free)], rest) for row in rows)

    marked = [k for k, (_, _, mark) in enumerate(held) if mark]
    for moved in range(len(marked) + 1):
        for gone in itertools.combinations(marked, moved):
            staying = [each for k, each in enumerate(held) if k not in gone]
            free = [8 - sum(size for at, size, _ in staying if at == n) for n in range(count)]
            if fit(free, [(s, None) for s in wanted] + [(held[k][1], held[k][0]) for k in gone]):
                return moved
    return None


def compare_with_brute_force(seed):
    """Return the fewest moves that would do, and those that podyard makes. None is for no way."""
    rng, count, held = random.Random(seed), 4, []
    for n in range(count):
        left = rng.randint(2, 7)
        while (size := rng.choice([1, 1, 2, 3])) <= left:
            held.append((n, size, rng.random() < 0.8))
            left -= size
    wanted = [rng.choice([6, 8])] * rng.choice([1, 1, 2])
    pods = [
        running(f"p{k}", f"n{n}", str(size), owned(f"p{k}", marks=MARK if mark else {}))
        for k, (n, size, mark) in enumerate(held)
    ]
    metadata = member_of("g", len(wanted)) if len(wanted) > 1 else {}
    waiting = [pod(f"w{n}", str(size), metadata=metadata) for n, size in enumerate(wanted)]
    scheduler = settled(nodes(count, "8"), pods + waiting)
    view, moved = scheduler.view, moves(scheduler)
    assert all(each.workload.movable for each in pods if each.name in moved)
    for name in view.nodes:
        staying = (each for each in view.occupants(name).values() if each.uid not in moved)
        assert sum(dict(each.shape.requests)["cpu"] for each in staying) <= 8000
    made = len(moved) if "w0" in view.allocations else None
    return fewest_by_brute_force(count, held, wanted), made


def test_the_moves_are_the_fewest():
    results = [compare_with_brute_force(seed) for seed in range(70)]
    needed = [(fewest, made) for fewest, made in results if fewest]
    assert len(needed) > 25
    assert sum(fewest == made for fewest, made in needed) >= 0.95 * len(needed)
    assert all(made == fewest for fewest, made in results if not fewest)


def play_at_random(seed):
    """Play a busy hour of mixed work, check each move, and return how many there were."""
    rng, pods = random.Random(seed), []
    apart = affinity(apart=[selecting({"app": "x"}, HOST)])
    for n in range(40):
        notes = {RUNS_FOR: f"{rng.randint(5, 60)}m"}
        fields = rng.choice([{}, {}, apart, spread({"app": "x"}, RACK)]) | {
            "activeDeadlineSeconds": rng.choice([3600, 7200, None]),
            "labels": {"app": rng.choice("xyz")},
        }
        size, cpu = rng.choice([(1, "1"), (1, "1"), (1, "1"), (1, "2"), (1, "4"), (2, "4")])
        metadata = owned(f"j{n}", marks=notes | rng.choice([MARK, MARK, {}]))
        metadata["namespace"] = rng.choice(["lab", "default"])
        if size > 1:
            gang = member_of(f"j{n}", size, rng.choice([RACK, None]))
            metadata |= gang | {"annotations": gang["annotations"] | metadata["annotations"]}
        made = (pod(f"j{n}-{k}", cpu, metadata=metadata, **fields) for k in range(size))
        pods += (replace(each, created=NOW + 150 * n) for each in made)
    racks = [node(f"n{n}", labels={RACK: str(n // 2)}) for n in range(6)]
    timeline = Timeline(
        Settings(shares={"lab": Share(caps={"cpu": "12"})}), racks + pods, NOW, {}, {}
    )
    timeline.play()
    runs = list(timeline.runs.values())
    assert all(each.ended for each in runs)
    moved = [each for each in runs if each.reason]
    for old in moved:
        assert old.pod.workload.movable
        assert not old.pod.gang
        name = old.reason.removeprefix("It was moved for ").rstrip(".")
        (waiting,) = (each for each in runs if each.pod.full_name == name)
        same = (each for each in runs if each.pod.controller == old.pod.controller)
        (new,) = (each for each in same if each.attempt == old.attempt + 1)
        assert waiting.started == new.started == old.ended
        assert new.node != old.node
    return len(moved)


def test_no_move_is_in_vain_and_no_moved_pod_waits():
    assert sum(map(play_at_random, range(4))) > 4


def fragmented():
    mover = pod_manifest("small", nodeName="n0", metadata=owned("small"))
    mover["metadata"]["ownerReferences"][0]["apiVersion"] = "apps/v1"
    fixed = pod_manifest("fixed", nodeName="n1")
    return [node_manifest("n0"), node_manifest("n1"), mover, fixed, pod_manifest("big", "4")]


def test_simulate_shows_the_moves():
    text = run(given=fragmented()).stdout
    assert "moves default/small to n1" in text
    assert "1 of 1 pending pod placed on 2 nodes, by moving 1 pod." in text
    assert report(given=fragmented())["evictions"][0]["movedTo"] == "n1"
    unmarked = fragmented()
    unmarked[2]["metadata"]["annotations"] = {}
    assert "default/big would start if 1 pod moved from n0" in run(given=unmarked).stdout


def test_a_timeline_makes_the_moves_after_the_wait():
    pods = {each["name"]: each for each in report("--timeline", given=fragmented())["pods"]}
    assert (pods["big"]["node"], pods["small-next-1"]["node"]) == ("n0", "n1")
    assert pods["big"]["started"] == pods["small-next-1"]["started"] == 120


def limited(each, seconds, **changes):
    lifetime = replace(each.lifetime, ends=True, deadline=seconds)
    workload = replace(each.workload, submitted=NOW)
    return replace(each, lifetime=lifetime, workload=workload, created=NOW, **changes)


def starts(scheduler):
    to_the_end(scheduler.view.update_forecast())
    found = scheduler.view.forecast.starts
    return {uid: found[uid] - NOW for uid in scheduler.view.pending if uid in found}


@pytest.mark.parametrize("moment", ["before", "as it leaves", "with its replacement"])
def test_estimates_count_a_move_and_the_restart_of_the_moved_pod(moment):
    small = limited(running("small", "n0"), 1000, started=NOW - 500)
    fixed = limited(pod("fixed", nodeName="n1"), 700, started=NOW)
    waiting = [limited(pod(name, "4"), 5000) for name in ("big", "last")]
    scheduler = settled(nodes(2), [small, fixed, *waiting])
    if moment != "before":
        scheduler.tick(NOW + 120)
        assert settle(scheduler) == {"big": "n0"}
    if moment == "with its replacement":
        scheduler.observe(replace(small, terminating=True))
        scheduler.observe(replace(replacement(small), created=NOW + 120, started=None))
    found = starts(scheduler)
    assert (found["big"], found["last"]) == (120, 1120)


def test_estimates_count_the_rate_limit_and_need_no_time_limits():
    limit = DefragmentationSettings(moves_per_hour=1)
    scheduler = split(big=limited(pod("big", "4"), 10), defragmentation=limit)
    assert starts(scheduler) == {"big": 120}
    earlier = Move("gone", "default", "gone", "of-gone", "n1", "other", NOW - 600, is_open=False)
    scheduler.restore_moves([earlier], NOW + 1)
    assert starts(scheduler) == {"big": 3000}


@pytest.mark.parametrize("size", [1, 2], ids=["pod", "gang"])
@pytest.mark.parametrize(("unless", "start"), [(None, 120), ("it may not delete pods", 900)])
def test_a_check_gives_the_start_that_moves_would_bring(size, unless, start):
    small = [limited(running(f"small{n}", f"n{n}"), 900, started=NOW) for n in range(3)]
    scheduler = settled(nodes(3), small)
    scheduler.allow_preemption(unless)
    replica = SchedulerReplica(Settings())
    for page in journal.snapshot(scheduler._cluster):
        replica.replay(page)
    big = pod("big", "4", metadata=member_of("g", size) if size > 1 else {})
    found = replica.check(Question((Batch(big, size),)), NOW, lambda: None)
    assert (found.verdict, found.start) == ("later", NOW + start)
    assert (f"would move {size} movable pod" in found.reasons[-1]) == (not unless)


@pytest.mark.parametrize("seed", range(4))
def test_estimates_with_moves_come_true(seed):
    rng = random.Random(seed)
    pods = [
        limited(running(f"s{n}", f"n{n % 5}"), rng.randint(300, 3000), started=NOW)
        for n in range(rng.randint(5, 9))
    ]
    for n in range(3):
        size, limit = rng.randint(1, 2), rng.randint(300, 900)
        metadata = member_of(f"g{n}", size) if size > 1 else {}
        pods += [limited(pod(f"w{n}-{m}", "4", metadata=metadata), limit) for m in range(size)]
    timeline = Timeline(Settings(), [*nodes(5), *pods], NOW, {}, {})
    timeline.play(NOW)
    expected = starts(timeline.scheduler)
    timeline = Timeline(Settings(), [*nodes(5), *pods], NOW, {}, {})
    timeline.play()
    assert any(run.reason for run in timeline.runs.values())
    assert expected == {p.uid: timeline.runs[p.uid].started - NOW for p in pods if not p.node}


def test_a_check_counts_the_moves_that_will_be_made_for_the_work_in_line():
    small = [limited(running(f"small{n}", f"n{n}"), 3600, started=NOW) for n in range(2)]
    scheduler = settled(nodes(2), [*small, limited(pod("big", "4"), 600)])
    assert starts(scheduler) == {"big": 120}
    assert check_copies(scheduler._cluster, pod("next", "4")).start == NOW + 720


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_new_leader_holds_no_move_that_was_finished_against_its_controller(has_arrived):
    small = running("small", "n0")
    arrived = [replace(replacement(small), node="n1")] if has_arrived else []
    scheduler = scheduler_with(nodes(2), arrived)
    scheduler.restore_moves(split(small).view.moves, NOW + 5)
    assert [move.is_open for move in scheduler.view.moves] == [not has_arrived]
    for each in arrived:
        scheduler.forget(each)
    scheduler.tick(NOW + 200)
    sibling = running("sibling", "n0", metadata=owned("small"))
    for each in sibling, pod("fixed", nodeName="n1"), pod("next", "4"):
        scheduler.observe(each)
    scheduler.tick(NOW + 400)
    settle(scheduler)
    assert moves(scheduler).get("sibling") == "n1"
