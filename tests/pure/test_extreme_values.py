"""No value that the API server accepts stops the scheduler, or makes a pod fit that does not."""

import json
import random
from collections import Counter
from decimal import Decimal

import msgspec
import pytest
from kubernetes.utils import parse_quantity

from podyard.kube.informer import Informer
from podyard.kube.lease import LeaseClient
from podyard.kube.watch import _read_line
from podyard.manifests import manifest as manifests
from podyard.model import kinds
from podyard.model.pod import Pod
from podyard.model.quantity import MOST, to_amount, to_capacity
from podyard.scheduler.filters import unsupported
from podyard.scheduler.state.cluster import AllocationKind, Cluster
from podyard.scheduler.state.journal import Journal, replay
from podyard.scheduler.values.journal import JournalPage
from podyard.settings.placement import ScoringSettings
from tests import storage_builders as storage
from tests.builders import container, node, node_manifest, pod, pod_manifest, stored
from tests.extremes import INT32, TIMES, Extremes
from tests.pure.asking import check_copies, explain
from tests.pure.yard import feasible, scheduler_with, settle

KINDS = {
    kind.name: kind
    for kind in (*kinds.PLACEMENT_KINDS, kinds.JOBS, kinds.POD_GROUPS["coscheduling"])
}
NOW = 1_800_000_000.0
EVERYTHING = [{"operator": "Exists"}]


def watched(manifest, **swaps):
    """Return the watch event for it. Each keyword is a string to replace with raw JSON."""
    line = json.dumps({"type": "MODIFIED", "object": stored(manifest)})
    for mark, text in swaps.items():
        line = line.replace(f'"{mark}"', text)
    return _read_line(KINDS[manifest["kind"]], line.encode())


def asked(manifest):
    total = Counter()
    for each in manifest["spec"]["containers"]:
        total.update({k: exactly(q) for k, q in each["resources"]["requests"].items()})
    return total


def exactly(quantity):
    return int(parse_quantity(quantity) if quantity.endswith("i") else Decimal(quantity))


def assert_allocations_fit(cluster, manifests):
    """Check by exact arithmetic on the manifests themselves."""
    for allocation in cluster.allocations.values():
        if allocation.kind is not AllocationKind.BIND:
            continue
        staying = [
            manifests[uid]
            for uid in cluster.occupants[allocation.node]
            if uid in cluster.bound or cluster.allocations[uid].kind is AllocationKind.BIND
        ]
        used = sum(map(asked, staying), Counter())
        capacity = manifests[allocation.node]["status"]["allocatable"]
        for resource in +asked(manifests[allocation.pod.uid]):
            assert used[resource] <= exactly(capacity[resource]), (allocation.pod.name, resource)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_extreme_objects_leave_the_rest_working(seed):
    rng = random.Random(seed)
    manifests = Extremes(rng).everything()
    for each in manifests:
        each["metadata"]["creationTimestamp"] = rng.choice(TIMES)
        if each["kind"] == "Pod":
            each["spec"]["priority"] = rng.choice([0, 0, INT32, -INT32 - 1])
            if rng.random() < 0.1:
                each["metadata"]["deletionTimestamp"] = rng.choice(TIMES)
    items = [event.item for event in map(watched, manifests) if event.item]
    pods = [item for item in items if isinstance(item, Pod)]
    assert len(pods) == 16
    assert not any(each.shape.unreadable for each in pods)

    scoring = ScoringSettings(rng.choice(["pack", "spread"]))
    scheduler = scheduler_with([node("plain", labels={"pool": "plain"})], items, scoring=scoring)
    by_name = {m["metadata"]["name"]: m for m in manifests if m["kind"] in ("Pod", "Node")}
    cluster = scheduler._cluster
    cluster.now = NOW
    for leaving in rng.sample(pods, 4):
        settle(scheduler)
        scheduler._backfill.review()
        settle(scheduler)
        assert_allocations_fit(cluster, by_name)
        scheduler.forget(leaving)
        cluster.now += 600

    copy = Cluster(cluster.settings)
    copy.now = cluster.now
    for page in cluster.index(Journal).begin():
        replay(copy, msgspec.json.decode(msgspec.json.encode(page), type=JournalPage))
    for waiting in list(scheduler.view.pending.values()):
        assert explain(scheduler, waiting).waiting
        if waiting.uid not in cluster.allocations:
            scheduler.view.never_fits(waiting)
            assert check_copies(copy, waiting, rng.choice([1, 3])).verdict in (
                "now",
                "later",
                "never",
            )
    scheduler.observe(pod("ordinary", nodeSelector={"pool": "plain"}))
    assert settle(scheduler)["ordinary"] == "plain"


@pytest.mark.parametrize("vast", ["1e400", "9" * 250, "1" + "0" * 5000, "8Ei", "1e" + "9" * 5000])
def test_a_vast_request_exceeds_every_capacity(vast):
    assert (to_capacity("memory", vast), to_amount("memory", vast)) == (MOST, MOST + 1)


def test_a_long_fraction_still_rounds_up():
    assert to_amount("cpu", "1." + "0" * 5000) == 1000
    assert to_amount("cpu", "1." + "0" * 5000 + "1") == 1001


def test_a_vast_node_takes_ordinary_pods_and_no_vaster_one():
    pods = [pod("vaster", requests={"memory": "1e400"}), pod("small", requests={"memory": "1Gi"})]
    scheduler = scheduler_with([node("vast", allocatable={"memory": "1e399"})], pods)
    assert settle(scheduler) == {"small": "vast"}


def test_a_vast_volume_does_not_hold_a_vaster_claim():
    volume = watched(storage.volume("vast", "1e399")).item
    assert not volume.can_hold(watched(storage.claim("vaster", "1e400")).item)
    assert volume.can_hold(watched(storage.claim("small")).item)


@pytest.mark.parametrize(
    ("time", "year"),
    [
        ("0000-01-01T00:00:00Z", 1970),
        ("-0001-12-31T23:00:00Z", 1970),
        ("9999-12-31T23:59:59Z", 2514),
        ("10000-01-01T04:59:59Z", 2514),
    ],
)
def test_a_time_out_of_range_is_read_as_the_nearest_in_range(time, year):
    read = watched(pod_manifest(nodeName="a", status={"startTime": time})).item
    assert not read.shape.unreadable
    assert 1970 + int(read.started / 31_556_952) == year


def test_nesting_deeper_than_the_stack_is_skipped():
    manifest = pod_manifest(metadata={"managedFields": [{"fieldsV1": "deep"}]}, labels={"a": '[{"'})
    read = watched(manifest, deep='{"f:a":' * 9000 + "{}" + "}" * 9000).item
    assert (read.labels, read.shape) == ({"a": '[{"'}, pod().shape)


EVERY_KIND = (
    *manifests.KINDS.values(),
    *manifests.POLICY_KINDS,
    kinds.JOBS,
    LeaseClient(None, "kube-system", "podyard")._kind,
)


@pytest.mark.parametrize("kind", EVERY_KIND, ids=lambda kind: kind.name)
def test_every_kind_is_decoded_despite_deep_managed_fields(kind):
    metadata = {"name": "x", "uid": "u", "resourceVersion": "7", "managedFields": "deep"}
    deep = '[{"fieldsV1":' + '{"f:a":' * 9000 + "{}" + "}" * 9001 + "]"
    read = kind.decode(json.dumps({"metadata": metadata}).replace('"deep"', deep).encode())
    assert (read.uid, read.version) == ("u", 7)


def test_an_unreadable_pod_waits_and_says_why():
    read = watched(pod_manifest("odd", "plenty")).item
    scheduler = scheduler_with([node()], [read, pod("plain")])
    assert settle(scheduler) == {"plain": "node"}
    said = explain(scheduler, read)
    assert (said.reason, said.message) == (
        unsupported.UNREADABLE,
        "podyard cannot read the pod's spec.containers.resources.requests.cpu.",
    )


def test_an_unreadable_pod_counts_on_its_node_until_it_ends():
    def state(phase):
        containers = [container("a", {"cpu": "3", "memory": "lots"}), container("b", {"cpu": "1"})]
        status = {"phase": phase, "startTime": "yesterday"}
        return watched(pod_manifest("odd", nodeName="node", containers=containers, status=status))

    scheduler = scheduler_with([node()], [state("Running").item, pod("next")])
    assert settle(scheduler) == {}
    ended = state("Succeeded").item
    scheduler.observe(ended)
    assert ended.finished
    assert settle(scheduler) == {"next": "node"}


def test_an_unreadable_node_takes_no_pods():
    scheduler = scheduler_with([watched(node_manifest(taints=[{"key": 7}])).item], [pod()])
    assert settle(scheduler) == {}
    assert "podyard/unreadable" in scheduler.view.why_waiting("pod").message
    assert feasible(scheduler, pod(tolerations=EVERYTHING)) == set()


def test_an_unreadable_budget_allows_nothing():
    budget = Extremes(random.Random(0)).others()[-2]
    budget["status"] = {"disruptionsAllowed": 5, "disruptedPods": 7}
    read = watched(budget).item
    assert read.allowed == 0
    assert read.covers(pod(labels={"app": "odd"}))


def test_an_unreadable_limit_on_disks_allows_none():
    assert watched(storage.csi_node("a", {"d": "many"})).item.limits == {"d": 0}


def test_an_unreadable_volume_counts_as_deleted():
    event = watched(storage.volume("odd", "plenty"))
    assert (event.uid, event.item, event.deleted) == ("odd", None, True)


def test_a_subscriber_that_fails_on_one_object_stops_nothing_else():
    informer, first, second = Informer(None, kinds.PODS), [], []

    def fragile(item):
        if item.name == "odd":
            raise OverflowError
        first.append(item.name)

    informer.subscribe(fragile, fragile)
    informer.subscribe(lambda item: second.append(item.name), fragile)
    for name in ("odd", "plain"):
        informer._apply(watched(pod_manifest(name)))
    assert (first, second) == (["plain"], ["odd", "plain"])
