"""The setting timeLimit and maintenance windows, played through time."""

import pytest

from podyard.model import maintenance
from podyard.settings.schema import Settings
from podyard.settings.shares import TimeLimit
from podyard.text import timestamp
from tests.builders import node, node_manifest, pod
from tests.pure.test_timeline import task
from tests.pure.yard import member_of, scheduler_with, settle
from tests.simulating import report, run, workload

HOUR, START = 3600, 1_800_000_000


@pytest.fixture
def play(tmp_path):
    """Play manifests from START, and return each pod's node, start and end in hours, or reason."""

    def hours(seconds):
        return None if seconds is None else seconds / HOUR

    def played(settings, *manifests):
        (tmp_path / "settings.yaml").write_text(settings)
        clock = task("clock", "0", "1s", priority=2 * 10**9)
        clock["metadata"]["creationTimestamp"] = timestamp(START)
        flags = "--timeline", "--config", tmp_path / "settings.yaml"
        return {
            pod["name"]: (pod["node"], hours(pod["started"]), hours(pod["ended"]))
            if pod["node"]
            else pod["reason"]
            for pod in report(*flags, given=[clock, *manifests])["pods"]
            if pod["name"] != "clock"
        }

    return played


def closed(name, *windows, text=None):
    """Return a node with windows, each a pair of hours after START."""
    text = text or maintenance.spell((START + a * HOUR, START + b * HOUR) for a, b in windows)
    node = node_manifest(name)
    node["metadata"]["annotations"] = {maintenance.MAINTENANCE: text}
    return node


def test_the_default_counts_running_time_alone_and_holds_an_annotation_to_its_word(play):
    found = play(
        "timeLimit: {default: 2h}",
        node_manifest(),
        task("first", "4", "3h"),
        task("silent", "4", None),
        task("liar", "4", "1h", runs="9h"),
        task("own", "4", None, activeDeadlineSeconds=4 * HOUR),
    )
    assert found == {
        "first": ("node", 0, 3),
        "silent": ("node", 3, 5),
        "liar": ("node", 5, 6),
        "own": ("node", 6, 10),
    }


def test_a_shares_maximum_is_also_its_default_and_spares_services(play):
    elsewhere = task("elsewhere", "1", "5h")
    elsewhere["metadata"]["namespace"] = "other"
    found = play(
        "{timeLimit: {max: 9h}, shares: {default: {timeLimit: {max: 2h}}}}",
        node_manifest(),
        task("silent", "1", None),
        task("greedy", "1", "5h"),
        workload("Job", "long", activeDeadlineSeconds=3 * HOUR),
        workload("Deployment", "web", pod={"restartPolicy": "Always"}),
        elsewhere,
    )
    assert found["silent"] == ("node", 0, 2)
    assert found["greedy"].startswith(
        "It asks for a time limit of 5h, and timeLimit.max allows it 2h"
    )
    assert isinstance(found["long-0"], str)
    assert (found["web-0"], found["elsewhere"]) == (("node", 0, None), ("node", 0, 5))


def test_the_annotation_may_be_on_the_job(play):
    job = workload("Job", "j")
    job["metadata"]["annotations"] = {"podyard/time-limit": "6h"}
    assert play("timeLimit: {default: 1h}", node_manifest(), job) == {"j-0": ("node", 0, 6)}


def test_a_higher_maximum_lets_a_waiting_pod_start():
    asking = pod(activeDeadlineSeconds=90)
    scheduler = scheduler_with([node()], [asking], time_limit=TimeLimit(max=60))
    assert not settle(scheduler)
    assert scheduler.view.never_fits(asking) is None  # so it is never deleted as stuck
    scheduler.reload(Settings(time_limit=TimeLimit(max=90)))
    assert settle(scheduler)


def test_an_evicted_job_keeps_its_age(play):
    old = workload("Job", "old", "4", backoffLimit=0)
    old["spec"]["template"]["metadata"]["annotations"] = {"podyard/runs-for": "2h"}
    newer, urgent = task("newer", "4", "1h", "30m"), task("urgent", "1", "1h", "1h", priority=9)
    found = play("backfill: {maxShare: 0}", node_manifest(), old, newer, urgent)
    assert (found["old-next-1"], found["newer"]) == (("node", 2, 4), ("node", 4, 5))


def test_with_neither_set_no_pod_is_ended(play):
    found = play(
        "{}", node_manifest(), task("silent", "1", None), task("over", "1", "1h", runs="2h")
    )
    assert found == {"silent": ("node", 0, None), "over": ("node", 0, 2)}


def test_only_work_that_ends_in_time_runs_before_a_window(play):
    found = play(
        "{}",
        closed("a", (2, 3), (3, 4), (7, 8)),
        task("exact", "1", "2h"),
        task("liar", "1", "1h", runs="9h"),
        task("between", "1", "3h"),
        task("after", "1", "4h"),
        task("endless", "1", None),
        task("during", "1", "1h", "150m", priority=9),
    )
    assert found == {
        "exact": ("a", 0, 2),
        "liar": ("a", 0, 1),
        "between": ("a", 4, 7),
        "after": ("a", 8, 12),
        "endless": ("a", 8, None),
        "during": ("a", 4, 5),
    }


def test_work_with_no_limit_is_kept_off_from_drain_ahead_and_never_evicted(play):
    pods = task("early", "1", None), task("late", "1", None, "9h"), task("long", "1", "11h")
    found = play("maintenance: {drainAhead: 1h}", closed("a", (10, 12)), *pods)
    assert found == {"early": ("a", 0, None), "late": ("a", 12, None), "long": ("a", 12, 23)}


def test_the_default_limit_lets_work_run_before_a_window_and_the_rest_goes_elsewhere(play):
    nodes = closed("a", (2, 3)), node_manifest("b", cpu="8")
    found = play(
        "timeLimit: {default: 1h}", *nodes, task("long", "8", "5h"), task("any", "4", None)
    )
    assert found == {"long": ("b", 0, 5), "any": ("a", 0, 1)}


def test_a_gang_waits_whole_and_nobody_is_preempted_for_a_closed_node(play):
    members = [task(f"g-{i}", "4", "3h", "1m", priority=9) for i in range(2)]
    for each in members:
        gang = member_of("g", 2)
        each["metadata"]["labels"] = gang["labels"]
        each["metadata"]["annotations"] |= gang["annotations"]
    found = play("{}", closed("a", (2, 3)), node_manifest("b"), task("low", "4", "1h"), *members)
    assert found["low"][1:] == (0, 1)
    assert found["g-0"][1:] == found["g-1"][1:] == (3, 6)


def test_a_daemon_set_runs_through_maintenance(play):
    daemons = workload("DaemonSet", "agent", pod={"restartPolicy": "Always"})
    assert play("{}", closed("a", (-1, 3)), daemons) == {"agent-a": ("a", 0, None)}


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        ("tuesday", "is not START/END"),
        ("2030-01-01T08:00:00/2030-01-01T09:00:00", "lacks a time zone"),
        ("2030-01-01T08:00:00Z/2030-01-01T09:00:00+02:00", "does not end after it starts"),
        ("2030-01-01T08:00:00Z/2030-01-01T09:00:00Z,2030-01-02T08:00:00Z", "is not START/END"),
    ],
)
def test_a_bad_annotation_closes_the_node_and_is_reported(text, flaw):
    result = run(given=[closed("a", text=text), task("short", "1", "1s")])
    assert flaw in result.stderr
    assert "1 node(s) had an unreadable podyard/maintenance annotation" in result.stdout


def test_an_annotation_is_read_as_people_type_it():
    text = " 2027-01-15 10:00+02:00 / 2027-01-15t09:00:00z ,\n"
    assert maintenance.parse(text) == [(START, START + HOUR)]
