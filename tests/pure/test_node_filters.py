import pytest

from tests.builders import container, node, pod
from tests.pure.yard import feasible, scheduler_with, settle


def required(*terms):
    selector = {"nodeSelectorTerms": list(terms)}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}
    }


def term(*requirements, on="matchExpressions"):
    return {
        on: [{"key": key, "operator": op, "values": values} for key, op, *values in requirements]
    }


@pytest.mark.parametrize(
    ("requests", "fits"),
    [
        ({"cpu": "4", "memory": "16Gi"}, True),
        ({"cpu": "4001m"}, False),
        ({"memory": str(16 * 2**30 + 1)}, False),
        ({"memory": "50E"}, False),
        ({"memory": "16Ei"}, False),
        ({"cpu": "1e30"}, False),
        ({"nvidia.com/gpu": "1"}, False),
        ({"nvidia.com/gpu": "0"}, True),
        ({"hugepages-1Gi": "2Gi"}, True),
        ({"hugepages-2Mi": "2Mi"}, False),
        ({"ephemeral-storage": "11G"}, False),
    ],
)
def test_resources(requests, fits):
    scheduler = scheduler_with(
        [node(allocatable={"hugepages-1Gi": "2Gi", "ephemeral-storage": "10G"})]
    )
    assert bool(feasible(scheduler, pod(requests=requests))) == fits


@pytest.mark.parametrize(
    ("resident", "fits"),
    [
        ({"schedulerName": "default-scheduler"}, False),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, False),
        ({"status": {"phase": "Succeeded"}}, True),
        ({"status": {"phase": "Failed"}}, True),
    ],
)
def test_which_pods_take_capacity(resident, fits):
    scheduler = scheduler_with([node()], [pod("resident", "4", nodeName="node", **resident)])
    assert bool(feasible(scheduler, pod())) == fits


def test_an_init_container_still_counts_after_it_has_ended():
    ended = {"name": "prepare", "state": {"terminated": {"exitCode": 0}}}
    resident = pod(
        "resident",
        initContainers=[container("prepare", {"cpu": "6"})],
        nodeName="node",
        status={"phase": "Running", "initContainerStatuses": [ended]},
    )
    scheduler = scheduler_with([node(cpu="8")], [resident])
    assert feasible(scheduler, pod(cpu="2"))
    assert not feasible(scheduler, pod(cpu="3"))


def test_a_sidecar_adds_to_the_main_containers():
    sidecar = container("proxy", {"cpu": "250m"}, restartPolicy="Always")
    scheduler = scheduler_with([node("a", "4"), node("b", "4250m")])
    assert feasible(scheduler, pod(cpu="4", initContainers=[sidecar])) == {"b"}


def test_allocatable_may_drop_below_what_is_in_use():
    resident = pod("resident", "3", nodeName="node")
    scheduler = scheduler_with([node(cpu="4")], [resident])
    scheduler.observe(node(cpu="2"))
    assert not feasible(scheduler, pod(cpu="1m"))
    assert feasible(scheduler, pod(cpu=None, requests={"memory": "1Gi"}))
    scheduler.forget(resident)
    assert feasible(scheduler, pod(cpu="2"))
    assert not feasible(scheduler, pod(cpu="2001m"))


def test_vast_bound_pods_neither_wrap_nor_leave_a_trace():
    vast = [pod(name, requests={"memory": "50E"}, nodeName="node") for name in "abc"]
    scheduler = scheduler_with([node()], vast)
    assert not feasible(scheduler, pod(requests={"memory": "1"}))
    for each in vast:
        scheduler.forget(each)
    assert feasible(scheduler, pod(requests={"memory": "16Gi"}))
    assert not feasible(scheduler, pod(requests={"memory": "17Gi"}))


def test_the_pod_count_limits_pods_that_ask_for_nothing():
    scheduler = scheduler_with(
        [node(allocatable={"pods": "2"})], [pod(name, None) for name in "abc"]
    )
    assert list(settle(scheduler)) == ["a", "b"]
    assert scheduler.view.why_waiting("c").message == "0/1 nodes are available: 1 Too many pods."


@pytest.mark.parametrize(
    ("toleration", "nodes"),
    [
        ({"key": "other", "operator": "Exists"}, {"soft"}),
        ({"key": "gpu", "value": "a"}, {"soft", "no-schedule", "no-execute"}),
        ({"key": "gpu", "value": "b"}, {"soft"}),
        ({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, {"soft", "no-execute"}),
        ({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}, {"soft", "cordoned"}),
        ({"operator": "Exists"}, {"soft", "no-schedule", "no-execute", "cordoned"}),
    ],
)
def test_taints_and_cordons(toleration, nodes):
    effects = {"soft": "PreferNoSchedule", "no-schedule": "NoSchedule", "no-execute": "NoExecute"}
    tainted = [
        node(n, taints=[{"key": "gpu", "value": "a", "effect": e}]) for n, e in effects.items()
    ]
    scheduler = scheduler_with([*tainted, node("cordoned", unschedulable=True)])
    assert feasible(scheduler, pod(tolerations=[toleration])) == nodes


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [
        ({"nodeSelector": {"zone": "x", "cores": "8"}}, "a"),
        ({"nodeSelector": {"zone": ""}}, ""),
        (required(term(("zone", "In", "x", "y"))), "ab"),
        (required(term(("zone", "NotIn", "x"))), "bc"),
        (required(term(("zone", "Exists"))), "ab"),
        (required(term(("zone", "DoesNotExist"))), "c"),
        (required(term(("cores", "Gt", "8"))), "b"),
        (required(term(("cores", "Lt", "16"))), "a"),
        (required(term(("zone", "Exists"), ("cores", "Lt", "9"))), "a"),
        (required(term(("zone", "In", "y")), term(("zone", "DoesNotExist"))), "bc"),
        (required({}), ""),
        (required(term(("metadata.name", "In", "c"), on="matchFields")), "c"),
        ({"nodeSelector": {"zone": "x"}, **required(term(("zone", "In", "y")))}, ""),
    ],
)
def test_node_affinity(fields, nodes):
    scheduler = scheduler_with(
        [
            node("a", labels={"zone": "x", "cores": "8"}),
            node("b", labels={"zone": "y", "cores": "16"}),
            node("c", labels={"cores": "many"}),
        ]
    )
    assert feasible(scheduler, pod(**fields)) == set(nodes)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"cpu": "5"}, "Unschedulable"),
        ({"nodeSelector": {"disk": "ssd"}}, "Unschedulable"),
        ({"cpu": "5", "nodeSelector": {"kubernetes.io/hostname": "in"}}, "WaitingForNamedNode"),
        (required(term(("metadata.name", "In", "gone"), on="matchFields")), "WaitingForNamedNode"),
        ({"nodeSelector": {"pool": "web"}}, "OutsidePool"),
        (required(term(("pool", "NotIn", "batch"))), "OutsidePool"),
        ({"schedulingGates": [{"name": "example.com/quota"}]}, "SchedulingGated"),
        ({"resourceClaims": [{"name": "gpu"}]}, "WaitingForResourceClaim"),
    ],
)
def test_unschedulable_is_kept_for_pods_that_more_nodes_would_help(fields, reason):
    nodes = [node("in", labels={"pool": "batch"}), node("out", "64", labels={"pool": "web"})]
    scheduler = scheduler_with(nodes, [pod(**fields)], node_selector={"pool": "batch"})
    assert settle(scheduler) == {}
    assert scheduler.view.why_waiting("pod").reason == reason


def test_a_node_is_counted_under_the_first_filter_that_rejects_it():
    nodes = [
        node("a", "1", unschedulable=True),
        node("b", "1", taints=[{"key": "gpu", "value": "a", "effect": "NoSchedule"}]),
        node("c", "1"),
        node("d", "1", allocatable={"memory": "1Gi"}),
    ]
    scheduler = scheduler_with(nodes, [pod(cpu="2", requests={"memory": "2Gi"})])
    settle(scheduler)
    assert scheduler.view.why_waiting("pod").message == (
        "0/4 nodes are available: 2 Insufficient cpu, 1 Insufficient memory, "
        "1 node(s) had untolerated taint gpu:NoSchedule, 1 node(s) were cordoned (unschedulable)."
    )
