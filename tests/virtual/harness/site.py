"""A cluster for delegation, with the interface of `tests.cluster.site.Site`."""

from contextlib import closing, contextmanager

from tests.cluster.site import Site, event_of
from tests.virtual.harness.api_server import Administrator, ApiServer
from tests.virtual.harness.job_controller import control_jobs
from tests.virtual.harness.launcher import Launcher
from tests.virtual.harness.objects import Objects


class VirtualSite(Site):
    def __init__(self, kernel, redis_servers, folder):
        folder.mkdir()
        self._kernel, self._redis_servers, self._objects = kernel, redis_servers, Objects()
        self.folder, self.kube = folder, Administrator(self._objects)
        self.server = ApiServer(kernel, self._objects, folder)
        kernel.start_thread(lambda: control_jobs(self._objects, self.kube))

    @property
    def runs(self):
        pods = (each.object for each in self._objects.history if each.resource.kind == "Pod")
        return {p["metadata"]["uid"]: event_of(p) for p in pods if p["spec"].get("nodeName")}

    def kubeconfig(self, name):
        return self.server.kubeconfig

    @contextmanager
    def launcher(self):
        launcher = Launcher(self._kernel, self._redis_servers, self.folder, self.server.kubeconfig)
        with closing(launcher):
            yield launcher
            launcher.print_logs()
