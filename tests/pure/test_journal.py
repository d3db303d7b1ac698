import random
from typing import get_args

import msgspec
import pytest

from podyard.model.devices.claims import DeviceAllocation
from podyard.model.devices.requests import ClaimSpec
from podyard.model.gang import PodGroup
from podyard.model.gang_spec import GangSpec
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.journal import Journal, replay, snapshot
from podyard.scheduler.values.allocation import Deadline, DeviceGrant, Grant, VolumeGrant
from podyard.scheduler.values.journal import JournalPage
from tests import random_storage
from tests.builders import node, node_manifest, pod
from tests.pure.asking import check_copies, explain
from tests.pure.test_volumes import LOCAL, decoded, user
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle
from tests.storage_builders import claim, volume

ZONE = "topology.kubernetes.io/zone"


def follow(copy, pages):
    for page in pages:
        replay(copy, msgspec.json.decode(msgspec.json.encode(page), type=JournalPage))


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_judges_as_the_original_does(seed):
    rng = random.Random(seed)
    zones = {f"node-{n}": {ZONE: rng.choice(random_storage.ZONES)} for n in range(6)}
    manifests = [node_manifest(name, labels=labels) for name, labels in zones.items()]
    objects = random_storage.objects(rng, manifests, ["default"])
    stored = list(map(decoded, objects))
    scheduler = scheduler_with(
        [node(name, labels=labels) for name, labels in zones.items()], stored
    )
    cluster, copy = scheduler._cluster, Cluster(scheduler._cluster.settings)

    def any_pod(name):
        apart = affinity(apart=[selecting({"app": "a"}, HOST)]) if rng.random() < 0.2 else {}
        volumes = random_storage.volumes(rng, objects, "default") if rng.random() < 0.5 else []
        return pod(
            name, rng.choice("125"), labels={"app": rng.choice("ab")}, volumes=volumes, **apart
        )

    def change(name):
        allocated, target = list(cluster.allocations.values()), rng.choice(list(zones))
        match rng.randrange(7):
            case 0 if allocated:
                allocation = rng.choice(allocated)
                scheduler.observe(msgspec.structs.replace(allocation.pod, node=allocation.node))
            case 1 if cluster.bound:
                scheduler.forget(rng.choice(list(cluster.bound.values())))
            case 2:
                again = node(target, labels=zones[target], unschedulable=rng.random() < 0.3)
                rng.choice([scheduler.observe, scheduler.observe, scheduler.forget])(again)
            case 3:
                rng.choice([scheduler.observe, scheduler.forget])(rng.choice(stored))
            case _:
                scheduler.observe(any_pod(name))
                settle(scheduler)

    journal = cluster.index(Journal)
    follow(copy, journal.begin())
    for turn in range(40):
        for step in range(rng.randint(1, 3)):
            change(f"pod-{turn}-{step}")
        follow(copy, journal.changes())
        assert journal.changes() == []
        assert (copy.used, copy.grants(VolumeGrant)) == (
            cluster.used,
            cluster.grants(VolumeGrant),
        )
        for probe in (any_pod("probe"), any_pod("probe")):
            assert check_copies(copy, probe, 2) == check_copies(cluster, probe, 2)


def test_a_journal_that_nobody_reads_stops_growing(monkeypatch):
    monkeypatch.setattr("podyard.scheduler.state.journal._SLACK", 10)
    scheduler = scheduler_with([node()])
    journal = scheduler._cluster.index(Journal)
    assert not journal.open
    journal.begin()
    assert journal.open
    for number in range(20):
        scheduler.observe(pod(f"pod-{number}", nodeName="node"))
    assert not journal.open
    copy = Cluster(scheduler._cluster.settings)
    follow(copy, journal.begin())
    assert copy.bound == scheduler._cluster.bound


def test_a_copy_follows_other_schedulers_nominations_and_pod_groups():
    nominee = pod(cpu="3", schedulerName="other", status={"nominatedNodeName": "node"})
    group = PodGroup("g", "default", "volcano/g", 1, GangSpec(2))
    scheduler = scheduler_with([node(), group], [nominee])
    journal, copy = scheduler._cluster.index(Journal), Cluster(scheduler._cluster.settings)
    follow(copy, journal.begin())
    assert list(copy.store.all(PodGroup).values()) == [group]
    assert [check_copies(copy, pod("asked"), n).verdict for n in (1, 2)] == ["now", "later"]
    scheduler.forget(nominee)
    follow(copy, journal.changes())
    assert check_copies(copy, pod("asked"), 4).verdict == "now"


GRANTS = (
    VolumeGrant("default", "data", "data", "node", "v"),
    DeviceGrant("default", "gpu", "gpu", ClaimSpec(), DeviceAllocation(())),
    Deadline(60),
)


@pytest.mark.parametrize("grants", [*zip(GRANTS), GRANTS])
def test_a_copy_has_every_kind_of_grant(grants):
    assert set(map(type, GRANTS)) == set(get_args(Grant))
    stored = map(decoded, [LOCAL, claim("data"), claim("other"), volume("v", on="node")])
    cluster = scheduler_with([node(), *stored])._cluster
    cluster.allocate(user(), "node", grants=grants)
    follow(copy := Cluster(cluster.settings), snapshot(cluster))
    assert copy.allocations == cluster.allocations
    volume_is_free = GRANTS[0] not in grants
    for each in (cluster, copy):
        assert FILTERS.allows(each, user("rival", "other"), "node") == volume_is_free


def test_an_explanation_leaves_nothing_in_the_journal():
    running = [pod(f"p{n}", nodeName="node", restartPolicy="Never") for n in range(4)]
    scheduler = scheduler_with([node()], [*running, waiting := pod("waiting", "2")])
    assert not settle(scheduler)
    journal = scheduler._cluster.index(Journal)
    journal.begin()
    explain(scheduler, waiting)
    assert journal.changes() == []
