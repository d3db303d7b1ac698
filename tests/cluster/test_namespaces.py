"""Labelled namespaces, as real Helm installs them: by the policy, and by the webhook."""

import base64
import sys
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from podyard.sandbox.control_plane import POLICY_FLAGS, ControlPlane
from podyard.sandbox.process import Process
from podyard.sandbox.scratch import free_port
from tests.builders import container, pod_manifest
from tests.cluster.helm import helm
from tests.cluster.kube import NAMESPACES, Kube, Refused
from tests.cluster.launcher import clean_environment
from tests.cluster.shipped import moved
from tests.simulating import thing, workload
from tests.waiting import wait_for

USER = "podyard/user"
FORGED = {"annotations": {USER: "someone-else", "note": "kept"}}
SETTINGS = {
    "nodeSelector": {"example.org/pool": "batch"},
    "admission": {"tolerate": {"spot": ""}, "trustedUsers": ["user-3"]},
}
POOL = [
    {"key": "example.org/pool", "operator": "Equal", "value": "batch"},
    {"key": "spot", "operator": "Equal"},
]
SECRETS = f"{NAMESPACES}/tools/secrets"
DEPLOYMENTS = "/apis/apps/v1/namespaces/tools/deployments"


@pytest.fixture(scope="module")
def plane():
    controllers = ["job-controller", "deployment-controller", "replicaset-controller"]
    with ControlPlane(controllers, POLICY_FLAGS) as running:
        yield running


@pytest.fixture(scope="module", params=["auto", "webhook"])
def site(request, plane, tmp_path_factory):
    """A release in the namespace tools, and a labelled namespace in which anyone may work."""
    home, way = tmp_path_factory.mktemp("helm"), request.param
    values = {"admission": way, "settings": SETTINGS, "webhook": {"port": free_port()}}

    def run(*words, **changes):
        given = values | changes if "./chart" in words else None
        return helm(home, *words, "-n", "tools", values=given, kubeconfig=plane.kubeconfig)

    with ExitStack() as stack:
        kube = stack.enter_context(closing(Kube(plane)))
        users = [stack.enter_context(closing(Kube(plane, t))) for t in plane.tokens.values()]
        said = run("install", "podyard", "./chart", "--create-namespace")
        assert f"admission {way.replace('auto', 'policy')}" in said
        site = SimpleNamespace(kube=kube, users=users, namespace=way, helm=run, webhook=None)
        if way == "webhook":
            site.webhook = stack.enter_context(start_webhook(kube, home))
        kube.create(thing("Namespace", way, {"labels": {"podyard/schedule": "true"}}))
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole"}
        kube.create(
            thing("RoleBinding", "all", {"namespace": way}, apiVersion=f"{role['apiGroup']}/v1")
            | {"roleRef": role | {"name": "cluster-admin"}}
            | {"subjects": [{"kind": "Group", "name": "system:authenticated"}]}
        )

        def works():
            with suppress(Refused):
                return tried(site, users[0])["spec"]["schedulerName"] == "podyard"

        wait_for(works, "the label to take effect", 60)
        yield site
        run("uninstall", "podyard")
        assert kube.get(f"{DEPLOYMENTS}/podyard") is None
        assert kube.get("/apis/planner.ciena.io/v1alpha1")  # nobody's plans are deleted


def start_webhook(kube, folder):
    """Run the webhook's container as a process, and have its Service lead to it."""
    for name, data in kube.get(f"{SECRETS}/podyard-webhook")["data"].items():
        (folder / name).write_bytes(base64.b64decode(data))
    [spec] = kube.get(f"{DEPLOYMENTS}/podyard-webhook")["spec"]["template"]["spec"]["containers"]
    variables = {v["name"]: moved(v["value"], {"/etc/podyard": folder}) for v in spec["env"]}
    local = {"type": "ExternalName", "externalName": "localhost", "selector": None}
    kube.patch(f"{NAMESPACES}/tools/services/podyard-webhook", {"spec": local})
    words = [sys.executable, "-m", "podyard", *spec["args"][:-1], f"127.0.0.1{spec['args'][-1]}"]
    return Process("webhook", words, folder / "log", clean_environment() | variables)


def tried(site, user, metadata=None, **spec):
    """The pod that the API server would store."""
    metadata = {"namespace": site.namespace} | (metadata or {})
    pod = pod_manifest(metadata=metadata, **{"schedulerName": ""} | spec)
    return user.call("POST", f"{NAMESPACES}/{metadata['namespace']}/pods", pod, dryRun="All")


def placement(pod):
    spec = pod["spec"]
    added = [each for each in spec["tolerations"] if not each["key"].startswith("node.")]
    return spec["schedulerName"], spec.get("nodeSelector"), sorted(added, key=lambda t: t["key"])


def test_a_pod_gets_the_name_the_selector_and_the_tolerations(site):
    alice, pool = site.users[0], SETTINGS["nodeSelector"]
    twice = [container(env=[{"name": "A", "value": "1"}] * 2)]
    for spec in ({}, {"schedulerName": "podyard"}, {"tolerations": POOL}, {"containers": twice}):
        assert placement(tried(site, alice, **spec)) == ("podyard", pool, POOL)
    own = {"key": "a", "operator": "Exists"}
    mixed = tried(site, alice, nodeSelector={"disk": "ssd"}, tolerations=[own])
    assert placement(mixed) == ("podyard", pool | {"disk": "ssd"}, [own, *POOL])
    elsewhere = {"example.org/pool": "web"}
    assert placement(tried(site, alice, nodeSelector=elsewhere))[1] == elsewhere


def test_pods_that_belong_elsewhere_stay_there(site):
    alice, untouched = site.users[0], ("default-scheduler", None, [])
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"}
    assert placement(tried(site, alice, schedulerName="volcano")) == ("volcano", None, [])
    assert placement(tried(site, alice, nodeName="a")) == untouched
    assert placement(tried(site, alice, {"ownerReferences": [owner]})) == untouched
    assert placement(tried(site, site.kube, {"namespace": "default"})) == untouched
    site.kube.patch(f"{NAMESPACES}/tools", {"metadata": {"labels": {"podyard/schedule": "true"}}})
    assert placement(tried(site, site.kube, {"namespace": "tools"})) == untouched


def test_a_pod_s_user_is_its_creator_for_good(site):
    alice, bob, hub, _ = site.users
    assert tried(site, alice)["metadata"]["annotations"] == {USER: "user-1"}
    assert tried(site, alice, FORGED)["metadata"]["annotations"] == {USER: "user-1", "note": "kept"}
    assert tried(site, hub, FORGED)["metadata"]["annotations"] == FORGED["annotations"]

    pod = alice.create(pod_manifest(metadata={"namespace": site.namespace}))
    for change in (FORGED, {"annotations": {USER: None}}, {"annotations": None}):
        assert bob.patch(pod, {"metadata": change})["metadata"]["annotations"][USER] == "user-1"


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_a_workload_s_pods_belong_to_its_creator(site, kind):
    alice, bob, *_ = site.users
    manifest = workload(kind, kind.lower(), pod={"schedulerName": ""})
    manifest["metadata"] |= {"namespace": site.namespace, **FORGED}
    manifest["spec"]["template"]["metadata"] |= FORGED
    made = alice.create(manifest)
    changed = bob.patch(made, {"spec": {"template": {"metadata": FORGED}}})
    assert changed["spec"]["template"] == made["spec"]["template"]
    if kind == "Job":
        assert made["metadata"]["annotations"][USER] == "user-1"

    path, selector = f"{NAMESPACES}/{site.namespace}/pods", f"app={kind.lower()}"
    [pod] = wait_for(lambda: alice.list(path, labelSelector=selector), "its pod")
    assert (pod["metadata"]["annotations"][USER], placement(pod)[0]) == ("user-1", "podyard")


def test_a_cron_job_s_templates_belong_to_its_creator(site):
    job = {"spec": workload("Job", "a")["spec"]}
    del job["spec"]["template"]["metadata"]
    spec = {"schedule": "@daily", "jobTemplate": job}
    made = site.users[0].create(thing("CronJob", "a", {"namespace": site.namespace}, spec=spec))
    forged = {"metadata": FORGED, "spec": {"template": {"metadata": FORGED}}}
    for each in (made, site.users[1].patch(made, {"spec": {"jobTemplate": forged}})):
        job = each["spec"]["jobTemplate"]
        assert job["metadata"]["annotations"][USER] == "user-1"
        assert job["spec"]["template"]["metadata"]["annotations"][USER] == "user-1"


def test_without_the_webhook_only_new_work_in_labelled_namespaces_stops(site):
    pod = site.kube.create(pod_manifest("earlier", metadata={"namespace": site.namespace}))
    if site.webhook:
        site.webhook.stop()
        with pytest.raises(Refused, match="failed calling webhook"):
            tried(site, site.kube)
    assert tried(site, site.kube, {"namespace": "default"})
    assert site.kube.patch(pod, {"metadata": {"labels": {"a": "b"}}})["metadata"]["labels"]
    site.kube.delete(pod)


def test_an_upgrade_keeps_the_secrets_and_the_pods(site):
    def state():
        secrets = site.kube.list(SECRETS, labelSelector="app.kubernetes.io/instance=podyard")
        template = site.kube.get(f"{DEPLOYMENTS}/podyard")["spec"]["template"]
        return [secret["data"] for secret in secrets], template

    if site.webhook:  # so that Helm finds the Service as it left it
        site.kube.delete(f"{NAMESPACES}/tools/services/podyard-webhook")
    secrets, template = state()
    assert len(secrets) == (2 if site.webhook else 1)
    site.helm("upgrade", "podyard", "./chart", settings=SETTINGS | {"shares": {"a": {"weight": 2}}})
    assert state() == (secrets, template)
