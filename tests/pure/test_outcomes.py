"""Reading an outcome from a pod's status."""

import subprocess
import sys

import pytest

from podyard.model.outcome import outcome_of
from podyard.settings.monitor import MonitorSettings
from tests.builders import container, pod

DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def exited(name, code, second=0, reason="Error"):
    end = {"exitCode": code, "reason": reason, "finishedAt": f"2026-01-01T00:00:0{second}Z"}
    return {"name": name, "state": {"terminated": end}}


def waiting(name, reason, after=None):
    last = {"lastState": exited(name, after)["state"]} if after is not None else {}
    return {"name": name, "state": {"waiting": {"reason": reason}}, **last}


def status(phase, *main, init=(), **fields):
    return {"phase": phase, "containerStatuses": main, "initContainerStatuses": init, **fields}


@pytest.mark.parametrize(
    ("given", "blamed"),
    [
        (status("Failed", exited("a", 0), exited("b", 2)), ("Error", "b", 2)),
        (
            status("Failed", exited("a", 1, 5), exited("b", 137, 3, "OOMKilled")),
            ("OOMKilled", "b", 137),
        ),
        (
            status("Failed", waiting("a", "PodInitializing"), init=[exited("i", 4)]),
            ("Error", "i", 4),
        ),
        (status("Failed", exited("a", 1, 5), init=[exited("sidecar", 143)]), ("Error", "a", 1)),
        (status("Failed", exited("a", 137), reason="Evicted"), ("Evicted", "a", 137)),
        (
            status("Failed", exited("a", 0), reason="DeadlineExceeded"),
            ("DeadlineExceeded", "a", None),
        ),
        (status("Failed", waiting("a", "CrashLoopBackOff", after=2)), ("Error", "a", 2)),
        (status("Failed", reason="OutOfcpu"), ("OutOfcpu", None, None)),
    ],
)
def test_the_container_that_failed_first_is_blamed(given, blamed):
    sidecar = container("sidecar", restartPolicy="Always")
    outcome = outcome_of(pod(status=given, initContainers=[sidecar]), may_read=True)
    assert (outcome.reason, outcome.container, outcome.exit_code) == blamed
    assert outcome.wants_logs == (outcome.container is not None)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (waiting("a", "ContainerCreating"), None),
        (exited("a", 1), None),  # it is about to be restarted
        (waiting("a", "ErrImagePull"), "ErrImagePull"),
        (waiting("a", "CreateContainerConfigError"), "CreateContainerConfigError"),
        (waiting("a", "CrashLoopBackOff", after=0), "CrashLoopBackOff"),
        (exited("a", 1) | {"lastState": exited("a", 1)["state"]}, "CrashLoopBackOff"),
        (exited("a", 0) | {"lastState": exited("a", 1)["state"]}, None),
    ],
)
def test_what_keeps_a_container_from_running(given, reason):
    for each in (status("Running", given), status("Pending", init=[given])):
        trouble = pod(status=each).trouble
        assert (trouble and trouble.reason) == reason


@pytest.mark.parametrize(
    ("phase", "metadata", "reason"),
    [
        ("Running", DELETING, "Deleted"),
        ("Succeeded", DELETING, "EndNotSeen"),
        ("Running", {}, "EndNotSeen"),
    ],
)
def test_an_end_is_never_guessed(phase, metadata, reason):
    outcome = outcome_of(pod(status={"phase": phase}, metadata=metadata), may_read=True)
    assert (outcome.outcome, outcome.reason, outcome.exit_code) == ("deleted", reason, None)


def disrupted(reason, holds="True"):
    return {"conditions": [{"type": "DisruptionTarget", "status": holds, "reason": reason}]}


@pytest.mark.parametrize(
    ("given", "policy", "expected"),
    [
        (status("Running", exited("main", 0, 4)), "Never", "succeeded"),
        (status("Running", exited("main", 0, 4)), "OnFailure", "succeeded"),
        (status("Running", exited("main", 2, 4)), "Never", "failed"),
        (status("Running", exited("main", 2, 4)), "OnFailure", "deleted"),
        (status("Running", exited("main", 0, 4)), "Always", "deleted"),
        (status("Running", exited("main", 0, 6)), "Never", "deleted"),
        (status("Running", exited("main", 0, 4), waiting("b", "")), "Never", "deleted"),
        (status("Running", exited("main", 0, 4), **disrupted("Evicted")), "Never", "deleted"),
    ],
)
def test_a_deletion_after_the_last_exit_keeps_the_result(given, policy, expected):
    at_five = {"deletionTimestamp": "2026-01-01T00:00:35Z", "deletionGracePeriodSeconds": 30}
    deleted = pod(status=given, metadata=at_five, restartPolicy=policy)
    assert outcome_of(deleted, may_read=True).outcome == expected


DONE = exited("a", 0, reason="Completed")
KILLED = exited("a", 0, reason="OOMKilled")


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (status("Succeeded", DONE, **disrupted("TerminationByKubelet")), "TerminationByKubelet"),
        (status("Succeeded", **disrupted("TerminationByKubelet")), "TerminationByKubelet"),
        (status("Succeeded", DONE, reason="Terminated"), "Terminated"),
        (status("Succeeded", DONE, reason="Evicted"), "Evicted"),
        (status("Succeeded", KILLED), "OOMKilled"),
        (status("Succeeded", DONE, init=[KILLED | {"name": "i"}]), "OOMKilled"),
        (status("Succeeded", DONE, init=[KILLED | {"name": "sidecar"}]), None),
        (status("Succeeded", DONE | {"lastState": KILLED["state"]}), None),
        (status("Succeeded", DONE, **disrupted("PreemptionByScheduler")), None),
        (status("Succeeded", DONE, **disrupted("TerminationByKubelet", "False")), None),
    ],
)
def test_work_that_was_cut_short_fails_whatever_its_exit_code(given, reason):
    sidecar = container("sidecar", restartPolicy="Always")
    outcome = outcome_of(pod(status=given, initContainers=[sidecar]), may_read=True)
    expected = ("failed", reason, None) if reason else ("succeeded", None, 0)
    assert (outcome.outcome, outcome.reason, outcome.exit_code) == expected


def running(name):
    return {"name": name, "state": {"running": {}}}


@pytest.mark.parametrize(
    ("main", "helper", "default", "expected"),
    [
        (exited("a", 1), running("b"), "", ("Error", "a", True)),
        (KILLED, running("b"), "", ("OOMKilled", "a", True)),
        (exited("a", 1), running("b"), "b", ("Error", "a", False)),
        (running("a"), exited("b", 1), "", ("Error", "b", False)),
        (running("a"), exited("b", 0), "", None),
        (exited("a", 1), exited("b", 0), "", None),
        (running("a"), waiting("b", "ErrImagePull"), "", ("ErrImagePull", "b", False)),
        (waiting("a", "ErrImagePull"), running("b"), "", ("ErrImagePull", "a", True)),
    ],
)
def test_a_dead_container_is_trouble_but_a_live_main_one_is_kept(main, helper, default, expected):
    trouble = pod(
        status=status("Running", main, helper),
        metadata={"annotations": {"kubectl.kubernetes.io/default-container": default}},
        containers=[container("a"), container("b")],
        restartPolicy="Never",
    ).trouble
    assert (trouble and (trouble.reason, trouble.container, trouble.deletable)) == expected


@pytest.mark.parametrize(
    ("message", "deletable"),
    [
        ("failed to resolve reference: example.org/tool:503: not found", True),
        ("unexpected status: 401 Unauthorized", True),
        ("unexpected status: 429 Too Many Requests", False),
        ("unexpected status: 503 Service Unavailable", False),
        ("dial tcp: i/o timeout", False),
        ("pull QPS exceeded", False),
    ],
)
def test_an_outage_of_the_registry_may_pass(message, deletable):
    state = {"waiting": {"reason": "ImagePullBackOff", "message": message}}
    assert pod(status=status("Pending", {"state": state})).trouble.deletable == deletable


def test_an_empty_selector_selects_nothing():
    assert not MonitorSettings().selects({"a": "b"})


@pytest.mark.parametrize("size", ["256MB", "1Ki", "-1Gi", "1e300"])
def test_a_bad_size_is_refused_by_name(size):
    with pytest.raises(ValueError, match="maxSize"):
        MonitorSettings(max_size=size)


def test_the_client_imports_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import podyard.client
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "podyard\n"
