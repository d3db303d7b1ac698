import pytest

from podyard.scheduler.scores.avoided import AVOID_SECONDS, Avoided, AvoidedFor
from tests.builders import node, pod
from tests.pure.yard import engine_with, settle


def owned(owner):
    reference = {"kind": "Job", "name": owner, "uid": owner, "controller": True}
    return {"ownerReferences": [reference]} if owner else {}


def two_nodes():
    """Packing prefers `broken`, which is the fuller."""
    nodes = [node("broken", "64"), node("sound", "64")]
    return engine_with(nodes, [pod("load", "32", nodeName="broken")])


def end(engine, name, owner, phase="Failed", **status):
    ended = pod(name, nodeName="broken", metadata=owned(owner), status={"phase": phase, **status})
    return engine.cluster.ledger(Avoided).ended(ended)


def next_node(engine, owner, name="next"):
    engine.observe(waiting := pod(name, metadata=owned(owner)))
    chosen = settle(engine)[name]
    engine.forget(waiting)
    return chosen


def test_a_job_tries_another_node_after_two_failures_and_other_owners_do_not():
    engine = two_nodes()
    assert end(engine, "p0", "job") is None
    assert next_node(engine, "job") == "broken"
    assert {end(engine, f"p{i}", "job") for i in range(1, 9)} == {AvoidedFor.OWNER}
    assert next_node(engine, "job") == "sound"
    assert next_node(engine, "other") == "broken"


def test_failures_of_many_owners_put_the_node_last_for_all_until_the_time_is_up():
    engine = two_nodes()
    assert [end(engine, f"p{i}", None) for i in range(5)] == [None] * 4 + [AvoidedFor.EVERYONE]
    assert next_node(engine, "other") == "sound"
    engine.cluster.now += AVOID_SECONDS
    assert next_node(engine, "other") == "broken"


def test_a_run_of_alike_pods_leaves_the_node_as_soon_as_it_is_avoided():
    engine = two_nodes()
    engine.observe(pod("first", metadata=owned("job")))
    assert settle(engine) == {"first": "broken"}
    end(engine, "p0", "job")
    end(engine, "p1", "job")
    assert next_node(engine, "job") == "sound"


def test_a_success_clears_the_node():
    engine = two_nodes()
    for i in range(5):
        end(engine, f"p{i}", f"job{i // 4}")
    end(engine, "good", "job0", "Succeeded")
    assert next_node(engine, "job0") == "broken"


@pytest.mark.parametrize("reason", ["DeadlineExceeded", "OOMKilled"])
def test_a_pod_that_passes_its_own_limit_does_not_count(reason):
    engine = two_nodes()
    assert {end(engine, f"p{i}", "job", reason=reason) for i in range(6)} == {None}


def test_an_avoided_node_still_takes_a_pod_that_fits_nowhere_else():
    engine = engine_with([node("broken")])
    engine.cluster.ledger(Avoided).refused("next", "broken")
    assert next_node(engine, None) == "broken"


def test_a_pod_soon_gets_past_hundreds_of_nodes_that_refuse_it():
    names = [f"{kind}{i:03}" for kind in ("closed", "open") for i in range(200)]
    engine, tried = engine_with(map(node, names)), []
    while (chosen := next_node(engine, None)).startswith("closed"):
        engine.cluster.ledger(Avoided).refused("next", chosen)
        tried.append(chosen)
    assert 2 <= len(set(tried)) == len(tried) < 10
