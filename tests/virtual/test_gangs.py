"""Gangs that wait, start, preempt and fall short."""

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.custom_kinds import definition
from tests.cluster.kube import pod_path
from tests.cluster.proxy import Fault
from tests.cluster.steps import (
    HIGH,
    bound_pods,
    gang,
    names,
    terminating,
    wait_event,
    wait_reason,
)
from tests.pure.yard import member_of
from tests.simulating import thing
from tests.storage_builders import claim, mounts, storage_class, volume
from tests.waiting import wait_for

VOLCANO = "scheduling.volcano.sh/v1beta1"
JOINS = {
    "scheduling.x-k8s.io/v1alpha1": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    VOLCANO: {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    "scheduling.godel.kubewharf.io/v1alpha1": {
        "annotations": {"godel.bytedance.com/pod-group-name": "g"}
    },
}
ROLE_BINDING = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/podyard-gangs"
STARTED = "podyard/gang-started"


def pod_group(api_version, name="g", namespace="default"):
    metadata = {"name": name, "namespace": namespace}
    spec = {"minMember": 2}
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def test_gangs_wait_holding_nothing_start_whole_and_preempt_whole(kube, podyard):
    kube.create(HIGH)
    kube.create_many(node_manifest(f"n{i}", "1") for i in range(5))
    first, second = gang("first", 8), gang("second", 8)
    kube.create_many(first[:7])
    daemon = podyard.run()
    assert wait_reason(kube, "first-0", "needs 8 members, and has 7 so far") == "WaitingForGang"

    kube.create_many([first[7], *second])
    for name in names(first + second):
        assert wait_reason(kube, name, "needs 8, 5 would fit") == "Unschedulable"
    assert "5 Insufficient cpu" in kube.condition("first-7")["message"]
    _, explained = daemon.request("/v1/pods/default/first-3/explain")
    assert explained["message"] == kube.condition("first-3")["message"]
    assert "its gang first needs 8 and has these members: 8 pending" in explained["facts"]
    kube.create(pod_manifest("single"))
    kube.wait_bound("single")
    assert bound_pods(kube) == {"single"}

    kube.create(node_manifest("large", "7"))
    wait_for(lambda: bound_pods(kube) == {"single", *names(first)}, "the older gang")
    wait_reason(kube, "second-0", "needs 8, 3 would fit")
    assert daemon.metric("podyard_gang_rehearsals_total", result="passed") == 8

    # Even with everyone gone this one would not fit, so nobody goes.
    kube.create_many(gang("vast", 13, priorityClassName="high"))
    wait_reason(kube, "vast-0", "needs 13, 3 would fit")
    assert not terminating(kube)
    pressing = gang("urgent", 6, priorityClassName="high")
    kube.create_many(pressing)
    wait_for(lambda: terminating(kube) >= names(first), "the whole gang to be evicted")
    assert wait_reason(kube, "urgent-5", "lower priority to leave") == "WaitingForPreemption"
    assert not bound_pods(kube) & names(pressing)
    for name in terminating(kube):
        kube.delete(pod_path(name))
    wait_for(lambda: bound_pods(kube) >= names(pressing), "the urgent gang")
    assert not bound_pods(kube) & names(second)


def test_pod_groups_are_read_once_installed_and_volcanos_are_advanced(kube, podyard):
    kube.create(node_manifest(cpu="16"))
    kube.create_many(pod_manifest(f"a{n}", metadata=j) for n, j in enumerate(JOINS.values()))
    subjects = kube.get(ROLE_BINDING)["subjects"]
    kube.patch(ROLE_BINDING, {"subjects": None})
    try:
        daemon = podyard.run(gang={"volcanoNamespaces": ["def*"]})
        wait_reason(kube, "a1", "cannot be read: podyard may not list and watch podgroups")
        kube.wait_bound(kube.create(pod_manifest("plain"))["metadata"]["name"])
        assert daemon.request("/readyz")[0] == 200
    finally:
        kube.patch(ROLE_BINDING, {"subjects": subjects})
    wait_reason(kube, "a1", "podgroups.scheduling.volcano.sh/v1beta1 is not installed")

    kube.create_many(definition("PodGroup", api_version) for api_version in JOINS)
    wait_reason(kube, "a1", "PodGroup g is not found")
    theirs = kube.create(pod_group(VOLCANO, namespace="kube-system"))
    for api_version in JOINS:
        kube.create(pod_group(api_version))

    def phase():
        return kube.get(pod_group(VOLCANO)).get("status", {}).get("phase")

    wait_for(lambda: phase() == "Inqueue", "Volcano's group to be admitted")
    for n in range(3):
        wait_reason(kube, f"a{n}", "needs 2 members, and has 1 so far")
    kube.create_many(pod_manifest(f"b{n}", metadata=j) for n, j in enumerate(JOINS.values()))
    kube.wait_all_bound()
    wait_for(lambda: phase() == "Running", "Volcano's group to be running")
    assert "status" not in kube.get(theirs)


def test_a_refusal_or_a_volume_that_one_member_waits_for_keeps_all_back(kube, podyard, proxy):
    proxy.choose = lambda call: call.path == pod_path("barred-2") + "/binding" and Fault(422)
    kube.create_many([node_manifest(cpu="8"), storage_class(), claim("data"), *gang("barred", 3)])
    kube.create_many([gang("disk", 2)[0], gang("disk", 2, volumes=mounts("data"))[1]])
    podyard.run()
    assert wait_reason(kube, "barred-2", "injected") == "SchedulerError"
    assert wait_reason(kube, "barred-0", "injected") == "WaitingForGang"
    wait_for(lambda: kube.events("disk-1", reason="WaitingForVolume"), "a volume to be asked for")
    assert not bound_pods(kube)
    proxy.choose = lambda call: None
    kube.create(volume("provisioned", claimRef={"namespace": "default", "name": "data"}))
    complete = claim("data", bound_to="provisioned")
    kube.patch(complete, complete)
    kube.patch(complete, complete, "status")
    kube.wait_all_bound(60)


def test_a_degraded_gang_keeps_capacity_for_a_while_and_only_one_that_never_started_is_evicted(
    kube, podyard, proxy
):
    kube.create(node_manifest(cpu="4"))
    kube.create_many(gang("ran", 3))
    first_leader = podyard.run()
    kube.wait_all_bound()
    kube.create(pod_manifest("single", "2"))
    wait_reason(kube, "single", "Insufficient cpu")

    kube.set_phase("ran-0", "Failed")
    wait_for(lambda: first_leader.metric("podyard_short_gangs") == 1, "the loss to be seen")
    kube.create(pod_manifest("replacement", metadata=member_of("ran", 3)))
    kube.wait_bound("replacement")
    assert kube.node_of("single") is None
    wait_for(lambda: STARTED in kube.pod("ran-1")["metadata"]["annotations"], "the mark")
    first_leader.stop()

    # The next leader sees neither gang whole: one bind of the new one fails after its rehearsal.
    kube.delete(pod_path("replacement"))
    kube.delete(pod_path("single"))
    kube.create_many(gang("partial", 2))
    doomed_bind = f"{pod_path('partial-1')}/binding"
    proxy.choose = lambda call: call.path == doomed_bind and not call.query and Fault(403)
    daemon = podyard.run(gang={"completeWithin": "1s"})

    def notices():
        found = daemon.request("/v1/notices")[1].get("notices", [])
        return sorted(n["message"] for n in found if n["reason"] == "GangIncomplete")

    wait_for(lambda: len(notices()) == 2 and terminating(kube), "both claims to lapse")
    partial, ran = notices()
    assert "Gang partial has 1 of the 2 members" in partial
    assert "evicted" in partial
    assert "Gang ran has 2 of the 3 members" in ran
    assert "no longer kept" in ran
    assert terminating(kube) == {"partial-0"}
    assert kube.condition("partial-0", kind="DisruptionTarget")["reason"] == "GangIncomplete"
    kube.delete(pod_path("partial-0"))
    kube.wait_bound(kube.create(pod_manifest("single", "2"))["metadata"]["name"])


@pytest.mark.parametrize("version", ["v1alpha2", "v1beta1"])
def test_kubernetes_own_groups_are_found_in_whichever_version_is_served(kube, podyard, version):
    api_version = f"scheduling.k8s.io/{version}"
    spec = {"schedulingPolicy": {"gang": {"minCount": 3}}, "resourceClaims": [{"name": "shared"}]}
    kube.create_many([node_manifest(cpu="2"), definition("PodGroup", api_version)])
    kube.create(pod_group(api_version) | {"spec": spec})
    kube.create_many(pod_manifest(name, schedulingGroup={"podGroupName": "g"}) for name in "abc")
    podyard.run()
    wait_reason(kube, "a", "needs 3, 2 would fit")
    assert "does not honour: resourceClaims" in wait_event(kube, "c", "GangFieldIgnored")
    kube.create(node_manifest("more"))
    kube.wait_all_bound()


def quota(used):
    metadata = {"name": "quota", "namespace": "default"}
    fields = {"spec": {"hard": {"requests.cpu": "4"}}, "status": {"used": {"requests.cpu": used}}}
    return thing("ResourceQuota", "quota", metadata, **fields)


def test_volcano_groups_are_admitted_only_as_far_as_the_quota_holds_them(kube, podyard):
    def phases():
        return [kube.get(each).get("status", {}).get("phase") for each in groups]

    groups = [
        pod_group(VOLCANO, name) | {"spec": {"minMember": 1, "minResources": {"cpu": cpu}}}
        for name, cpu in (("a", "3"), ("b", "3"), ("c", "1"))
    ]
    kube.create_many([definition("PodGroup", VOLCANO), quota("0")])
    for each in groups:
        kube.create(each)
    podyard.run(gang={"volcanoNamespaces": ["default"]})
    wait_for(lambda: phases()[2], "the group that still fits")
    assert phases() == ["Inqueue", None, "Inqueue"]
    kube.delete(groups.pop(0))
    wait_for(lambda: phases() == ["Inqueue"] * 2, "the next group")


def test_an_operators_gang_gives_up_its_pods_to_an_older_one_that_lacks_quota(kube, podyard):
    def half(name):
        owner = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": name, "uid": name}
        metadata = member_of(name, 3) | {"ownerReferences": [owner | {"controller": True}]}
        return [pod_manifest(f"{name}-{i}", metadata=metadata) for i in range(2)]

    for each in (node_manifest(), quota("4"), *half("old"), *half("young")):
        kube.create(each)
    podyard.run(gang={"completeWithin": "5s"})
    wait_for(lambda: set(kube.placements()) == {"old-0", "old-1"}, "the younger gang to go")
