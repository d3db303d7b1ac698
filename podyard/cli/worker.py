"""`podyard worker` runs workers for a supervisor elsewhere."""

import click

from podyard.cli.options import becoming_daemon, with_settings
from podyard.settings.schema import Settings


@click.command()
@with_settings(
    "--kubeconfig", "--context", "--redis", "--threadiness", "--scheduler-name", "--log-level"
)
def worker(settings: Settings) -> None:
    """Run workers for a supervisor elsewhere.

    Give it the supervisor's Redis and settings file. It may join and leave at any time.
    """
    with becoming_daemon():
        from podyard.workers.entry import first_workers

        spawned = first_workers(settings)
        from podyard.daemon import worker_host
        from podyard.daemon.core import startup

    sources = click.get_current_context().obj
    startup.run_until_signalled(lambda: worker_host.run_workers(settings, sources, spawned))
