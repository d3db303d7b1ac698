import pytest

from podyard.settings.topology import TopologySettings
from tests.builders import node
from tests.pure.yard import HOST, scheduler_with

ZONE = "topology.kubernetes.io/zone"
SPINE, LEAF = "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"
CLIQUE = "nvidia.com/gpu.clique"


def test_the_levels_are_the_zone_and_the_network_that_labels_the_most_nodes():
    nodes = [
        node("a", labels={ZONE: "z", SPINE: "s", LEAF: "l", CLIQUE: "c"}),
        node("b", labels={ZONE: "z", SPINE: "s", LEAF: "m"}),
        node("plain"),
    ]
    capacity = scheduler_with(nodes).view.capacity
    assert capacity.levels() == (ZONE, SPINE, LEAF)
    assert [capacity.rack_of(each) for each in nodes] == ["z/s/l", "z/s/m", ""]


@pytest.mark.parametrize(
    ("listed", "levels"), [(("row", "absent", "rack", HOST), ("row", "rack")), ((), ())]
)
def test_listed_levels_replace_the_known_ones(listed, levels):
    nodes = [node("a", labels={ZONE: "z", "row": "1", "rack": "2"})]
    scheduler = scheduler_with(nodes, topology=TopologySettings(listed))
    assert scheduler.view.capacity.levels() == levels


@pytest.mark.parametrize(
    ("levels", "error"),
    [
        (("rack", "rack"), "twice"),
        (("my rack",), "no node can"),
        (tuple("abcdefghijklmnopq"), "16"),
    ],
)
def test_levels_that_cannot_be_meant_are_refused(levels, error):
    with pytest.raises(ValueError, match=error):
        TopologySettings(levels)
