"""A whole installation to do harm to: two supervisors and a remote worker, behind a proxy."""

from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import free_port, scratch_folder
from tests.cluster.auditor import Auditor
from tests.cluster.device_auditor import DeviceAuditor
from tests.cluster.kube import Kube
from tests.cluster.launcher import Launcher, Podyard, grant_shipped_roles
from tests.cluster.proxy import Proxy
from tests.cluster.redis_pair import RedisPair
from tests.cluster.redis_server import RedisServer
from tests.waiting import wait_for

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/podyard"


@dataclass
class Rig:
    plane: ControlPlane
    kube: Kube
    redis: RedisServer | RedisPair
    proxy: Proxy
    auditor: Auditor
    launcher: Launcher
    settings: dict
    ports: list[int] = field(default_factory=lambda: [free_port(), free_port()])
    supervisors: dict[int, Podyard] = field(default_factory=dict)  # by port
    remote: Podyard | None = None

    def revive(self):
        """Start whatever is not running, as systemd would."""
        for port in self.ports:
            if port not in self.supervisors or self.supervisors[port].process.poll() is not None:
                listen = f"127.0.0.1:{port}"
                self.supervisors[port] = self.launcher.start("run", listen=listen, **self.settings)
        if self.remote is None or self.remote.process.poll() is not None:
            self.remote = self.launcher.worker(**self.settings)

    def wait_whole(self):
        """A supervisor that starts while the API server is away exits, and must be revived."""

        def serving():
            self.revive()
            return all(each.logged("listening") for each in self.supervisors.values())

        wait_for(serving, "both supervisors to serve", 120)

    def worker_pids(self):
        """The process of each supervisor's worker and of the remote one, once all three run."""

        def find():
            self.revive()
            found = [each.worker_pids() for each in (*self.supervisors.values(), self.remote)]
            return all(found) and [pid for pids in found for pid in pids]

        return wait_for(find, "every worker to run", 120)

    def leader(self):
        """The running supervisor that the Lease names, once there is one."""

        def find():
            lease = self.kube.get(LEASE) or {"metadata": {}}
            address = lease["metadata"].get("annotations", {}).get("podyard/address")
            named = (each for each in self.supervisors.values() if each.url == address)
            return next((each for each in named if each.logged("leading")), None)

        return wait_for(find, "a leader", 120)


@contextmanager
def rig(through_proxy=True, api_flags=(), redis_kind=RedisServer, devices=False, **settings):
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        plane = stack.enter_context(ControlPlane(["resourceclaim-controller"] * devices, api_flags))
        kube = stack.enter_context(closing(Kube(plane)))
        redis = stack.enter_context(redis_kind(folder))
        proxy = stack.enter_context(Proxy(plane))
        auditor = stack.enter_context((DeviceAuditor if devices else Auditor)(kube))
        server = proxy.url if through_proxy else plane.server
        plane.write_kubeconfig(folder / "kubeconfig", grant_shipped_roles(plane), server)
        launcher = stack.enter_context(closing(Launcher(folder, folder / "kubeconfig")))
        try:
            yield Rig(
                plane, kube, redis, proxy, auditor, launcher, {"redis": redis.url, **settings}
            )
        except Exception:
            launcher.print_logs()
            raise
