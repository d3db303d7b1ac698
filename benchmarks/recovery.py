"""How soon pods are bound after a fault: python -m benchmarks.recovery [FAULT...]

Each fault strikes as 1,000 pods begin to be bound. For a fault of one worker the clock stops when
the pods that it held have their nodes, and for the others when all have.
"""

import itertools
import json
import os
import signal
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import click

from tests.builders import node_manifest, pod_manifest
from tests.cluster.launcher import Podyard
from tests.cluster.redis_pair import RedisPair
from tests.cluster.redis_server import RedisServer
from tests.cluster.rig import Rig, rig
from tests.waiting import wait_for

_PODS_PER_NODE = 100
_numbers = itertools.count()


class Fault(NamedTuple):
    harm: Callable[[Podyard, Rig], object]
    target: str
    to_worker: bool = False
    remote: bool = False  # the harm is done to the remote worker, and not to the leader
    failover: bool = False  # it needs a replica of Redis


def _failover(old_primary: str) -> Fault:
    return Fault(lambda _, rig: rig.redis.fail_over(old_primary), "10 s", failover=True)


FAULTS = {
    "none": Fault(lambda *_: None, "none"),
    "local-worker-killed": Fault(
        lambda p, _: os.kill(p.worker_pids()[0], signal.SIGKILL), "2 s", True
    ),
    "remote-worker-killed": Fault(lambda p, _: p.kill(), "15 s", True, remote=True),
    "remote-worker-frozen": Fault(lambda p, _: p.freeze(), "15 s", True, remote=True),
    "redis-flushed": Fault(lambda _, rig: rig.redis.client().flushall(), "5 s"),
    "leader-killed": Fault(lambda p, _: p.kill(), "20 s"),
    "leader-stopped": Fault(lambda p, _: p.process.terminate(), "3 s"),
    "redis-demoted": _failover("is demoted"),
    "redis-died": _failover("dies"),
    "redis-hung": _failover("hangs"),
}


def measure(installation: Rig, fault: Fault, count: int) -> float:
    if fault.failover:
        installation.redis.replicate()
    leader = _at_rest(installation)
    leader.request("/v1/pause", b"")
    pods = installation.kube.create_many(
        pod_manifest(f"pod-{next(_numbers)}") for _ in range(count)
    )
    wait_for(lambda: leader.metric("podyard_pending_pods") == count, "the backlog to be seen")
    victim = installation.remote if fault.remote else leader
    worker = victim.logged("worker started")[-1]["worker"]

    leader.request("/v1/resume", b"")
    if fault.failover:  # the new primary will have missed the first jobs
        installation.redis.stop_replicating()
    held = wait_for(lambda: _pods_held(installation, worker), "the worker to hold a job")
    began = time.monotonic()
    fault.harm(victim, installation)
    awaited = held if fault.to_worker else {pod["metadata"]["uid"] for pod in pods}
    wait_for(lambda: awaited <= installation.auditor.seen_bound, "the binds", 120)
    seconds = time.monotonic() - began

    installation.remote.thaw()
    installation.kube.wait_all_bound()
    if leader.logged("stopping"):
        leader.process.wait()
    return seconds


def _at_rest(installation: Rig) -> Podyard:
    """The leader, once all is running and the last round's events are written."""
    installation.revive()
    for supervisor in installation.supervisors.values():
        supervisor.wait_logged("listening")
    leader = installation.leader().wait_workers(3)
    wait_for(lambda: not leader.request("/v1/queues/jobs")[1]["jobs"], "the queues to empty")
    return leader


def _pods_held(installation: Rig, worker: str) -> set[str]:
    with installation.redis.client().pipeline() as both:
        taken, ledger = (
            both.hgetall("podyard:podyard:taken").hgetall("podyard:podyard:ledger").execute()
        )
    jobs = [json.loads(ledger[job]) for job, by in taken.items() if worker.encode() in by]
    return {pod["uid"] for job in jobs if job["queue"] == "bind" for pod in job["pods"]}


@click.command()
@click.argument("faults", nargs=-1, type=click.Choice(list(FAULTS)))
@click.option("--pods", default=1000, show_default=True)
@click.option("--runs", default=3, show_default=True)
def main(faults: tuple[str, ...], pods: int, runs: int) -> None:
    chosen = faults or tuple(FAULTS)
    for failover, group in itertools.groupby(chosen, lambda name: FAULTS[name].failover):
        _report(list(group), RedisPair if failover else RedisServer, pods, runs)


def _report(chosen: list[str], redis_kind: type, pods: int, runs: int) -> None:
    with rig(through_proxy=False, redis_kind=redis_kind) as installation:
        nodes = range(len(chosen) * runs * pods // _PODS_PER_NODE + 1)
        installation.kube.create_many(
            node_manifest(f"node-{i}", str(_PODS_PER_NODE)) for i in nodes
        )
        for name in chosen:
            times = [measure(installation, FAULTS[name], pods) for _ in range(runs)]
            figures = f"median {statistics.median(times):5.1f} s, worst {max(times):5.1f} s"
            click.echo(f"{name:22}{figures} (target: {FAULTS[name].target})")
    if installation.auditor.violations:
        raise click.ClickException(installation.auditor.violations[0])


if __name__ == "__main__":
    main()
