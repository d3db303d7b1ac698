"""The auditor's account of evictions."""

import pytest

from tests.cluster.auditor import OVERTAKEN, USEFUL, WASTED, PodState, audit_evictions


def state(name, node=None, nominated=None, preempted=False):
    return PodState(name, name, "Pending", node, None, nominated, preempted)


NOMINATED, EVICTED = state("high", nominated="a"), state("victim", "a", preempted=True)


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        ([NOMINATED, EVICTED, EVICTED, state("high", "a")], USEFUL),
        ([NOMINATED, state("other", nominated="a"), EVICTED, state("high", "a")], USEFUL),
        ([NOMINATED, state("victim", preempted=True), state("high", "a")], USEFUL),
        ([NOMINATED, state("victim", preempted=True), state("high")], WASTED),
        ([NOMINATED, EVICTED, state("high", "b")], OVERTAKEN),
        ([NOMINATED, state("high", "a"), EVICTED], OVERTAKEN),
        ([NOMINATED, EVICTED, state("high"), state("other", "a")], WASTED),
        ([state("high", nominated="b"), EVICTED, state("high", "b")], WASTED),
    ],
)
def test_each_eviction_is_followed_to_the_pod_that_it_was_for(steps, result):
    assert {k: v for k, v in audit_evictions(steps).items() if v} == {result: ["victim"]}
