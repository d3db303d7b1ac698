"""The line of waiting jobs: its order, and a few words on why each waits. It runs no search."""

import re
from collections.abc import Collection, Iterable
from typing import TypeVar

from podyard.model.pod import Pod
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.queue.unit import Unit
from podyard.scheduler.search import blockers
from podyard.scheduler.values.amounts import plural
from podyard.scheduler.values.steps import Steps
from podyard.scheduler.values.unschedulable import UNSCHEDULABLE, Unschedulable
from podyard.text import some

T = TypeVar("T")

_JOBS_IN_A_STEP = 200
_FEW_DEVICES = "too few free devices"
_LONGEST_PHRASE = 60
_CAUSE = re.compile(r"[:,] ([0-9]+) ([^,]+?)(?=,|\.$|\. )")
_CAP = re.compile(r"capped at ([0-9]\S*) ([^\s,;]+)")
_QUORUM = re.compile(r"needs ([0-9]+) members, and has ([0-9]+)")


def in_order(backlog: Backlog, jobs: Iterable[tuple[T, Collection[Pod]]]) -> Steps[list[T]]:
    """Return the jobs, each given with its waiting pods, in the order in which they are tried."""
    starting: list[T] = []
    units: list[Unit] = []
    job_of: dict[str, T] = {}
    for count, (job, pods) in enumerate(jobs, 1):
        if pod := next(iter(pods), None):
            if pod.uid in backlog.cluster.allocations or pod.uid not in backlog.pending:
                starting.append(job)
            else:
                unit = backlog.unit_of(pod.uid)
                if not (unit and unit.gang) or unit.key in job_of:
                    # A job's other pods go before the next job of the same user does.
                    first = backlog.first_seen[pod.uid]
                    unit = Unit(pod.uid, tuple(pods), None, first, need=len(pods))
                units.append(unit)
                job_of[unit.key] = job
        if count % _JOBS_IN_A_STEP == 0:
            yield
    ordered = [*starting, *(job_of.pop(key) for key in backlog.gangs.recovering if key in job_of)]
    for count, unit in enumerate(backlog.queue.in_order(units), 1):
        if unit.key in job_of:
            ordered.append(job_of[unit.key])
        if count % _JOBS_IN_A_STEP == 0:
            yield
    return ordered


def in_brief(backlog: Backlog, pod: Pod) -> tuple[str, str]:
    """Return the reason why a pod waits, and a few words that say the same."""
    cluster = backlog.cluster
    if allocation := cluster.allocations.get(pod.uid):
        if allocation.victims or cluster.nomination(pod.uid):
            return "Reserved", "waits for evicted pods to leave"
        return "Reserved", "waits for its volumes" if allocation.awaits_volumes else "starting"
    why = backlog.why_waiting(pod.uid)
    if reservation := cluster.reservations.of(pod.uid):
        behind = blockers.last_to_end(cluster, reservation)
        words = f"reserved; behind {job_names(behind, 2, pod)}" if behind else "reserved"
        return why.reason if why else UNSCHEDULABLE, words
    known = backlog.parked.of(backlog.gangs.key_of(pod.uid))
    in_the_way = known.obstacle.pods if known and known.obstacle else ()
    if why and (lasting := list(filter(None, map(cluster.bound.get, in_the_way)))):
        return why.reason, f"{_shortened(why)}; no end known for {job_names(lasting, 2, pod)}"
    return (why.reason, _shortened(why)) if why else ("InLine", "not tried yet")


def job_names(pods: Iterable[Pod], most: int, asker: Pod | None = None) -> str:
    """Name up to so many of these pods' jobs, as told to the owner of the pod `asker`."""
    own = asker and (asker.namespace, asker.workload.uid)
    names = (
        "its own pods"
        if (p.namespace, p.workload.uid) == own
        else f"{p.namespace}/{p.workload.name}"
        for p in pods
    )
    return some(list(dict.fromkeys(names)), most)


def _is_shortage(cause: str) -> bool:
    return cause.startswith("Insufficient ") or _FEW_DEVICES in cause


def _shortened(why: Unschedulable) -> str:
    message = why.message
    if cap := _CAP.search(message):
        return f"cap: {cap[1]} {plural(cap[2].rstrip('.'))}"
    if quorum := _QUORUM.search(message):
        return f"its gang has {quorum[2]} of {quorum[1]} pods"
    causes: list[tuple[str, str]] = _CAUSE.findall(message.partition("nodes are available")[2])
    if not causes:
        sentence = message.partition(". ")[0].removesuffix(".")
        return sentence if len(sentence) <= _LONGEST_PHRASE else why.reason
    # The nodes that a pod would take, if they had room, say more than those that it never could.
    # Where as many lack a device as lack CPUs, it is the device that people wait for.
    _, cause = max(
        causes, key=lambda c: ("reserved" in c[1], _is_shortage(c[1]), int(c[0]), "/" in c[1])
    )
    if _FEW_DEVICES in cause:
        return "not enough free devices that suit it"
    if cause.startswith("Insufficient "):
        return f"not enough free {plural(cause.partition(' ')[2])}"
    return cause.replace("node(s) were", "nodes are").replace("node(s)", "nodes")[:_LONGEST_PHRASE]
