"""Changes to a job that would start it now. Each is tried on all its pods before it is offered."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from podyard.model.duration import Duration, spell
from podyard.model.pod import Pod
from podyard.scheduler.queries.explain.changes import change_of_pod
from podyard.scheduler.queries.explain.demand import Start
from podyard.scheduler.queries.explain.edits import (
    Edit,
    edits_of_node_selection,
    edits_of_peer_constraints,
    edits_of_pre_filters,
    edits_of_taints,
)
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import GangIndex
from podyard.scheduler.values.steps import Steps
from podyard.text import counted

_MOST_EDITS = 12
_TIME_TO_ACT = 30  # seconds by which a limit must leave room, or the advice would lapse at once
_LIMITS = tuple(
    int(Duration.parse(text))
    for text in [
        "1m",
        "5m",
        "10m",
        "15m",
        "20m",
        "30m",
        "45m",
        "1h",
        "90m",
        "2h",
        "3h",
        "4h",
        "6h",
        "8h",
        "12h",
        "24h",
        "48h",
        "72h",
        "168h",
    ]
)


def changes_of_job(cluster: Cluster, start: Start) -> Steps[tuple[str, ...]]:
    """Find the ways to start it: with a time limit, with fewer pods, and with other pods."""
    first = start.pods[0]
    if start.impeded:
        return ()
    musts = list({e.text: e for pod in start.pods for e in edits_of_pre_filters(pod)}.values())
    start, before = _edited(start, musts), [edit.text for edit in musts]
    if start.fits(cluster):
        return (", and ".join(before),) if before else ()
    found = []
    if limit := (yield from _largest(_LIMITS, lambda s: _limited(start, s).fits(cluster))):
        found.append(f"set a time limit of {spell(limit)}")
    if start.has_gang and start.alike and not _has_begun(cluster, first):
        sizes = range(1, min(start.need, len(start.pods) + 1))
        if size := (yield from _largest(sizes, lambda n: _resized(start, n).fits(cluster))):
            found.append(f"run with {counted(size, 'pod')}")
    if edits := (yield from _edits_that_help(cluster, start)):
        found.append(", and ".join(edit.text for edit in edits))
    return tuple(", and ".join([*before, change]) for change in found)


def _has_begun(cluster: Cluster, pod: Pod) -> bool:
    gang = cluster.index(GangIndex).of(pod)
    return gang is not None and bool(gang.present or gang.succeeded)


def _edits_that_help(cluster: Cluster, start: Start) -> Steps[list[Edit]]:
    """Make every edit that might help, and then take back each that it can do without."""
    first = start.pods[0]
    if not start.has_gang:
        change = yield from change_of_pod(cluster, first)
        return change.edits if change else []
    tainted = cluster.table.grouped("taints", lambda node: node.taints).code_of
    possible = [edit for taints in tainted for edit in edits_of_taints(taints)]
    for pod in {pod.shape: pod for pod in start.pods}.values():
        possible += [*edits_of_node_selection(pod), *edits_of_peer_constraints(pod)]
    edits = list({edit.text: edit for edit in possible}.values())[-_MOST_EDITS:]
    yield
    if not (edits and _edited(start, edits).fits(cluster)):
        return []
    for edit in list(edits):
        yield
        fewer = [other for other in edits if other is not edit]
        edits = fewer if _edited(start, fewer).fits(cluster) else edits
    return edits


def _largest(choices: Sequence[int], works: Callable[[int], bool]) -> Steps[int | None]:
    """Find the last of the choices that works, by bisection, with one try in each step."""
    low, high, best, at = 0, len(choices), None, 0
    while low < high:
        yield
        if works(choices[at]):
            low, best = at + 1, choices[at]
        else:
            high = at
        at = (low + high) // 2
    return best


def _edited(start: Start, edits: Sequence[Edit]) -> Start:
    pods = start.pods
    for edit in edits:
        pods = [edit.apply(pod) for pod in pods]
    return start._replace(pods=pods)


def _resized(start: Start, size: int) -> Start:
    return start._replace(pods=start.pods[:size], need=size)


def _limited(start: Start, seconds: int) -> Start:
    def apply(pod: Pod) -> Pod:
        deadline = seconds + _TIME_TO_ACT
        return replace(pod, lifetime=replace(pod.lifetime, deadline=deadline, stated=None))

    return _edited(start, [Edit("", apply)])
