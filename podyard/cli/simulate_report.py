"""A simulation's outcome as text or JSON. Names from the files cannot drive a terminal."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import msgspec

from podyard.cli.tables import table
from podyard.model.quantity import show_amount
from podyard.model.resources import is_bytes
from podyard.scheduler.filters import registry
from podyard.scheduler.queries.explain import explain
from podyard.scheduler.values.amounts import figure
from podyard.scheduler.values.steps import to_the_end
from podyard.simulator.simulation import Outcome, Simulation, Use
from podyard.text import counted, printable, some

_GROUPS_ADVISED = 20


def as_json(
    simulation: Simulation, outcomes: Sequence[Outcome], passed_over: Sequence[str]
) -> Iterator[bytes]:
    """In pieces, one pod a line, since `feasible` may name thousands of nodes for each."""
    yield b'{"pods":['
    for index, outcome in enumerate(outcomes):
        pod = outcome.pod
        entry: dict[str, object] = {
            "namespace": pod.namespace,
            "name": pod.name,
            "node": outcome.node,
            "reason": outcome.reason,
        }
        if outcome.feasible is not None:
            entry["feasible"] = outcome.feasible
        yield (b",\n" if index else b"\n") + msgspec.json.encode(entry)
    evictions = [
        {"namespace": v.namespace, "name": v.name, "node": v.node, "for": outcome.pod.full_name}
        for outcome in outcomes
        for v in outcome.victims
    ]
    resources = {
        use.resource: {
            field: show_amount(use.resource, getattr(use, field))
            for field in ("allocatable", "before", "after", "unplaced")
        }
        for use in simulation.use(outcomes)
    }
    yield b'\n],\n"evictions":' + msgspec.json.encode(evictions)
    yield b',\n"passedOver":' + msgspec.json.encode(passed_over)
    yield b',\n"resources":' + msgspec.json.encode(resources) + b"}\n"


def as_text(simulation: Simulation, outcomes: Sequence[Outcome]) -> Iterator[str]:
    placed = [outcome for outcome in outcomes if outcome.node]
    alone = any(outcome.feasible is not None for outcome in outcomes)
    if placed:
        rows = [(outcome.pod.full_name, outcome.node or "", _note(outcome)) for outcome in placed]
        yield from table([("POD", "NODE", "FITS" if alone else ""), *rows])
    yield from map(printable, _unplaced(simulation, outcomes))
    if uses := simulation.use(outcomes):
        head = ("RESOURCE", "ALLOCATABLE", "USED BEFORE", "USED AFTER", "UNPLACED")
        yield from table([head, *map(_use_row, uses)])
    nodes = counted(len(simulation.scheduler.cluster.nodes), "node")
    verb = "would each fit alone" if alone else "placed"
    summary = f"{len(placed)} of {counted(len(outcomes), 'pending pod')} {verb} on {nodes}"
    if evicted := sum(len(outcome.victims) for outcome in outcomes):
        summary += f", by evicting {counted(evicted, 'pod')}"
    yield f"{summary}."


def _note(outcome: Outcome) -> str:
    if outcome.feasible is not None:
        return f"{counted(len(outcome.feasible), 'node')}: {some(outcome.feasible)}"
    victims = ", ".join(victim.full_name for victim in outcome.victims)
    return f"evicts {victims}" if victims else ""


def _unplaced(simulation: Simulation, outcomes: Sequence[Outcome]) -> Iterator[str]:
    cluster = simulation.scheduler.cluster
    groups: dict[Hashable, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.node is None:
            groups[outcome.reason, registry.equivalence_key(cluster, outcome.pod)].append(outcome)
    for index, group in enumerate(groups.values()):
        first = group[0]
        yield f"Not placed: {some([outcome.pod.full_name for outcome in group])}"
        yield f"  {first.reason}"
        if index < _GROUPS_ADVISED and first.pod.uid in simulation.scheduler.pending:
            subject, one = ("Each", "one") if len(group) > 1 else ("It", "it")
            for fact in explain.shortages(cluster, first.pod):
                yield f"  {subject} {fact}."
            for advice in to_the_end(explain.advice(cluster, first.pod)):
                yield f"  To fit {one} on {advice.node}: {advice.change}."
        yield ""


def _use_row(use: Use) -> tuple[str, ...]:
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
