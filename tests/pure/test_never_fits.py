"""The judgement behind NeverFits, on which `monitor.deleteStuck` deletes a pod."""

import msgspec
import pytest
from msgspec.structs import replace

from podyard.model.node import NodeManifest, node_from
from podyard.scheduler.queries.check import never
from podyard.scheduler.queries.check.shortages import Shortages
from podyard.scheduler.values.feasibility import NeverFits
from podyard.settings.node_shapes import NodeShape
from tests.builders import node, node_manifest, pod, stored
from tests.pure.asking import check_copies
from tests.pure.yard import HOST, affinity, member_of, scheduler_with, selecting, settle, spread

GPU = "nvidia.com/gpu"
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]}


def judge(scheduler):
    """Return a function that gives the message of a pod's verdict, or None."""
    shortages = Shortages(scheduler._cluster)
    return lambda pod: (found := shortages.verdict(pod)) and found.message


def shortage(objects, waiting, **settings):
    return judge(scheduler_with(objects, [waiting], **settings))(waiting)


def reporting(capacity, allocatable):
    manifest = node_manifest(allocatable=allocatable)
    manifest["status"]["capacity"] = manifest["status"]["allocatable"] | capacity
    return node_from(msgspec.convert(stored(manifest), NodeManifest))


@pytest.mark.parametrize(("capacity", "healthy"), [("8", "0"), ("8", "7"), ("0", "0")])
def test_devices_that_are_out_of_service_may_come_back(capacity, healthy):
    ailing, waiting = reporting({GPU: capacity}, {GPU: healthy}), pod(requests={GPU: "8"})
    scheduler = scheduler_with([ailing], [waiting])
    assert judge(scheduler)(waiting) is None
    assert (check_copies(scheduler._cluster, pod("asked", requests={GPU: "8"})).verdict) == "later"
    scheduler.observe(reporting({}, {GPU: "8"}))
    assert settle(scheduler) == {"pod": "node"}


def test_a_node_that_has_lost_count_of_its_devices_has_as_many_as_before():
    waiting = pod(requests={GPU: "8"})
    scheduler = scheduler_with(
        [node(allocatable={GPU: "8"}), node("small", allocatable={GPU: "2"})]
    )
    known = judge(scheduler)
    assert known(waiting) is None
    scheduler.observe(reporting({GPU: "0"}, {GPU: "0"}))
    assert known(waiting) is None
    assert "is 8" in known(pod("larger", requests={GPU: "9"}))


def test_a_new_gpu_node_may_still_be_installing_its_driver():
    labels, waiting = {"nvidia.com/gpu.present": "true"}, pod(requests={GPU: "1"})
    assert shortage([node(labels=labels)], waiting) is None
    assert shortage([node(labels=labels, allocatable={"nvidia.com/mig-1g.5gb": "7"})], waiting)


def test_devices_that_were_never_there_and_reserved_cpu_do_not():
    assert "is 8" in shortage([reporting({GPU: "8"}, {GPU: "0"})], pod(requests={GPU: "9"}))
    assert "is 3" in shortage([reporting({"cpu": "4"}, {"cpu": "3"})], pod(cpu="4"))


@pytest.mark.parametrize(
    ("key", "passes"),
    [
        ("node.cilium.io/agent-not-ready", True),
        ("ebs.csi.aws.com/agent-not-ready", True),
        ("karpenter.sh/unregistered", True),
        ("node.cluster.x-k8s.io/uninitialized", True),
        ("ToBeDeletedByClusterAutoscaler", True),
        ("dedicated", False),
    ],
)
def test_taints_that_are_lifted_by_themselves(key, passes):
    nodes = [node(taints=[{"key": key, "effect": "NoSchedule"}])]
    assert (shortage(nodes, pod()) is None) == passes
    assert check_copies(scheduler_with(nodes)._cluster, pod()).verdict == (
        "later" if passes else "never"
    )


def test_a_cluster_with_no_node_is_a_passing_trouble():
    assert shortage([], pod()) is None


def test_a_daemon_counts_unless_it_is_leaving_being_replaced_or_preemptible():
    daemon, whole = pod("daemon", nodeName="node", metadata=DAEMON), pod(cpu="4")
    assert "would fit is 3" in shortage([node(), daemon], whole)
    leaving = msgspec.structs.replace(daemon, terminating=True)
    assert shortage([node(), leaving], whole) is None
    assert shortage([node(), daemon], pod(cpu="4", metadata=DAEMON)) is None
    assert shortage([node(), daemon], pod(cpu="4", priority=10)) is None
    assert shortage([node(), daemon], pod(cpu="4", priority=10, preemptionPolicy="Never"))


def gang_shortages(nodes, sizes, minimum, topology=None, settings=None, **spec):
    metadata = member_of("g", minimum, topology, app="g")
    members = [pod(f"m{n}", size, metadata=metadata, **spec) for n, size in enumerate(sizes)]
    known = judge(scheduler_with(nodes, members, **(settings or {})))
    (found,) = {known(member) for member in members}
    return found


TWO = [node("a", labels={"zone": "1"}), node("b", labels={"zone": "2"})]


def test_a_gang_is_judged_as_a_whole():
    assert (
        gang_shortages(TWO, "444", 3) == "Its gang needs 3 at once, and at most 2 would ever fit."
    )
    assert gang_shortages(TWO, "444", 2) is None
    assert gang_shortages(TWO, "444", 4) is None  # it lacks a member, which is another trouble
    assert gang_shortages([*TWO, pod("old", nodeName="a")], "44", 2) is None
    assert "in one zone" in gang_shortages(TWO, "44", 2, "zone")
    assert gang_shortages(TWO, "332", 3)  # the sums allow it, but no arrangement does
    assert gang_shortages(TWO, "3311", 4) is None
    many = [node(f"n{n}", labels={"zone": str(n % 2)}) for n in range(400)]
    assert gang_shortages(many, "111", 3, **affinity(apart=[selecting({"app": "g"}, "zone")]))


def test_nodes_that_could_be_added_count_for_a_gang():
    settings = {"node_shapes": (NodeShape(allocatable={"cpu": "4", "memory": "1Gi"}),)}
    assert gang_shortages(TWO, "444", 3, "zone", settings) is None
    assert gang_shortages(TWO, "44", 2, HOST, settings)


def test_a_gangs_answer_follows_its_members_and_the_nodes():
    members = [pod(f"m{n}", "4", metadata=member_of("g", 3)) for n in range(3)]
    scheduler = scheduler_with(TWO, members[:2])
    known = judge(scheduler)
    assert known(members[0]) is None
    scheduler.observe(members[2])
    assert known(members[0])
    scheduler.observe(node("c"))
    assert known(members[0]) is None


def test_the_cause_that_a_person_can_act_on_comes_first():
    gpu_node = node("g", allocatable={GPU: "2"}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    cluster = scheduler_with([node("plain", labels={"pool": "cpu"}), gpu_node])._cluster
    advice = f"It must tolerate the taint {GPU} to use the nodes that could hold it."
    found = check_copies(cluster, pod(requests={GPU: "1"}))
    assert (found.error, "untolerated taint" in found.reasons[0]) == (advice, True)
    assert check_copies(cluster, pod(cpu="4"), 2).error.startswith(advice)
    tolerant = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "cpu"}}
    error = check_copies(cluster, pod(requests={GPU: "1"}, **tolerant)).error
    assert error.startswith("It may not use the nodes that are large enough: 1 node(s) didn't")


def test_too_many_gpus_are_set_against_the_tainted_nodes_that_have_some():
    gpu_node = node("g", allocatable={GPU: "4"}, taints=[{"key": GPU, "effect": "NoSchedule"}])
    assert shortage([node("plain"), gpu_node], pod(requests={GPU: "5"})) == (
        f"No node is large enough: {GPU} is short (5 asked, and the largest that would fit is 4). "
        f"It must also tolerate the taint {GPU} to use that node."
    )


def test_a_verdict_is_worked_out_again_only_when_what_it_rests_on_changes(monkeypatch):
    asked, real = [], never.never_fits
    monkeypatch.setattr(never, "never_fits", lambda *each: asked.append(each) or real(*each))
    scheduler, large = scheduler_with([node("a", "4")]), pod("large", "4")
    known = judge(scheduler)
    assert known(large) is None
    scheduler.observe(pod("passing", "1", nodeName="a"))
    assert known(msgspec.structs.replace(large, version=large.version + 1)) is None
    assert known(pod("twin", "4")) is None
    assert len(asked) == 1

    scheduler.observe(agent := pod("agent", "1", nodeName="a", metadata=DAEMON))
    assert "the largest that would fit is 3" in known(large)
    scheduler.forget(agent)
    assert known(large) is None
    resized = msgspec.structs.replace(large, shape=pod("larger", "5").shape)
    assert "5 asked" in known(resized)
    scheduler.observe(node("b", "8"))
    assert known(resized) is None


def verdicts(objects, members, **settings):
    shortages = Shortages(scheduler_with(objects, members, **settings)._cluster)
    return [shortages.verdict(member) for member in members]


ZONES = [node(f"{zone}{n}", labels={"zone": zone}) for zone in "ab" for n in "12"]
NEAR = affinity(near=[selecting({"app": "g"}, "zone")])


def gang_of(size, minimum=None, **spec):
    metadata = member_of("g", minimum or size, app="g")
    return [pod(f"m{n}", "4", metadata=metadata, **spec) for n in range(size)]


def test_a_gang_whose_affinity_to_itself_fits_no_domain_is_stuck_but_not_deleted():
    message = "Pod affinity keeps 3 pods in one zone, and at most 2 would ever fit in one."
    assert set(verdicts(ZONES, gang_of(3, **NEAR))) == {NeverFits(message, certain=False)}
    assert not any(verdicts(ZONES, gang_of(3, 2, **NEAR)))
    partner = pod("partner", None, nodeName="a1", labels={"app": "g"})
    assert not any(verdicts([*ZONES, partner], gang_of(3, **NEAR)))
    elsewhere = affinity(near=[selecting({"app": "to-come"}, "zone")])
    assert not any(verdicts(ZONES, gang_of(3, **elsewhere)))


def test_a_gang_that_its_own_spread_rules_out_is_stuck_but_not_deleted():
    few_domains = spread({"app": "g"}, "zone", minDomains=3)
    (found,) = set(verdicts(ZONES, gang_of(3, **few_domains)))
    assert (found.message.endswith("never allow more than 2."), found.certain) == (True, False)
    assert not any(verdicts(ZONES, gang_of(2, **few_domains)))
    lopsided = [*ZONES[:3], *(node(f"a{n}", labels={"zone": "a"}) for n in "34")]
    assert all(verdicts(lopsided, gang_of(4, **spread({"app": "g"}, "zone"))))
    assert not any(verdicts(lopsided, gang_of(3, **spread({"app": "g"}, "zone"))))


@pytest.mark.parametrize("cpu", ["1", "9"])
def test_no_member_is_deleted_from_a_gang_with_a_feature_that_podyard_lacks(cpu):
    metadata = member_of("g", 2)
    newer = pod("newer", metadata=metadata)
    newer = replace(newer, shape=replace(newer.shape, unknown_fields=("spec.nodePlacement",)))
    plain, other = verdicts(TWO, [pod("plain", cpu, metadata=metadata), newer])
    assert (plain.certain, other.certain) == (False, False)
    assert ("member newer" in plain.message and "nodePlacement" in plain.message) == (cpu == "1")


@pytest.mark.parametrize(
    "waiting", [[pod(requests={GPU: "1"})], [pod(nodeSelector={HOST: "gpu"})], gang_of(2)]
)
def test_a_node_that_has_gone_is_expected_back_for_a_day_and_costs_no_pod_its_life(waiting):
    gpu = node("gpu", allocatable={GPU: "1"})
    scheduler = scheduler_with([node("plain"), gpu], waiting)
    scheduler.forget(gpu)
    shortages, vast = Shortages(scheduler._cluster), pod("vast", "99")
    assert shortages.verdict(waiting[0]) is None
    assert shortages.verdict(vast).certain
    scheduler.set_time(25 * 3600)
    found = shortages.verdict(waiting[0])
    assert (found.message.endswith("could hold it have gone."), found.certain) == (True, False)
    assert shortages.verdict(vast).certain
    scheduler.observe(gpu)
    assert shortages.verdict(waiting[0]) is None
