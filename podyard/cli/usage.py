"""`podyard usage` reports what was used, and exports and imports the daily totals."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from podyard.calls import Caller
from podyard.cli import options, spelling, tables
from podyard.cli.usage_transfer import export, import_
from podyard.connection import Connection
from podyard.model.resources import is_bytes
from podyard.spreadsheet import usage_as_csv
from podyard.text import one_line

Row = Mapping[str, Any]

_TYPED = click.core.ParameterSource.COMMANDLINE


@click.group(invoke_without_command=True, subcommand_metavar="[export FILE | import FILE]")
@click.option("--from", "first", metavar="DAY", help="Like 2026-03-01. Default: the month's first.")
@click.option("--to", "last", metavar="DAY", help="The last day that counts. Default: today.")
@click.option("--month", metavar="MONTH", help="Like 2026-03, in place of --from and --to.")
@click.option(
    "--by",
    multiple=True,
    metavar="LIST",
    help="Any of share, namespace, user, job, day and month, with commas. Default: share.",
)
@click.option("-n", "--namespace", help="Default: all that you may see.")
@click.option("-A", "--all-namespaces", is_flag=True, expose_value=False, hidden=True)
@click.option("--share", help="Only this share, and those below it.")
@click.option("--user", help="Only this user.")
@tables.output
@options.with_connection
def usage(connection: Connection, by: Sequence[str], output: str, **given: str | None) -> int:
    """Report the hours of each resource that were used, with jobs, failures and waits."""
    context = click.get_current_context()
    if name := context.invoked_subcommand:
        if any(context.get_parameter_source(each) == _TYPED for each in context.params):
            raise click.UsageError(f"write the options after `{name}`")
        return 0
    first, last, month = (given.pop(name) for name in ("first", "last", "month"))
    if month and (first or last):
        raise click.UsageError("give either --month, or --from and --to")
    query = {"from": month or first, "to": month or last, "by": ",".join(by), **given}
    report = Caller(connection, patience=0).usage(query)
    if output == "text":
        click.echo("\n".join(_lines(report)))
    else:
        click.echo(json.dumps(report) if output == "json" else usage_as_csv(report))
    for warning in report["warnings"]:
        click.echo(one_line(warning), err=True)
    return 0


usage.add_command(export)
usage.add_command(import_)


def _lines(report: Row) -> Iterator[str]:
    rows, total, keys = report["rows"], report["total"], report["columns"]
    period = f"from {report['from']} to {report['to']} ({report['timeZone']})"
    if not rows:
        yield f"No use is on record {period}."
        return
    yield f"Hours used {period}:"
    # Devices come first, the most used leading, and the hours that were lost are shown for it.
    hours = {name: each for name, each in total["hours"].items() if name != "pods"}
    resources = sorted(hours, key=lambda name: (-hours[name] if "/" in name else 0, name))
    resources = resources or ["pods"]
    main = resources[0]

    def cells(row: Row) -> Iterator[object]:
        yield from (_hours(row["hours"].get(resource)) for resource in resources)
        yield from (str(row["jobs"]), str(row["failed"]), _hours(row["lostHours"].get(main)))
        waits = row["medianWait"], row["p95Wait"]
        yield from (None if wait is None else spelling.span(wait) for wait in waits)

    heading = [*map(str.upper, keys), *(_title(each, resources) for each in resources)]
    heading += ["JOBS", "FAILED", f"EVICTED {_title(main, resources)}", "MEDIAN WAIT", "P95 WAIT"]
    table: list[Sequence[object]] = [heading]
    table += ([*(row[key] for key in keys), *cells(row)] for row in rows)
    if len(rows) > 1:
        table.append(["TOTAL", *[" "] * (len(keys) - 1), *cells(total)])
    yield from tables.table_without_blanks(table)
    if uncertain := total["uncertainHours"]:
        amounts = (f"{_title(r, resources)} {_hours(n)}" for r, n in uncertain.items())
        yield one_line(f"Some ends were not seen, and may add up to: {', '.join(amounts)}.")


def _title(resource: str, among: Sequence[str]) -> str:
    short = resource.rpartition("/")[2]
    is_clear = sum(each.rpartition("/")[2] == short for each in among) <= 1
    return (short if is_clear else resource).upper() + (" (GiB)" if is_bytes(resource) else "")


def _hours(hours: float | None) -> str | None:
    if not hours:
        return None
    return f"{hours:,.1f}" if hours >= 1 else f"{max(hours, 0.001):.3f}"
