"""An extended resource that DRA backs, on a control plane that has the feature gate."""

from contextlib import closing

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.builders import node_manifest, pod_manifest
from tests.cluster.extending import Certificates, extender_pod
from tests.cluster.kube import Kube
from tests.cluster.launcher import Launcher, grant_shipped_roles
from tests.waiting import wait_for

GATE = ["--feature-gates=DRAExtendedResource=true"]
GPU, DRIVER = "nvidia.com/gpu", "gpu.example.com"


def dra(kind, name, **spec):
    metadata = {"name": name}
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def test_it_waits_with_us_and_is_placed_through_the_extender(tmp_path):
    with (
        ControlPlane(api_flags=GATE) as plane,
        closing(Kube(plane)) as kube,
        scratch_folder() as folder,
        closing(Launcher(folder, folder / "kubeconfig")) as podyard,
    ):
        plane.write_kubeconfig(podyard.kubeconfig, token=grant_shipped_roles(plane))
        kube.create_many(map(node_manifest, "ab"))
        kube.create(dra("DeviceClass", "gpu", extendedResourceName=GPU))
        pool = {"name": "b", "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": "gpu-0"}]
        kube.create(
            dra("ResourceSlice", "b", driver=DRIVER, nodeName="b", pool=pool, devices=devices)
        )
        certificates = Certificates(tmp_path)
        daemon = podyard.run(extender={"enabled": True}, tls=certificates.daemon_settings)
        daemon.wait_scheduling()

        kube.create(pod_manifest("ours", requests={GPU: "1"}))
        kube.create(extender_pod("theirs", requests={GPU: "1"}))
        configuration = certificates.scheduler_configuration(daemon.url.rpartition(":")[2])
        with plane.kube_scheduler(configuration, GATE):
            assert kube.wait_bound("theirs") == "b"
        assert kube.pod("theirs")["status"]["extendedResourceClaimStatus"]["resourceClaimName"]

        told = wait_for(lambda: kube.condition("ours"), "our pod to be told why it waits")
        assert told["reason"] == "UnsupportedConstraint"
        assert "only by dynamic resource allocation" in told["message"]
        assert kube.node_of("ours") is None
