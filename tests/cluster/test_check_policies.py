"""A check sees each pod as the cluster's admission would make it."""

from tests.builders import node_manifest, pod_manifest
from tests.pure.test_simulate_trainer import train_job
from tests.simulating import thing
from tests.waiting import wait_for

ROLES = [
    f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}"
    for name in ("podyard", "podyard-gangs")
]
LIMITS = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "5"}}]}


def test_a_check_applies_the_clusters_policies_or_says_that_it_may_not(kube, podyard):
    kube.create(node_manifest("a"))
    daemon = podyard.run().wait_scheduling()
    daemon.wait_workers(1)

    def check(manifest, **fields):
        return daemon.request("/v1/check", {"pod": manifest, **fields})[1]

    policies = [
        thing("RuntimeClass", "heavy", handler="h", overhead={"podFixed": {"cpu": "4"}}),
        thing("RuntimeClass", "picky", handler="h", scheduling={"nodeSelector": {"vm": "yes"}}),
        thing("LimitRange", "generous", {"namespace": "default"}, spec=LIMITS),
        thing("PriorityClass", "checked", value=5),
    ]
    larger = [
        pod_manifest(runtimeClassName="heavy"),
        pod_manifest(runtimeClassName="picky"),
        pod_manifest(cpu=None),
    ]
    roles = {role: kube.get(role)["rules"] for role in ROLES}
    try:
        for policy in policies:
            kube.create(policy)
        assert [check(each)["verdict"] for each in larger] == ["never"] * 3
        ranked = check(pod_manifest(priorityClassName="checked"))
        assert (ranked["verdict"], ranked["warnings"]) == ("now", [])
        assert (
            "no PriorityClass named typo" in check(pod_manifest(priorityClassName="typo"))["error"]
        )
        assert "ClusterTrainingRuntime x was not found" in check(train_job())["error"]

        optional = {"priorityclasses", "runtimeclasses", "limitranges"}
        for role, rules in roles.items():
            kube.patch(role, {"rules": [r for r in rules if optional.isdisjoint(r["resources"])]})
        denied = "podyard may not list priorityclasses, runtimeclasses, limitranges"
        wait_for(lambda: denied in "".join(check(larger[2])["warnings"]), "the rights to go")
        answer = check(larger[0])
        assert answer["verdict"] == "now"
        assert "runtimeClassName heavy was not evaluated" in answer["warnings"][1]
    finally:
        for role, rules in roles.items():
            kube.patch(role, {"rules": rules})
        for policy in policies:
            kube.delete(policy)
