"""Our feasible nodes are kube-scheduler's. benchmarks/differential.py runs the same for longer."""

import pytest

from podyard.scheduler.filters.registry import FILTERS
from tests.cluster.oracle import Comparison

NOT_COMPARED = {
    "device_selectors",  # this and the next are compared in test_devices.py
    "devices",
    "headroom",
    "maintenance",
    "node_features",
    "nominated",
    "planned_nodes",
    "plugins",
    "pool",
    "reservations",
    "same_topology",
    "unfenced",
}


@pytest.mark.long
def test_no_mismatch_in_500_random_pods(control_plane, kube):
    comparison = Comparison()
    for seed in range(4):
        kube.wipe()
        comparison.run(control_plane, kube, seed, 125)
    assert comparison.mismatches == []
    assert comparison.pods == 500
    assert 200 < comparison.placeable < 500
    filters = {each.name for each in FILTERS if each.rejections}
    assert set(comparison.decided_by) == filters - NOT_COMPARED
