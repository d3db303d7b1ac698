"""Defines the flags that several commands share."""

import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from podyard.collector import collect_by_the_clock, collect_seldom, long_lived
from podyard.connection import DEFAULT_SERVER, Connection

Command = Callable[..., Any]

# flag: (the setting that it overrides, its placeholder or None for a switch, help)
_SETTING_FLAGS = {
    "--kubeconfig": ("kubeconfig", "FILE", "Default: KUBECONFIG, in-cluster, ~/.kube/config."),
    "--context": ("context", "NAME", "The kubeconfig context to use."),
    "--redis": ("redis", "URL", "The Redis that holds the queues."),
    "--threadiness": ("threadiness", "N", "Worker processes on this machine. Default: 2."),
    "--scheduler-name": ("schedulerName", "NAME", "Whose pods are ours. Default: podyard."),
    "--listen": ("listen", "HOST:PORT", "Where to serve HTTP. Default: 127.0.0.1:9470."),
    "--state-dir": ("stateDir", "DIR", "Default: ~/.local/state/podyard/<scheduler name>."),
    "--log-level": ("log.level", "LEVEL", "debug, info, warning or error. Default: info."),
    "--dry-run": ("dryRun", None, "Decide and explain, but write nothing to the cluster."),
}

output = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format."
)


def with_settings(*flags: str) -> Callable[[Command], Command]:
    """Give a command `--config` and these flags, and call it with `settings` in their place."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def loaded(config: Path | None, **given: Any) -> Any:
            from podyard.settings import sources  # commands that only ask the daemon start faster

            overrides = {}
            for flag in flags:
                value = given.pop(flag[2:].replace("-", "_"))
                if value not in (None, False):
                    overrides[_SETTING_FLAGS[flag][0]] = (flag, str(value))
            given_by = sources.Sources(config, os.environ, overrides)
            click.get_current_context().obj = given_by  # for a command that reloads them
            return command(settings=given_by.parse(given_by.first_text), **given)

        for flag in reversed(flags):
            _, metavar, text = _SETTING_FLAGS[flag]
            shape: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True}
            click.option(flag, help=text, **shape)(loaded)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            metavar="FILE",
            envvar="PODYARD_CONFIG",
            help="A YAML file of settings.",
        )(loaded)

    return decorate


def with_connection(command: Command) -> Command:
    """Give a command the flags for reaching a daemon, and call it with `connection` instead."""
    files = {
        "token_file": "The daemon's API token.",
        "ca_file": "Trust this CA for an https server.",
        "cert_file": "A client certificate, in place of the token.",
        "key_file": "The client certificate's key.",
        "kubeconfig": "Your own credentials. Default: KUBECONFIG, in-cluster, ~/.kube/config.",
    }

    @functools.wraps(command)
    def connected(server: str, context: str | None, **given: Any) -> Any:
        paths = {name: given.pop(name) for name in files}
        return command(connection=Connection(server, context=context, **paths), **given)

    click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(connected)
    for name, text in reversed(files.items()):
        variable = f"PODYARD_{name.upper()}" if name in ("token_file", "ca_file") else None
        flag = "--" + name.replace("_", "-")
        click.option(flag, metavar="FILE", envvar=variable, help=text)(connected)
    return click.option(
        "--server",
        metavar="URL",
        default=DEFAULT_SERVER,
        envvar="PODYARD_SERVER",
        show_default=True,
    )(connected)


@contextmanager
def becoming_daemon() -> Iterator[None]:
    """Set up a long-running process, around the import of its code and the start of its workers.

    It starts no thread until the block has ended, so that the workers can be forked.
    """
    # Until the daemon has handlers of its own:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Otherwise NumPy starts a thread for each core, for matrix work that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with long_lived():
        yield
    collect_seldom()
    collect_by_the_clock()
