import pytest

from tests.cluster.faults import run_faults
from tests.cluster.launcher import QUICK_LEASE

# tests/virtual/test_faults.py does the others, and test_redis_failover.py the other failovers.
FAULTS = "restart the API server|the worst case|demote Redis|Redis hangs|kube-scheduler|a namespace"


@pytest.mark.timeout(400)
@pytest.mark.long
def test_no_fault_of_a_real_server_loses_a_pod_or_over_commits_a_node():
    figures = run_faults(seed=1, count=9, only=FAULTS, lease=QUICK_LEASE)
    assert figures["broken promises"] == []
    assert len(figures["faults"]) == 9
    assert figures["binds"] > 50
    assert figures["usage"]["core-seconds since the last loss"]["audited"] > 100
    assert figures["answers"]["succeeded"]
    assert figures["gangs"]["started"]
