"""Each recipe of examples/clients, run by its real tool on a real kubelet: `make test-clients`.

The chart gives the cluster its default roles and the admission policy, and the daemon runs beside
it as the chart's service account.
"""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from podyard.sandbox.cluster import CONTROLLERS
from podyard.sandbox.control_plane import POLICY_FLAGS, ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.clients import environments
from tests.clients.lab import LAB, PATIENCE, TAINTS, Lab, token_of
from tests.cluster.helm import helm
from tests.cluster.kube import NODES, Kube
from tests.cluster.launcher import Launcher
from tests.kubelet.node import NODE, real_container, real_node
from tests.simulating import thing
from tests.waiting import wait_for

_FURTHER_CONTROLLERS = (
    "serviceaccount-controller",
    "root-ca-certificate-publisher-controller",
    "clusterrole-aggregation-controller",
)


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture(scope="session")
def site():
    settings = yaml.safe_load((environments.RECIPES / "podyard.yaml").read_text())
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        with scratch_folder() as scratch:
            archives = [environments.save_images(scratch)]
            plane = ControlPlane((*CONTROLLERS, *_FURTHER_CONTROLLERS), POLICY_FLAGS)
            kube = stack.enter_context(closing(Kube(stack.enter_context(plane))))
            kubelet = stack.enter_context(real_node(plane, None, archives, "overlayfs"))
        kubelet.wait_until(lambda: kube.get(f"{NODES}/{NODE}"))
        pool = {"metadata": {"labels": settings["nodeSelector"]}, "spec": {"taints": TAINTS}}
        kube.patch(f"{NODES}/{NODE}", pool)

        values = {"replicas": 0, "redis": {"existingSecret": "none"}, "settings": settings}
        words = ("install", "podyard", "./chart", "--namespace=podyard", "--create-namespace")
        helm(folder, *words, values=values, kubeconfig=plane.kubeconfig)
        _open_namespace(kube)

        token = token_of(kube, "podyard", "podyard")
        launcher = Launcher(folder, plane.write_kubeconfig(folder / "podyard.kubeconfig", token))
        daemon = stack.enter_context(closing(launcher)).run(**settings).wait_scheduling()
        yield Lab(plane, kube, daemon, folder)


@pytest.fixture
def lab(site):
    yield site
    print(site.kubectl("get", "pods,events"), *site.jobs(), *site.jobs("ended"), sep="\n")
    print(site.daemon.output[-3000:])
    for log in sorted(Path("/var/log/pods").glob("lab_*/*/*.log")):
        print(log, log.read_text()[-2000:])
    site.kubectl("delete", "jobs,deployments,pods,events", "--all", "--grace-period=1")
    wait_for(lambda: not site.pods(), "the pods to go", PATIENCE)


def _open_namespace(kube):
    """Label `lab` as podyard's, and give its people and tools the built-in role `edit` there."""
    for manifest in yaml.safe_load_all(Path(__file__).with_name("one_network.yaml").read_text()):
        kube.create(manifest)
    kube.create(thing("Namespace", "lab", {"labels": {"podyard/schedule": "true"}}))
    for name in ("hub", "airflow", "dask"):
        kube.create(thing("ServiceAccount", name, {"namespace": "lab"}))
    subjects = [
        {"kind": "User", "name": "user-1"},
        {"kind": "Group", "name": "system:serviceaccounts:lab"},
    ]
    fields = {"subjects": subjects, "roleRef": {"kind": "ClusterRole", "name": "edit"}}
    binding = thing("RoleBinding", "edit", {"namespace": "lab"}, **fields)
    kube.create(binding | {"apiVersion": "rbac.authorization.k8s.io/v1"})

    def in_force():
        probe = thing("Pod", "probe", spec={"containers": [real_container("main", "true")]})
        spec = kube.call("POST", f"{LAB}/pods", probe, dryRun="All")["spec"]
        return spec.get("hostNetwork") and spec["schedulerName"] == "podyard"

    wait_for(lambda: kube.get(f"{LAB}/serviceaccounts/default"), "the default account", PATIENCE)
    wait_for(in_force, "the policies to take effect", PATIENCE)
