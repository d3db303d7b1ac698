import pytest

from tests.cluster.faults import run_faults
from tests.cluster.launcher import QUICK_LEASE


@pytest.mark.timeout(400)
def test_each_kind_of_fault_loses_no_pod_and_over_commits_no_node():
    figures = run_faults(seed=1, count=30, longest_freeze=4, lease=QUICK_LEASE)
    assert figures["broken promises"] == []
    assert len(figures["faults"]) == 30
    assert figures["binds"] > 50
    assert figures["answers"]["succeeded"]
    assert figures["evictions"]["led to a bind"] >= 2  # the scenarios'; the churn's are by chance
    assert figures["gangs"]["started"] > 3
