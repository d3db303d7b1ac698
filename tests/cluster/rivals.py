"""Scenarios in which someone else takes room that podyard wants.

Two schedulers can race, and that is nobody's fault. So each scenario keeps podyard from binding
until the leader has shown that it has seen the other pod or nomination, and only then lets go.
"""

import os
import signal
from contextlib import contextmanager, suppress

from podyard.model.storage import SELECTED_NODE
from tests.cluster.churn import name_of
from tests.cluster.extending import STOCK
from tests.cluster.stage import NAMESPACE
from tests.pure.yard import member_of
from tests.storage_builders import claim, mounts, volume
from tests.waiting import wait_for

_RECALL_SECONDS = 10  # for the leader to void a Binding that it has already queued


@contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def land_foreign_pod(stage, node):
    foreign = stage.pod("foreign", node, "4", nodeName=node, **STOCK)
    stage.wait_seen()
    return foreign


def assert_wait_for_it(stage, pods, foreign):
    stage.assert_left_waiting(pods, f"{name_of(foreign)} had filled the node")
    stage.kube.delete(foreign)
    for pod in pods:
        stage.wait_bound(pod, f"once {name_of(foreign)} had gone")


def under_a_queued_bind(stage, pids):
    node = stage.node("4")
    stage.probe("after a node was added")
    with frozen(*pids):
        ours = stage.pod("ours", node, "4")
        stage.wait_seen()
        before = stage.kube.get(ours)
        foreign = land_foreign_pod(stage, node)
        with suppress(AssertionError):  # podyard may instead judge the bind when it can go on
            wait_for(lambda: stage.kube.get(ours) != before, "a reset", _RECALL_SECONDS)
    assert_wait_for_it(stage, [ours], foreign)


def under_a_gang_that_waits_for_a_volume(stage):
    kube, gang, pool = stage.kube, stage.name("gang"), stage.name("pool")
    nodes = {stage.node("4", pool), stage.node("4", pool)}
    disk = kube.create(claim(gang, metadata={"namespace": NAMESPACE}))
    members = [
        stage.pod("member", pool, "4", metadata=member_of(gang, 2), volumes=volumes)
        for volumes in ([], mounts(gang))
    ]
    selected = stage.wait(
        lambda: kube.get(disk)["metadata"].get("annotations", {}).get(SELECTED_NODE),
        "a node to be selected for the volume",
    )
    [other] = nodes - {selected}
    foreign = land_foreign_pod(stage, other)
    kube.create(volume(gang, claimRef={"namespace": NAMESPACE, "name": gang}))
    bound = claim(gang, bound_to=gang, metadata={"namespace": NAMESPACE})
    kube.patch(bound, bound)
    kube.patch(bound, bound, "status")
    assert_wait_for_it(stage, members, foreign)


def under_a_nomination(stage):
    node = stage.node("4")
    victim = stage.pod("victim", node, "4", nodeName=node)
    ours = stage.pod("ours", node, "4", priorityClassName="high")
    stage.wait(lambda: stage.is_evicted(victim), f"{name_of(victim)} to be preempted")
    foreign = land_foreign_pod(stage, node)
    stage.kube.delete(victim)
    assert_wait_for_it(stage, [ours], foreign)


def preempt_beside_kube_scheduler(stage):
    """Each scheduler makes room for a pod on one node, where a lesser pod of ours waits too."""
    kube, node = stage.kube, stage.node("4")
    their_victim = stage.pod("their-victim", node, "2", nodeName=node, **STOCK)
    our_victim = stage.pod("our-victim", node, "2", nodeName=node, priorityClassName="urgent")
    lesser = stage.pod("lesser", node, "2")
    theirs = stage.pod("theirs", node, "2", priorityClassName="highest", **STOCK)
    with stage.rig.plane.kube_scheduler() as scheduler:
        stage.wait(
            lambda: (
                kube.get(theirs)["status"].get("nominatedNodeName")
                and stage.is_evicted(their_victim)
            ),
            "kube-scheduler to preempt",
        )
        with frozen(scheduler.child.pid):
            stage.wait_seen()
            ours = stage.pod("ours", node, "2", priorityClassName="high")
            kube.delete(their_victim)
            stage.assert_left_waiting([ours, lesser], f"{name_of(theirs)} was nominated there")
            stage.wait(lambda: stage.is_evicted(our_victim), "podyard to preempt")
        kube.delete(our_victim)
        for pod in (ours, theirs):
            stage.wait_bound(pod, "once its victim had gone")


SCENARIOS = {
    "a foreign pod lands while Redis hangs": lambda stage: under_a_queued_bind(
        stage, [stage.rig.redis.primary.process.child.pid]
    ),
    "a foreign pod lands while the workers hang": lambda stage: under_a_queued_bind(
        stage, stage.rig.worker_pids()
    ),
    "a foreign pod lands while a gang waits for a volume": under_a_gang_that_waits_for_a_volume,
    "a foreign pod lands while a victim ends": under_a_nomination,
    "kube-scheduler preempts on the same node": preempt_beside_kube_scheduler,
}
