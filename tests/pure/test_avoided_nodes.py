import pytest
from msgspec.structs import replace

from podyard.scheduler.scores.avoided import Avoided
from podyard.scheduler.values.avoidance import AVOID_SECONDS, AvoidedFor
from tests.builders import node, pod
from tests.pure.yard import scheduler_with, settle


def owned(owner):
    reference = {"kind": "Job", "name": owner, "uid": owner, "controller": True}
    return {"ownerReferences": [reference]} if owner else {}


def two_nodes():
    """Packing prefers `broken`, which is the fuller."""
    nodes = [node("broken", "64"), node("sound", "64")]
    return scheduler_with(nodes, [pod("load", "32", nodeName="broken")])


def end(scheduler, name, owner, phase="Failed", namespace="default", **status):
    ended = pod(name, nodeName="broken", metadata=owned(owner), status={"phase": phase, **status})
    return scheduler._cluster.index(Avoided).ended(replace(ended, namespace=namespace))


def next_node(scheduler, owner, name="next"):
    scheduler.observe(waiting := pod(name, metadata=owned(owner)))
    chosen = settle(scheduler)[name]
    scheduler.forget(waiting)
    return chosen


def test_a_job_tries_another_node_after_two_failures_and_other_owners_do_not():
    scheduler = two_nodes()
    assert end(scheduler, "p0", "job") is None
    assert next_node(scheduler, "job") == "broken"
    assert {end(scheduler, f"p{i}", "job") for i in range(1, 9)} == {AvoidedFor.OWNER}
    assert next_node(scheduler, "job") == "sound"
    assert next_node(scheduler, "other") == "broken"


def test_failures_of_many_owners_in_one_namespace_put_the_node_last_only_there():
    for namespace, chosen in ("default", "sound"), ("other", "broken"):
        scheduler = two_nodes()
        ends = [end(scheduler, f"p{i}", None, namespace=namespace) for i in range(5)]
        assert ends == [None] * 4 + [AvoidedFor.NAMESPACE]
        assert next_node(scheduler, "other") == chosen


def test_failures_in_several_namespaces_put_the_node_last_for_all_until_the_time_is_up():
    scheduler = two_nodes()
    ends = [end(scheduler, f"p{i}", None, namespace=f"team{i}") for i in range(5)]
    assert ends == [None] * 4 + [AvoidedFor.EVERYONE]
    assert next_node(scheduler, "other") == "sound"
    scheduler.tick(scheduler._cluster.now + AVOID_SECONDS)
    assert next_node(scheduler, "other") == "broken"


def test_a_run_of_equivalent_pods_leaves_the_node_as_soon_as_it_is_avoided():
    scheduler = two_nodes()
    scheduler.observe(pod("first", metadata=owned("job")))
    assert settle(scheduler) == {"first": "broken"}
    end(scheduler, "p0", "job")
    end(scheduler, "p1", "job")
    assert next_node(scheduler, "job") == "sound"


def test_a_success_clears_the_node():
    scheduler = two_nodes()
    for i in range(5):
        end(scheduler, f"p{i}", f"job{i // 4}")
    end(scheduler, "good", "job0", "Succeeded")
    assert next_node(scheduler, "job0") == "broken"


@pytest.mark.parametrize("reason", ["DeadlineExceeded", "OOMKilled"])
def test_a_pod_that_passes_its_own_limit_does_not_count(reason):
    scheduler = two_nodes()
    assert {end(scheduler, f"p{i}", "job", reason=reason) for i in range(6)} == {None}


def test_an_avoided_node_still_takes_a_pod_that_fits_nowhere_else():
    scheduler = scheduler_with([node("broken")])
    scheduler._cluster.index(Avoided).refused("next", "broken")
    assert next_node(scheduler, None) == "broken"


def test_a_pod_soon_gets_past_hundreds_of_nodes_that_refuse_it():
    names = [f"{kind}{i:03}" for kind in ("closed", "open") for i in range(200)]
    scheduler, tried = scheduler_with(map(node, names)), []
    while (chosen := next_node(scheduler, None)).startswith("closed"):
        scheduler._cluster.index(Avoided).refused("next", chosen)
        tried.append(chosen)
    assert 2 <= len(set(tried)) == len(tried) < 10
