"""Every way of declaring a gang, with its roles, topology and room for later members."""

import json

import pytest
from msgspec.structs import replace

from podyard.model.gang_spec import Role, Topology
from podyard.model.job import decode_job
from podyard.model.kinds import POD_GROUP_VERSIONS, PRIORITY_CLASSES
from tests.builders import node, node_manifest, pod, pod_manifest, stored
from tests.pure.asking import answer, explain
from tests.pure.test_gangs import gang, nodes, observe, on, placeholders, reason_of, victims
from tests.pure.yard import member_of, scheduler_with, settle
from tests.simulating import placements, run, thing, workload

KUEUE = "kueue.x-k8s.io/"
TASK_GROUPS = "yunikorn.apache.org/task-groups"


def group(dialect, name="g", version=0, **spec):
    kind = POD_GROUP_VERSIONS[dialect][version]
    made = thing(kind.name, name, {"namespace": "default"}, spec=spec)
    return made | {"apiVersion": kind.api_version}


def decoded(dialect, name="g", **spec):
    manifest = stored(group(dialect, name, **spec))
    return POD_GROUP_VERSIONS[dialect][0].decode(json.dumps(manifest).encode())


def check(cluster, manifests):
    return answer(cluster, json.dumps({"manifests": manifests}).encode()).verdict


def marked(annotations=None, labels=None):
    return {"metadata": {"annotations": annotations or {}, "labels": labels or {}}}


def volcano(role="", name="g"):
    return marked({"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": role})


def yunikorn(role, labels=None, **sizes):
    groups = [{"name": k, "minMember": n, "minResource": {"cpu": 1}} for k, n in sizes.items()]
    annotations = {"yunikorn.apache.org/task-group-name": role}
    annotations |= {TASK_GROUPS: json.dumps(groups)} if groups else {}
    return marked(annotations, {"applicationId": "g", **(labels or {})})


def own(role, minimums, minimum=4):
    metadata = member_of("g", minimum, **{"podyard/role": role})
    metadata["annotations"]["podyard/min-role-members"] = minimums
    return {"metadata": metadata}


def job(name, annotations=None, status=None, **spec):
    metadata = {"namespace": "default", "annotations": annotations or {}}
    return decode_job(
        json.dumps(stored(thing("Job", name, metadata, spec=spec, status=status or {})))
    )


def pods_of(name, count):
    owner = {"kind": "Job", "name": name, "uid": name, "controller": True}
    return [pod(f"{name}{i}", metadata={"ownerReferences": [owner]}) for i in range(count)]


NATIVE = {"schedulingGroup": {"podGroupName": "g"}}
OF_THREE = {
    "kueue": (
        marked({f"{KUEUE}pod-group-total-count": "3"}, {f"{KUEUE}pod-group-name": "g"}),
        [],
    ),
    "yunikorn": (yunikorn("all", all=3), []),
    "kai": (marked({"pod-group-name": "g"}), [group("kai", minMember=3)]),
    "1.35": (
        {"workloadRef": {"name": "g", "podGroup": "b"}},
        [
            group(
                "kubernetes-workload",
                podGroups=[
                    {"name": "a", "policy": {"basic": {}}},
                    {"name": "b", "policy": {"gang": {"minCount": 3}}},
                ],
            )
        ],
    ),
    "1.36": (NATIVE, [group("kubernetes", "g", 2, schedulingPolicy={"gang": {"minCount": 3}})]),
    "1.37": (NATIVE, [group("kubernetes", schedulingPolicy={"gang": {"minCount": 3}})]),
}


@pytest.mark.parametrize("dialect", OF_THREE)
@pytest.mark.parametrize(("cpus", "verdict"), [(2, "never"), (3, "now")])
def test_no_dialect_is_split_in_simulate_or_check(dialect, cpus, verdict):
    fields, objects = OF_THREE[dialect]
    given = [*objects, *(pod_manifest(f"p{i}", **fields) for i in range(3))]
    placed = placements(given=[node_manifest(cpu=str(cpus)), *given])
    assert list(placed.values()) == [None if cpus < 3 else "node"] * 3
    cluster = scheduler_with(nodes(cpus))._cluster
    assert check(cluster, given) == verdict


def test_each_replica_of_a_workloads_group_is_a_gang_and_a_basic_group_is_none():
    def member(name, part, key=""):
        return pod(name, workloadRef={"name": "g", "podGroup": part, "podGroupReplicaKey": key})

    members = [member(f"{key}{i}", "b", key) for key in "xy" for i in range(3)]
    scheduler = scheduler_with(nodes(5), [*members, member("lone", "a"), member("lost", "c")])
    placed = observe(scheduler, decoded("kubernetes-workload", **OF_THREE["1.35"][1][0]["spec"]))
    assert set(placed) == {"x0", "x1", "x2", "lone"}
    assert reason_of(scheduler, "lost") == "WaitingForGang: Its Workload g has no pod group c."


LEVELS = {"requiredTopologyLevel": "block", "preferredTopologyLevel": "rack"}
KUEUE_LEVELS = OF_THREE["kueue"][0]["metadata"]["annotations"] | {
    f"{KUEUE}pod-group-name": "g",
    f"{KUEUE}podset-required-topology": "block",
    f"{KUEUE}podset-preferred-topology": "rack",
}
GODEL_LEVELS = {"required": [{"topologyKey": "block"}], "preferred": [{"topologyKey": "rack"}]}


@pytest.mark.parametrize(
    ("fields", "objects"),
    [
        (marked(KUEUE_LEVELS), []),
        (marked(KUEUE_LEVELS | {f"{KUEUE}role-hash": "a1"}), []),
        (marked({"pod-group-name": "g"}), [decoded("kai", topologyConstraint=LEVELS)]),
        (
            marked({"godel.bytedance.com/pod-group-name": "g"}),
            [decoded("godel", affinity={"podGroupAffinity": GODEL_LEVELS})],
        ),
        (
            NATIVE | marked({"podyard/prefer-topology": "rack"}),
            [decoded("kubernetes", schedulingConstraints={"topology": [{"key": "block"}]})],
        ),
    ],
)
def test_topology_requests_are_read(fields, objects):
    scheduler = scheduler_with([], [*objects, pod("p", **fields)])
    assert scheduler.view.gang_of["p"].spec.topology == Topology("block", "rack")


def test_sub_groups_are_roles_that_each_keep_to_their_own_domain():
    rack = {"requiredTopologyLevel": "rack"}
    subs = [{"name": n, "parent": "all", "minMember": 2, "topologyConstraint": rack} for n in "ab"]
    described = decoded("kai", minMember=2, subGroups=[{"name": "all", "minMember": 2}, *subs])
    assert described.spec.roles == tuple(Role(name, 2, Topology("rack")) for name in "ab")
    members = [
        pod(f"{n}{i}", **marked({"pod-group-name": "g"}, {"kai.scheduler/subgroup-name": n}))
        for i in range(2)
        for n in "ab"
    ]
    cluster = [node(name, "1", labels={"rack": name[0]}) for name in ("w0", "x0", "y0", "x1", "y1")]
    placed = settle(scheduler_with(cluster, [described, *members]))
    assert {placed[f"{n}0"][0] + placed[f"{n}1"][0] for n in "ab"} == {"xx", "yy"}


@pytest.mark.parametrize(
    "fields",
    [
        marked({TASK_GROUPS: text}, {"applicationId": "g"})
        for text in ("[{", '[{"name": 1}]', '[{"name":"a","minMember":1,"minResource":{"a":"x"}}]')
    ]
    + [own("", "2"), own("a", "a=two"), own("a", ",".join(f"r{n}=1" for n in range(999)))],
)
def test_a_declaration_that_cannot_be_read_is_named(fields):
    scheduler = scheduler_with(nodes(4), [pod("p", **fields)])
    assert settle(scheduler) == {}
    assert reason_of(scheduler, "p").startswith("InvalidGang")


def test_a_field_that_is_not_honoured_is_reported():
    spec = {"minMember": 2, "subGroupPolicy": [{"name": "a"}], "priorityClassName": "gone"}
    member = pod("p", **volcano())
    scheduler = scheduler_with(nodes(1), [decoded("volcano", **spec), member])
    (fact,) = (each for each in explain(scheduler, member).facts if "does not honour" in each)
    assert "subGroupPolicy; priorityClassName gone" in fact
    said = run(given=[node_manifest(), group("volcano", **spec)]).stderr
    assert "gang g asks for what podyard does not honour: subGroupPolicy" in said


# Roles

BY_TASK = {"minMember": 4, "minTaskMember": {"ps": 2, "worker": 2}}


@pytest.mark.parametrize(
    ("joins", "objects"),
    [
        (volcano, [decoded("volcano", **BY_TASK)]),
        (lambda role: own(role, "2"), []),
        (lambda role: own(role, "ps=2, worker=2"), []),
    ],
)
def test_each_role_gets_its_minimum_or_none_starts(joins, objects):
    scheduler = scheduler_with(nodes(4), objects)
    assert observe(scheduler, *(pod(f"w{i}", **joins("worker")) for i in range(6))) == {}
    assert "in the role" in reason_of(scheduler, "w0")
    small, large = pod("ps0", **joins("ps")), pod("ps1", "2", **joins("ps"))
    assert observe(scheduler, small, large) == {}
    assert reason_of(scheduler, "w0").startswith("Unschedulable: Its gang needs 4, 3 would fit")
    assert "2 in the role ps" in scheduler.view.never_fits(small).message
    assert "among its minimum must be: 2 ps, 2 worker" in explain(scheduler, small).facts
    assert set(observe(scheduler, pod("ps1", **joins("ps")))) == {"ps0", "ps1", "w0", "w1"}


def test_check_judges_each_role():
    def verdict(ps_count, ps_cpu):
        workers = [pod_manifest(f"w{i}", **volcano("worker")) for i in range(4)]
        ps = [pod_manifest(f"ps{i}", ps_cpu, **volcano("ps")) for i in range(ps_count)]
        cluster = scheduler_with([*nodes(6), node("wide", "2")])._cluster
        return check(cluster, [group("volcano", **BY_TASK), *workers, *ps])

    assert [verdict(2, "1"), verdict(1, "1"), verdict(2, "2")] == ["now", "later", "never"]


def running_by_task():
    members = [pod(f"ps{i}", **volcano("ps")) for i in range(2)]
    members += [pod(f"w{i}", **volcano("worker")) for i in range(3)]
    members = [replace(each, node=f"n{i}") for i, each in enumerate(members)]
    return scheduler_with(nodes(5), [decoded("volcano", **BY_TASK), *members]), members


@pytest.mark.parametrize(("where", "evicted"), [("n0", 5), ("n4", 1)])
def test_a_gang_spares_only_a_member_that_its_role_can(where, evicted):
    scheduler, _ = running_by_task()
    observe(scheduler, pod("urgent", priority=5, nodeSelector={"kubernetes.io/hostname": where}))
    assert len(victims(scheduler)) == evicted


def test_a_gang_that_is_short_of_one_role_keeps_the_place_for_that_role():
    scheduler, members = running_by_task()
    scheduler.forget(members[0])
    assert observe(scheduler, pod("w3", **volcano("worker")), pod("other")) == {}
    assert placeholders(scheduler) == ["n0"]
    assert observe(scheduler, pod("ps2", **volcano("ps"))) == {"ps2": "n0"}


def test_a_preempting_gang_and_the_extender_keep_to_the_roles():
    roles = ["worker"] * 4 + ["ps"] * 2
    low = [pod(f"low{i}", nodeName=f"n{i}") for i in range(4)]
    members = [pod(f"{role}{i}", priority=5, **volcano(role)) for i, role in enumerate(roles)]
    scheduler = scheduler_with(nodes(4), [decoded("volcano", **BY_TASK), *low, *members])
    settle(scheduler)
    assert set(scheduler.view.allocations) == {"worker0", "worker1", "ps4", "ps5"}

    scheduler = scheduler_with(nodes(4), [decoded("volcano", **BY_TASK)])
    for each in members:
        scheduler.add_extender_pod(each.uid)
        scheduler.observe(replace(each, scheduler="default-scheduler"))
    assert set(settle(scheduler)) == {"worker0", "worker1", "ps4", "ps5"}


def test_a_group_that_is_disrupted_as_one_spares_no_member():
    policy = {"schedulingPolicy": {"gang": {"minCount": 1}}, "disruptionMode": {"all": {}}}
    members = on("n0", [pod(name, **NATIVE) for name in "ab"])
    scheduler = scheduler_with(nodes(1, "2"), [decoded("kubernetes", **policy), *members])
    observe(scheduler, pod("urgent", priority=5))
    assert victims(scheduler) == {"a", "b"}


# Runs and Jobs


@pytest.mark.parametrize(
    ("phases", "owners", "created"),
    [
        (["Succeeded", "Succeeded", "Failed"], ("old", "new"), 0),
        (["Succeeded", "Succeeded", "Failed"], (None, None), 60),
        (["Succeeded"] * 3, (None, None), 0),
    ],
)
def test_an_earlier_run_counts_for_nothing_however_it_ended(phases, owners, created):
    old = gang("g", 3, owner=owners[0])
    old = [
        replace(p, uid=f"ended-{p.uid}", node="n0", phase=s)
        for p, s in zip(old, phases, strict=True)
    ]
    scheduler = scheduler_with(nodes(1), old)
    for each in gang("g", 3, owner=owners[1]):
        assert observe(scheduler, replace(each, created=created)) == {}
    assert len(observe(scheduler, node("more", "2"))) == 3


def test_a_member_that_outlasts_a_whole_minimum_of_successes_still_runs():
    *first, last = gang("g", 3, minimum=2)
    scheduler = scheduler_with(nodes(1, "2"), [*on("n0", first), last])
    assert observe(scheduler, *on("n0", first, "Succeeded")) == {"g2": "n0"}


def test_a_jobs_last_pod_does_not_depend_on_its_finished_pods_being_kept():
    last = replace(pods_of("j", 1)[0], gang=gang("g", 4)[0].gang)
    scheduler = scheduler_with(nodes(1), [job("j", parallelism=4, completions=5), last])
    assert settle(scheduler) == {}
    done = job("j", status={"succeeded": 4}, parallelism=4, completions=5)
    assert observe(scheduler, done) == {"j0": "n0"}


@pytest.mark.parametrize(
    ("annotations", "spec", "placed"),
    [
        ({"podyard/gang": "true"}, {"parallelism": 3}, 0),
        ({"podyard/gang": "True"}, {"parallelism": 3, "completions": 9}, 0),
        ({"podyard/gang": "true"}, {"parallelism": 9, "completions": 2}, 2),
        ({"podyard/gang": "true", "podyard/min-members": "2"}, {"parallelism": 3}, 2),
        ({"podyard/gang": "false"}, {"parallelism": 3}, 2),
    ],
)
def test_one_line_makes_a_job_a_gang_even_if_its_pods_are_seen_first(annotations, spec, placed):
    scheduler = scheduler_with(nodes(2))
    scheduler.expect_jobs(True)
    assert observe(scheduler, *pods_of("j", 3)) == {}
    assert len(observe(scheduler, job("j", annotations, **spec))) == placed


def test_check_and_simulate_read_that_line():
    made = workload("Job", "j", parallelism=3)
    made["metadata"]["annotations"] = {"podyard/gang": "true"}
    assert set(placements(given=[node_manifest(cpu="2"), made]).values()) == {None}
    assert check(scheduler_with(nodes(2))._cluster, [made]) == "never"


# Order

HIGH = thing("PriorityClass", "high", value=100)


def test_members_have_their_groups_priority_in_line_and_as_victims():
    members = [pod(f"{name}{i}", **volcano(name=name)) for name in "ab" for i in range(2)]
    groups = [decoded("volcano", "a", minMember=2)]
    groups.append(decoded("volcano", "b", minMember=2, priorityClassName="high"))
    high = PRIORITY_CLASSES.decode(json.dumps(stored(HIGH)).encode())
    scheduler = scheduler_with([], [*members, *groups, high])
    assert set(observe(scheduler, node("n0", "2"))) == {"b0", "b1"}
    observe(scheduler, *on("n0", members[2:]), pod("urgent", priority=50))
    assert not victims(scheduler)
    scheduler.forget(high)
    settle(scheduler)
    assert victims(scheduler) == {"b0", "b1"}


def test_members_have_their_groups_queue_even_if_it_is_seen_later():
    scheduler = scheduler_with([], [pod("p", **marked({"pod-group-name": "g"}))])
    observe(scheduler, decoded("kai", queue="vision", preemptibility="non-preemptible"))
    marks = scheduler.view.pending["p"].workload
    assert (marks.queue, marks.preemptible) == ("vision", False)


def test_simulate_reads_a_groups_priority():
    given = [node_manifest(cpu="1"), HIGH, group("volcano", priorityClassName="high")]
    placed = placements(given=[*given, pod_manifest("first"), pod_manifest("p", **volcano())])
    assert placed == {"first": None, "p": "node"}


def test_waiting_minimums_go_before_members_beyond_a_minimum():
    scheduler = scheduler_with([], [*gang("a", 4, 2), *gang("b", 4, 2)])
    assert set(observe(scheduler, node())) == {"a0", "a1", "b0", "b1"}


def test_a_gang_that_cannot_make_its_quorum_keeps_no_room():
    running = on("n0", gang("g", 1))
    greedy = pod("greedy", "4", metadata=member_of("g", 100))
    scheduler = scheduler_with([*nodes(1), node("empty")], [*running, greedy])
    assert observe(scheduler, pod("high", "4", priority=5)) == {"high": "empty"}


# Later members


def spark(dialect, name):
    """Return the objects of an application with a driver of 1 CPU, and its two executors."""
    if dialect == "yunikorn":
        labels = {"applicationId": name, "spark-role": "any"}
        first, later = yunikorn("driver", labels, driver=1, rest=2), yunikorn("rest", labels)
        objects = []
    else:
        keys = {"scheduling.k8s.io/group-name": name}, {"scheduling.x-k8s.io/pod-group": name}
        first = later = marked(keys[0]) if dialect == "volcano" else marked(labels=keys[1])
        objects = [decoded(dialect, name, minMember=1, minResources={"cpu": "3", "count/pods": 3})]
    return [*objects, pod(name, **first)], [pod(f"{name}-{i}", **later) for i in range(2)]


@pytest.mark.parametrize("dialect", ["volcano", "coscheduling", "yunikorn"])
def test_a_driver_starts_only_with_room_for_its_executors_and_keeps_it(dialect):
    (first, executors), (second, _) = spark(dialect, "a"), spark(dialect, "b")
    scheduler = scheduler_with([node("n0", "2"), node("n1", "1")], [*first, *second, pod("other")])
    (where,) = settle(scheduler).values()
    assert reason_of(scheduler, "b").startswith("Unschedulable")
    assert observe(scheduler, *on(where, first[-1:])) == {}
    for each in executors:
        assert set(observe(scheduler, each)) == {each.name}
    assert not placeholders(scheduler)
    assert observe(scheduler, node("more", "1")) == {"other": "more"}
    assert set(observe(scheduler, node("most", "3"))) == {"b"}


@pytest.mark.parametrize("dialect", ["volcano", "yunikorn"])
def test_a_driver_whose_executors_could_never_fit_is_told_so(dialect):
    first, _ = spark(dialect, "a")
    said = scheduler_with(nodes(2), first).view.never_fits(first[-1]).message
    assert said == "Its gang needs room for 3 cpu, and all nodes have 2."


def test_that_room_yields_to_a_higher_priority_and_is_given_up_in_time():
    scheduler = scheduler_with(nodes(1, "3"), [*spark("volcano", "a")[0], pod("other")])
    assert settle(scheduler) == {"a": "n0"}
    scheduler.tick(0)
    assert observe(scheduler, pod("urgent", priority=5)) == {"urgent": "n0"}
    assert not victims(scheduler)
    scheduler.tick(899)
    assert settle(scheduler) == {}
    scheduler.tick(901)
    assert settle(scheduler) == {"other": "n0"}


def test_a_new_leader_keeps_that_room_only_for_the_time_that_is_left():
    *objects, driver = spark("volcano", "a")[0]
    for now, placed in ((1500, {}), (2000, {"other": "n0"})):
        running = replace(driver, node="n0", started=1000)
        scheduler = scheduler_with(nodes(1, "3"), [*objects, running, pod("other")])
        scheduler.tick(now)
        assert settle(scheduler) == placed


def test_a_driver_preempts_for_its_executors_too_and_waits_for_all_victims():
    *objects, driver = spark("volcano", "a")[0]
    low = [pod(f"low{i}", nodeName=f"n{i}") for i in range(1, 4)]
    scheduler = scheduler_with(nodes(4), [*low, *objects, replace(driver, priority=5)])
    settle(scheduler)
    first, second = (each for each in low if each.uid in victims(scheduler))
    scheduler.forget(first)
    assert observe(scheduler, pod("again", "2")) == {}
    scheduler.forget(second)
    assert set(settle(scheduler)) == {"a"}
    assert len(placeholders(scheduler)) == 2


def test_executors_may_need_nodes_that_their_driver_cannot_use():
    described = decoded("volcano", minResources={"cpu": "2", "nvidia.com/gpu": "1"})
    driver = pod("driver", nodeSelector={"kubernetes.io/hostname": "n0"}, **volcano())
    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    gpus = node("gpus", allocatable={"nvidia.com/gpu": "1"}, taints=taints)
    scheduler = scheduler_with([*nodes(1), gpus], [described, driver])
    assert settle(scheduler) == {"driver": "n0"}
    assert placeholders(scheduler) == ["gpus"]
