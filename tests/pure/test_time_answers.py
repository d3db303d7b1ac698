"""What `check` and `explain` say of time, beside Jobs, shares, headroom and maintenance."""

import json

import pytest
from msgspec.structs import replace

from podyard.manifests.applied import AppliedManifests
from podyard.manifests.files import Origin
from podyard.manifests.manifest import manifests_of
from podyard.model.job import Job
from podyard.model.pod import Pod
from podyard.settings import sources
from podyard.simulator.timeline import Timeline
from podyard.text import timestamp
from tests.builders import node_manifest
from tests.pure.asking import answer, explain
from tests.pure.yard import settle
from tests.simulating import placements, report, workload

NOW, HOUR = 1_893_456_000.0, 3600


def job(name, cpu, limit=None, pods=1, namespace="a", marks=None, **spec):
    made = workload("Job", name, str(cpu), parallelism=pods, completions=pods, **spec)
    marks = (marks or {}) | ({"time-limit": limit} if limit else {})
    annotations = {f"podyard/{key}": value for key, value in marks.items()}
    made["metadata"] |= {"namespace": namespace, "annotations": annotations}
    return made


def gang(name, cpu, pods, limit=None, **marks):
    return job(name, cpu, limit, pods, marks={"gang": "true", **marks})


def node(name="n", cpu=4, window=None):
    made = node_manifest(name, str(cpu))
    if window:
        times = "/".join(timestamp(NOW + each) for each in window)
        made["metadata"]["annotations"] = {"podyard/maintenance": times}
    return made


@pytest.fixture
def scheduler_of(tmp_path):
    """Return a function that places what fits of some manifests, and returns the scheduler."""

    def place(*manifests, **given):
        (tmp_path / "settings.yaml").write_text(json.dumps(given))
        settings = sources.load(tmp_path / "settings.yaml", {}, {})
        found = manifests_of([(each, Origin("test")) for each in manifests], "default", [])
        objects = AppliedManifests(found, {}, settings, []).objects.values()
        dated = [replace(o, created=NOW) if isinstance(o, Pod) else o for o in objects]
        timeline = Timeline(settings, dated, NOW, {}, {})
        timeline.play(NOW)
        return timeline.scheduler

    return place


def check(scheduler, manifest, **more):
    return answer(scheduler._cluster, json.dumps({"manifests": [manifest], **more}))


def start_of(scheduler, manifest):
    found = check(scheduler, manifest)
    assert found.verdict == "later"
    return found.estimated_start


def explained(scheduler):
    return explain(scheduler, next(iter(scheduler.view.pending.values())))


def test_a_job_whose_deadline_passes_first_is_given_no_start(scheduler_of):
    scheduler = scheduler_of(node(), job("running", 2, "3h"))
    assert start_of(scheduler, job("j", 4, activeDeadlineSeconds=HOUR)) is None
    in_time = job("j", 4, activeDeadlineSeconds=4 * HOUR)
    assert start_of(scheduler, in_time) == timestamp(NOW + 3 * HOUR)


def test_a_job_whose_deadline_passes_first_costs_the_next_no_reservation():
    def arriving(made, after):
        made["spec"]["template"]["metadata"]["annotations"] = {"podyard/arrives-after": after}
        return made

    given = [
        *(node(), job("running", 2, "3h")),
        arriving(job("doomed", 4, activeDeadlineSeconds=HOUR), "1m"),
        arriving(job("big", 4, "1h"), "2m"),
        arriving(job("small", 2, "24h"), "10m"),
    ]
    started = {pod["name"]: pod["started"] for pod in report("--timeline", given=given)["pods"]}
    assert (started["doomed-0"], started["big-0"]) == (None, 3 * HOUR)


def test_a_job_that_runs_in_waves_starts_with_its_first_pod(scheduler_of):
    waves = job("waves", 1, "10m", pods=3)
    assert start_of(scheduler_of(node(), job("running", 2, "10h")), waves) is None
    full = scheduler_of(node(), job("short", 1, "1h"), job("long", 3, "10h"))
    assert start_of(full, waves) == timestamp(NOW + HOUR)


def test_a_gang_with_spare_members_starts_when_its_minimum_fits_its_cap(scheduler_of):
    running = job("running", 4, "1h", namespace="b")
    scheduler = scheduler_of(node(), running, shares={"a": {"caps": {"cpu": 4}}})
    elastic = gang("g", 1, 6, "1h", **{"min-members": "4"})
    assert start_of(scheduler, elastic) == timestamp(NOW + HOUR)


def test_a_running_job_of_the_same_name_keeps_its_deadline(scheduler_of):
    running = job("train", 4, activeDeadlineSeconds=HOUR)
    running["metadata"]["uid"] = "running"
    scheduler = scheduler_of(node(), running)
    assert start_of(scheduler, job("train", 4, activeDeadlineSeconds=2 * HOUR)) == timestamp(
        NOW + HOUR
    )
    assert start_of(scheduler, job("train", 4, activeDeadlineSeconds=60)) is None


def test_a_node_counts_as_headroom_once_its_maintenance_ends(scheduler_of):
    headroom = [{"resources": {"cpu": 2}, "minPriority": 1000}]
    nodes = node("n0"), node("n1", window=(0, HOUR))
    scheduler = scheduler_of(*nodes, job("running", 2, "10h"), headroom=headroom)
    assert start_of(scheduler, job("j", 2, "1h")) == timestamp(NOW + HOUR)


def test_work_in_line_within_its_guarantee_is_not_passed(scheduler_of):
    settings = {"shares": {"a": {"guarantee": {"cpu": 4}}}, "preemption": {"victims": "none"}}
    scheduler = scheduler_of(node(), job("running", 4, "1h", namespace="b"), **settings)
    waiting = scheduler_of(job("waiting", 4, "2h"), **settings)
    for each in (*waiting.view.objects(Job).values(), *waiting.view.pending.values()):
        scheduler.observe(each)
    settle(scheduler)
    assert explained(scheduler).estimated_start == timestamp(NOW + HOUR)
    assert start_of(scheduler, job("j", 4, "1h")) == timestamp(NOW + 3 * HOUR)


def test_advice_on_a_window_counts_only_nodes_that_could_hold_the_pod(scheduler_of):
    nodes = node("small", 1, (10 * HOUR, 11 * HOUR)), node("large", 4, (HOUR, 2 * HOUR))
    reasons = " ".join(check(scheduler_of(*nodes), job("j", 4, "12h")).reasons)
    assert "a time limit under 1h would fit" in reasons


def test_a_count_is_also_the_size_of_a_jobs_gang(scheduler_of):
    scheduler = scheduler_of(node())
    verdicts = [check(scheduler, gang("g", 1, 8), count=count).verdict for count in (4, 5)]
    assert verdicts == ["now", "never"]


def test_held_work_is_not_said_to_reclaim(scheduler_of):
    running = job("running", 4, "1h", namespace="b")
    scheduler = scheduler_of(node(), running, shares={"a": {"guarantee": {"cpu": 4}}})
    said = [check(scheduler, job("j", 4, marks=m)).reasons for m in ({}, {"hold": "true"})]
    assert ["may reclaim" in " ".join(each) for each in said] == [True, False]


def test_a_gang_keeps_no_room_for_a_lost_member_once_its_job_is_held(scheduler_of):
    scheduler = scheduler_of(node(), gang("g", 2, 2, "1h"))
    scheduler.forget(next(iter(scheduler.view.bound.values())))
    settle(scheduler)
    assert len(scheduler.view.allocations) == 1
    (owner,) = scheduler.view.objects(Job).values()
    scheduler.observe(replace(owner, annotations=owner.annotations | {"podyard/hold": "true"}))
    settle(scheduler)
    assert not scheduler.view.allocations


def job_set(child, **metadata):
    template = {"metadata": child["metadata"], "spec": child["spec"]}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": "set", **metadata},
        "spec": {"replicatedJobs": [{"name": "w", "template": template}]},
    }


def test_a_job_sets_jobs_have_the_marks_of_their_template_and_not_its_own(scheduler_of):
    scheduler = scheduler_of(node(), timeLimit={"max": "2h"})
    assert check(scheduler, job_set(job("j", 4, "5h"))).verdict == "never"
    too_long = {"podyard/time-limit": "5h"}
    assert check(scheduler, job_set(job("j", 4), annotations=too_long)).verdict == "now"
    assert not any(placements(given=[node(), job_set(gang("g", 4, 2))]).values())


def test_a_reservation_keeps_its_headroom_on_a_node_with_a_later_window(scheduler_of):
    settings = {"headroom": [{"resources": {"cpu": 2}, "minPriority": 1000}]}
    running = job("running", 2, "1h")
    running["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "n0"}
    nodes = node("n0", 4), node("n1", 2, (4 * HOUR, 5 * HOUR))
    scheduler = scheduler_of(*nodes, running, job("big", 4, "10h"), **settings)
    for seconds in 120, 121:
        scheduler.tick(NOW + seconds)
        settle(scheduler)
    later = scheduler_of(job("small", 2, "3h"), **settings)
    for each in (*later.view.objects(Job).values(), *later.view.pending.values()):
        scheduler.observe(each)
    assert settle(scheduler) == {}
