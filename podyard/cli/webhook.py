"""`podyard webhook` serves the admission webhook."""

import click

from podyard.cli.options import with_settings
from podyard.settings.schema import Settings


@click.command()
@with_settings("--scheduler-name", "--listen", "--log-level")
def webhook(settings: Settings) -> None:
    """Serve the admission webhook for namespaces labelled podyard/schedule=true.

    The Helm chart runs it where the cluster serves no MutatingAdmissionPolicy. It needs the `tls`
    settings, and no access to the cluster.
    """
    from podyard.daemon import webhook
    from podyard.daemon.core import startup

    startup.run_until_signalled(lambda: webhook.serve(settings))
