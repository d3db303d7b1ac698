"""Runs a real Kubernetes control plane on loopback, with no kubelet. It leaves nothing behind."""

import base64
import http.client
import secrets
import shutil
import ssl
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import yaml

from podyard import children
from podyard.errors import BadInput
from podyard.sandbox import programs
from podyard.sandbox.process import START_SECONDS, Process
from podyard.sandbox.scratch import free_port, scratch_folder

# Token users who may do nothing until a role is bound to them.
PLAIN_USERS = ("user-1", "user-2", "user-3", "user-4")
CONTEXT = "podyard-sandbox"
# They have the API server serve MutatingAdmissionPolicy, as it does by itself from 1.36.
POLICY_FLAGS = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)
_ETCD_SOCKET = "localhost:2379"  # a file in our folder; etcd 3.4 takes only names of this form


class ControlPlane:
    """An etcd and an API server, for use as `with ControlPlane() as plane`.

    They end with the thread that enters the block.

    kube-controller-manager runs only if `controllers` names some. `api_flags` come last on the API
    server's command line, so they override ours, and `etcd_flags` on etcd's. It starts empty, or
    with what an earlier one left in `snapshot`.
    """

    bin: Path
    folder: Path
    kubeconfig: Path  # the administrator's

    def __init__(
        self,
        controllers: Sequence[str] = (),
        api_flags: Sequence[str] = (),
        etcd_flags: Sequence[str] = (),
        snapshot: Path | None = None,
    ) -> None:
        self.port = free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)  # the administrator's
        self.tokens = {user: secrets.token_hex(16) for user in PLAIN_USERS}
        self._controllers_token = secrets.token_hex(16)
        self._controllers = controllers
        self._api_flags = api_flags
        self._etcd_flags = etcd_flags
        self._snapshot = snapshot
        self._processes: dict[str, Process] = {}

    def __enter__(self) -> Self:
        self.bin = programs.fetch()
        with ExitStack() as stack:
            self.folder = stack.enter_context(scratch_folder())
            stack.callback(self._stop_all)
            self._write_tokens()
            self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig")
            self._start_etcd()
            self.start_api()
            if self._controllers:
                self._start_controllers()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def ca_file(self) -> Path:
        """Return the file in which the API server writes its certificate, and then its issuer's."""
        return self.folder / "certs/apiserver.crt"

    @property
    def etcd_socket(self) -> Path:
        """Return the Unix socket on which etcd serves clients."""
        return self.folder / _ETCD_SOCKET

    @property
    def pids(self) -> dict[str, int]:
        """Return the process ID of each program, by name."""
        return {name: process.child.pid for name, process in self._processes.items()}

    def write_kubeconfig(
        self, path: Path, token: str | None = None, server: str | None = None
    ) -> Path:
        """Write a kubeconfig atomically. By default it is the administrator's, for this server."""
        authority = {"certificate-authority": str(self.ca_file)}
        return _write_kubeconfig(
            path, token or self.token, server=server or self.server, **authority
        )

    def share(self, path: Path, host: str) -> None:
        """Write a kubeconfig that works from elsewhere, for those who know us as `host`."""
        if path.exists() and CONTEXT.encode() not in path.read_bytes():
            raise BadInput(f"{path} is not a sandbox's kubeconfig, so it is left as it is")
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"certificate-authority-data": authority, "tls-server-name": "kubernetes"}
        _write_kubeconfig(path, self.token, server=f"https://{host}:{self.port}", **cluster)

    def check(self) -> None:
        """Raise if one of its programs has ended by itself."""
        for process in self._processes.values():
            process.check()

    def end_as_snapshot(self, folder: Path) -> None:
        """Stop for good, and move what is stored to a new `folder`."""
        self.stop_api()
        children.stop(self._processes["etcd"].child, grace=60)  # so that its files are whole
        self._stop_all()
        shutil.move(self.folder / "etcd", folder)

    def stop_api(self) -> None:
        """End the API server abruptly. What it stored is kept."""
        self._processes.pop("kube-apiserver").stop()

    def start_api(self, patience: float = START_SECONDS) -> None:
        """Start the API server, always on the same port, unless it is running."""
        if "kube-apiserver" in self._processes:
            return
        # It writes this key before it reads the flags below, so we need not make one.
        key = self.ca_file.with_suffix(".key")
        # Both wait for controllers, which may not be running.
        disabled = ["TaintNodesByCondition"]
        if "serviceaccount-controller" not in self._controllers:
            disabled.append("ServiceAccount")
        self._start(
            "kube-apiserver",
            f"--etcd-servers=unix://{self.etcd_socket}",
            f"--cert-dir={self.ca_file.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--disable-admission-plugins={','.join(disabled)}",
            *self._api_flags,
        ).wait_until(lambda: self._answers("/readyz", "/api/v1/namespaces/default"), patience)

    def kube_scheduler(
        self, configuration: Mapping[str, object] | None = None, flags: Sequence[str] = ()
    ) -> Process:
        """Start the stock scheduler, unthrottled. Use the result in a `with`, or stop it.

        `configuration` holds fields of a KubeSchedulerConfiguration, such as `profiles`.
        """
        name = f"kube-scheduler-{secrets.token_hex(4)}"
        whole = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 10000, "burst": 10000},
            "leaderElection": {"leaderElect": False},
            **(configuration or {}),
        }
        file = self.folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump(whole))
        command = [f"{self.bin}/kube-scheduler", f"--config={file}", "--secure-port=0"]
        return Process("kube-scheduler", [*command, *flags], file.with_suffix(".log"))

    def _write_tokens(self) -> None:
        lines = [f"{token},{user},{user}\n" for user, token in self.tokens.items()]
        lines.append(f"{self.token},admin,admin,system:masters\n")
        # Under their usual name, which tells admission that they act for others.
        lines.append(f"{self._controllers_token},system:kube-controller-manager,,system:masters\n")
        (self.folder / "tokens.csv").write_text("".join(lines))

    def _start_etcd(self) -> None:
        if self._snapshot:
            shutil.copytree(self._snapshot, self.folder / "etcd")
        # It asks for no password, so it listens on sockets in our private folder.
        self._start(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls=unix://{_ETCD_SOCKET}",
            f"--advertise-client-urls=unix://{_ETCD_SOCKET}",
            "--listen-peer-urls=unix://localhost:2380",
            "--unsafe-no-fsync",
            "--heartbeat-interval=10",
            "--election-timeout=100",  # it sits through one before it serves
            *self._etcd_flags,
        ).wait_until(self.etcd_socket.exists)

    def _start_controllers(self) -> None:
        kubeconfig = self.write_kubeconfig(self.folder / "controllers", self._controllers_token)
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(self._controllers)}",
            f"--root-ca-file={self.ca_file}",  # for pods' service accounts
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            *(flag for flag in self._api_flags if flag.startswith("--feature-gates")),
            f"--flex-volume-plugin-dir={self.folder}/flex",  # or it makes one under /usr
        )

    def _start(self, name: str, *flags: str) -> Process:
        # An empty environment, since etcd takes settings from it and the others proxies.
        process = Process(name, [self.bin / name, *flags], self.folder / f"{name}.log", {})
        self._processes[name] = process
        return process

    def _stop_all(self) -> None:
        while self._processes:
            self._processes.popitem()[1].stop()

    def _answers(self, *paths: str) -> bool:
        try:
            tls = ssl.create_default_context(cafile=self.ca_file)
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            link = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=5, context=tls)
            with closing(link):
                for path in paths:
                    link.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                    reply = link.getresponse()
                    reply.read()
                    if reply.status != 200:
                        return False
        except (OSError, http.client.HTTPException):
            return False
        return True


def _write_kubeconfig(path: Path, token: str, **cluster: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": CONTEXT,
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": {"token": token}}],
    }
    draft = path.with_name(f"{path.name}.new")
    draft.touch(0o600)
    draft.write_text(yaml.safe_dump(config))
    return draft.replace(path)
