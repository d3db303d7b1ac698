import http.client
import ssl
from contextlib import closing

import yaml

from tests.cluster.shipped import ROOT
from tests.waiting import wait_for

LEASE = "/apis/coordination.k8s.io/v1/namespaces/batch/leases/podyard"
LEVEL = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/leader-election"


def test_the_flow_schema_puts_the_lease_and_no_bind_in_the_leader_election_level(
    control_plane, kube
):
    tls = ssl.create_default_context(cafile=control_plane.ca_file)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    level = kube.get(LEVEL)["metadata"]["uid"]

    def is_in_level(user, method, path):
        headers = {"Authorization": f"Bearer {control_plane.token}", "Impersonate-User": user}
        link = http.client.HTTPSConnection("127.0.0.1", control_plane.port, context=tls)
        with closing(link):
            link.request(method, path, headers=headers)
            return link.getresponse().getheader("X-Kubernetes-PF-PriorityLevel-UID") == level

    assert is_in_level("system:serviceaccount:kube-system:podyard", "PUT", LEASE)
    assert not is_in_level("podyard", "PUT", LEASE)
    kube.create(yaml.safe_load((ROOT / "config/flowschema.yaml").read_text()))
    wait_for(lambda: is_in_level("podyard", "PUT", LEASE), "the FlowSchema to take effect")
    assert is_in_level("system:serviceaccount:podyard:podyard", "GET", LEASE)
    assert not is_in_level("podyard", "POST", "/api/v1/namespaces/batch/pods/a/binding")
    assert not is_in_level("alice", "PUT", LEASE)
