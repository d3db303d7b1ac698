"""What podyard relies on in the API server. Each case runs on the real one and on the fake."""

import pytest

from tests.builders import node_manifest, pod_manifest
from tests.cluster.kube import LEASES, MERGE, PODS, STRATEGIC, Refused, pod_path

POD = pod_path("pod")
GATE = {"schedulingGates": [{"name": "example.com/hold"}]}


def refusal(call, *args, **kwargs):
    with pytest.raises(Refused) as raised:
        call(*args, **kwargs)
    return raised.value.status


def exactly(item):
    return {key: item["metadata"][key] for key in ("uid", "resourceVersion")}


def bind(kube, metadata=None, **query):
    binding = {"metadata": {"name": "pod", **(metadata or {})}, "target": {"name": "node"}}
    kube.call("POST", f"{POD}/binding", binding, **query)


def annotate(kube, preconditions, value="yes"):
    return kube.patch(POD, {"metadata": preconditions | {"annotations": {"a": value}}}, "status")


def changes_since(kube, item, count):
    events = kube.watch(PODS, resourceVersion=int(item["metadata"]["resourceVersion"]))
    return [next(events) for _ in range(count)]


def test_a_binding_lands_once_and_only_on_the_version_that_it_names(kube):
    old = kube.create(pod_manifest())
    new = annotate(kube, exactly(old))
    assert refusal(bind, kube, exactly(old)) == 409
    assert refusal(bind, kube, exactly(new) | {"uid": "another"}) == 409
    assert kube.get(POD) == new

    bind(kube, exactly(new) | {"annotations": {"b": "too"}})
    assert kube.node_of("pod") == "node"
    assert kube.get(POD)["metadata"]["annotations"] == {"a": "yes", "b": "too"}
    assert kube.condition("pod")["status"] == "True"
    assert refusal(bind, kube) == 409


def test_a_binding_is_refused_for_a_pod_that_is_missing_gated_or_being_deleted(kube):
    assert refusal(bind, kube) == 404
    kube.create(pod_manifest(metadata={"finalizers": ["example.com/hold"]}, **GATE))
    assert refusal(bind, kube) == 409
    kube.patch(POD, {"spec": {"schedulingGates": None}})
    kube.delete(POD)
    assert refusal(bind, kube) == 409
    kube.patch(POD, {"metadata": {"finalizers": None}})
    assert kube.get(POD) is None


def test_a_dry_run_is_judged_and_changes_nothing(kube):
    pod = kube.create(pod_manifest())
    bind(kube, exactly(pod), dryRun="All")
    kube.call("DELETE", POD, {"dryRun": ["All"]})
    assert (
        refusal(kube.call, "DELETE", POD, {"dryRun": ["All"], "preconditions": {"uid": "x"}}) == 409
    )
    assert kube.get(POD) == pod


def test_a_patch_is_fenced_by_version_and_by_uid(kube):
    old = kube.create(pod_manifest())
    new = annotate(kube, exactly(old))
    assert refusal(annotate, kube, exactly(old), "again") == 409
    assert annotate(kube, exactly(new)) == new, "a write that changes nothing keeps the version"
    assert refusal(annotate, kube, {}, "x" * 256 * 1024) == 422

    kube.delete(POD)
    assert refusal(annotate, kube, exactly(new)) == 404
    kube.create(pod_manifest())
    assert refusal(annotate, kube, exactly(new)) == 409
    with pytest.raises(Refused, match=r"HTTP 422.*is invalid: metadata\.uid: .*is immutable"):
        annotate(kube, {"uid": old["metadata"]["uid"]})


def test_the_status_and_the_spec_are_written_apart(kube):
    kube.create(pod_manifest(status={"phase": "Running"}))
    both = {"spec": {"activeDeadlineSeconds": 5}, "status": {"nominatedNodeName": "node"}}
    pod = kube.patch(POD, both, "status")
    assert (pod["status"]["phase"], pod["status"]["nominatedNodeName"]) == ("Pending", "node")
    assert "activeDeadlineSeconds" not in pod["spec"]
    pod = kube.patch(POD, both | {"status": {"nominatedNodeName": "other"}})
    assert (pod["spec"]["activeDeadlineSeconds"], pod["status"]["nominatedNodeName"]) == (5, "node")


@pytest.mark.parametrize(("style", "kept"), [(STRATEGIC, {"a", "b"}), (MERGE, {"b"})])
def test_only_a_strategic_patch_merges_lists(kube, style, kept):
    kube.create(pod_manifest())
    for name in "ab":
        conditions = [{"type": name, "status": "True"}]
        kube.patch(POD, {"status": {"conditions": conditions}}, "status", style)
        pod = kube.patch(POD, {"metadata": {"finalizers": [f"example.com/{name}"]}}, "", style)
    assert {each["type"] for each in pod["status"]["conditions"]} == kept
    assert {each[-1] for each in pod["metadata"]["finalizers"]} == kept


def test_a_bound_pod_outlasts_its_deletion_and_a_namesake_is_spared(kube):
    pod = kube.create(pod_manifest(nodeName="node"))
    assert refusal(kube.call, "DELETE", POD, {"preconditions": {"uid": "another"}}) == 409
    kube.call("DELETE", POD, {"preconditions": exactly(pod)})
    assert kube.get(POD)["metadata"]["deletionGracePeriodSeconds"] == 30
    assert refusal(kube.call, "DELETE", POD, {"preconditions": exactly(pod)}) == 409
    kube.delete(POD, grace=0)
    assert kube.get(POD) is None
    seen = changes_since(kube, pod, 3)
    assert [(kind, item["metadata"]["deletionGracePeriodSeconds"]) for kind, item in seen] == [
        ("MODIFIED", 30),
        ("MODIFIED", 0),
        ("DELETED", 0),
    ]
    versions = [int(item["metadata"]["resourceVersion"]) for _, item in seen]
    assert versions == sorted(set(versions))


def test_a_pod_that_holds_no_node_is_deleted_at_once(kube):
    kube.create(pod_manifest("waiting"))
    kube.create(pod_manifest("ended", nodeName="node"))
    kube.set_phase("ended", "Succeeded")
    for name in ("waiting", "ended"):
        kube.delete(pod_path(name), grace=30)
    assert not kube.list(PODS)


def test_of_two_writers_of_a_lease_one_wins(kube):
    def write(known, holder):
        body = {"metadata": {"name": "lease", **exactly(known)}, "spec": {"holderIdentity": holder}}
        return kube.call("PUT", kube.path(manifest), body)

    manifest = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    manifest["metadata"] = {"name": "lease"}
    lease = kube.create(manifest)
    assert refusal(kube.create, manifest) == 409
    taken = write(lease, "first")
    assert refusal(write, lease, "second") == 409
    [listed] = kube.list(LEASES, fieldSelector="metadata.name=lease")
    assert listed["spec"]["holderIdentity"] == "first"
    kube.delete(manifest)
    assert refusal(write, taken, "first") == 409


def test_a_list_comes_in_pages_of_one_version(kube):
    kube.create_many(node_manifest(name) for name in "abc")
    first = kube.call("GET", "/api/v1/nodes", limit=2)
    last = kube.call("GET", "/api/v1/nodes", **{"continue": first["metadata"]["continue"]})
    assert [item["metadata"]["name"] for item in first["items"] + last["items"]] == [*"abc"]
    assert last["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
