"""Serving a real kube-scheduler, configured by the shipped file."""

import os
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from tests import plugin_packages
from tests.builders import node_manifest, pod_manifest
from tests.cluster import planning
from tests.cluster.extending import STOCK, Certificates, extender_pod
from tests.cluster.kube import NODES, pod_path
from tests.cluster.steps import (
    HIGH,
    nomination,
    terminating,
    wait_told,
)
from tests.planned_builders import member, trigger
from tests.pure.yard import HOST, member_of
from tests.waiting import wait_for

ON = {"enabled": True}
TOLLS = """
from podyard.plugins import Refused

class Tolls:
    pod_labels, node_annotations = ("pays",), ("toll",)

    def filter(self, pod, node):
        return "it is closed" if node.annotations.get("toll") == "closed" else None

    def score(self, pod, node):
        return 1 / int(node.annotations.get("toll", "1"))

    def before_bind(self, pod, node):
        if pod.labels.get("pays") == "no":
            raise Refused("it does not pay")
        return {"paid-at": node.name}
"""


@pytest.fixture
def extend(control_plane, podyard, tmp_path):
    """Starts both. Keywords change the extender's entry in kube-scheduler's configuration."""
    plugin_packages.install(tmp_path, "tolls", {"tolls": "tolls:Tolls"})
    (tmp_path / "tolls.py").write_text(TOLLS)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with ExitStack() as stack:

        def start(plugins=(), **changes):
            certificates = Certificates(tmp_path)
            tls, environment = certificates.daemon_settings, {"PYTHONPATH": path}
            daemon = podyard.run(extender=ON, tls=tls, plugins=plugins, environment=environment)
            port = daemon.url.rpartition(":")[2]
            configuration = certificates.scheduler_configuration(port, **changes)
            stack.enter_context(control_plane.kube_scheduler(configuration))
            return daemon.wait_scheduling()

        yield start


def pool(kube, name, count, cpu="4"):
    """The node selector of some new nodes."""
    kube.create_many(node_manifest(f"{name}-{i}", cpu, labels={"pool": name}) for i in range(count))
    return {"nodeSelector": {"pool": name}}


def test_kube_scheduler_gets_our_policy(kube, extend):
    planning.install_crds(kube)
    kube.create(HIGH)
    extend([{"name": "tolls"}])
    plain_pods_are_packed(kube)
    a_plug_in_has_its_say(kube)
    a_gang_goes_whole(kube)
    a_set_follows_its_trigger_and_plan(kube)
    only_a_pod_that_we_would_let_go_preempts(kube)


def plain_pods_are_packed(kube):
    here, nodes = pool(kube, "plain", 3), set()
    for i in range(4):
        kube.create(extender_pod(f"plain-{i}", **here))
        nodes.add(kube.wait_bound(f"plain-{i}"))
    assert len(nodes) == 1
    events = wait_for(lambda: kube.events("plain-0", reason="Scheduled"), "the event")
    assert [event["reportingComponent"] for event in events] == ["default-scheduler"]


def a_plug_in_has_its_say(kube):
    for toll in ("closed", "2", "1"):
        manifest = node_manifest(f"toll-{toll}", labels={"pool": "toll"})
        manifest["metadata"]["annotations"] = {"toll": toll}
        kube.create(manifest)
    kube.create(extender_pod("packed", nodeName="toll-2"))
    kube.create(extender_pod("shut-out", nodeSelector={HOST: "toll-closed"}))
    wait_told(kube, "shut-out", "refused by the plug-in tolls (it is closed)")
    kube.create(extender_pod("payer", nodeSelector={"pool": "toll"}))
    assert kube.wait_bound("payer") == "toll-1"
    assert kube.pod("payer")["metadata"]["annotations"]["paid-at"] == "toll-1"
    dodger = kube.create(
        extender_pod("dodger", labels={"pays": "no"}, nodeSelector={"pool": "toll"})
    )
    wait_told(kube, "dodger", "podyard: The plug-in tolls refused the bind: it does not pay.")
    kube.delete(dodger)
    kube.patch(f"{NODES}/toll-closed", {"metadata": {"annotations": {"toll": "3"}}})
    assert kube.wait_bound("shut-out") == "toll-closed"


def a_gang_goes_whole(kube):
    here, names = pool(kube, "gang", 3), [f"rank-{i}" for i in range(3)]
    blocker = kube.create(extender_pod("blocker", nodeName="gang-2"))
    for name in names:
        kube.create(extender_pod(name, "4", metadata=member_of("mpi", 3), **here))
    for name in names:
        wait_told(kube, name, "podyard: gang mpi cannot be placed whole yet")
    assert not any(map(kube.node_of, names))
    kube.delete(blocker)
    assert {kube.wait_bound(name) for name in names} == {"gang-0", "gang-1", "gang-2"}


def a_set_follows_its_trigger_and_plan(kube):
    pool(kube, "set", 150)  # more than kube-scheduler looks at for one pod
    plan = {"web-0": "set-149", "web-1": "set-7"}
    with closing(planning.Planner(plan)) as planner:
        kube.create(planning.service("planner", planner.port, "web"))
        closed = kube.create(trigger("web", "Planning"))
        for name in plan:
            kube.create(member(name, "web", **STOCK))
            wait_told(kube, name, "does not say Schedule")
        kube.patch(closed, {"spec": {"state": "Schedule"}})  # no event that kube-scheduler sees
        assert {name: kube.wait_bound(name) for name in plan} == plan
    planning.wait_plan(kube, "web", plan)


def only_a_pod_that_we_would_let_go_preempts(kube):
    here = pool(kube, "full", 1) | {"priorityClassName": "high"}
    for name in ("low-0", "low-1"):
        kube.create(pod_manifest(name, "2", nodeName="full-0"))
    kube.create(extender_pod("lonely", "4", metadata=member_of("half", 2), **here))
    wait_told(kube, "lonely", "Insufficient cpu")
    assert not terminating(kube)

    kube.create(extender_pod("urgent", "4", **here))
    wait_for(lambda: terminating(kube) == {"low-0", "low-1"}, "the evictions")
    wait_for(lambda: nomination(kube, "urgent") == "full-0", "the nomination")
    kube.delete(pod_path("low-0"))
    kube.create(pod_manifest("replacement", "2", nodeSelector=here["nodeSelector"]))
    wait_told(kube, "replacement", "Insufficient cpu")
    kube.delete(pod_path("low-1"))
    assert kube.wait_bound("urgent") == "full-0"


def test_both_modes_fill_the_same_nodes_at_once_and_whole_nodes_may_be_sent(kube, extend):
    kube.create(HIGH)
    extend(nodeCacheCapable=False)
    only_a_pod_that_we_would_let_go_preempts(kube)
    kube.delete("/api/v1/namespaces/default/pods")
    kube.delete(f"{NODES}/full-0")
    pool(kube, "shared", 10, "10")
    kube.create(extender_pod("first"))
    kube.wait_bound("first")
    kube.create_many(
        make(f"{make.__name__.partition('_')[0]}-{i}")
        for i in range(80)
        for make in (extender_pod, pod_manifest)
    )

    def bound():
        return {name: node for name, node in kube.placements().items() if node}

    wait_for(lambda: len(bound()) >= 100, "every node to be full", 60)
    assert set(Counter(bound().values()).values()) == {10}
    assert {name.partition("-")[0] for name in bound()} == {"first", "extender", "pod"}
