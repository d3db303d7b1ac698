import pytest
from hypothesis import given
from hypothesis import strategies as st

from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView
from podyard.scheduler.queries.check.never import never_alone, never_fits
from podyard.settings.node_shapes import NodeShape, ShapeTaint
from tests.builders import container, node, pod
from tests.pure.asking import check_copies
from tests.pure.yard import HOST, affinity, scheduler_with, selecting, settle

GPU = "nvidia.com/gpu"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
LOST = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
APART = {"labels": {"app": "x"}, **affinity(apart=[selecting({"app": "x"}, HOST)])}
PORT = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "to-come"}}]}


def empty(cluster):
    return cluster.index(EmptyClusterView)


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind, "name": "o", "uid": "o", "controller": True}]}


@pytest.mark.parametrize(
    ("asked", "copies", "verdict"),
    [
        (pod(cpu="3"), 1, "now"),  # an exact fit
        (pod(cpu="3001m"), 1, "later"),
        (pod(cpu="4"), 1, "later"),
        (pod(cpu="4001m"), 1, "never"),
        (pod(cpu="500m"), 10, "now"),
        (pod(cpu="500m"), 11, "later"),
        (pod(cpu="500m"), 12, "later"),
        (pod(cpu="500m"), 13, "never"),
        (pod(cpu=None), 219, "now"),
        (pod(cpu=None), 221, "never"),
        (pod(cpu="1e390"), 1, "never"),
        (pod(requests={GPU: "1"}), 1, "never"),
        (pod(nodeSelector={"zone": "nowhere"}), 1, "never"),
        (pod(**APART), 2, "now"),
        (pod(**APART), 3, "never"),
        (pod(**PORT), 2, "now"),
        (pod(**PORT), 3, "never"),
        (pod(**affinity(near=[selecting({"app": "to-come"}, HOST)])), 1, "later"),
        (pod(**CLAIM), 1, "later"),
        (pod(cpu="5", **CLAIM), 1, "never"),
    ],
)
def test_verdicts(asked, copies, verdict):
    cluster = scheduler_with([node("a"), node("b", "2")], [pod("old", nodeName="a")])._cluster
    found = check_copies(cluster, asked, copies)
    assert (found.verdict, bool(found.error)) == (verdict, verdict == "never")
    assert bool(found.reasons) == (verdict != "now")
    assert (cluster.allocations, cluster.used) == ({}, {"a": {"cpu": 1000, "pods": 1}})


@pytest.mark.parametrize(
    ("spec", "verdict"),
    [
        ({"unschedulable": True, "taints": [CORDON]}, "later"),
        ({"taints": [LOST]}, "later"),
        ({"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}, "never"),
    ],
)
def test_a_node_may_come_back_but_keeps_its_purpose(spec, verdict):
    assert check_copies(scheduler_with([node(**spec)])._cluster, pod()).verdict == verdict


def test_allocated_capacity_is_not_free():
    scheduler = scheduler_with([node()], [pod("first", "4")])
    assert check_copies(scheduler._cluster, pod()).verdict == "now"
    settle(scheduler)
    assert check_copies(scheduler._cluster, pod()).reasons == ("1 Insufficient cpu",)


def test_it_follows_nodes_and_the_pods_that_last_as_long_as_they_do():
    scheduler = scheduler_with([node("a")], [pod("job", nodeName="a", metadata=owned_by("Job"))])
    agent = pod("agent", "250m", nodeName="a", metadata=owned_by("DaemonSet"))
    whole = pod(cpu="4")
    assert never_alone(empty(scheduler._cluster), whole) is None
    scheduler.observe(agent)
    assert "the largest that would fit is 3750m" in never_alone(empty(scheduler._cluster), whole)
    scheduler.observe(node("b"))
    assert never_alone(empty(scheduler._cluster), whole) is None
    scheduler.forget(node("b"))
    assert never_alone(empty(scheduler._cluster), whole)
    scheduler.forget(agent)
    assert never_alone(empty(scheduler._cluster), whole) is None


def test_the_error_names_what_is_short_on_a_node_that_the_pod_could_use():
    tainted = node("c", "48", taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    cluster = scheduler_with(
        [node("a", "32"), node("b", allocatable={"memory": "1Ti"}), tainted]
    )._cluster
    assert never_alone(empty(cluster), pod(cpu="64")) == (
        "No node is large enough: cpu is short (64 asked, and the largest that would fit is 32)."
    )
    assert "cpu is short (5 asked, and the largest that would fit is 4)." in never_alone(
        empty(cluster), pod(cpu="5", requests={"memory": "512Gi"})
    )
    assert "the most that would fit together is 9" in check_copies(cluster, pod(cpu="4"), 10).error
    assert "no nodes" in never_alone(empty(scheduler_with([])._cluster), pod())


def test_the_pool_confines_only_our_own_pods():
    nodes = [node("ours", labels={"pool": "batch"}), node("theirs", "8")]
    cluster = scheduler_with(nodes, node_selector={"pool": "batch"})._cluster
    assert "outside the scheduler's pool" in never_fits(empty(cluster), pod(cpu="8"))
    assert "rules out the pool" in never_fits(empty(cluster), pod(nodeSelector={"pool": "web"}))
    assert never_fits(empty(cluster), pod(cpu="8", schedulerName="default-scheduler")) is None


def test_node_shapes_turn_never_into_later():
    shape = NodeShape(
        allocatable={"cpu": "8", "memory": "32Gi", GPU: "4"},
        taints=(ShapeTaint(key=GPU),),
        max_nodes=3,
    )
    cluster = scheduler_with([node()], node_shapes=(shape,))._cluster
    tolerant = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
    two = pod(requests={GPU: "2"}, **tolerant)
    assert [check_copies(cluster, two, n).verdict for n in (1, 6, 7)] == ["later", "later", "never"]
    assert check_copies(cluster, pod(requests={GPU: "2"})).verdict == "never"
    assert "would fit is 4" in never_alone(empty(cluster), pod(requests={GPU: "5"}, **tolerant))


@given(
    cores=st.lists(st.integers(1, 8), min_size=1, max_size=4),
    asked=st.integers(1, 5),
    copies=st.integers(1, 8),
    extra=st.sampled_from([{}, APART]),
)
def test_now_means_that_the_scheduler_would_place_them_all(cores, asked, copies, extra):
    scheduler = scheduler_with([node(f"n{i}", str(n)) for i, n in enumerate(cores)])
    verdict = check_copies(scheduler._cluster, pod(cpu=str(asked), **extra), copies).verdict
    for number in range(copies):
        scheduler.observe(pod(f"p{number}", str(asked), **extra))
    assert verdict == ("now" if len(settle(scheduler)) == copies else "never")
