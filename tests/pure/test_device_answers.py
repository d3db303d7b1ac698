"""What `check` and `simulate` say of the example, on the sandbox's nodes."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from podyard.sandbox import devices
from podyard.sandbox.nodes import dra_objects
from podyard.scheduler.queries.check.effort import MeteredCluster
from podyard.scheduler.state import journal
from podyard.scheduler.values.journal import JournalPage
from podyard.settings.node_shapes import NodeShape
from tests import simulating
from tests.device_builders import asking, pod_with, template
from tests.pure.asking import answer
from tests.pure.test_devices import add, run
from tests.pure.yard import scheduler_with

EXAMPLE = Path(__file__).parents[2] / "examples/devices.yaml"


def verdict(scheduler):
    """Check the example on a worker's copy of the scheduler."""
    copy = MeteredCluster(scheduler._cluster.settings)
    for page in journal.snapshot(scheduler._cluster):
        journal.replay(copy, msgspec.json.decode(msgspec.json.encode(page), type=JournalPage))
    manifests = list(yaml.safe_load_all(EXAMPLE.read_text()))
    return answer(copy, json.dumps({"manifests": manifests})).verdict


def test_simulate_places_the_example():
    placed = simulating.placements(EXAMPLE, given=dra_objects(2))
    assert sorted(placed.values()) == ["dra-1", "dra-2"]


def test_a_timeline_hands_devices_on():
    template, job = yaml.safe_load_all(EXAMPLE.read_text())
    job["metadata"]["annotations"] = {}
    job["spec"]["template"]["metadata"] = {"annotations": {"podyard/runs-for": "1m"}}
    job["spec"]["completions"] = 3
    found = simulating.report("--timeline", given=[*dra_objects(1), template, job])
    assert [pod["node"] for pod in found["pods"]] == ["dra-1"] * 3
    assert len({pod["started"] for pod in found["pods"]}) == 3


@pytest.mark.parametrize(("nodes", "expected"), [(2, "now"), (1, "never"), (0, "never")])
def test_check_counts_the_devices_that_suit(nodes, expected):
    scheduler = scheduler_with([])
    add(scheduler, *dra_objects(nodes))
    assert verdict(scheduler) == expected


def test_check_says_later_while_a_device_is_taken():
    scheduler = scheduler_with([])
    add(scheduler, *dra_objects(2), template("one", asking(of=devices.DRIVER)))
    add(scheduler, pod_with("pod", templates=["one"], tolerations=[{"operator": "Exists"}]))
    assert run(scheduler) == {"pod": "dra-1"}
    assert verdict(scheduler) == "later"


def test_an_autoscaler_may_bring_the_devices():
    shape = NodeShape(allocatable={"cpu": "32", "memory": "128Gi", devices.RESOURCE: "4"})
    scheduler = scheduler_with([], node_shapes=(shape,))
    add(scheduler, *dra_objects(1))
    assert verdict(scheduler) == "later"
