"""People use the commands with their own kubeconfigs, under the real RBAC."""

import base64
import json
from contextlib import closing

import pytest
import trustme

from podyard.client import Client, Denied
from podyard.sandbox.control_plane import ControlPlane
from podyard.sandbox.scratch import scratch_folder
from tests.cluster.kube import Kube
from tests.cluster.launcher import Launcher, clean_environment, command, grant_shipped_roles
from tests.cluster.outcomes import main_container
from tests.groups import OURS, SECRET, SHARES, THEIRS, fill, grant, to_get
from tests.waiting import wait_for


def test_tokens_and_certificates_open_what_rbac_allows_through_a_standby(tmp_path, request):
    def within(manager):
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        return manager.__enter__()

    users_ca, podyard_ca = trustme.CA(), trustme.CA()
    users_ca.cert_pem.write_to_path(tmp_path / "users.pem")
    podyard_ca.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    serving = podyard_ca.issue_cert("localhost", common_name="podyard")  # it names no address
    serving.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "server.pem")
    plane = within(ControlPlane(api_flags=[f"--client-ca-file={tmp_path}/users.pem"]))
    kube = within(closing(Kube(plane)))
    fill(kube)
    grant(kube, "reader", to_get("pods"), "user-1", OURS)
    grant(kube, "students", to_get("pods", "pods/log"), "group students", OURS)
    grant(kube, "program", to_get("pods"), f"group system:serviceaccounts:{OURS}", OURS)
    grant(kube, "operator", "podyard-operator", "user-2")
    kube.create(
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "flow", "namespace": OURS},
        }
    )
    issued = kube.call(
        "POST", f"/api/v1/namespaces/{OURS}/serviceaccounts/flow/token", {"spec": {}}
    )

    def with_token(name, token=None):
        return plane.write_kubeconfig(tmp_path / name, token or plane.tokens[name])

    def with_certificate(name, group):
        own = users_ca.issue_cert("a.test", common_name=name, organization_name=group)
        parts = {"certificate": own.cert_chain_pems[0], "key": own.private_key_pem}
        user = {f"client-{k}-data": base64.b64encode(v.bytes()).decode() for k, v in parts.items()}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": plane.server}}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    folder = within(scratch_folder())
    launcher = within(closing(Launcher(folder, with_token("daemon", grant_shipped_roles(plane)))))
    request.addfinalizer(launcher.print_logs)
    tls = {"certFile": both, "keyFile": both, "clientCaFile": ca_file}
    wait_for(
        lambda: kube.get(
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
        ),
        "the cluster to publish its CA",
    )
    leader = launcher.run(tls=tls, shares=SHARES).wait_scheduling()
    standby = launcher.run(threadiness=0, tls=tls, shares=SHARES)
    standby.wait_logged("standing by")
    url = standby.url.replace("http://127.0.0.1", "https://localhost")

    def run(kubeconfig, *arguments):
        variables = {"KUBECONFIG": kubeconfig, "PODYARD_SERVER": url, "PODYARD_CA_FILE": ca_file}
        result = command(*arguments, env=clean_environment() | variables)
        return result.returncode, result.stdout + result.stderr

    def client(kubeconfig):
        return Client(url, ca_file=ca_file, kubeconfig=kubeconfig, patience=30)

    reader, student = with_token("user-1"), with_certificate("carol", "students")
    program = with_token("flow", issued["status"]["token"])
    status, text = run(student, "explain", "train", "-n", OURS)
    assert (status, "(a job of another group)" in text, SECRET in text) == (0, True, False), text
    for kubeconfig in (reader, student, program):
        assert client(kubeconfig).check(cores=2, namespace=OURS).verdict == "later"
        with pytest.raises(Denied, match="may not get pods"):
            client(kubeconfig).wait("zz-running", THEIRS)
    # The cluster's CA makes nobody a standby or an operator, whatever name it signs.
    for kubeconfig in (with_token("user-3"), with_certificate("podyard", "guests")):
        with pytest.raises(Denied, match="may not get pods in any namespace"):
            list(client(kubeconfig).notices())
    with pytest.raises(Denied, match="neither the cluster nor podyard accepts this token"):
        list(client(with_token("expired", "expired")).notices())

    for kubeconfig in (reader, student):
        status, text = run(kubeconfig, "usage", "--by", "share,user,job", "-o", "json")
        assert (status, "notebook" in text, SECRET in text) == (0, True, False), text
        assert client(kubeconfig).usage(by=["share", "user"]).total.jobs == 1
    assert client(with_token("user-2")).usage().total.jobs > 1
    assert run(reader, "usage", "export")[0] == 3

    status, text = run(reader, "pause")
    assert (status, "this is for operators" in text) == (3, True)
    assert run(with_token("user-2"), "pause")[0] == 0
    logged = [(each["user"], each["status"]) for each in standby.logged("operator action")]
    assert logged == [("user-1", 403), ("user-2", 200)]
    assert leader.logged("operator action")[0]["user"] == "user-2"

    end = main_container({"terminated": {"exitCode": 7}})
    kube.set_phase("notebook", "Failed", OURS, containerStatuses=end)
    assert client(reader).wait("notebook", OURS).exit_code == 7
