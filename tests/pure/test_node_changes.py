"""A change to a node requeues the parked classes that it could help, and few others.

The suite plays a few seeds. `python -m tests.pure.test_node_changes 200` plays that many.
"""

import random
import sys

import numpy as np
import pytest

from podyard.scheduler.filters.usable_nodes import usable_nodes
from podyard.scheduler.queue import backlog
from podyard.scheduler.state.node_table import NodeTable
from podyard.settings.shares import Share
from tests.builders import node, pod
from tests.pure.test_churn import World
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle

TAINT = {"key": "special", "effect": "NoSchedule"}
MANY = 2 * backlog.FEW_CLASSES


class ChangingNodes(World):
    """The churn, with lone pods of many sizes, and nodes that change in every way."""

    def __init__(self, seed):
        super().__init__(seed)
        if seed % 2:
            shares = {"default": Share(guarantee={"cpu": "7"}), "capped": Share(caps={"cpu": "6"})}
            self.scheduler.reload(scheduler_with([], shares=shares)._cluster.settings)

    def work_comes(self):
        pick = self.random.choice
        if self.random.random() < 0.2:
            return super().work_comes()
        for _ in range(2):
            fields = pick([{}, {}, {"nodeSelector": {"zone": "0"}}, {"tolerations": [TAINT]}])
            requests = pick([{}, {}, {}, {"example.com/fpga": pick("12")}])
            metadata = {"namespace": pick(["default", "capped"]), "labels": {"app": pick("xy")}}
            cpu, fields = f"{500 * self.random.randint(1, 9)}m", fields | {"metadata": metadata}
            self.new(pod("like", cpu, requests=requests, priority=pick([0, 0, 1]), **fields))
        return None

    def node_comes(self):
        pick = self.random.choice
        name, fields = f"n{pick('01234')}", pick([{}, {}, {"taints": [TAINT]}])
        offers = pick([{}, {}, {"example.com/fpga": pick("12")}])
        labels = {"zone": pick("01"), HOST: name}
        self.scheduler.observe(
            node(name, pick("2344"), labels=labels, allocatable=offers, **fields)
        )

    def settle(self):
        made = super().settle()
        self.scheduler.tick(self.cluster.now)  # which offers new borrowers as victims
        return made + super().settle()

    def step(self):
        for _ in range(self.random.randint(1, 2)):
            self.node_comes()
        self.settle()
        for known in self.scheduler._backlog.parked.by_key.values():
            if known.constraints:
                alone = not known.lacks_nodes
                usable = usable_nodes(self.cluster, known.first.pods, by_size_alone=alone)
                assert known.pool.table is self.cluster.table
                assert np.array_equal(known.pool.nodes, usable)
        super().step()


def play(seed):
    world = ChangingNodes(seed)
    for _ in range(30):
        world.step()
    assert world.decisions


@pytest.mark.parametrize("seed", range(4))
def test_no_pod_is_left_parked_though_a_changed_node_would_take_it(seed, monkeypatch):
    monkeypatch.setattr(backlog, "FEW_CLASSES", 0)
    play(seed)


def crowded(*others, **fields):
    """Return a scheduler with two full nodes, and many unlike pods that are parked."""
    nodes = [node(name, "4", labels={"zone": "z"}) for name in "ab"]
    running = [pod(f"on-{name}", "4", nodeName=name) for name in "ab"]
    waiting = [pod(f"p{n}", f"{3000 + n}m", **fields) for n in range(MANY)]
    scheduler = scheduler_with(nodes, [*running, *waiting, *others])
    assert settle(scheduler) == {}
    return scheduler


def attempts(scheduler):
    return list(iter(scheduler.schedule_one, None))


def test_a_change_that_helps_nobody_costs_no_attempt():
    scheduler = crowded()
    scheduler.observe(node("a", "4", labels={"zone": "other"}))
    scheduler.forget(node("b"))
    assert len(attempts(scheduler)) < 5  # the steps of a new plan


def test_a_new_node_goes_to_the_first_in_line_and_the_rest_are_not_tried():
    scheduler = crowded()
    scheduler.observe(node("c", "4"))
    decisions = attempts(scheduler)
    assert [(each.pod.name, each.node) for made in decisions for each in made] == [("p0", "c")]
    assert len(decisions) < 10


def test_a_change_to_one_node_lets_a_pod_with_affinity_onto_another():
    apart = pod("apart", "1", **affinity(apart=[selecting({"app": "x"}, "zone")]))
    scheduler = crowded()
    scheduler.observe(pod("x", "0", nodeName="a", labels={"app": "x"}))
    scheduler.observe(node("small", "1", labels={"zone": "z"}))
    scheduler.observe(apart)
    assert settle(scheduler) == {}
    scheduler.observe(node("a", "4", labels={"zone": "other"}))
    assert settle(scheduler) == {"apart": "small"}


def test_a_patched_table_equals_one_that_is_built_afresh():
    pick, used = random.Random(1).choice, {"a": {"cpu": 3000}}
    table = NodeTable([node(name) for name in "abc"], used)
    for _ in range(200):
        before, free = table, table.free("cpu").tolist()
        name, nodes = pick("abcdef"), {each.name: each for each in table.nodes}
        nodes[name] = pick([None, *[node(name, pick("124"), labels={"zone": pick("xyz")})] * 2])
        table = table.patched(name, nodes[name])
        fresh = NodeTable(filter(None, nodes.values()), used)
        assert (table.nodes, table.row_of) == (fresh.nodes, fresh.row_of)
        assert table.free("cpu").tolist() == fresh.free("cpu").tolist()
        assert table.allocatable("cpu").tolist() == fresh.allocatable("cpu").tolist()
        assert table.label("zone").code_of == fresh.label("zone").code_of
        assert table.label("zone").codes.tolist() == fresh.label("zone").codes.tolist()
        assert before.free("cpu").tolist() == free


if __name__ == "__main__":
    backlog.FEW_CLASSES = 0
    for each in range(int(sys.argv[1])):
        try:
            play(each)
        except AssertionError as error:
            print(f"seed {each}: {error}", flush=True)
