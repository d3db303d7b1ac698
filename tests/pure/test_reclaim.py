"""Guarantees: who takes room back from whom, and that the evictions come to an end."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from podyard.scheduler.state.guarantees import guarantees
from podyard.settings.placement import PreemptionSettings
from podyard.settings.shares import Headroom, Share
from tests.builders import node, pod
from tests.pure.institute import GPU, HOUR, Institute, gpus, owed

SCIENCE = {
    "science": owed(16),
    "vision": owed(8, parent="science"),
    "speech": owed(8, parent="science"),
}
NOTEBOOKS = (Headroom(resources=gpus(2), min_priority=1000),)


def test_work_within_its_guarantee_takes_back_just_that_from_any_priority():
    site = Institute(2, shares={"a": owed(6)})
    site.run("b", 16, priority=100)
    site.run("a", 16)
    assert (site.held(), len(site.evicted)) == ({"a": 6, "b": 10}, 6)


def test_with_no_guarantee_nobody_is_evicted_for_fairness():
    site = Institute(1, shares={"a": Share(weight=9)})
    site.run("b", 8)
    site.run("a", 8)
    assert not site.evicted


@pytest.mark.parametrize(
    ("settings", "fields"),
    [({"preemption": PreemptionSettings(victims="none")}, {}), ({}, {"preemptionPolicy": "Never"})],
)
def test_reclaim_is_off_where_preemption_is(settings, fields):
    site = Institute(1, shares={"a": owed(8)}, **settings)
    site.run("b", 8)
    site.run("a", **fields)
    assert not site.evicted


def test_a_borrower_first_runs_for_the_minimum_time():
    site = Institute(1, min_run_time=600, shares={"a": owed(8)})
    site.run("b", 8)
    (owner,) = site.run("a", size=8)
    assert "once they have run for 10m" in site.why(owner).message
    site.wait(599)
    assert not site.evicted
    site.wait(1)
    assert site.held() == {"a": 8}


def test_a_higher_priority_takes_only_what_another_share_borrows():
    site = Institute(1, shares={"a": owed(5)})
    site.run("a", 8)
    site.run("b", 8, priority=9)
    assert site.held() == {"a": 5, "b": 3}
    site.run("a", 2, priority=1)
    assert site.held(lambda pod: pod.priority) == {0: 3, 1: 2, 9: 3}


def test_what_a_share_leaves_idle_goes_to_its_siblings_first():
    site = Institute(3, shares=SCIENCE)
    site.run("other", 24)
    site.run("vision", 24)
    assert site.held() == {"vision": 16, "other": 8}
    site.run("speech", 24)
    assert site.held() == {"vision": 8, "speech": 8, "other": 8}


def test_a_child_reclaims_under_its_parents_cap_even_where_nodes_are_free():
    site = Institute(4, shares=SCIENCE | {"science": owed(16, caps=gpus(16))})
    site.run("other", 4)
    site.run("speech", 30)
    site.run("vision", 3, size=2, gang=3)
    site.run("vision", 5)
    assert (site.held(), len(site.evicted)) == ({"vision": 8, "speech": 8, "other": 4}, 8)


def test_under_a_full_cap_the_room_comes_from_inside_it():
    site = Institute(3, shares=SCIENCE | {"science": owed(16, caps=gpus(16))})
    site.run("speech", 16)
    site.wait(HOUR)
    site.run("other", 8)
    site.run("vision", size=8)
    assert {victim.namespace for victim in site.evicted} == {"speech"}


def test_guarantees_beyond_the_cluster_or_the_parent_are_scaled_down():
    site = Institute(2, shares=SCIENCE | {"vision": owed(24, parent="science"), "art": owed(16)})
    scaled = guarantees(site.scheduler._cluster).scaled
    assert {name: each[GPU] for name, each in scaled.items()} == {
        "science": 8,
        "art": 8,
        "vision": 6,
        "speech": 2,
    }


def test_nothing_is_evicted_unless_the_work_then_fits():
    site = Institute(2, shares={"a": owed(16)})
    site.run("b", 16)
    site.run("a", size=9)
    site.run("a", nodeSelector={"no": "such"})
    site.run("a", 3, size=5, gang=3)
    assert not site.evicted


def test_the_victims_are_those_that_lose_the_least_work():
    site = Institute(40, shares={"a": owed(8)})
    site.run("b", 39, size=8)
    site.wait(HOUR)
    young = site.run("b", 8)
    site.wait(60)
    site.run("a", size=8)
    assert {victim.uid for victim in site.evicted} == {each.uid for each in young}


def test_a_gang_shrinks_to_its_minimum_before_it_goes_whole():
    site = Institute(1, shares={"a": owed(8)})
    site.run("b", 8, gang=5)
    site.run("a", 3)
    assert site.held() == {"a": 3, "b": 5}
    site.run("a", 1)
    assert site.held() == {"a": 4}


def test_a_gang_reclaims_only_if_all_of_it_stays_within_the_guarantee():
    site = Institute(1, shares={"a": owed(4)})
    site.run("b", 7)
    site.run("a", 5, gang=5)
    assert not site.evicted


def test_work_that_straddles_a_guarantee_goes_last_and_never_for_a_priority():
    site = Institute(3, shares={"a": owed(1), "b": owed(16)})
    site.run("c", 8)
    site.wait(HOUR)
    site.run("a", 2, size=8, gang=2)
    site.run("b", size=8)
    site.run("c", size=8, priority=9)
    assert site.held() == {"a": 16, "b": 8}
    site.run("b", size=8)
    assert site.held() == {"b": 16, "c": 8}


def test_one_large_victim_is_found_where_small_ones_would_use_up_what_is_borrowed():
    site = Institute(1, shares={"a": owed(2), "b": owed(6)})
    (large,) = site.run("a", size=6)
    site.wait(60)
    site.run("a", 2)
    site.run("b", size=6)
    assert [victim.uid for victim in site.evicted] == [large.uid]


def test_a_guarantee_of_cpus_gives_no_claim_to_gpus():
    site = Institute(1, shares={"a": Share(guarantee={"cpu": "32"})})
    site.run("b", 8, cpu="8")
    site.run("a")
    assert not site.evicted
    site.run("a", size=0)
    assert len(site.evicted) == 1


def test_the_clusters_own_pods_are_never_reclaimed():
    site = Institute(1, shares={"a": owed(8)})
    site.run("kube-system", size=8, priority=2_000_000_000)
    site.run("a")
    assert not site.evicted


def test_work_that_is_not_preemptible_runs_only_within_the_guarantee_and_stays():
    site, mark = Institute(1, shares={"a": owed(2), "b": owed(6)}), {"preemptible": "false"}
    site.run("a", 6)
    site.wait(HOUR)
    *kept, third = site.run("a", 3, marks=mark)
    (stranger,) = site.run("c", marks=mark)
    assert site.why(third).reason == site.why(stranger).reason == "OverCap"
    site.run("b", 6)
    assert {uid for uid in site.view.bound if uid[0] == "a"} == {each.uid for each in kept}


def test_a_borrower_gains_nothing_by_marking_itself_once_it_runs():
    site = Institute(1, shares={"a": owed(8)})
    site.run("b", size=8)
    (running,) = site.view.bound.values()
    site.scheduler.observe(replace(running, annotations={"podyard/preemptible": "false"}))
    site.run("a")
    assert site.held() == {"a": 1}


def test_a_share_that_falls_below_its_guarantee_begins_to_reclaim():
    site = Institute(1, shares={"a": owed(4)})
    (small,) = site.run("a")
    site.run("b", 16)
    site.run("a", size=4)
    site.scheduler.forget(small)
    site.settle()
    assert site.held() == {"a": 4, "b": 4}


def test_max_priority_bounds_what_a_share_may_claim():
    site = Institute(1, shares={"a": Share(max_priority=5)})
    site.run("b", 8, priority=5)
    site.run("a", priority=1000)
    assert not site.evicted


def test_headroom_lets_a_notebook_start_at_once_and_is_then_freed_again():
    site = Institute(1, headroom=NOTEBOOKS)
    batch = site.run("a", 10)
    assert "headroom" in site.why(batch[-1]).message
    site.run("b", size=2, priority=1000)
    assert (site.held(), site.evicted) == ({"a": 6, "b": 2}, [])
    for each in batch[:3]:
        site.scheduler.forget(each)
    site.settle()
    assert site.held() == {"a": 4, "b": 2}


@pytest.mark.parametrize("gang", [None, 4])
@pytest.mark.parametrize(("shares", "priority"), [({"b": owed(4)}, 0), ({}, 9)])
def test_a_preemptor_leaves_the_headroom_free_too(shares, priority, gang):
    site = Institute(2, headroom=NOTEBOOKS, shares=shares)
    site.run("a", 20)
    site.run("b", 4, priority=priority, gang=gang)
    assert (site.held(), len(site.evicted)) == ({"a": 10, "b": 4}, 4)


def test_a_cordoned_node_is_no_headroom():
    site = Institute(1, headroom=NOTEBOOKS)
    site.scheduler.observe(replace(node("off", allocatable=gpus(8)), cordoned=True))
    site.run("a", 8)
    assert site.held() == {"a": 6}


def test_pods_of_other_schedulers_are_reclaimed_only_if_the_settings_say_so():
    for victims, evicted in ("own", 0), ("any", 1):
        site = Institute(1, shares={"a": owed(8)}, preemption=PreemptionSettings(victims=victims))
        site.scheduler.observe(pod("web", requests=gpus(8), schedulerName="other", nodeName="n0"))
        site.run("a")
        assert len(site.evicted) == evicted


def random_shares(rng):
    shares = {}
    for name in ("p", "q", "r", *"abcde"):
        parent = rng.choice([None, *(each for each in "pqr" if each in shares)])
        guarantee = rng.choice([None, 0, 2, 4, 8, 12, 16])
        cap = rng.choice([None, None, (guarantee or 0) + rng.choice([0, 4, 8])])
        shares[name] = Share(
            parent=parent,
            namespaces=(name,) if name == "p" else None,
            weight=rng.choice([1, 2]),
            guarantee={} if guarantee is None else gpus(guarantee),
            caps={} if cap is None else gpus(cap),
            user_caps=rng.choice([{}, {}, {}, gpus(8)]),
        )
    return shares


@pytest.mark.parametrize("seed", range(int(os.environ.get("RECLAIM_SEEDS", "4"))))
def test_from_any_state_evictions_stop_with_guarantees_met_and_no_cap_passed(seed):
    """With odd seeds all pods are alike, so that any demand within a guarantee fits."""
    rng, alike = random.Random(seed), seed % 2
    site = Institute(4, shares=random_shares(rng), headroom=rng.choice([(), (), NOTEBOOKS]))
    tree = site.view.share_tree
    owed_to = {n: a[GPU] for n, a in guarantees(site.scheduler._cluster).scaled.items()}

    def by_account(pods):
        held = Counter()
        for each in pods:
            held.update(dict.fromkeys(tree.payer(each).accounts, dict(each.shape.requests)[GPU]))
        return held

    def takes_only_borrowed_work(preemptor, victims):
        view, own = site.view, tree.payer(preemptor).tenant
        staying = [p for p in view.bound.values() if p.uid not in view.pending_eviction]
        left = by_account([*staying, *(each.pod for each in view.allocations.values())])
        for victim in victims:
            job = by_account(each for each in victims if each.workload.uid == victim.workload.uid)
            for share in set(tree.payer(victim).tenant) - set(own):
                assert left[share] + job[share] > owed_to.get(share, 0)

    site.on_eviction = takes_only_borrowed_work
    for _ in range(25):
        for _ in range(rng.randint(1, 3)):
            count, marks = rng.randint(1, 6), {"user": rng.choice("uv")}
            size = 1 if alike else rng.choice([1, 1, 2, 4, 8])
            gang = None if alike else rng.choice([None, None, count, (count + 1) // 2])
            namespace, priority = rng.choice("abcdepz"), rng.choice([0, 0, 1, 2])
            site.submit(namespace, count, size, gang, marks=marks, priority=priority)
        bound = list(site.view.bound.values())
        for job in {each.workload.uid: None for each in bound if rng.random() < 0.1}:
            for each in [p for p in (*bound, *site.view.pending.values()) if p.workload.uid == job]:
                site.scheduler.forget(each)
        site.wait(30)
        evictions = len(site.evicted)
        site.scheduler.requeue_all()
        site.wait(2)
        settled = len(site.evicted)
        site.scheduler.requeue_all()
        site.wait(2)
        assert len(site.evicted) == settled
        assert settled == evictions or not alike
        held = by_account(site.view.bound.values())
        for each in site.view.bound.values():
            assert all(held[cap.account] <= cap.amounts[GPU] for cap in tree.payer(each).caps)
        for each in site.view.pending.values() if alike else ():
            payer = tree.payer(each)
            full = [cap for cap in payer.caps if held[cap.account] >= cap.amounts[GPU]]
            for share in payer.share.path:
                if all(not cap.per_user and share.name in cap.share.descendants for cap in full):
                    assert held[share.name] >= owed_to.get(share.name, 0), site.why(each)
