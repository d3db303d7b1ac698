import re
from pathlib import Path

import pytest

from podyard.errors import BadInput
from podyard.model.gang import STARTED
from podyard.settings.schema import Settings
from tests.builders import node_manifest, pod_manifest
from tests.pure.yard import member_of
from tests.simulating import report, run, workload
from tests.storage_builders import claim, ephemeral, mounts, storage_class, volume

ROOT = Path(__file__).parents[2]


def task(name, cpu, limit, arrives="0", runs=None, **spec):
    marks = {"time-limit": limit, "arrives-after": arrives, "runs-for": runs}
    annotations = {f"podyard/{key}": value for key, value in marks.items() if value}
    return pod_manifest(name, cpu, metadata={"annotations": annotations}, **spec)


def played(*manifests):
    found = report("--timeline", given=[node_manifest(), *manifests])
    return found, {pod["name"]: (pod["started"], pod["ended"]) for pod in found["pods"]}


def test_a_false_limit_gains_nothing_and_an_overrun_is_left_alone():
    found, times = played(
        task("first", "2", "10m", runs="11m"),
        task("big", "4", "1m", "10s"),
        task("liar", "1", "1s", "2m", runs="1h"),
        task("long", "1", "1h", "2m"),
    )
    assert times == {"first": (0, 660), "big": (660, 720), "liar": (120, 121), "long": (720, 4320)}
    assert [pod["name"] for pod in found["pods"] if pod["backfilled"]] == ["liar"]
    assert found["pods"][2]["reason"] == "It was stopped at its deadline."
    assert found["longestWait"] == 650
    assert found["use"]["cpu"] == round((2 * 660 + 4 * 60 + 1 + 3600) / (4 * 4320), 4)


def test_creation_times_are_arrivals():
    def dated(name, time):
        metadata = {"creationTimestamp": f"2024-05-01T{time}Z"}
        return pod_manifest(name, "4", metadata=metadata, activeDeadlineSeconds=100)

    _, times = played(dated("b", "10:05:00"), dated("a", "10:00:00"), task("c", "4", "1s", "30s"))
    assert times == {"a": (0, 100), "c": (100, 101), "b": (300, 400)}


def test_a_job_runs_its_completions_until_its_deadline():
    pods = {"activeDeadlineSeconds": 40}
    job = workload("Job", "j", "4", pods, parallelism=2, completions=9, activeDeadlineSeconds=100)
    found, times = played(job)
    assert [time for time in times.values() if time[0] is not None] == [
        (0, 40),
        (40, 80),
        (80, 100),
    ]
    assert found["pods"][-1]["reason"] == "Its Job's deadline passed while it waited."


def test_a_victim_is_cut_short_and_what_never_starts_is_a_negative_answer():
    given = [node_manifest(), task("low", "4", "1h"), task("high", "4", "1m", "5m", priority=9)]
    result = run("--timeline", given=[*given, task("vast", "9", "1m")])
    assert "Cut short: default/low\n  It was preempted by default/high." in result.stdout
    assert "Never started: default/vast\n  0/1 nodes are available" in result.stdout
    assert result.return_value == 1


def running_for(duration, owner):
    owner["spec"]["template"]["metadata"]["annotations"] = {"podyard/runs-for": duration}
    return owner


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet"])
def test_a_victim_s_controller_makes_it_again(kind):
    low = running_for("1h", workload(kind, "low", "4"))
    _, times = played(low, task("high", "4", "1m", "5m", priority=9))
    assert times == {"low-0": (0, 300), "high": (300, 360), "low-next-1": (360, 3960)}


@pytest.mark.parametrize(("limit", "attempts"), [(None, 7), (0, 1), (2**30, 100)])
def test_a_job_retries_a_pod_that_overruns_up_to_its_limit(limit, attempts):
    job = workload("Job", "j", pod={"activeDeadlineSeconds": 10}, backoffLimit=limit)
    _, times = played(running_for("1h", job))
    assert list(times.values()) == [(10 * n, 10 * n + 10) for n in range(attempts)]


def test_an_eviction_uses_no_retry():
    job = running_for("1h", workload("Job", "j", "2", parallelism=2, backoffLimit=0))
    _, times = played(job, task("high", "2", "1m", "5m", priority=9))
    assert (times["j-0"], times["j-next-1"]) == ((0, 3600), (360, 3960))


def test_a_job_that_gives_up_ends_its_other_pods():
    job = running_for("1h", workload("Job", "j", "2", parallelism=2, backoffLimit=0))
    counted = {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]}
    job["spec"]["podFailurePolicy"] = {"rules": [counted]}
    _, times = played(job, task("high", "2", "1m", "5m", priority=9))
    assert times == {"j-0": (0, 300), "j-1": (0, 300), "high": (300, 360)}


@pytest.mark.parametrize(("mode", "start"), [("ReadWriteOnce", 3600), ("ReadWriteMany", 120)])
def test_a_new_volume_keeps_later_pods_near_it(mode, start):
    data = claim("data")
    data["spec"]["accessModes"] = [mode]
    here = {"nodeSelector": {"kubernetes.io/hostname": "node"}}
    _, times = played(
        node_manifest("other"),
        storage_class(),
        data,
        task("first", "1", "1m", volumes=mounts("data"), **here),
        task("filler", "3", "1h", **here),
        task("later", "4", "1m", "2m", volumes=mounts("data")),
    )
    assert times["later"][0] == start


@pytest.mark.parametrize("flags", [(), ("--timeline",)])
def test_a_pod_that_should_have_left_long_ago_keeps_its_capacity(flags):
    leaving = {"deletionTimestamp": "2020-01-01T00:00:00Z"}
    stuck = pod_manifest("stuck", "4", metadata=leaving, nodeName="node")
    given = [
        node_manifest(),
        stuck | {"status": {"phase": "Running"}},
        task("p", "4", "1m", priority=9),
    ]
    assert run(*flags, given=given).return_value == 1


def running_member(name, started=False):
    metadata = member_of("g", 2)
    metadata["annotations"] |= {STARTED: "true"} if started else {}
    return pod_manifest(name, "2", metadata=metadata, nodeName="node") | {
        "status": {"phase": "Running"}
    }


def test_a_degraded_gang_keeps_its_placeholder_only_until_it_expires():
    missing = pod_manifest("m1", "2", metadata=member_of("g", 2))
    given = running_member("m0", started=True), missing, task("small", "1", "1m")
    service = pod_manifest("service", "1", nodeName="node", activeDeadlineSeconds=9000)
    _, times = played(*given, service | {"status": {"phase": "Running"}})
    assert times["small"][0] == Settings().gang.complete_within


def test_a_gang_that_never_reaches_its_minimum_is_evicted():
    _, times = played(running_member("m0"), task("whole", "4", "1m"))
    assert times["whole"][0] == Settings().gang.complete_within


LOCAL_DISK = storage_class(provisioner="kubernetes.io/no-provisioner"), volume("disk", on="node")


def test_a_volume_stays_with_the_claim_that_took_it():
    users = {"first": "a", "rival": "b", "again": "a"}
    pods = [task(name, "4", "1m", volumes=mounts(used)) for name, used in users.items()]
    _, times = played(*LOCAL_DISK, claim("a"), claim("b"), *pods)
    assert times == {"first": (0, 60), "rival": (None, None), "again": (60, 120)}


@pytest.mark.parametrize("storage", [LOCAL_DISK, [storage_class(mode="Immediate")]])
def test_a_job_s_later_pods_get_ephemeral_volumes_too(storage):
    pods = {"activeDeadlineSeconds": 10, "volumes": [ephemeral()]}
    _, times = played(*storage, workload("Job", "j", "1", pods, completions=3))
    assert sorted(times.values(), key=str) == [(0, 10), (10, 20), (20, 30)]


def test_a_job_s_deadline_does_not_start_with_another_workload_of_its_name():
    job = workload("Job", "j", activeDeadlineSeconds=100)
    job["spec"]["template"]["metadata"]["annotations"] = {"podyard/arrives-after": "5m"}
    _, times = played(workload("StatefulSet", "j"), job)
    assert (300, 400) in times.values()


def test_a_bad_duration_names_its_pod():
    with pytest.raises(BadInput, match="Pod default/p: podyard/runs-for: '5' is not a duration"):
        played(task("p", "1", "1m", runs="5"))


def test_the_manual_shows_what_the_example_prints():
    manual = (ROOT / "docs/simulate.md").read_text()
    path, shown = re.search(
        r"\$ podyard simulate --timeline (\S+)\n(.*?)```", manual, re.S
    ).groups()
    assert run("--timeline", ROOT / path).stdout == shown
