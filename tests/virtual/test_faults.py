"""The fault run of tests/cluster/faults.py, with every fault that needs no real server."""

from types import SimpleNamespace

import pytest

from tests.cluster.faults import SETTINGS, Run
from tests.cluster.rig import Rig

FAULTS = "worker|leader|flush|restart|watches|worst case|calls|answer|replies|while a "


@pytest.mark.timeout(600)  # measuring coverage makes it several times slower
def test_no_fault_loses_a_pod_or_over_commits_a_node(kube, podyard, proxy, auditor, redis_server):
    plane = SimpleNamespace(stop_api=proxy.stop, start_api=proxy.start)
    redis = SimpleNamespace(primary=redis_server, client=redis_server.client)
    settings = SETTINGS | {"redis": redis_server.url}
    installation = Rig(plane, kube, redis, proxy, auditor, podyard, settings)
    run = Run(installation, seed=1, longest_freeze=14, crowd=0, say=print)
    figures = run.figures(21, FAULTS)
    assert figures["broken promises"] == []
    assert len(figures["faults"]) == 21
    assert figures["binds"] > 50
    assert figures["usage"]["core-seconds since the last loss"]["audited"] > 100
    assert figures["answers"]["succeeded"]
    assert figures["evictions"]["led to a bind"] > 2
    assert figures["gangs"]["started"] > 3
    assert figures["moves"]["moved"] > 2
