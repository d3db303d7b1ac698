"""A site at which the recipes run: one real node as a tainted pool, and the namespace `lab`."""

from contextlib import contextmanager

from podyard.sandbox.process import Process
from tests.clients import environments
from tests.cluster.kube import NAMESPACES, NODES
from tests.kubelet.node import NODE, real_container, real_pod
from tests.slow.debian import run
from tests.waiting import wait_for

LAB = f"{NAMESPACES}/lab"
PATIENCE = 300
TAINTS = [{"key": "pool", "value": "batch", "effect": "NoSchedule"}]


class Lab:
    def __init__(self, plane, kube, daemon, folder):
        self.plane, self.kube, self.daemon, self.folder = plane, kube, daemon, folder

    def kubeconfig(self, who):
        """Of a plain user, or else of the service account of that name in `lab`."""
        token = self.plane.tokens.get(who) or token_of(self.kube, "lab", who)
        return self.plane.write_kubeconfig(self.folder / f"{who}.kubeconfig", token)

    def kubectl(self, *words, who="user-1", **options):
        program = [self.plane.bin / "kubectl", f"--kubeconfig={self.kubeconfig(who)}"]
        return run(*program, f"--cache-dir={self.folder}", "--namespace=lab", *words, **options)

    def environment(self, client, who):
        return {
            "PATH": environments.search_path(client),
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.kubeconfig(who)),
        }

    @contextmanager
    def client(self, client, who, folder, *command, **variables):
        """Run a client's program in the background, in the folder. Its output is printed after."""
        words = [environments.folder(client) / "bin" / command[0], *command[1:]]
        log = folder / f"{client}.log"
        with Process(client, words, log, self.environment(client, who) | variables) as process:
            try:
                yield process
            finally:
                print(log.read_text()[-12000:])

    @contextmanager
    def busy(self, free_millicores=0):
        """Keep the node's other CPUs taken, by a pod that has an hour left."""
        cpus = self.kube.get(f"{NODES}/{NODE}")["status"]["allocatable"]["cpu"]
        requests = {"cpu": f"{int(cpus) * 1000 - free_millicores}m"}
        main = real_container("main", "sleep 3600", resources={"requests": requests})
        fields = {"containers": [main], "tolerations": TAINTS, "activeDeadlineSeconds": 3600}
        pod = self.kube.create(real_pod("earlier", "", **fields))
        try:
            self.kube.wait_bound("earlier", timeout=PATIENCE)
            yield
        finally:
            self.kube.delete(pod, grace=1)

    def jobs(self, state=""):
        """What `podyard jobs` lists, or with "ended" what `podyard history` does."""
        status, reply = self.daemon.request(f"/v1/jobs?namespace=lab&state={state}")
        assert status == 200, reply
        return reply["jobs"]

    def wait_jobs(self, prefix, state, count=1, **fields):
        """The jobs whose names start so, once that many have the state and the fields."""

        def found():
            named = [job for job in self.jobs(state) if job["name"].startswith(prefix)]
            matching = [job for job in named if fields.items() <= job.items()]
            return len(matching) >= count and named

        return wait_for(found, f"{count} {state} jobs named {prefix}* with {fields}", PATIENCE)

    def wait_reserved(self, prefix):
        """The waiting job whose name starts so, once it has an estimated start."""

        def found():
            named = (job for job in self.jobs("waiting") if job["name"].startswith(prefix))
            return next((job for job in named if job["estimatedStart"]), None)

        return wait_for(found, f"a start time for {prefix}", PATIENCE)

    def pods(self, selector=""):
        return self.kube.list(f"{LAB}/pods", labelSelector=selector)

    def logs(self, selector):
        """The output of each pod, in the order of their names."""
        names = [pod["metadata"]["name"] for pod in self.pods(selector)]
        return [self.kube.call("GET", f"{LAB}/pods/{name}/log").strip() for name in names]


def marks(job):
    return job["share"], job["user"], job["timeLimit"]


def token_of(kube, namespace, account):
    path = f"{NAMESPACES}/{namespace}/serviceaccounts/{account}/token"
    return kube.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
