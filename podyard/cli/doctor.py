"""`podyard doctor` checks an installation."""

import asyncio
import json

import click

from podyard import logs
from podyard.cli import options
from podyard.cli.tables import table
from podyard.settings.schema import Settings


@click.command()
@click.option("--leaving", is_flag=True, help="List what removing podyard would strand.")
@options.with_settings("--kubeconfig", "--context", "--redis", "--scheduler-name")
@options.output
def doctor(settings: Settings, leaving: bool, output: str) -> int:
    """Check the cluster, permissions, Redis, CRDs and settings, and say how to mend them.

    Give it the daemon's own settings and credentials. The exit status is 1 if a check fails, or if
    anything would be stranded.
    """
    logs.configure("error", "text")
    return asyncio.run((_leaving if leaving else _examine)(settings, output))


async def _examine(settings: Settings, output: str) -> int:
    from podyard.daemon.doctor import examine

    findings = [finding async for finding in examine(settings)]
    if output == "json":
        click.echo(json.dumps({"checks": [finding._asdict() for finding in findings]}))
    else:
        rows = [
            (f.result, f.check, f.message + (f"; {f.remedy}" if f.remedy else "")) for f in findings
        ]
        click.echo("\n".join(table(rows)), nl=False)
    return int(any(finding.result == "failed" for finding in findings))


async def _leaving(settings: Settings, output: str) -> int:
    from podyard.kube import stranded
    from podyard.kube.api import Api

    async with Api.of(settings) as api:
        found = [each async for each in stranded.find(api, settings.scheduler_name)]
    if output == "json":
        click.echo(json.dumps({"stranded": [each._asdict() for each in found]}))
    elif found:
        click.echo("\n".join(table([("KIND", "NAMESPACE", "NAME", "WHY"), *found])), nl=False)
    else:
        click.echo("Removing podyard would strand nothing.")
    return int(bool(found))
