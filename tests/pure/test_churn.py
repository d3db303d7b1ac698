"""Gangs, planned sets, caps, reservations and preemption all at once, in a cluster that changes.

The suite plays a few seeds. `python -m tests.pure.test_churn 500` plays that many.
"""

import random
import sys
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from podyard.model.planning import decode_trigger
from podyard.scheduler.values.allocation import AllocationKind
from podyard.settings.shares import Share
from podyard.simulator.sets import SimulatedSets
from tests.builders import node, pod, stored
from tests.planned_builders import SET, trigger
from tests.pure.yard import (
    HOST,
    LASTING_FAILURE,
    affinity,
    member_of,
    scheduler_with,
    selecting,
    spread,
)

CONSTRAINTS = [
    affinity(apart=[selecting({"app": "x"}, HOST)]),
    affinity(near=[selecting({"app": "x"}, "zone")]),
    spread({"app": "x"}, "zone"),
    {"nodeSelector": {"zone": "0"}},
    *[{}] * 8,
]


class World:
    """Plays the API server and the daemon, each step of theirs at a random moment."""

    def __init__(self, seed, requeue_all=False):
        self.requeue_all = requeue_all  # before the decisions of each step
        self.random = random.Random(seed)
        self.scheduler = scheduler_with([], shares={"capped": Share(caps={"cpu": "6"})})
        self.cluster, self.sets = self.scheduler._cluster, SimulatedSets(self.scheduler)
        self.pods, self.made = {}, 0
        self.binds, self.preemptions, self.decisions = {}, [], []
        self.sets.observe(decode_trigger(msgspec.json.encode(stored(trigger("s", "Schedule")))))
        for _ in range(4):
            self.node_comes()

    def see(self, each):
        self.pods[each.uid] = each
        self.scheduler.observe(each)
        self.sets.observe(each)
        if not each.needs_node:
            self.binds.pop(each.uid, None)

    def some(self, items):
        return self.random.sample(items := list(items), min(len(items), 1))

    def new(self, like):
        self.made += 1
        name = f"p{self.made}"
        fresh = {"node": "", "phase": "Pending", "terminating": False, "started": None}
        self.see(replace(like, uid=name, name=name, created=self.cluster.now, **fresh))

    # What may happen

    def work_comes(self):
        pick = self.random.choice
        size = pick([1, 1, 2, 3, 4])
        metadata = {"labels": {}, "annotations": {}}
        if size > 1:
            metadata = member_of(
                f"g{self.made}", size - pick([0, 0, 1]), pick([None, None, "zone"])
            )
        metadata["labels"] |= pick([{}, {}, {"app": "x"}, {"app": "x"}, {SET: "s"}])
        metadata["annotations"] |= pick([{}, {}, {"podyard/time-limit": "40s"}])
        metadata["namespace"] = pick(["default", "default", "capped"])
        if metadata["namespace"] != "default":
            metadata["labels"].pop(SET, None)
        spec = {
            "priority": pick([0, 0, 1, 2, 3]),
            "restartPolicy": pick(["Never", "Never", "Always"]),
            "activeDeadlineSeconds": pick([None, 30, 300]),
            **pick(CONSTRAINTS),
        }
        sizes = pick(["1", "2", "4", "123"])
        for _ in range(size):
            self.new(pod("like", pick(sizes), metadata=metadata, **spec))

    def binds_land(self):
        for uid, allocation in list(self.binds.items()):
            if self.random.random() < 0.8:
                now = self.cluster.now
                self.see(
                    replace(self.pods[uid], node=allocation.node, phase="Running", started=now)
                )

    def bind_fails(self):
        for uid in self.some(self.binds):
            del self.binds[uid]
            self.scheduler.release(uid, self.random.choice([None, LASTING_FAILURE]))

    def backoff_ends(self):
        for uid in self.some(self.scheduler.view.backed_off):
            self.scheduler._backlog.end_backoff(uid)

    def preemption_ends(self):
        for allocation in self.some(self.preemptions):
            self.preemptions.remove(allocation)
            if self.cluster.nomination(allocation.pod.uid) is not allocation:
                self.scheduler.spare(allocation.victims)
            elif self.random.random() < 0.2:
                self.scheduler.release(allocation.pod.uid, LASTING_FAILURE)
                self.scheduler.spare(allocation.victims)
            else:
                for victim in allocation.victims:
                    if victim.uid in self.cluster.pending_eviction and self.cluster.place_of(
                        victim.uid
                    ):
                        self.see(replace(self.pods[victim.uid], terminating=True))

    def pod_ends(self):
        for each in self.some(p for p in self.pods.values() if p.occupies_node):
            self.see(replace(each, phase=self.random.choice(["Succeeded", "Failed"])))
            if self.pods[each.uid].phase == "Failed":
                self.new(each)

    def pod_is_deleted(self):
        for each in self.some(self.pods.values()):
            self.see(replace(each, terminating=True))

    def pods_go(self):
        for each in list(self.pods.values()):
            if (each.terminating or each.finished) and self.random.random() < 0.6:
                del self.pods[each.uid]
                self.scheduler.forget(each)
                self.sets.forget(each)

    def node_comes(self):
        number = self.random.randrange(5)
        name = f"n{number}"
        self.scheduler.observe(node(name, "4", labels={"zone": str(number % 2), HOST: name}))

    def node_goes(self):
        for each in self.some(self.cluster.nodes.values()):
            self.scheduler.forget(each)

    def time_passes(self):
        self.scheduler.tick(self.cluster.now + 25)

    def gang_expires(self):
        for gang in self.some(self.scheduler._backlog.gangs.degraded.values()):
            self.scheduler._backlog.gangs.expire(gang)

    def step(self):
        common = [self.work_comes, self.binds_land, self.preemption_ends, self.pods_go]
        usual = [self.pod_ends, self.time_passes, self.backoff_ends, self.node_comes]
        rare = [self.bind_fails, self.pod_is_deleted, self.node_goes, self.gang_expires]
        for event in self.random.choices(
            common * 4 + usual * 2 + rare, k=self.random.randint(1, 3)
        ):
            event()
        self.sets.plan()
        if self.requeue_all:
            self.scheduler.requeue_all()
        self.settle()
        placeholders = self.placeholders()
        reserved = self.cluster.reservations.all
        assert all(each.nodes <= self.cluster.nodes.keys() for each in reserved), "a lost node"
        self.scheduler.requeue_all()
        if not self.plans_otherwise(reserved):
            assert not self.settle() or placeholders != self.placeholders(), (
                "it was left parked though it could go"
            )
        self.settle()
        named = {victim.uid for allocation in self.preemptions for victim in allocation.victims}
        assert all(self.pods[uid].terminating for uid in self.cluster.pending_eviction - named), (
            "in limbo"
        )

    # What must hold

    def plans_otherwise(self, before):
        """A fresh plan may give the same holders other nodes or starts, which frees other room."""
        self.scheduler._backlog.requeue()
        self.scheduler._backfill.review()
        after = self.cluster.reservations.all
        return after != before and [each.key for each in after] == [each.key for each in before]

    def placeholders(self):
        return {
            uid: c.node
            for uid, c in self.cluster.allocations.items()
            if c.kind is AllocationKind.PLACEHOLDER
        }

    def settle(self):
        made = []
        for _ in range(500):
            if (allocations := self.scheduler.schedule_one()) is None:
                self.decisions += made
                return made
            made += [
                (allocation.pod.uid, allocation.kind, allocation.node) for allocation in allocations
            ]
            self.take(allocations)
        raise AssertionError("it spins")

    def take(self, allocations):
        cluster = self.cluster
        for allocation in allocations:
            if allocation.kind is AllocationKind.NOMINATION:
                self.preemptions.append(allocation)
                self.check_victims(allocation)
                continue
            assert allocation.pod.uid not in self.binds, "a second Binding"
            self.binds[allocation.pod.uid] = allocation
            gang = self.scheduler._backlog.gangs.of_pod.get(allocation.pod.uid)
            assert not (gang and gang.missing(gang.minimum)), "part of a gang"
        assert all(
            cluster.allocations.get(uid) is allocation for uid, allocation in self.binds.items()
        )
        used = Counter()
        for uid, each in self.pods.items():
            if uid in self.binds or each.occupies_node:
                used[each.node or self.binds[uid].node] += dict(each.shape.requests)["cpu"]
        assert all(amount <= 4000 for amount in used.values()), "a node is over-committed"

    def check_victims(self, allocation):
        """Check that this preemption breaks no gang, whatever becomes of the others."""
        victims = {victim.uid for victim in allocation.victims if not victim.terminating}
        for gang in {self.scheduler._backlog.gangs.of_pod.get(uid) for uid in victims} - {None}:
            left = (gang.running.keys() | (gang.waiting.keys() & self.binds.keys())) - victims
            assert not left or len(left) + gang.succeeded >= gang.minimum, "a broken gang"


@pytest.mark.parametrize("seed", [1, 3, 9, 28, 95, 131, 204, 300, 365, 425])
def test_the_scheduler_keeps_its_promises_under_churn(seed):
    world = World(seed)
    for _ in range(60):
        world.step()


@pytest.mark.parametrize("seed", [2, 5, 8])
def test_requeueing_everything_changes_no_decision(seed):
    """So no parked unit misses an event, and loses its turn to one that ranks behind it."""
    lazy, eager = World(seed), World(seed, requeue_all=True)
    for _ in range(60):
        lazy.step()
        eager.step()
        assert lazy.decisions == eager.decisions
    assert lazy.decisions


def sweep(seeds):
    """Return the seeds for which a promise is broken."""
    failed = []
    for seed in seeds:
        try:
            test_the_scheduler_keeps_its_promises_under_churn(seed)
        except AssertionError as error:
            print(f"seed {seed}: {error}", flush=True)
            failed.append(seed)
    return failed


if __name__ == "__main__":
    failures = sweep(range(int(sys.argv[1])))
    print(f"{len(failures)} of {sys.argv[1]} seeds failed")
    sys.exit(bool(failures))
