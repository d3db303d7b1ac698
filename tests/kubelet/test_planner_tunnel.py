from contextlib import closing

from tests.cluster.planning import Planner, install_crds, service
from tests.cluster.steps import wait_told
from tests.kubelet.node import NODE, real_pod
from tests.planned_builders import SET, trigger
from tests.waiting import wait_for


def test_a_planner_with_no_outside_address_is_reached_through_the_api_server(kube, podyard):
    """The planner's pod shares this network, so its port is the one that the test listens on."""
    install_crds(kube)
    kube.create(real_pod("host", "sleep 300", nodeName=NODE))
    inside = service("inside", 7309, "s") | {
        "spec": {"clusterIP": "None", "ports": [{"port": 7309}]}
    }
    kube.create_many([inside, trigger("s"), real_pod("p", "true", labels={SET: "s"})])
    podyard.run(planners={"updatePeriod": "200ms"})
    wait_told(kube, "p", "planner default/inside: it has no ready endpoint")
    wait_for(lambda: kube.pod("host")["status"]["phase"] == "Running", "the planner's pod")

    long_answer = {f"absent-{i}": NODE for i in range(20_000)} | {"p": NODE}
    with closing(Planner(long_answer)) as planner:
        pod = {"kind": "Pod", "name": "host", "namespace": "default"}
        endpoints = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "inside", "labels": {"kubernetes.io/service-name": "inside"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["192.0.2.1"], "targetRef": pod}],  # never dialled
            "ports": [{"port": planner.port}],
        }
        kube.create(endpoints)
        assert kube.wait_bound("p") == NODE
        assert planner.requests[0].scheduledPod == "p"
