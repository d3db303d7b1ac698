"""`wait` succeeds only for work that did, and `cancel` finds all that still runs."""

import time

import pytest

from tests.builders import pod_manifest
from tests.cluster.custom_kinds import definition
from tests.cluster.kube import pod_path
from tests.cluster.steps import gang
from tests.groups import grant
from tests.job_steps import end_job, end_pod, gpu_nodes, job_manifest, pod_of, submit, wait_job
from tests.pure.yard import member_of

KUBEFLOW = "kubeflow.org/v1"
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


@pytest.fixture
def start(kube, podyard, redis_server):
    gpu_nodes(kube, 1)
    return lambda: podyard.run(redis=redis_server.url).wait_scheduling()


@pytest.fixture
def run(command, proxy):
    def call(verb, name, daemon=None):
        server = ["--server", daemon.url, "--timeout", "5s"] if daemon else []
        return command(verb, name, "-n", "default", "--kubeconfig", proxy.kubeconfig, *server)

    return call


def owned_by(kind, name, uid="owner"):
    owner = {"apiVersion": KUBEFLOW, "kind": kind, "name": name, "uid": uid, "controller": True}
    return {"ownerReferences": [owner]}


def two_pods_of_an_operator(kube):
    kube.create_many(pod_manifest(f"t-{n}", metadata=owned_by("TFJob", "t")) for n in range(2))
    kube.wait_all_bound()
    time.sleep(5)


def test_a_gang_that_is_cancelled_after_one_success_is_cancelled(kube, start, run):
    daemon = start()
    kube.create_many(gang("team", 3))
    kube.wait_all_bound()
    end_pod(kube, "team-0")
    time.sleep(10)
    assert run("cancel", "gang/team").returncode == 0
    wait_job(daemon, "team", state="cancelled")


@pytest.mark.parametrize(("later", "state"), [(2, "succeeded"), (60, "cancelled")])
def test_only_a_prompt_clean_up_by_the_owner_leaves_a_success(kube, start, later, state):
    daemon = start()
    two_pods_of_an_operator(kube)
    end_pod(kube, "t-0")
    time.sleep(later)
    kube.delete(pod_path("t-1"))
    wait_job(daemon, "t", state=state)


@pytest.mark.parametrize("replaced", [True, False])
def test_a_job_outlasts_the_grace_period_of_its_evicted_pod(kube, start, replaced):
    daemon = start()
    two_pods_of_an_operator(kube)
    end_pod(kube, "t-0")
    time.sleep(10)
    kube.patch(pod_path("t-1"), {"status": {"conditions": [EVICTED]}}, "status")
    kube.delete(pod_path("t-1"), grace=30)
    time.sleep(30)
    assert wait_job(daemon, "t")["state"] == "running"
    kube.delete(pod_path("t-1"))
    if replaced:
        kube.create(pod_manifest("t-1", metadata=owned_by("TFJob", "t")))
    time.sleep(10)
    assert wait_job(daemon, "t")["state"] == ("running" if replaced else "failed")


@pytest.mark.parametrize(
    ("completions", "code", "state"), [(2, 0, "succeeded"), (2, 3, "failed"), (9, 0, "cancelled")]
)
def test_a_job_that_went_unseen_succeeded_only_if_all_its_tasks_did(
    kube, start, completions, code, state
):
    daemon = start()
    manifest = job_manifest("array", 2)
    job = kube.create(manifest | {"spec": manifest["spec"] | {"completions": completions}})
    kube.create_many(pod_of(job, rank) for rank in range(2))
    kube.wait_all_bound()
    end_pod(kube, "array-0", code)
    time.sleep(5)
    daemon.stop()
    end_pod(kube, "array-1")
    for each in job, pod_path("array-0"), pod_path("array-1"):
        kube.delete(each)
    wait_job(start(), "array", state=state, reason="EndNotSeen")


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_each_run_of_a_gangs_name_is_a_job_of_its_own(kube, start, run, restart, names):
    daemon = start()

    def begin(prefix):
        pods = [pod_manifest(f"{prefix}{n}", metadata=member_of("team", 2)) for n in range(2)]
        kube.create_many(pods)
        return wait_job(daemon, "team", state="running")

    first = begin(names[0])
    for n in range(2):
        end_pod(kube, f"{names[0]}{n}")
    time.sleep(60)
    second = begin(names[1])
    assert second["uid"] != first["uid"]
    if restart:
        time.sleep(5)
        daemon.stop()
        daemon = start()
        assert wait_job(daemon, "team", state="running")["uid"] == second["uid"]
    assert run("cancel", "gang/team").returncode == 0
    time.sleep(10)
    kube.patch(pod_path(f"{names[0]}1"), {"metadata": {"labels": {"seen": "again"}}})
    time.sleep(10)
    assert run("wait", "gang/team", daemon).returncode == 1
    ended = daemon.request("/v1/jobs?state=ended")[1]["jobs"]
    results = [(job["state"], job["pods"]["succeeded"]) for job in ended]
    assert results == [("cancelled", 0), ("succeeded", 2)]


def test_a_new_job_does_not_get_the_result_of_its_namesake(kube, start, run, proxy):
    daemon = start()
    old = submit(kube, "step", 1)
    kube.wait_all_bound()
    end_pod(kube, "step-0")
    end_job(kube, old)
    assert run("wait", "job/step", daemon).returncode == 0
    proxy.silence_watches()
    kube.delete(old)
    kube.create(job_manifest("step", 1))
    assert "waits" in (waited := run("wait", "job/step", daemon)).stdout
    assert waited.returncode == 1


@pytest.mark.parametrize("ended_job", ["mpi-launcher", "mpi"])
def test_an_ended_job_does_not_keep_running_work_from_being_cancelled(kube, run, ended_job):
    rule = {"apiGroups": ["kubeflow.org"], "resources": ["mpijobs"], "verbs": ["get", "delete"]}
    grant(kube, "owners", [rule], "group owners")
    kube.create(definition("MPIJob", KUBEFLOW))
    owner = kube.create({"apiVersion": KUBEFLOW, "kind": "MPIJob", "metadata": {"name": "mpi"}})
    owned = owned_by("MPIJob", "mpi", owner["metadata"]["uid"])
    job = job_manifest(ended_job, 1)
    job["metadata"] |= owned if ended_job == "mpi-launcher" else {}
    end_job(kube, kube.create(job), "Failed")
    kube.create(pod_manifest("worker", metadata=owned))
    assert run("cancel", "job/mpi").stderr == ""
    assert kube.get(owner) is None


@pytest.mark.parametrize(("driver_ends", "state"), [(True, "succeeded"), (False, "cancelled")])
def test_a_driver_decides_the_end_of_its_job(kube, start, driver_ends, state):
    daemon = start()
    uid = kube.create(pod_manifest("driver"))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": uid, "controller": True}
    kube.create_many(pod_manifest(n, metadata={"ownerReferences": [owner]}) for n in "ab")
    kube.wait_all_bound()
    time.sleep(5)
    end_pod(kube, "driver" if driver_ends else "a")
    time.sleep(2)
    for name in "driver", "a", "b":
        kube.delete(pod_path(name))
    wait_job(daemon, "driver", state=state)


def test_an_evicted_pod_that_never_goes_does_not_keep_a_success_from_ending(kube, start):
    daemon = start()
    two_pods_of_an_operator(kube)
    kube.patch(pod_path("t-1"), {"status": {"conditions": [EVICTED]}}, "status")
    kube.delete(pod_path("t-1"), grace=30)
    time.sleep(60)
    end_pod(kube, "t-0")
    wait_job(daemon, "t", state="succeeded")


@pytest.mark.parametrize(("retried", "state"), [(True, "succeeded"), (False, "failed")])
def test_a_failure_counts_in_an_unseen_end_unless_it_was_retried(kube, start, retried, state):
    daemon = start()
    two_pods_of_an_operator(kube)
    end_pod(kube, "t-0", 1)
    time.sleep(2)
    if retried:
        kube.create(pod_manifest("again", metadata=owned_by("TFJob", "t")))
    time.sleep(5)
    daemon.stop()
    for name in kube.placements():
        if name != "t-0":
            end_pod(kube, name)
        kube.delete(pod_path(name))
    wait_job(start(), "t", state=state, reason="EndNotSeen")
