"""The image, built from the Dockerfile and run by a real kubelet from the chart: `make test-image`.

The base images are stood in for by a minimal Debian. There is neither DNS nor kube-proxy, so pods
are told each other's addresses; all else in their specs is the chart's.
"""

import base64
import json
import re
import urllib.request
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
import yaml

from podyard.sandbox.cluster import CONTROLLERS
from podyard.sandbox.control_plane import ControlPlane
from tests.cluster.helm import helm
from tests.cluster.kube import NAMESPACES, NODES, STRATEGIC, Kube, Refused
from tests.cluster.shipped import ROOT
from tests.kubelet.node import NODE, real_container, real_node, real_pod
from tests.simulating import thing
from tests.slow.debian import disposable_copy, run
from tests.waiting import wait_for

HOST = "192.0.2.1"  # this end of a bridge in the confinement's own network
NETWORK = {
    "type": "bridge",
    "bridge": "pods",
    "ipam": {"type": "host-local", "subnet": "192.0.2.0/24", "gateway": HOST},
}
DEPLOYMENT = "/apis/apps/v1/namespaces/podyard/deployments/podyard"
FURTHER_CONTROLLERS = (
    *("serviceaccount-controller", "root-ca-certificate-publisher-controller"),
    *("endpoints-controller", "endpointslice-controller"),
)
BUILD = """
base=$(buildah from scratch)
buildah add --quiet $base /base.tar /
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin $base
buildah commit --quiet --rm $base docker.io/library/python:3.11-slim
buildah build --pull-never --network host --volume /wheels:/wheels:ro --tag podyard /src
buildah push --quiet podyard docker-archive:/podyard.tar:localhost/podyard:0.1.0
buildah push --quiet python:3.11-slim docker-archive:/redis.tar:localhost/redis:7
buildah inspect --type image podyard > /podyard.json
buildah rmi --all
"""
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def built():
    """The folder of the images' archives."""
    root = disposable_copy("image")
    left_out = ("base.tar", "src", "wheels", "var/cache", "var/lib/apt", "usr/share/doc")
    run("tar", "-cf", root / "base.tar", "-C", root, *(f"--exclude=./{x}" for x in left_out), ".")
    for folder in ("proc", "sys", "dev"):
        run("mount", "--no-mtab", "--rbind", f"/{folder}", root / folder)
    (storage := root / "var/lib/containers").mkdir(exist_ok=True)
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", storage)  # overlays do not nest
    environment = {"PATH": "/usr/sbin:/usr/bin", "BUILDAH_ISOLATION": "chroot"}
    run("chroot", root, "sh", "-ec", BUILD, env=environment)
    return root


@pytest.fixture(scope="module")
def site(built):
    """A default release, on a cluster whose one node is a tainted pool."""
    for words in (
        "link add pods type bridge",
        f"address add {HOST}/24 dev pods",
        "link set pods up",
    ):
        run("ip", *words.split())
    # The last flag has it call a webhook at a pod's address.
    flags = ["--bind-address=0.0.0.0", "--enable-aggregator-routing"]
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane((*CONTROLLERS, *FURTHER_CONTROLLERS), flags))
        kube = stack.enter_context(closing(Kube(plane)))
        stack.enter_context(plane.kube_scheduler())
        archives = [built / "podyard.tar", built / "redis.tar"]
        kubelet = stack.enter_context(real_node(plane, NETWORK, archives))
        kubelet.wait_until(lambda: kube.get(f"{NODES}/{NODE}"))
        taints = [{"key": "pool", "value": "batch", "effect": "NoSchedule"}]
        pool = {"metadata": {"labels": {"pool": "batch"}}, "spec": {"taints": taints}}
        kube.patch(f"{NODES}/{NODE}", pool)
        kube.create(thing("PersistentVolume", "redis", spec=local_volume()))
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        kube.create(thing("Namespace", "podyard", {"labels": restricted}))
        address = {"HOST": "kubernetes", "PORT": str(plane.port)}
        values = {
            "image": {"repository": "localhost/podyard"},
            "redis": {"image": "localhost/redis:7"},
            "settings": {"nodeSelector": {"pool": "batch"}},
            "tolerations": taints,
            "env": [{"name": f"KUBERNETES_SERVICE_{k}", "value": v} for k, v in address.items()],
            "resources": {"requests": {"cpu": "100m"}},  # so that three fit on two cores
        }

        def release(verb, **changes):
            words = (verb, "podyard", "./chart", "--namespace=podyard", "--server-side=false")
            helm(Path("/run"), *words, values=values | changes, kubeconfig=plane.kubeconfig)

        site = SimpleNamespace(kube=kube, plane=plane, release=release, values=values)
        try:
            release("install", replicas=0)
            [redis] = ready(site, "podyard-redis", 1)
            hosts = {"podyard-redis": redis["status"]["podIP"], "kubernetes": HOST}
            aliases = [{"ip": ip, "hostnames": [name]} for name, ip in hosts.items()]
            change = {"spec": {"template": {"spec": {"hostAliases": aliases}}}}
            kube.patch(DEPLOYMENT, change, content_type=STRATEGIC)
            release("upgrade")
            ready(site, "podyard", 2)
            ready(site, "podyard-webhook", 2)
            yield site
        finally:
            print(kubectl(site, "get", "pods,events", "--all-namespaces"))
            for log in sorted(Path("/var/log/pods").glob("*/*/*.log")):
                print(log, log.read_text()[-2000:])


def local_volume():
    Path("/var/lib/redis").mkdir()
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    return {
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/lib/redis"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }


def kubectl(site, *words):
    program = [site.plane.bin / "kubectl", f"--kubeconfig={site.plane.kubeconfig}"]
    return run(*program, "--cache-dir=/run/kubectl", "--namespace=podyard", *words)


def ready(site, name, count):
    """The pods of that name, once there are just so many, and their probes pass."""

    def found():
        path, selector = f"{NAMESPACES}/podyard/pods", f"app.kubernetes.io/name={name}"
        pods = site.kube.list(path, labelSelector=selector)
        states = [c["ready"] for pod in pods for c in pod["status"].get("containerStatuses", ())]
        return len(pods) == count and states == [True] * count and pods

    return wait_for(found, f"{count} ready pods of {name}", 180)


def call(site, pod, path):
    token = site.kube.get(f"{NAMESPACES}/podyard/secrets/podyard")["data"]["token"]
    headers = {"Authorization": f"Bearer {base64.b64decode(token).decode()}"}
    request = urllib.request.Request(f"http://{pod['status']['podIP']}:9470{path}", None, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read().decode()


def test_a_job_in_a_labelled_namespace_runs_in_the_pool(site):
    site.kube.create(thing("Namespace", "lab", {"labels": {"podyard/schedule": "true"}}))
    spec = {"restartPolicy": "Never", "containers": [real_container("main", "echo done")]}
    job = thing("Job", "hello", {"namespace": "lab"}, spec={"template": {"spec": spec}})

    def stamped():
        with suppress(Refused):
            made = site.kube.call("POST", "/apis/batch/v1/namespaces/lab/jobs", job, dryRun="All")
            return made["metadata"].get("annotations")

    wait_for(stamped, "the webhook to answer")
    site.kube.create(job)
    wait_for(lambda: site.kube.get(job)["status"].get("succeeded"), "the Job to succeed", 90)
    [pod] = site.kube.list(f"{NAMESPACES}/lab/pods")
    assert pod["spec"]["schedulerName"] == "podyard"
    assert pod["metadata"]["annotations"]["podyard/user"] == "admin"
    for supervisor in ready(site, "podyard", 2):  # the standby forwards it
        path = f"/v1/pods/lab/{pod['metadata']['name']}/outcome?timeout=30"
        assert json.loads(call(site, supervisor, path))["outcome"] == "succeeded"


def test_the_doctor_finds_nothing_wrong(site):
    doctor = ("podyard", "doctor", "--output=json")
    report = json.loads(kubectl(site, "exec", "deployment/podyard", "--", *doctor))
    assert [each for each in report["checks"] if each["result"] != "ok"] == []


def test_the_image_listens_on_the_port_that_it_exposes(site, built):
    config = json.loads((built / "podyard.json").read_text())["OCIv1"]["config"]
    assert (list(config["ExposedPorts"]), config["User"]) == (["9470/tcp"], "65532:65532")
    spec = site.kube.get(DEPLOYMENT)["spec"]["template"]["spec"]
    del spec["containers"][0]["args"]
    spec["containers"][0]["env"].append({"name": "PODYARD_DRY_RUN", "value": "true"})
    labels = {"app.kubernetes.io/name": "bare"}
    pod = site.kube.create(
        thing("Pod", "bare", {"namespace": "podyard", "labels": labels}, spec=spec)
    )
    assert call(site, *ready(site, "bare", 1), "/healthz")
    site.kube.delete(pod)


def test_changed_shares_are_reloaded_with_no_restart(site):
    before = ready(site, "podyard", 2)
    site.release("upgrade", settings=site.values["settings"] | {"shares": {"lab": {"weight": 3}}})
    for name in (pod["metadata"]["name"] for pod in before):
        wait_for(lambda name=name: "reloaded" in kubectl(site, "logs", name), "the reload", 150)
    assert [p["status"] for p in ready(site, "podyard", 2)] == [p["status"] for p in before]


def test_an_upgrade_to_tls_rolls_the_supervisors_and_keeps_redis(site):
    def uids(name, count):
        return {pod["metadata"]["uid"] for pod in ready(site, name, count)}

    issued = trustme.CA().issue_cert("podyard.example.org")
    files = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    texts = {name: pem.bytes().decode() for name, pem in files.items()}
    site.kube.create(thing("Secret", "podyard-tls", {"namespace": "podyard"}, stringData=texts))
    manual = re.search(r"```yaml\n(settings:.*?)```", (ROOT / "docs/access.md").read_text(), re.S)
    values = yaml.safe_load(manual[1])
    values["settings"] |= site.values["settings"]

    redis, supervisors = uids("podyard-redis", 1), uids("podyard", 2)
    site.release("upgrade", **values)
    wait_for(lambda: uids("podyard", 2).isdisjoint(supervisors), "new supervisors", 240)
    assert uids("podyard-redis", 1) == redis
    site.kube.create(real_pod("after", "true", tolerations=site.values["tolerations"]))
    assert site.kube.wait_bound("after") == NODE
