"""A TrainJob makes the pods that its runtime describes."""

import pytest

from podyard.errors import BadInput
from tests.pure.test_simulate_operators import custom, node, scene_of, template
from tests.simulating import placements, report, run

VERSION = "trainer.kubeflow.org/v1alpha1"
TWO_CPUS = {"requests": {"cpu": "2"}}
GANG = {"podGroupPolicy": {"coscheduling": {"scheduleTimeoutSeconds": 60}}}


def job_of(name, step=None, **fields):
    pods = template(1)
    pods["spec"]["containers"][0]["name"] = "node"
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    job = {"metadata": {"labels": labels}, "spec": {"template": pods}}
    return {"name": name, "template": job, **fields}


def runtime(*jobs, kind="ClusterTrainingRuntime", metadata=None, **spec):
    spec = {"mlPolicy": {"numNodes": 2, "torch": {}}} | spec
    jobset = {"spec": {"replicatedJobs": list(jobs or [job_of("node", "trainer")])}}
    return custom(VERSION, kind, metadata, template=jobset, **spec)


def mpi_runtime(**mpi):
    jobs = job_of("launcher", "trainer"), job_of("node")
    return runtime(*jobs, mlPolicy={"numNodes": 1, "mpi": mpi})


def train_job(runtime_kind=None, **spec):
    return custom(VERSION, "TrainJob", runtimeRef={"name": "x", "kind": runtime_kind}, **spec)


STAGED = (
    job_of("dataset-initializer", "dataset-initializer"),
    job_of("node", "trainer", dependsOn=[{"name": "dataset-initializer", "status": "Complete"}]),
)
FOUR = train_job(trainer={"numNodes": 4, "resourcesPerNode": TWO_CPUS, "image": "i"})
SIZES = {
    "as the runtime says": (runtime(), train_job(), 2, "2", 2),
    "as the job says": (runtime(), FOUR, 4, "8", 4),
    "namespaced": (runtime(kind="TrainingRuntime"), train_job("TrainingRuntime"), 2, "2", 2),
    "initializer": (runtime(*STAGED), FOUR, 5, "9", 4),
    "MPI": (mpi_runtime(), FOUR, 5, "9", 5),
    "launcher as node": (mpi_runtime(runLauncherAsNode=True), FOUR, 4, "8", 4),
}


@pytest.mark.parametrize(("known", "job", "pods", "cpu", "at_once"), SIZES.values(), ids=SIZES)
def test_a_train_job_is_sized_from_itself_and_its_runtime(known, job, pods, cpu, at_once):
    found = report(given=[node(), job, known])
    assert (len(found["pods"]), found["resources"]["cpu"]["after"]) == (pods, cpu)
    assert sum(scene_of(job, known, fold=False).at_once.values()) == at_once


@pytest.mark.parametrize(("policy", "placed"), [({}, 3), (GANG, 0)])
def test_a_pod_group_policy_makes_a_gang(policy, placed):
    assert (
        sum(map(bool, placements(given=[node(cpu="7"), runtime(**policy), FOUR]).values()))
        == placed
    )


CHANGE = {"nodeSelector": {"pool": "b"}, "containers": [{"name": "node", "env": []}]}
TARGET = {"targetJobs": [{"name": "node"}]}
PATCHED_JOB = {"name": "node", "template": {"spec": {"template": {"spec": CHANGE}}}}
PATCH = {"template": {"spec": {"replicatedJobs": [PATCHED_JOB]}}}
OVERRIDES = {
    "podSpecOverrides": TARGET | CHANGE,
    "podTemplateOverrides": TARGET | {"spec": CHANGE},
    "runtimePatches": {"manager": "example.com/me", "trainingRuntimeSpec": PATCH},
}


@pytest.mark.parametrize("field", OVERRIDES)
def test_overrides_are_merged_into_the_runtime(field):
    job = train_job(**{field: [OVERRIDES[field]]})
    found = report(given=[node("a"), node("b", cpu="1", pool="b"), runtime(), job])
    assert [pod["node"] for pod in found["pods"]] == ["b", None]


def test_a_runtime_alone_makes_no_pods():
    result = run(given=[node(), runtime()])
    assert (result.return_value, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ([FOUR], "its ClusterTrainingRuntime x was not found"),
        (
            [
                runtime(kind="TrainingRuntime", metadata={"namespace": "other"}),
                train_job("TrainingRuntime"),
            ],
            "its TrainingRuntime x was not found",
        ),
        ([runtime(*STAGED, **GANG), FOUR], "its gang would never fill"),
        ([runtime(), train_job(trainer={"numNode": 4})], "did you mean numNodes"),
    ],
)
def test_a_train_job_that_cannot_be_judged_is_refused(given, problem):
    with pytest.raises(BadInput, match=problem):
        run(given=[node(), *given])
