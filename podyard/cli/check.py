"""`podyard check` asks the daemon whether work would fit."""

import json
from typing import Any

import click

from podyard.cli import job_names, options
from podyard.connection import Connection
from podyard.errors import BadInput
from podyard.text import printable, some

_GPU = "nvidia.com/gpu"


def _pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter(f"write it as {option.metavar}")
    return dict(pair.split("=", 1) for pair in given)


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("--cores", metavar="QUANTITY", help="Such as 2 or 500m.")
@click.option("--ram", metavar="QUANTITY", help="Such as 4Gi.")
@click.option("--disk", metavar="QUANTITY", help="Ephemeral storage, such as 20Gi.")
@click.option("--gpus", type=click.IntRange(0), metavar="N", help=f"How many of {_GPU}.")
@click.option("--time", metavar="DURATION", help="Its time limit, such as 1h30m, 2d or 02:00:00.")
@click.option(
    "--tolerate", metavar="KEY[=VALUE][:EFFECT]", multiple=True, help="A taint. Repeatable."
)
@click.option(
    "--resource",
    "resources",
    metavar="NAME=QUANTITY",
    multiple=True,
    callback=_pairs,
    help="Such as amd.com/gpu=1. Repeatable.",
)
@click.option(
    "--other",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_pairs,
    help="nodeSelector.LABEL=VALUE or toleration.KEY=VALUE. Repeatable.",
)
@click.option("--count", type=int, metavar="N", help="Copies that must fit together.")
@click.option("-n", "--namespace", help="For work that names none. Default: the context's.")
@options.with_connection
@options.output
def check(
    connection: Connection,
    output: str,
    paths: tuple[str, ...],
    gpus: int | None,
    tolerate: tuple[str, ...],
    **flags: Any,
) -> int:
    """Ask whether work fits the cluster now, later or never.

    Describe it with flags, or give manifests: each FILE is YAML or JSON, a folder of such files, or
    - for standard input. The exit status is 0 for now and later, and 1 for never.
    """
    if gpus is not None:
        if _GPU in flags["resources"]:
            raise click.UsageError(f"give --gpus or --resource {_GPU}, not both")
        flags["resources"][_GPU] = gpus
    flags["other"] |= dict(map(_toleration, tolerate))
    flags["namespace"] = flags["namespace"] or job_names.default_namespace(connection)
    request = {field: value for field, value in flags.items() if value not in (None, {})}
    warnings: list[str] = []
    if paths:
        if request.keys() - {"count", "namespace"}:
            raise click.UsageError("beside a FILE, only --count and -n can describe the work")
        request["manifests"] = _manifests_in(paths, request["namespace"], warnings)
    answer = connection.ask("POST", "/v1/check", request)
    # The daemon reads the manifests again, and repeats warnings with no file's name before them.
    said = {warning.partition(": ")[2] for warning in warnings} - {""}
    further = [each for each in answer["warnings"] if each.partition(": ")[2] not in said]
    answer["warnings"] = list(dict.fromkeys(warnings + further))
    if output == "json":
        click.echo(json.dumps(answer))
    else:
        click.echo(printable(": ".join(filter(None, (answer["verdict"], answer["error"])))))
        for reason in answer["reasons"]:
            click.echo(f"  {printable(reason)}")
        if start := answer.get("estimatedStart"):
            click.echo(f"  estimated start: {printable(start)}")
        for warning in answer["warnings"]:
            click.echo(f"warning: {printable(warning)}", err=True)
    return int(answer["verdict"] == "never")


def _toleration(taint: str) -> tuple[str, str]:
    """Return the entry of `other` for a taint as `kubectl taint` spells it."""
    rest, colon, effect = taint.partition(":")
    key, _, value = rest.partition("=")
    if not key:
        raise click.BadParameter("give the key of a taint", param_hint="--tolerate")
    return f"toleration.{key}", value + colon + effect


def _manifests_in(paths: tuple[str, ...], namespace: str, warnings: list[str]) -> list[Any]:
    """Return the objects that bear on placement. Secrets and the like stay on this machine."""
    # These are slow to import, and most checks have no file.
    from podyard.manifests import files
    from podyard.manifests.manifest import manifests_of, passed_over

    found = files.read(paths, warnings)
    if unread := passed_over(found):
        raise BadInput(f"cannot tell which pods these would make: {some(unread)}")
    return [manifest.body for manifest in manifests_of(found, namespace, warnings)]
