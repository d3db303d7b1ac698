from pathlib import Path

import pytest

from podyard.errors import BadInput
from tests.builders import node_manifest, pod_manifest
from tests.planned_builders import member, plan, trigger
from tests.simulating import placements, report, run

NODES = [node_manifest(name) for name in "abc"]
NAME = "planner-podset"
STORED = plan("planner-podset-d4cd7dc68", NAME, {"p": "c", "q": "b", "r": "gone"})


def test_a_closed_or_missing_trigger_holds_its_set():
    given = [*NODES, member("p", "closed"), member("q", "lone"), trigger("closed", "Planning")]
    for flags in ([], ["--each"]):
        p, q = report(*flags, given=given)["pods"]
        assert (p["node"], q["node"]) == (None, None)
        assert "pod-cannot-be-assigned: ScheduleTrigger for-closed" in p["reason"]
        assert "no ScheduleTrigger" in q["reason"]


def test_a_stored_plan_is_followed_where_the_filters_allow():
    given = [*NODES, pod_manifest("x", "4", nodeName="b"), trigger(NAME), STORED]
    given += [member(name, NAME, "2") for name in "pqrs"]
    placed = placements(given=given)
    assert (placed["p"], sorted(placed.values())) == ("c", [*"aacc"])
    alone = {pod["name"]: pod["feasible"] for pod in report("--each", given=given)["pods"]}
    assert alone == {"p": ["c"], **{name: ["a", "c"] for name in "qrs"}}


def test_a_pod_that_loses_its_planned_node_to_an_earlier_one_is_planned_again():
    rival = pod_manifest("x", "4", nodeSelector={"kubernetes.io/hostname": "c"})
    given = [*NODES, rival, trigger(NAME), STORED, member("p", NAME)]
    assert placements(given=given) == {"x": "c", "p": "a"}


def test_the_example_runs_once_its_quiet_time_has_passed():
    result = run(Path(__file__).parents[2] / "examples/planned-set.yaml", given=NODES)
    assert result.return_value == 0
    assert "no planner is called" in result.stderr


def test_a_malformed_plan_is_named():
    with pytest.raises(BadInput, match=r"SchedulePlan \S+: .*missing required field `node`"):
        run(given=[STORED | {"spec": {"plan": [{"pod": "p"}]}}])


def test_a_timeline_waits_out_the_quiet_time_from_the_last_arrival():
    def after(delay):
        return {"annotations": {"podyard/arrives-after": delay, "podyard/runs-for": "1m"}}

    given = [*NODES, trigger(NAME, "Planning", quiet="30s"), STORED]
    given += [member("p", NAME, metadata=after("0")), member("r", NAME, metadata=after("20s"))]
    pods = report("--timeline", given=given)["pods"]
    assert [(pod["node"], pod["started"]) for pod in pods] == [("c", 50), ("c", 50)]
