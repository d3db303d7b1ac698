"""`podyard run` runs the daemon."""

import click

from podyard.cli.options import becoming_daemon, with_settings
from podyard.settings.schema import Settings


@click.command()
@with_settings(
    *("--kubeconfig", "--context", "--redis", "--threadiness", "--scheduler-name"),
    *("--listen", "--state-dir", "--log-level", "--dry-run"),
)
def run(settings: Settings) -> None:
    """Run the daemon: the supervisor and its workers.

    Without --redis it runs a private Redis in its state folder.
    """
    with becoming_daemon():
        from podyard.workers.entry import first_workers

        spawned = first_workers(settings)  # before the imports that only the supervisor needs
        from podyard.daemon import supervisor
        from podyard.daemon.core import startup

    sources = click.get_current_context().obj
    startup.run_until_signalled(lambda: supervisor.supervise(settings, sources, spawned))
