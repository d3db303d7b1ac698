"""`podyard shares` shows the tree of shares: what each is owed, holds and waits for."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import options, tables
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.model.quantity import to_amount
from podyard.model.resources import is_bytes, is_gpu
from podyard.scheduler.values.amounts import figure
from podyard.text import printable, some, suggest

Share = dict[str, Any]

_AMOUNTS = ("guarantee", "caps", "used", "borrowed", "waiting")
_HEADINGS = ("SHARE", "WEIGHT", "RESOURCE", "GUARANTEE", "CAP", "USED", "BORROWED", "WAITING")
_GIB = 2**30


@click.command()
@click.option("--users", is_flag=True, help="List each share's users below it.")
@click.option(
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME",
    help="Show this resource. Default: GPUs, or else CPUs, and any that a share limits.",
)
@options.with_connection
@tables.output
def shares(connection: Connection, users: bool, resources: Sequence[str], output: str) -> int:
    """Show the tree of shares, with each one's guarantee, use, waiting work and past use."""
    reply = Caller(connection, patience=0).get("/v1/shares", {})
    if not (isinstance(reply, dict) and isinstance(reply.get("shares"), list)):
        raise connection.stranger()
    found, capacity = reply["shares"], reply["capacity"]
    known = {*capacity, *(name for share in found for key in _AMOUNTS for name in share[key])}
    for name in set(resources) - known:
        raise BadInput(f"no node or share has the resource {name!r}{suggest(name, known)}")
    if output == "json":
        click.echo(json.dumps(reply))
    elif output == "csv":
        head = "name", "parent", "user", "weight", "resource", *_AMOUNTS, "pastUse"
        click.echo(tables.as_csv([head, *_csv_rows(found, resources, users)]))
    elif found:
        gpus = [name for name, count in capacity.items() if is_gpu(name) and count != "0"]
        click.echo("\n".join(_lines(found, resources, gpus, users)))
    else:
        click.echo("No share is set, and no namespace has work.", err=True)
    return 0


def _lines(
    found: Sequence[Share], asked: Sequence[str], gpus: Sequence[str], users: bool
) -> Iterator[str]:
    rows: list[Sequence[object]] = [(*_HEADINGS, "PAST USE")]
    depths: dict[str, int] = {}
    for share in found:
        depth = depths[share["name"]] = depths.get(share["parent"], -1) + 1
        resources = asked or _telling(share, gpus)
        rows += _rows("  " * depth + share["name"], _weight(share), share, resources)
        for user in share["users"] if users else ():
            name = user["user"] or f"no user, in {user['namespaces'][0]}"
            capped = user | {"caps": share["userCaps"]}
            rows += _rows(f"{'  ' * depth}  ({name})", " ", capped, resources)
    yield from tables.table_without_blanks(rows, optional=("GUARANTEE", "CAP"))
    cut = [
        f"{share['name']} from {stated} {name}"
        for share in found
        for name, stated in share["statedGuarantee"].items()
        if stated != share["guarantee"].get(name)
    ]
    if cut:
        yield printable(
            f"Guarantees are scaled down to fit the parent or the cluster: {some(cut)}."
        )


def _telling(share: Share, gpus: Sequence[str]) -> Sequence[str]:
    """Return the resources that limit the share and the GPUs that it wants, or else CPUs."""
    limited = {*share["guarantee"], *share["caps"], *share["userCaps"]}
    wanted = {*share["used"], *share["waiting"]}
    usual = wanted.intersection(gpus) or wanted & {"cpu"}
    return sorted(limited | usual) or gpus[:1] or ["cpu"]


def _weight(share: Share) -> str:
    stated, tilted = f"{share['weight']:g}", share["effectiveWeight"]
    return f"{stated} (now {tilted:.2g})" if tilted < 0.95 * share["weight"] else stated


def _rows(
    title: str, weight: str, holder: Share, resources: Sequence[str]
) -> Iterator[Sequence[object]]:
    past = f"{holder['pastUse']:.1%}"
    for name in resources:
        amounts = (_spelled(name, holder.get(key, {}).get(name)) for key in _AMOUNTS)
        yield title, weight, name, *amounts, past
        title = weight = past = " "


def _spelled(resource: str, quantity: str | None) -> str | None:
    if quantity is None:
        return None
    amount = to_amount(resource, quantity)
    if is_bytes(resource) and amount >= _GIB:
        return f"{round(amount / _GIB, 1):.10g}Gi"
    return figure(resource, amount)


def _csv_rows(
    found: Sequence[Share], asked: Sequence[str], users: bool
) -> Iterator[Sequence[object]]:
    """Yield a row for each share or user and resource, with CPUs in cores and memory in bytes."""
    for share in found:
        for holder in (share, *(share["users"] if users else ())):
            amounts = [holder.get(key, {}) for key in _AMOUNTS]
            user = None if holder is share else holder["user"] or f"({holder['namespaces'][0]})"
            who = share["name"], share["parent"], user, holder.get("weight")
            for name in asked or sorted(set().union(*amounts)) or ["cpu"]:
                numbers = (_number(name, each[name]) if name in each else None for each in amounts)
                yield *who, name, *numbers, holder["pastUse"]


def _number(resource: str, quantity: str) -> float:
    amount = to_amount(resource, quantity)
    return amount / 1000 if resource == "cpu" else amount
