"""A long run of the tests' fault harness, with the default Lease: python -m benchmarks.faults"""

import json
import time
from functools import partial
from pathlib import Path

import click

from tests.cluster.faults import run_faults


@click.command()
@click.option("--faults", default=300, show_default=True, help="A round of every kind has 30.")
@click.option("--seed", default=1, show_default=True)
@click.option("--only", default="", help="Do only the kinds whose names match this pattern.")
@click.option(
    "--crowd",
    default=1600,
    show_default=True,
    help="The most pods in a hostile namespace. The default is more than can be bound at once.",
)
@click.option(
    "--logs",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/faults",
    show_default=True,
    help="Where a run that fails leaves a folder of its logs.",
)
def main(faults: int, seed: int, only: str, crowd: int, logs: Path) -> None:
    """Print each fault as it begins, with the time in UTC, and at the end the figures as JSON."""
    began = time.monotonic()
    folder = logs / time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    say = partial(click.echo, err=True)
    figures = run_faults(seed, faults, crowd=crowd, only=only, logs=folder, say=say, devices=True)
    click.echo(json.dumps({**figures, "seconds": round(time.monotonic() - began)}, indent=2))
    if figures["broken promises"]:
        raise click.ClickException("a promise was broken")


if __name__ == "__main__":
    main()
