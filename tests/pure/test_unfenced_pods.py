"""What is held back for a pod on which an earlier leader's Binding may still land."""

import pytest
from msgspec.structs import replace

from podyard.scheduler.filters.stuck_binds import StuckBinds
from tests.builders import container, node, pod
from tests.pure.test_volumes import ALONE, EBS, decoded
from tests.pure.yard import HOST, affinity, feasible, scheduler_with, selecting, settle
from tests.storage_builders import claim, mounts, volume

WEB = {"app": "web"}


def port(number):
    return {"containers": [container(ports=[{"containerPort": number, "hostPort": number}])]}


def beside(unfenced):
    """Nodes a and b share a zone, and the Binding may land on a."""
    zones = {"a": "east", "b": "east", "c": "west"}
    nodes = [node(name, labels={"zone": zone}) for name, zone in zones.items()]
    stored = claim("data", bound_to="data", **ALONE), volume("data", phase="Bound")
    scheduler = scheduler_with([*nodes, *map(decoded, stored)])
    cluster = scheduler._cluster
    cluster.index(StuckBinds).hold_back([(unfenced, cluster.table.names().among("a"))])
    return scheduler


@pytest.mark.parametrize(
    ("theirs", "ours", "left"),
    [
        (port(80), port(80), "bc"),
        (port(80), port(81), "abc"),
        ({"volumes": [{"name": "v", **EBS}]}, {"volumes": [{"name": "v", **EBS}]}, "bc"),
        ({"volumes": mounts("data")}, {"volumes": mounts("data")}, ""),
        ({"labels": WEB}, affinity(apart=[selecting(WEB, HOST)]), "bc"),
        (affinity(apart=[selecting(WEB, "zone")]), {"labels": WEB}, "c"),
        (affinity(apart=[selecting(WEB, "zone")]), {}, "abc"),
    ],
)
def test_a_pod_keeps_off_the_nodes_where_a_late_binding_would_clash(theirs, ours, left):
    unfenced = pod("stuck", **theirs)
    scheduler = beside(unfenced)
    assert feasible(scheduler, pod(**ours)) == set(left)
    assert feasible(scheduler, unfenced) == set("abc")
    scheduler._cluster.index(StuckBinds).fence("stuck")
    assert feasible(scheduler, pod(**ours)) == set("abc")


def test_its_anti_affinity_keeps_back_no_other_namespace_and_no_pod_with_other_labels():
    scheduler = beside(pod("stuck", **affinity(apart=[selecting(WEB, HOST, namespaceSelector={})])))
    on_a = {"nodeSelector": {HOST: "a"}}
    scheduler.observe(pod("selected", labels=WEB, **on_a))
    scheduler.observe(pod("plain", **on_a))
    scheduler.observe(replace(pod("elsewhere", labels=WEB, **on_a), namespace="other"))
    assert settle(scheduler) == {"plain": "a", "elsewhere": "a"}
