"""A transaction shows its steps to the filters at once, and to everyone else only on commit."""

import random
from collections import Counter

import msgspec
import pytest

from podyard.model.kinds import NODES, PODS
from podyard.scheduler.filters import registry
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.scores import ranking
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.evictable import Evictable
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.state.journal import Journal
from podyard.scheduler.state.shares import Shares
from podyard.scheduler.values.allocation import AllocationKind, Deadline, VolumeGrant
from podyard.scheduler.values.events import GrantsChanged, NominationEnded
from podyard.settings.schema import Settings
from tests import random_storage
from tests.builders import node, pod, stored
from tests.pure.test_volumes import decoded
from tests.pure.yard import member_of
from tests.random_cluster import RandomCluster


class Scenario:
    """A cluster with pods of every kind of constraint, and random steps on it."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.cluster, source = Cluster(Settings()), RandomCluster(rng)
        nodes = source.nodes()
        for manifest in nodes:
            self.cluster.set_node(NODES.decode(msgspec.json.encode(stored(manifest))))
        objects = random_storage.objects(rng, nodes, ["default"])
        for manifest in objects:
            self.cluster.store.put(decoded(manifest))
        manifests = (source.pod(f"p{n}", rules=0.7) for n in range(20))
        self.pods = [PODS.decode(msgspec.json.encode(stored(each))) for each in manifests]
        for n in range(10):
            volumes = random_storage.volumes(rng, objects, "default")
            self.pods.append(pod(f"v{n}", volumes=volumes))
            self.pods.append(pod(f"g{n}", metadata=member_of(f"g{n % 3}", 2, "zone"), priority=n))

    def step(self, tx):
        rng, cluster = self.rng, self.cluster
        each, name = rng.choice(self.pods), rng.choice(list(cluster.nodes))
        match rng.randrange(7):
            case 0:
                tx.remove(each.uid)
            case 1:
                tx.restore(each.uid)
            case 2:
                tx.allocate(each, name, AllocationKind.NOMINATION, (Deadline(60),))
            case 3:
                cluster.add_bound(msgspec.structs.replace(each, node=name))
            case 4:
                with cluster.begin() as inner:
                    self.step(inner)
                    if rng.random() < 0.5:
                        inner.commit()
            case _:
                registry.allocate(cluster, each, name)

    def view(self):
        """Return the state, and all that the filters and the scores make of it."""
        cluster = self.cluster
        everywhere = cluster.table.names().among(cluster.nodes)
        gangs, evictable = cluster.index(GangIndex).gangs, cluster.index(Evictable)
        return [
            dict(cluster.bound),
            dict(cluster.allocations),
            {name: dict(pods) for name, pods in cluster.occupants.items()},
            {name: +Counter(used) for name, used in cluster.used.items()},
            {name: +Counter(used) for name, used in cluster.index(Shares).used.items()},
            [dict(cluster.grants(kind)) for kind in (VolumeGrant, Deadline)],
            {key: (dict(gang.present), dict(gang.nodes)) for key, gang in gangs.items()},
            {tier: evictable.held(tier, "cpu").tolist() for tier in evictable.tiers()},
            *(
                (
                    {(r.cause, *r.nodes) for r in FILTERS.rejections(cluster, each)},
                    [tier.tolist() for tier in ranking.tiers(cluster, each, everywhere)],
                )
                for each in self.pods
            ),
        ]


@pytest.mark.parametrize("seed", range(6))
def test_a_rollback_restores_every_index_and_emits_nothing(seed):
    scenario, heard = Scenario(seed), []
    cluster = scenario.cluster
    with cluster.begin() as tx:
        for _ in range(30):
            scenario.step(tx)
        tx.commit()
    before, journal = scenario.view(), cluster.index(Journal)
    journal.begin()
    cluster.events.clear()
    cluster.subscribe(lambda *change: heard.append(change))
    with cluster.begin() as tx:
        for _ in range(15):
            scenario.step(tx)
        midway, savepoint = (scenario.view(), list(cluster.events)), tx.savepoint()
        assert midway[0] != before
        for _ in range(30):
            scenario.step(tx)
        scenario.view()  # so that the caches hold what is about to be undone
        tx.rollback(savepoint)
        assert (scenario.view(), list(cluster.events)) == midway
    assert scenario.view() == before
    assert (list(cluster.events), heard, journal.changes()) == ([], [], [])


def with_one_pod():
    cluster, heard = Cluster(Settings()), []
    cluster.set_node(node())
    cluster.add_bound(pod("running", nodeName="node"))
    cluster.subscribe(lambda *change: heard.append(change))
    return cluster, heard


def test_a_commit_reports_only_the_net_changes_and_later_steps_are_still_undone():
    cluster, heard = with_one_pod()
    with cluster.begin() as tx:
        tx.remove("running")
        tx.allocate(pod("new"), "node", grants=(Deadline(60),))
        tx.restore("running")
        tx.commit()
        tx.allocate(pod("late"), "node", AllocationKind.NOMINATION)
        assert not heard
    assert heard == [("new", None)]
    assert set(cluster.occupants["node"]) == {"running", "new"}
    assert GrantsChanged(Deadline) in cluster.events
    assert NominationEnded() not in cluster.events


def test_what_an_inner_transaction_commits_is_undone_when_the_outer_one_raises():
    cluster, heard = with_one_pod()

    def fail():
        with cluster.begin():
            with cluster.begin() as inner:
                inner.remove("running")
                inner.commit()
            assert not cluster.bound
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (list(cluster.bound), heard) == (["running"], [])
