"""A simulation's results as text or JSON. Names from the files cannot drive a terminal."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import msgspec

from podyard.cli.tables import table
from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes
from podyard.scheduler.values.amounts import figure
from podyard.scheduler.values.steps import to_the_end
from podyard.simulator.simulation import PodResult, ResourceUse, Simulation
from podyard.text import counted, printable, some

_GROUPS_ADVISED = 20


def as_json(
    simulation: Simulation, results: Sequence[PodResult], passed_over: Sequence[str]
) -> Iterator[bytes]:
    """Yield the JSON one pod a line, since `feasible` may name thousands of nodes for each."""
    yield b'{"pods":['
    for index, result in enumerate(results):
        pod = result.pod
        entry: dict[str, object] = {
            "namespace": pod.namespace,
            "name": pod.name,
            "node": result.node,
            "reason": result.reason,
        }
        if result.feasible is not None:
            entry["feasible"] = result.feasible
        yield (b",\n" if index else b"\n") + msgspec.json.encode(entry)
    evictions = [
        {"namespace": v.namespace, "name": v.name, "node": v.node, "for": result.pod.full_name}
        | ({"movedTo": to} if (to := simulation.moved_to(v, result)) else {})
        for result in results
        for v in result.victims
    ]
    resources = {
        use.resource: {
            field: show_amount(use.resource, getattr(use, field))
            for field in ("allocatable", "before", "after", "unplaced")
        }
        for use in simulation.use(results)
    }
    yield b'\n],\n"evictions":' + msgspec.json.encode(evictions)
    yield b',\n"passedOver":' + msgspec.json.encode(passed_over)
    yield b',\n"resources":' + msgspec.json.encode(resources) + b"}\n"


def as_text(simulation: Simulation, results: Sequence[PodResult]) -> Iterator[str]:
    """Yield the lines of the report: the placed pods, the others, and the resources."""
    placed = [result for result in results if result.node]
    alone = any(result.feasible is not None for result in results)
    if placed:
        rows = [(each.pod.full_name, each.node or "", _note(simulation, each)) for each in placed]
        yield from table([("POD", "NODE", "FITS" if alone else ""), *rows])
    yield from map(printable, _unplaced(simulation, results))
    if uses := simulation.use(results):
        head = ("RESOURCE", "ALLOCATABLE", "USED BEFORE", "USED AFTER", "UNPLACED")
        yield from table([head, *map(_use_row, uses)])
    nodes = counted(len(simulation.view.nodes), "node")
    verb = "would each fit alone" if alone else "placed"
    summary = f"{len(placed)} of {counted(len(results), 'pending pod')} {verb} on {nodes}"
    places = [
        simulation.moved_to(victim, result) for result in results for victim in result.victims
    ]
    counts = {"evicting": places.count(None), "moving": len(places) - places.count(None)}
    if means := [f"{how} {counted(count, 'pod')}" for how, count in counts.items() if count]:
        summary += f", by {' and '.join(means)}"
    yield f"{summary}."


def _note(simulation: Simulation, result: PodResult) -> str:
    if result.feasible is not None:
        return f"{counted(len(result.feasible), 'node')}: {some(result.feasible)}"
    places = {victim.full_name: simulation.moved_to(victim, result) for victim in result.victims}
    lists = {
        "evicts": [name for name, node in places.items() if not node],
        "moves": [f"{name} to {node}" for name, node in places.items() if node],
    }
    return "; ".join(f"{verb} {', '.join(pods)}" for verb, pods in lists.items() if pods)


def _unplaced(simulation: Simulation, results: Sequence[PodResult]) -> Iterator[str]:
    what_if = simulation.view.what_if
    groups: dict[Hashable, list[PodResult]] = defaultdict(list)
    for result in results:
        if result.node is None:
            groups[result.reason, what_if.equivalence_key(result.pod)].append(result)
    for index, group in enumerate(groups.values()):
        first = group[0]
        yield f"Not placed: {some([result.pod.full_name for result in group])}"
        yield f"  {first.reason}"
        if index < _GROUPS_ADVISED and first.pod.uid in simulation.view.pending:
            subject, one = ("Each", "one") if len(group) > 1 else ("It", "it")
            facts, changes = what_if.remedies(first.pod)
            for fact in facts:
                yield f"  {subject} {fact}."
            for fact in to_the_end(simulation.view.move_facts(first.pod)):
                yield f"  {first.pod.full_name} {fact}."
            for advice in changes:
                yield f"  To fit {one} on {advice.node}: {advice.change}."
        yield ""


def _use_row(use: ResourceUse) -> tuple[str, ...]:
    def shown(amount: int) -> str:
        if is_bytes(use.resource) and 2**30 <= amount < 2**63:
            return f"{amount / 2**30:.1f}".removesuffix(".0") + "Gi"
        return figure(use.resource, amount)

    def share(amount: int) -> str:
        return shown(amount) + (f" ({100 * amount // use.allocatable}%)" if use.allocatable else "")

    return (
        use.resource,
        shown(use.allocatable),
        share(use.before),
        share(use.after),
        shown(use.unplaced),
    )
