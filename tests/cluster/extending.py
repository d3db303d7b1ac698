"""A daemon that serves as an extender over mutual TLS, and a kube-scheduler that calls it."""

import ssl
from importlib.resources import files

import trustme
import yaml

from tests.builders import pod_manifest

STOCK = {"schedulerName": "default-scheduler"}


def extender_pod(name, cpu="1", **fields):
    return pod_manifest(name, cpu, **STOCK, **fields)


class Certificates:
    def __init__(self, folder):
        self._folder, authority = folder, trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.crt")
        for name, common_name in (("server", "podyard"), ("client", "system:kube-scheduler")):
            issued = authority.issue_cert("127.0.0.1", "localhost", common_name=common_name)
            issued.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
            issued.private_key_pem.write_to_path(folder / f"{name}.key")

    @property
    def daemon_settings(self):
        names = {"certFile": "server.crt", "keyFile": "server.key", "clientCaFile": "ca.crt"}
        return {key: self._folder / name for key, name in names.items()}

    def client_context(self):
        context = ssl.create_default_context(cafile=self._folder / "ca.crt")
        context.load_cert_chain(self._folder / "client.crt", self._folder / "client.key")
        return context

    def scheduler_configuration(self, port, **changes):
        """The shipped file, with this daemon's port and these certificates."""
        text = (files("podyard.config") / "kube-scheduler.yaml").read_text()
        text = text.replace("/etc/kubernetes/podyard", str(self._folder))
        shipped = yaml.safe_load(text.replace(":9470/", f":{port}/"))
        del shipped["clientConnection"]
        shipped["extenders"][0] |= changes
        return shipped
