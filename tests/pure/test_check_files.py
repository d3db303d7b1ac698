import json

import pytest

from podyard.errors import BadInput
from podyard.model.planning import SET_LABEL
from podyard.settings.shares import Share
from tests.builders import container, node, pod, pod_manifest
from tests.pure.asking import answer, as_sent
from tests.pure.test_simulate_operators import jobset, kubeflow, leaders, mpi, spark, volcano
from tests.pure.test_volumes import decoded
from tests.pure.yard import affinity, member_of, scheduler_with, selecting

GPU, ZONE = "nvidia.com/gpu", "topology.kubernetes.io/zone"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
DEFAULT_CLASS = {
    "kind": "StorageClass",
    "metadata": {
        "name": "disks",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": "disk.example.com",
    "volumeBindingMode": "WaitForFirstConsumer",
}


def workload(kind, size, name="w", metadata=None, more=None, **pod_fields):
    spec = pod_manifest(**pod_fields)["spec"] | (
        {"restartPolicy": "Never"} if kind == "Job" else {}
    )
    sized = {} if size is None else {"parallelism" if kind == "Job" else "replicas": size}
    template = {"template": {"metadata": metadata or {}, "spec": spec}}
    return {"kind": kind, "metadata": {"name": name}, "spec": template | sized | (more or {})}


def ask(*manifests, objects=None, **fields):
    cluster = scheduler_with(objects or [node("a"), node("b")])._cluster
    return answer(cluster, json.dumps({"manifests": manifests, **fields}))


def test_a_gang_must_fit_in_one_topology_domain():
    zones = [node(f"{z}{n}", allocatable={GPU: "8"}, labels={ZONE: z}) for z in "ab" for n in "123"]

    def gang(size, topology=ZONE):
        members = member_of("g", size, topology)
        return workload("Job", size, metadata=members, requests={GPU: "8"})

    found = ask(gang(5), objects=zones)
    assert (found.verdict, found.error) == (
        "never",
        f"Its gang needs 5 at once, and at most 3 would ever fit in one {ZONE}.",
    )
    assert ask(gang(5, None), objects=zones).verdict == "now"
    assert ask(gang(3), objects=zones).verdict == "now"
    busy = [pod(z, nodeName=f"{z}1", requests={GPU: "1"}) for z in "ab"]
    assert ask(gang(3), objects=zones + busy).verdict == "later"


def test_a_gang_is_said_to_need_its_minimum_and_no_other_number():
    many = workload("Deployment", 40, metadata=member_of("g", 2))
    assert (
        ask(many).error == "Too many copies: 40 asked, and the most that would fit together is 8."
    )
    members = member_of("g", 40)
    running = [pod(name, nodeName="a", metadata=members) for name in "xy"]
    found = ask(workload("Job", 40, metadata=members), objects=[node("a"), *running])
    assert (
        found.error
        == "Its gang needs 40 at once, and at most 4 of the 38 that it lacks would ever fit."
    )


def test_pods_whose_affinity_to_each_other_fits_no_domain_never_run():
    zones = [node(f"{z}{n}", labels={ZONE: z}) for z in "ab" for n in "12"]
    near = {"cpu": "4", **affinity(near=[selecting({"app": "x"}, ZONE)])}

    def verdict(kind, size, metadata, *more):
        return ask(workload(kind, size, metadata=metadata, **near), *more, objects=zones).verdict

    plain = {"labels": {"app": "x"}}
    assert (
        verdict("Deployment", 3, plain) == verdict("Job", 3, member_of("g", 3, app="x")) == "never"
    )
    assert verdict("Deployment", 2, plain) == "now"
    assert verdict("Job", 3, plain) == "later"
    partners = workload("Job", 1, "partner", plain, cpu=None)
    assert verdict("Deployment", 3, plain, partners) == "later"


@pytest.mark.parametrize("completions", [2, 8])
def test_a_job_that_cannot_make_its_gangs_minimum_draws_a_warning(completions):
    def job(name):
        return workload("Job", 2, name, member_of("g", 4), {"completions": completions})

    (warning,) = ask(job("one")).warnings
    assert warning.startswith(
        "gang g needs 4 members, and this makes only 2 at once; it will never"
    )
    both = ask(job("one"), job("two"))
    assert (both.verdict, both.warnings) == ("now", ())


def test_a_pod_group_is_read_from_the_file_and_then_forgotten():
    job = workload("Job", 9, metadata={"labels": {"scheduling.x-k8s.io/pod-group": "g"}})
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    group |= {"metadata": {"name": "g"}, "spec": {"minMember": 9}}
    cluster = scheduler_with([node("a"), node("b")])._cluster
    assert answer(cluster, json.dumps({"manifests": [job, group]})).verdict == "never"
    alone = answer(cluster, json.dumps({"pod": job}))
    assert (alone.verdict, "PodGroup g is not found" in alone.reasons[0]) == ("later", True)


@pytest.mark.parametrize(
    ("manifests", "verdict", "said"),
    [
        ([workload("Job", 8)], "now", ""),
        ([workload("Job", 100)], "later", "only 8 of the 100"),
        ([workload("Job", 1_000_000)], "later", "only 8 of the 1000000"),
        ([workload("Deployment", 9)], "never", "would fit together is 8"),
        ([workload("Job", 1), workload("Deployment", 1, cpu="500")], "never", "Deployment w: No"),
        ([workload("Job", 5, "one"), workload("Job", 5, "two")], "later", "Job two: only 3 of"),
        ([workload("Deployment", 5, "a"), workload("StatefulSet", 5)], "never", "10 asked"),
        ([workload("DaemonSet", None, cpu="4")], "now", ""),
        ([workload("DaemonSet", None, cpu="5")], "never", "cpu is short"),
        ([workload("Job", 2, metadata=member_of("g", 4))], "later", "needs 4 members, and has 2"),
        ([workload("Job", 2, metadata=member_of("g", "x"))], "never", "must be a whole number"),
        ([workload("Job", 20, metadata=member_of("g", 8))], "later", "only 8 of the 20"),
        (
            [pod_manifest(resourceClaims=[{"name": "c", "resourceClaimName": "c"}])],
            "later",
            "does not exist",
        ),
        ([pod_manifest(schedulingGates=[{"name": "g"}])], "later", "scheduling gates: g"),
        ([pod_manifest(labels={SET_LABEL: "s"})], "later", "planned set"),
        ([pod_manifest(nodeName="a")], "now", ""),
        ([pod_manifest(nodeName="gone")], "never", "gone"),
        ([pod_manifest(n, "3", nodeName="a") for n in "xy"], "never", "Pod y"),
    ],
)
def test_all_of_a_file_is_judged(manifests, verdict, said):
    found = ask(*manifests)
    assert found.verdict == verdict
    assert said in " ".join([found.error or "", *found.reasons])


@pytest.mark.parametrize("given", [jobset(), kubeflow(), leaders(), mpi(), spark(), volcano()])
def test_operators_kinds_are_judged(given):
    assert ask(given, objects=[node(cpu="18")]).verdict == "now"
    assert ask(given, objects=[node(cpu="500m")]).verdict == "never"


def test_a_dump_of_finished_work_is_judged_afresh():
    done = workload("Job", 3, cpu="4", more={"completions": 3})
    done["metadata"] |= {"uid": "u", "resourceVersion": "7"}
    done["status"] = {"succeeded": 3, "conditions": [{"type": "Complete", "status": "True"}]}
    assert ask(done).reasons == ("only 2 of the 3 copies fit the free room",)


def test_claims_that_come_with_the_pods_get_the_clusters_default_class():
    ephemeral = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}}]
    templates = {"volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": CLAIM}]}
    for each in (workload("Job", 3, volumes=ephemeral), workload("StatefulSet", 3, more=templates)):
        assert ask(each, objects=[node(), decoded(DEFAULT_CLASS)]).verdict == "now"
        assert "has no StorageClass" in ask(each).reasons[0]


def test_policies_in_the_file_apply():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "5"}}]}
    limit_range = {"kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits}
    assert ask(workload("Job", 1, cpu=None), limit_range).verdict == "never"


@pytest.mark.parametrize("request_", [{"cores": 3}, {"pod": workload("Job", 1, cpu="3")}])
def test_the_namespace_decides_the_cap(request_):
    cluster = scheduler_with([node()], shares={"small": Share(caps={"cpu": "2"})})._cluster
    assert answer(cluster, json.dumps(request_)).verdict == "now"
    found = answer(cluster, json.dumps(request_ | {"namespace": "small"}))
    assert found.error.startswith("Namespace small is capped at 2 cpu")


def test_only_what_placement_reads_is_sent_on():
    secret = "hunter2"
    manifest = workload(
        "Job",
        2,
        metadata={"annotations": {"kubectl.kubernetes.io/last-applied-configuration": secret}},
        containers=[
            container(env=[{"name": "K", "value": secret}], args=[secret], command=[secret])
        ],
        volumes=[{"name": "v", "csi": {"driver": "d", "volumeAttributes": {"key": secret}}}],
        aFieldOfALaterRelease=secret,
    )
    manifest["metadata"]["annotations"] = {"note": secret}
    others = [
        {"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": secret}},
        DEFAULT_CLASS | {"parameters": {"key": secret}},
    ]
    cluster = scheduler_with([node()])._cluster
    for request in ({"manifests": [manifest, *others]}, {"other": {"cloud_script": secret}}):
        assert secret not in as_sent(cluster, json.dumps(request))


@pytest.mark.parametrize(
    ("manifests", "fields", "message"),
    [
        ([], {}, "there is no pod to place"),
        ([{}], {}, "it has no kind"),
        ([workload("Job", 1), pod_manifest()], {"count": 2}, "only with one Pod or workload"),
        ([workload("Job", 1)], {"namespace": "No/such"}, "not the name of a namespace"),
        ([workload("Job", 2_000_000)], {}, "at most 1,000,000 pods"),
        (
            [workload("Job", 1), workload("Mystery", 1) | {"apiVersion": "example.com/v1"}],
            {},
            "Mystery",
        ),
    ],
)
def test_what_cannot_be_judged_is_refused(manifests, fields, message):
    with pytest.raises(BadInput, match=message):
        ask(*manifests, **fields)
