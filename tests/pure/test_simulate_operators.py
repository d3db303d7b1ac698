"""Operators' kinds make the pods that their operators would, in `simulate` and for `check`."""

import copy
import json
import random
from collections import Counter

import pytest

from podyard.errors import BadInput
from podyard.manifests.applied import AppliedManifests
from podyard.manifests.files import Origin
from podyard.manifests.manifest import manifests_of
from podyard.model.quantity import to_milli
from podyard.settings.schema import Settings
from tests import builders
from tests.builders import node_manifest, pod_manifest
from tests.pure.asking import answer
from tests.pure.yard import scheduler_with
from tests.simulating import placements, report, run, thing, workload

STORED = {"uid": "u", "resourceVersion": "1"}


def node(name="node", cpu="100", **labels):
    status = {"allocatable": {"cpu": cpu, "memory": "1Ti", "pods": 110}}
    return thing("Node", name, {"labels": labels}, status=status)


def template(cpu, **spec):
    container = {"name": "main", "image": "i", "resources": {"requests": {"cpu": cpu}}}
    metadata = {"annotations": {"podyard/runs-for": "1h"}}
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def custom(version, kind, metadata=None, status=None, **spec):
    return thing(kind, "x", metadata, spec=spec, status=status) | {"apiVersion": version}


def ray_cluster(**group):
    workers = {"groupName": "g", "template": template(4), **group}
    return {"headGroupSpec": {"template": template(2)}, "workerGroupSpecs": [workers]}


def ray(kind="RayCluster", metadata=None, **spec):
    return custom("ray.io/v1", kind, metadata, **spec)


def jobset(metadata=None, replicas=2, **job):
    job = {"spec": {"parallelism": 3, "completions": 3, "template": template(2)} | job}
    jobs = [{"name": "j", "replicas": replicas, "template": job}]
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", metadata, replicatedJobs=jobs)


def leaders(metadata=None, replicas=2, **group):
    group = {"size": 3, "leaderTemplate": template(1), "workerTemplate": template(4)} | group
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", metadata, **spec)


def spark(kind="SparkApplication", **spec):
    return custom("sparkoperator.k8s.io/v1beta2", kind, **spec)


def volcano(**spec):
    tasks = [
        {"name": "ps", "replicas": 1, "template": template(1)},
        {"name": "worker", "replicas": 3, "template": template(4)},
    ]
    return custom("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **spec)


def kubeflow(kind="PyTorchJob", field="pytorchReplicaSpecs", **spec):
    roles = {
        "Master": {"template": template(2)},
        "Worker": {"replicas": 3, "template": template(4)},
    }
    return custom("kubeflow.org/v1", kind, **{field: roles} | spec)


def mpi(**worker):
    roles = {"Launcher": {"template": template(1)}, "Worker": {"template": template(8), **worker}}
    return kubeflow("MPIJob", "mpiReplicaSpecs", mpiReplicaSpecs=roles)


def scene_of(*given, fold=True):
    manifests = manifests_of([(each, Origin("file")) for each in given], "default", [])
    return AppliedManifests(manifests, {}, Settings(), [], fold=fold)


def folded(given):
    """Return one pod for each set of pods that are alike, with how many it stands for."""
    scene = scene_of(given)
    pods = (item for key, item in scene.objects.items() if key[0] == "Pod")
    return [(pod, scene.copies.get(pod.uid, 1)) for pod in pods]


def checked(given):
    """Return the answer to a check of one manifest, on a node with 10 CPUs."""
    cluster = scheduler_with([builders.node(cpu="10", memory="1Ti")])._cluster
    return answer(cluster, json.dumps({"pod": given}))


SPARK = {
    "driver": {"cores": 1, "memory": "2g", "memoryOverhead": "1g"},
    "executor": {"cores": 2, "instances": 3, "memory": "4g", "memoryOverhead": "1024"},
}
TWO_WORKERS = ray_cluster(replicas=2)
SIZES = {
    "RayCluster": (ray(**ray_cluster(replicas=3)), 4, "14"),
    "ray minimum and hosts": (ray(**ray_cluster(minReplicas=2, numOfHosts=2)), 5, "18"),
    "ray maximum": (ray(**ray_cluster(replicas=9, maxReplicas=1)), 2, "6"),
    "ray autoscaler": (ray(**ray_cluster(), enableInTreeAutoscaling=True), 1, "2500m"),
    "RayJob": (ray("RayJob", rayClusterSpec=TWO_WORKERS), 4, "10500m"),
    "by HTTP": (ray("RayJob", rayClusterSpec=TWO_WORKERS, submissionMode="HTTPMode"), 3, "10"),
    "by sidecar": (
        ray("RayJob", rayClusterSpec=TWO_WORKERS, submissionMode="SidecarMode"),
        3,
        "10500m",
    ),
    "on another cluster": (ray("RayJob", clusterSelector={"ray.io/cluster": "c"}), 1, "500m"),
    "RayService": (ray("RayService", rayClusterConfig=TWO_WORKERS), 3, "10"),
    "JobSet": (jobset(), 6, "12"),
    "LeaderWorkerSet": (leaders(), 6, "18"),
    "no leader template": (leaders(leaderTemplate=None), 6, "24"),
    "SparkApplication": (spark(**SPARK), 4, "7"),
    "scheduled Spark": (spark("ScheduledSparkApplication", template=SPARK), 4, "7"),
    "dynamic": (spark(dynamicAllocation={"enabled": True, "minExecutors": 4}), 5, "5"),
    "sparkConf": (
        spark(sparkConf={"spark.executor.instances": "2"}, executor={"coreRequest": "250m"}),
        3,
        "1500m",
    ),
    "Volcano": (volcano(), 4, "13"),
    "PyTorchJob": (kubeflow(), 4, "14"),
    "suspended": (kubeflow(runPolicy={"suspend": True}), 4, "14"),
    "TFJob": (kubeflow("TFJob", "tfReplicaSpecs"), 4, "14"),
    "XGBoostJob": (kubeflow("XGBoostJob", "xgbReplicaSpecs"), 4, "14"),
    "PaddleJob": (kubeflow("PaddleJob", "paddleReplicaSpecs"), 4, "14"),
    "JAXJob": (kubeflow("JAXJob", "jaxReplicaSpecs"), 4, "14"),
    "MPIJob": (mpi(replicas=2), 3, "17"),
    "no MPI workers": (mpi(), 1, "1"),
    "suspended Job": (workload("Job", "j", "5", parallelism=3, suspend=True), 3, "15"),
    "suspended CronJob": (
        thing(
            "CronJob",
            "c",
            spec={"suspend": True, "jobTemplate": {"spec": {"template": template(5)}}},
        ),
        1,
        "5",
    ),
}


@pytest.mark.parametrize(("given", "pods", "cpu"), SIZES.values(), ids=SIZES)
def test_every_command_counts_the_pods_that_the_operator_makes(given, pods, cpu):
    found = report(given=[node(), given])
    assert (len(found["pods"]), found["resources"]["cpu"]["after"]) == (pods, cpu)
    assert report("--timeline", given=[node(), given])["started"] == pods
    assert run(given=[node(cpu="100m"), given]).return_value == 1
    assert sum(copies for _, copies in folded(given)) == pods
    assert sum(n * dict(pod.shape.requests)["cpu"] for pod, n in folded(given)) == to_milli(cpu)


@pytest.mark.parametrize(
    ("spec", "memory"),
    [
        (SPARK, "18Gi"),
        ({"type": "Scala"}, "2816Mi"),
        ({"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "100"}}, "2966Mi"),
        ({"memoryOverheadFactor": "1", "driver": {"memory": "2G"}}, "6Gi"),
    ],
)
def test_spark_adds_its_overhead_to_the_heap(spec, memory):
    assert report(given=[node(), spark(**spec)])["resources"]["memory"]["after"] == memory


def test_spark_pods_get_their_devices_selectors_and_sidecars():
    sidecars = template(2)["spec"]["containers"]
    executor = {"gpu": {"name": "nvidia.com/gpu", "quantity": 2}, "sidecars": sidecars}
    given = spark(nodeSelector={"pool": "a"}, executor=executor)
    shape = folded(given)[1][0].shape
    assert dict(shape.requests).items() >= {"cpu": 3000, "nvidia.com/gpu": 2}.items()
    assert shape.node_selector == (("pool", "a"),)


RAY_GANG = {"labels": {"ray.io/gang-scheduling-enabled": "true"}}
GANGS = {
    "Volcano": (volcano(), 0),
    "its minimum": (volcano(minAvailable=2), 3),
    "Kubeflow": (kubeflow(runPolicy={"schedulingPolicy": {}}), 0),
    "Kubeflow for podyard": (mpi(replicas=2, template=template(8, schedulerName="podyard")), 0),
    "no gang asked for": (kubeflow(), 3),
    "Ray": (ray(metadata=RAY_GANG, **ray_cluster(replicas=3)), 0),
    "each group": (leaders(workerTemplate=template(4, schedulerName="volcano")), 3),
}


@pytest.mark.parametrize(("given", "placed"), GANGS.values(), ids=GANGS)
def test_a_gang_starts_whole_or_not_at_all(given, placed):
    assert sum(map(bool, placements(given=[node(cpu="10"), given]).values())) == placed


ENDING = ray_cluster(replicas=3, minReplicas=1, template=template(4, restartPolicy="Never"))
AT_ONCE = {
    "PyTorch": (kubeflow(), 4),
    "elastic PyTorch": (kubeflow(elasticPolicy={"minReplicas": 2, "maxReplicas": 4}), 2),
    "left to the gang": (kubeflow(runPolicy={"schedulingPolicy": {"minAvailable": 2}}), 0),
    "MPI": (mpi(replicas=5), 6),
    "Ray": (ray(**ENDING), 4),
    "autoscaled Ray": (ray(**ENDING, enableInTreeAutoscaling=True), 2),
    "RayJob": (ray("RayJob", rayClusterSpec=ENDING), 5),
    "Spark": (spark(**SPARK), 2),
}


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize(("given", "needed"), AT_ONCE.values(), ids=AT_ONCE)
def test_an_operator_says_how_many_pods_must_run_at_once(given, needed, fold):
    scene = scene_of(given, fold=fold)
    assert sum(scene.copies.get(uid, 1) for uid, must in scene.at_once.items() if must) == needed


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        (kubeflow(), "never"),
        (kubeflow(elasticPolicy={"minReplicas": 2}), "later"),
        (mpi(replicas=2), "never"),
        (ray(**ENDING), "never"),
        (ray(**ENDING, enableInTreeAutoscaling=True), "later"),
        (spark(driver={"cores": 6}, executor={"cores": 6}), "never"),
        (spark(driver={"cores": 4}, executor={"cores": 6, "instances": 9}), "later"),
    ],
)
def test_a_check_says_never_if_the_pods_that_must_run_at_once_do_not_fit(given, verdict):
    assert checked(given).verdict == verdict


def test_a_manifest_that_the_api_server_would_refuse_is_bad_input_to_a_check():
    resources = {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}
    given = workload("Job", "j", pod={"containers": [{"name": "c", "resources": resources}]})
    with pytest.raises(BadInput, match="Job j: The API server would refuse it: container c"):
        checked(given)


def test_the_roles_of_a_gang_share_it_for_a_check():
    ps, worker = (pod.gang for pod, _ in folded(volcano()))
    assert (ps.key, ps.spec, ps.spec.min_members) == (worker.key, worker.spec, 4)
    assert {role.name: role.minimum for role in ps.spec.roles} == {ps.role: 1, worker.role: 3}


def test_gangs_and_completions_play_through_time():
    second = volcano() | {"metadata": {"name": "y"}}
    assert report("--timeline", given=[node(cpu="20"), volcano(), second])["meanWait"] == 1800
    assert report("--timeline", given=[node(), jobset(completions=6)])["started"] == 12


@pytest.mark.parametrize(
    "given",
    [
        jobset({"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}),
        leaders({"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}}),
    ],
)
def test_exclusive_topology_gives_each_group_its_own_domain(given):
    racks = [node("a", rack="a"), node("b", rack="b")]
    assert Counter(placements(given=[*racks, given]).values()) == {"a": 3, "b": 3}
    assert Counter(placements(given=[racks[0], given]).values()) == {"a": 3, None: 3}


def running(name, cpu, labels):
    spec = template(cpu, nodeName="node")["spec"]
    return thing("Pod", name, STORED | {"uid": name, "labels": labels}, spec=spec)


def test_a_dumped_object_makes_only_the_pods_that_it_lacks():
    labels = {"volcano.sh/job-name": "x", "volcano.sh/task-spec": "worker"}
    pods = [running(f"x-worker-{n}", 4, labels) for n in (0, 2)]
    job = volcano(metadata=STORED)
    assert placements(given=[node(), job, *pods]) == {"x-ps-0": "node", "x-worker-1": "node"}
    done = volcano(metadata=STORED, status={"state": {"phase": "Completed"}})
    assert placements(given=[node(), done]) == {}


def test_a_set_that_grows_keeps_its_groups():
    labels = {
        f"leaderworkerset.sigs.k8s.io/{k}": v for k, v in (("name", "x"), ("group-index", "0"))
    }
    pods = [running(n, cpu, labels) for n, cpu in (("x-0", 1), ("x-0-1", 4), ("x-0-2", 4))]
    found = report(given=[node(), *pods, leaders()])
    assert [pod["name"] for pod in found["pods"]] == ["x-1", "x-1-1", "x-1-2"]
    assert found["resources"]["cpu"]["after"] == "18"


def test_a_dump_counts_an_object_and_what_was_made_from_it_once():
    owner = {"ownerReferences": [{"kind": "RayService", "name": "x"}], "name": "x-abcde"}
    given = [
        ray("RayService", STORED, rayClusterConfig=TWO_WORKERS),
        ray(metadata=STORED | owner, **TWO_WORKERS),
    ]
    assert len(placements(given=[node(), *given])) == 3


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (ray(**ray_cluster(replica=3)), "did you mean replicas"),
        (
            ray(**ray_cluster(), extra={"template": template(1)}),
            "extra: unknown field, and it hold",
        ),
        (ray(**ray_cluster(template={})), r"workerGroupSpecs\[0\].template.spec has no containers"),
        (kubeflow("TFJob"), "pytorchReplicaSpecs: unknown field"),
        (custom("kubeflow.org/v1", "TFJob"), "it describes no pods"),
        (mpi(template=template(1, nodeSelecter={})), "did you mean nodeSelector"),
        (spark(driver={"memory": "1.5g"}), "spark.driver.memory: '1.5g' is not a size"),
        (spark("Sparkapplication"), "did you mean SparkApplication"),
        (jobset(replicas=2**30), "limit of 10,000 Jobs"),
        (leaders(replicas=2**30), "limit of 10,000 groups"),
    ],
)
def test_a_mistake_is_named(given, problem):
    with pytest.raises(BadInput, match=problem):
        run(given=[node(), given])


def test_no_value_of_the_wrong_type_gives_a_traceback():
    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list) and key != "containers":
                yield from slots(value[key])

    rng, refused = random.Random(1), 0
    for name in ("RayJob", "JobSet", "LeaderWorkerSet", "SparkApplication", "Volcano", "MPIJob"):
        given = copy.deepcopy(SIZES[name][0])
        for holder, key in list(slots(given)):
            kept, holder[key] = holder[key], rng.choice([None, 7, "x", [], [None], {"a": []}])
            try:
                run(given=[node(), given])
            except BadInput:
                refused += 1
            holder[key] = kept
    assert refused > 50


UNREAD = {
    "template": {"deep": [{"template": template(500)}]},
    "workflow": {"templates": [{"container": {"image": "i"}}]},
    "amounts": {"predictor": {"resources": {"limits": {"nvidia.com/gpu": 1}}}},
    "runtime": {"runtimeRef": {"name": "torch"}},
    "image": {"image": "flink", "taskManager": {"resource": {"cpu": 500}}},
    "image in a setting": {"sparkConf": {"spark.kubernetes.container.image": "spark"}},
    "image name": {"instances": 3, "imageName": "postgres"},
    "step": {"steps": [{"computeResources": {"requests": {"cpu": 500}}}]},
    "reference": {"workflowTemplateRef": {"name": "align"}},
}


@pytest.mark.parametrize("spec", UNREAD.values(), ids=UNREAD)
@pytest.mark.parametrize("flags", [(), ("--each",), ("--timeline",)])
def test_work_that_cannot_be_read_is_never_a_yes(spec, flags):
    given = [node(), custom("example.com/v1", "Experiment", **spec)]
    result = run(*flags, given=given)
    assert result.return_value == 1
    assert "Experiment x" in result.stdout
    assert report(*flags, given=given)["passedOver"] == ["Experiment x"]


@pytest.mark.parametrize("kind", ["SparkApplication", "FlinkDeployment", "TaskRun", "ScaledJob"])
def test_an_unread_kind_that_is_named_like_a_workload_is_never_a_yes(kind):
    assert report(given=[node(), custom("example.com/v1", kind)])["passedOver"] == [f"{kind} x"]


@pytest.mark.parametrize("kind", ["Service", "Event", "Role", "PodTemplate"])
def test_a_custom_kind_is_not_harmless_for_sharing_a_built_in_name(kind):
    result = run(given=[node(), custom("serving.knative.dev/v1", kind, template=template(500))])
    assert (result.return_value, f"{kind} x" in result.stdout) == (1, True)
    result = run(given=[node(), custom("v1", kind, template=template(500))])
    assert (result.return_value, result.stderr) == (0, "")


def test_an_object_that_makes_no_pods_is_no_obstacle():
    monitor = custom("monitoring.coreos.com/v1", "ServiceMonitor", endpoints=[{"port": "web"}])
    assert run(given=[node(), monitor]).return_value == 0


@pytest.mark.parametrize("flags", [(), ("--each",), ("--timeline",)])
@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (pod_manifest(nodeName="gone"), "Its nodeName is gone, and there is no such node."),
        (workload("Job", "j", pod={"nodeName": "gone"}), "Its nodeName is gone, and there is no"),
        (workload("Job", "j", "500", {"nodeName": "node"}), "node, which has too little cpu free"),
        (pod_manifest(nodeName="node", priorityClassName="p"), "no PriorityClass named p"),
    ],
)
def test_a_new_pod_that_its_own_node_would_not_run_is_not_placed(given, reason, flags):
    result = run(*flags, given=[node_manifest(), given])
    assert result.return_value == 1
    assert reason in result.stdout


def test_what_a_dump_holds_and_does_not_run_is_named():
    held = workload("Job", "held", suspend=True) | {"metadata": STORED | {"name": "held"}}
    result = run(given=[node("other"), held, running("lost", 1, {})])
    assert "Job held is suspended in its cluster" in result.stderr
    assert "unknown nodes were left out: default/lost on node" in result.stderr
