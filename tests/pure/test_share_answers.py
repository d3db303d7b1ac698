"""Past use, users and reloads, and what explain, check and simulate make of shares."""

import json

import pytest

from podyard.model.duration import Duration
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.schema import Settings
from podyard.settings.shares import FairnessSettings, Share
from tests.builders import node_manifest, pod_manifest
from tests.pure.asking import answer
from tests.pure.institute import HOUR, Institute, gpus, owed
from tests.simulating import report


def refill(site):
    """End all that runs at once, so that the whole cluster is dealt out again."""
    for each in list(site.view.bound.values()):
        site.scheduler.forget(each)
    site.settle()


@pytest.mark.parametrize(("half_life", "least", "most"), [(168, 9, 13), (0, 16, 16)])
def test_three_days_alone_cost_a_team_some_of_its_part(half_life, least, most):
    site = Institute(4, fairness=FairnessSettings(half_life=Duration(half_life * HOUR)))
    site.run("old", 64)
    site.wait(72 * HOUR)
    site.submit("new", 32)
    refill(site)
    assert least <= site.held()["old"] <= most


def test_users_take_turns_within_their_share_up_to_their_caps():
    site = Institute(1, shares={"lab": Share(user_caps=gpus(5))})
    site.run("lab", 30, marks={"user": "flood"})
    assert site.held(site.view.user_of) == {"flood": 5}
    site.run("lab", 30, marks={"user": "ada"})
    refill(site)
    assert site.held(site.view.user_of) == {"flood": 4, "ada": 4}


def test_a_reload_moves_running_pods_to_their_new_share_and_evicts_nobody():
    site = Institute(1)
    site.run("a", 4)
    site.scheduler.reload(Settings(shares={"lab": Share(namespaces=("a", "b"), caps=gpus(3))}))
    (late,) = site.run("b")
    assert (site.why(late).reason, site.evicted) == ("OverCap", [])
    site.scheduler.reload(Settings())
    site.settle()
    assert site.held() == {"a": 4, "b": 1}


def test_a_reload_lets_no_pod_past_a_cap_while_it_is_still_recounting(monkeypatch):
    monkeypatch.setattr("podyard.scheduler.queue.sharing._WORK_AT_ONCE", 1)
    site = Institute(1, shares={"b": Share(caps=gpus(0))})
    site.run("a", 4)
    site.run("b")
    site.scheduler.reload(Settings(shares={"lab": Share(namespaces=("a", "b"), caps=gpus(4))}))
    site.settle()
    assert site.held() == {"a": 4}


def test_explain_and_check_say_whether_work_may_reclaim():
    site = Institute(1, min_run_time=600, shares={"a": owed(2)})
    site.run("b", 8)
    (within,), (beyond,) = site.run("a", size=2), site.run("a", size=3)
    told = to_the_end(site.view.explain(within))
    assert f"run for 10m, as the next will have at {as_date(site.now + 600)}" in str(told.facts)
    assert "it stays within the guarantee of namespace a" in told.facts
    assert "it would borrow, so it reclaims nothing" in to_the_end(site.view.explain(beyond)).facts

    def reasons(count):
        pod = pod_manifest(requests=gpus(count), metadata={"namespace": "a"})
        return " ".join(answer(site.scheduler._cluster, json.dumps({"pod": pod})).reasons)

    assert "may reclaim" in reasons(2)
    assert "may reclaim" not in reasons(3)


def test_the_estimate_of_guaranteed_work_is_when_it_can_reclaim():
    site = Institute(1, min_run_time=600, shares={"a": owed(2)})
    site.run("b", 8, activeDeadlineSeconds=8 * 3600)
    (within,) = site.run("a", size=2)
    to_the_end(site.view.update_forecast())
    assert site.view.estimated_start(within) == as_date(site.now + 600)


def test_check_and_explain_say_what_a_share_overrules():
    site = Institute(1, shares={"a": Share(max_priority=5), "rich": owed(8)})
    (asking,) = site.run("a", size=9, marks={"share": "rich"}, priority=9)
    metadata = {"namespace": "a", "labels": {"podyard/share": "rich"}}
    question = json.dumps({"pod": pod_manifest(metadata=metadata, priority=9)})
    expected = {
        "its label podyard/share is ignored: no share of that name covers its namespace",
        "its priority counts as 5, the maxPriority of namespace a",
    }
    assert expected <= set(answer(site.scheduler._cluster, question).warnings)
    assert expected <= set(to_the_end(site.view.explain(site.view.pending[asking.uid])).facts)


def test_a_timeline_reclaims_once_the_borrower_has_run_for_long_enough(tmp_path):
    def task(namespace, arrives):
        metadata = {"namespace": namespace, "annotations": {"podyard/runs-for": "2h"}}
        metadata["creationTimestamp"] = f"2026-05-01T{arrives}:00Z"
        return pod_manifest(namespace, "4", metadata=metadata)

    (tmp_path / "settings").write_text("shares: {owner: {guarantee: {cpu: 4}}}")
    given = [node_manifest(), task("borrower", "10:00"), task("owner", "10:01")]
    found = report("--timeline", "--config", tmp_path / "settings", given=given)
    times = {pod["name"]: (pod["started"], pod["ended"]) for pod in found["pods"]}
    assert times == {"borrower": (0, 600), "owner": (600, 7800)}
