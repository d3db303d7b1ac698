"""`podyard completion` prints the script with which a shell completes commands and names."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and the names of jobs.

    \b
      source <(podyard completion bash)    # in ~/.bashrc, or with zsh in ~/.zshrc
      podyard completion fish > ~/.config/fish/completions/podyard.fish
    """
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "podyard", "_PODYARD_COMPLETE").source())
