"""`podyard nodes` shows what is free and what is planned, with alike nodes on one line."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from podyard import hostlist
from podyard.calls import Caller
from podyard.cli import options, spelling, tables
from podyard.connection import Connection
from podyard.model.resources import is_gpu

Node = dict[str, Any]

_HEADINGS = ("NODES", "COUNT", "STATE", "FREE GPU", "FREE CPU", "RESERVED FOR", "FREES")
_CSV = ("name", "state", "gpus", "usedGpus", "cpus", "usedCpus", "reservedFor", "freeAt")


@click.command()
@click.option("--each", is_flag=True, help="Give every node a line of its own.")
@options.with_connection
@tables.output
def nodes(connection: Connection, each: bool, output: str) -> int:
    """List the nodes: their state, what is free, who they are reserved for, and maintenance."""
    found = list(Caller(connection, patience=0).listed("nodes", {}))
    if output == "json":
        click.echo(json.dumps({"nodes": found}))
    elif output == "csv":
        click.echo(tables.as_csv([(*_CSV, "maintenance"), *map(_csv_row, found)]))
    elif found:
        click.echo("\n".join(lines(found, each)))
    else:
        click.echo("No nodes.", err=True)
    return 0


def lines(found: Sequence[Node], each: bool = False) -> Iterator[str]:
    """Yield the table. The amounts of a line are the sums over its nodes."""
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in found:
        gpus = frozenset(item for item in node["allocatable"].items() if is_gpu(item[0]))
        size = gpus, round(spelling.cpus(node["allocatable"]))
        key = node["state"], size, node["reservedFor"], _maintenance(node)
        alike[node["name"] if each else key].append(node)
    rows = [(*_HEADINGS, "MAINTENANCE"), *map(_row, alike.values())]
    return tables.table_without_blanks(rows, optional=("FREE GPU",))


def _row(group: Sequence[Node]) -> Sequence[object]:
    def free(count: Any) -> str | None:
        sizes = [(count(node["allocatable"]), count(node["used"])) for node in group]
        left, whole = sum(max(size - used, 0) for size, used in sizes), sum(s for s, _ in sizes)
        return f"{round(left, 1):.10g}/{round(whole, 1):.10g}" if whole else None

    first = group[0]
    return (
        hostlist.fold((node["name"] for node in group), most=4),
        len(group),
        first["state"],
        free(spelling.gpus),
        free(spelling.cpus),
        first["reservedFor"],
        _frees(group),
        _maintenance(first),
    )


def _frees(group: Sequence[Node]) -> str | None:
    """Return when the first and the last of the nodes will be empty, as far as that is known."""
    times = sorted(node["freeAt"] for node in group if node["freeAt"])
    if not times:
        return None
    first = spelling.until(times[0])
    last = spelling.until(times[-1]) if len(times) == len(group) else "unknown"
    return f"in {first}" if first == last else f"in {first} to {last}"


def _maintenance(node: Node) -> str | None:
    if not (windows := node["maintenance"]):
        return None
    more = f", and {len(windows) - 1} more" if len(windows) > 1 else ""
    return f"{spelling.clock(windows[0]['start'])} to {spelling.clock(windows[0]['end'])}{more}"


def _csv_row(node: Node) -> Sequence[object]:
    amounts = [
        f(node[key]) for f in (spelling.gpus, spelling.cpus) for key in ("allocatable", "used")
    ]
    windows = ",".join(f"{each['start']}/{each['end']}" for each in node["maintenance"])
    return node["name"], node["state"], *amounts, node["reservedFor"], node["freeAt"], windows
