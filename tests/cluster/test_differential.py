"""Our feasible nodes are kube-scheduler's. benchmarks/differential.py runs the same for longer."""

from podyard.scheduler.filters import registry
from tests.cluster.oracle import Comparison, rule_name


def test_no_mismatch_in_500_random_pods(control_plane, kube):
    comparison = Comparison()
    for seed in range(4):
        kube.wipe()
        comparison.run(control_plane, kube, seed, 125)
    assert comparison.mismatches == []
    assert comparison.pods == 500
    assert 200 < comparison.placeable < 500
    our_own = {"booked", "plugins", "pool", "same_topology", "steering"}
    assert set(comparison.decided_by) == set(map(rule_name, registry.RULES)) - our_own
