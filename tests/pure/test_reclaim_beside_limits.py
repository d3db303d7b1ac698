"""Reclaim beside the headroom and maintenance windows, where it must not evict for nothing."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.shares import Headroom
from tests.pure.institute import HOUR, Institute, gpus, owed

NOTEBOOKS = (Headroom(resources=gpus(2), min_priority=1000),)


def close(site, name, start):
    window = (site.now + start, site.now + start + HOUR)
    site.scheduler.observe(replace(site.view.nodes[name], maintenance=(window,)))


@pytest.mark.parametrize(("size", "gang"), [(1, None), (8, None), (2, 2)])
def test_nobody_is_evicted_to_refill_the_headroom_that_a_notebook_took(size, gang):
    site = Institute(3, headroom=NOTEBOOKS, shares={"a": owed(8)})
    site.run("b", 2, size=8)
    site.run("b", 6)
    site.run("c", size=2, priority=1000, preemptionPolicy="Never")
    site.wait(HOUR)
    site.run("a", gang or 1, size=size, gang=gang)
    asked = size * (gang or 1)
    assert site.held()["a"] == asked
    assert sum(dict(each.shape.requests)["nvidia.com/gpu"] for each in site.evicted) == asked


def test_a_reclaimer_starts_though_a_notebook_takes_the_headroom_as_its_victims_leave():
    site = Institute(2, headroom=NOTEBOOKS, shares={"a": owed(8)})
    site.run("b", size=8)
    site.run("b", size=6)
    site.on_eviction = lambda *_: site.submit("c", size=2, priority=1000, preemptionPolicy="Never")
    site.run("a", size=8)
    assert (site.held(), len(site.evicted)) == ({"a": 8, "b": 6, "c": 2}, 1)


def test_a_new_leader_evicts_nobody_more_for_a_reclaim_that_is_under_way():
    site = Institute(2, headroom=NOTEBOOKS, shares={"a": owed(8)})
    (leaving,) = site.run("b", size=8)
    site.run("b", size=6)
    site.run("c", size=2, priority=1000)
    leaving = site.view.bound[leaving.uid]
    site.scheduler.observe(replace(leaving, terminating=True, deletion_due=site.now + 30))
    (owner,) = site.submit("a", size=8)
    site.scheduler.observe(replace(owner, nominated_node=leaving.node))
    (nomination,) = site.scheduler.schedule_one()
    assert (nomination.kind, nomination.node) == (AllocationKind.NOMINATION, leaving.node)
    assert {victim.uid for victim in nomination.victims} <= {leaving.uid}


def test_a_node_in_maintenance_is_no_headroom():
    site = Institute(2, headroom=NOTEBOOKS)
    close(site, "n1", -60)
    site.run("a", 8)
    assert site.held() == {"a": 6}


@pytest.mark.parametrize(("grace", "evicted"), [(30, 1), (600, 0)])
def test_nobody_is_evicted_who_would_leave_too_late_for_a_window(grace, evicted):
    site = Institute(1, shares={"a": owed(8)})
    site.run("b", size=8, terminationGracePeriodSeconds=grace)
    close(site, "n0", HOUR + 240)
    site.run("a", size=8, activeDeadlineSeconds=int(HOUR))
    assert len(site.evicted) == evicted


@pytest.mark.parametrize("closing", ["n0", "n1"])
def test_a_node_whose_victims_would_leave_too_late_gives_way_to_another(closing):
    site = Institute(2, shares={"a": owed(8)})
    site.run("b", 2, size=8, terminationGracePeriodSeconds=600)
    close(site, closing, HOUR + 240)
    site.run("a", size=8, activeDeadlineSeconds=int(HOUR))
    assert {victim.node for victim in site.evicted} == {"n0", "n1"} - {closing}
