"""Defines the `podyard` command. A subcommand's module is imported only when it is used."""

import importlib
import sys

import click
from click.shell_completion import CompletionItem, ShellComplete

from podyard import __version__
from podyard.errors import PodyardError
from podyard.text import one_line, suggest

# Each module of these names holds the command of the same name.
_SECTIONS = {
    "Run jobs": ("submit", "check", "wait", "logs", "explain", "hold", "release", "nice", "cancel"),
    "See the cluster": ("jobs", "nodes", "shares", "history", "usage", "notices"),
    "Operate it": ("doctor", "maintenance", "pause", "resume", "queues"),
    "Serve it": ("run", "worker", "planner", "webhook"),
    "Try podyard": ("demo", "sandbox", "simulate"),
    "Set up your shell": ("completion",),
}
COMMANDS = tuple(name for names in _SECTIONS.values() for name in names)
# What people type out of habit. By spelling alone, `squeue` would lead to `queues`.
_KNOWN_ELSEWHERE_AS = {
    "jobs": ("squeue", "qstat", "queue", "status", "list", "ls", "ps"),
    "submit": ("sbatch", "srun", "qsub"),
    "cancel": ("scancel", "qdel", "delete", "kill"),
    "nodes": ("sinfo",),
    "shares": ("sshare",),
    "history": ("sacct",),
    "usage": ("sreport",),
    "explain": ("describe",),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # a shell asks what may follow a mistyped command
                return click.Command(cmd_name)
            meant = (ours for ours, theirs in _KNOWN_ELSEWHERE_AS.items() if cmd_name in theirs)
            ctx.fail(f"there is no command {cmd_name}{suggest(next(meant, cmd_name), COMMANDS)}")
        module = importlib.import_module(f"podyard.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            summaries = (self.get_command(ctx, name).get_short_help_str(200) for name in names)
            with formatter.section(title):
                formatter.write_dl(list(zip(names, summaries, strict=True)))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        # Click's own would import every command for its summary, which takes a second.
        names = [CompletionItem(name) for name in COMMANDS if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="podyard")
def podyard() -> None:
    """A batch scheduler and controller daemon for Kubernetes.

    Exit status: 0 yes, 1 a negative answer, 2 bad usage or input, 3 could not reach a service.
    """


def main(name: str = "podyard") -> None:
    """Run the command line, and turn each expected error into one line and an exit status."""
    try:
        sys.exit(podyard.main(prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except PodyardError as error:
        _fail(str(error), error.exit_status)
    except click.Abort:
        sys.exit(130)


def as_kubectl_plugin() -> None:
    """Run the command line as `kubectl podyard`."""
    main("kubectl podyard")


def complete_for_kubectl() -> None:
    """Print what may follow the words after `kubectl podyard`, as kubectl's completion asks."""
    *words, begun = sys.argv[1:] or [""]
    found = ShellComplete(podyard, {}, "podyard", "").get_completions(words, begun)
    click.echo("\n".join(each.value for each in found if each.type == "plain"))


def _fail(message: str, status: int) -> None:
    click.echo(f"podyard: {one_line(message)}", err=True)
    sys.exit(status)
