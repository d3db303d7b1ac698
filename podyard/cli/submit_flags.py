"""Defines the flags of `podyard submit` that describe the work, which a script may hold too."""

import math
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from podyard.errors import BadInput
from podyard.model.duration import Duration
from podyard.model.lifetime import LONGEST
from podyard.model.quantity import to_amount
from podyard.model.resources import is_resource, no_such_resource
from podyard.model.submission import GPU, Mount
from podyard.model.workload import MOST_NICE

LONGEST_NAME = 56  # with its index, a pod's host name then has at most 63 characters

_MOST_PODS = 100_000  # of an indexed Job
_LEAST_MEMORY = 4 * 2**20  # no container starts in less
_NAME = re.compile(rf"[a-z]([a-z0-9-]{{0,{LONGEST_NAME - 2}}}[a-z0-9])?")
_VOLUME = re.compile(r"(?:(pvc|secret|configmap)/)?([a-z0-9][a-z0-9.-]*):(/[^:]*)(?::(ro|rw))?")


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"a name has at most {LONGEST_NAME} small letters, digits and hyphens, "
            "begins with a letter, and does not end with a hyphen"
        )
    return text


def _cpus(text: str) -> str:
    if to_amount("cpu", text) <= 0:
        raise ValueError("it must be above zero")
    return text


def _memory(text: str) -> str:
    if to_amount("memory", text) < _LEAST_MEMORY:
        raise ValueError(f"{text} is less than 4Mi; give a unit, as in 512Mi or 16Gi")
    return text


def _seconds(text: str) -> int:
    seconds = math.ceil(Duration.parse(text))
    if not 0 < seconds <= LONGEST:
        raise ValueError("it must be from 1s to 68 years")
    return seconds


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{text[:80]!r} is not of the form NAME=VALUE")
    return key, value


def _resource(text: str) -> tuple[str, str]:
    name, quantity = _pair(text)
    if name in ("cpu", "memory", GPU):
        raise ValueError(f"{name} has a flag of its own: --cpus, --memory or --gpus")
    if not is_resource(name):
        raise ValueError(no_such_resource(name))
    if to_amount(name, quantity) < 0:
        raise ValueError("it must not be negative")
    return name, quantity


def _variable(text: str) -> tuple[str, str]:
    if "=" not in text and text not in os.environ:
        raise ValueError(f"{text[:80]} is not set here; write NAME=VALUE")
    return _pair(text) if "=" in text else (text, os.environ[text])


def _toleration(text: str) -> dict[str, str]:
    rest, _, effect = text.partition(":")
    key, equals, value = rest.partition("=")
    if not key:
        raise ValueError("give the key of a taint")
    match = {"value": value} if equals else {"operator": "Exists"}
    return {"key": key, **match, **({"effect": effect} if effect else {})}


def _mount(text: str) -> Mount:
    if not (found := _VOLUME.fullmatch(text)):
        raise ValueError("write CLAIM:/PATH, secret/NAME:/PATH or configmap/NAME:/PATH")
    kind, name, path, mode = found.groups()
    others = {
        "secret": {"secret": {"secretName": name}},
        "configmap": {"configMap": {"name": name}},
    }
    return Mount(
        others.get(kind, {"persistentVolumeClaim": {"claimName": name}}), path, mode == "ro"
    )


def _flag(
    names: str, metavar: str, read: Callable[[str], Any], text: str, **rest: Any
) -> click.Option:
    return click.Option(names.split(), metavar=metavar, type=read, help=text, **rest)


_repeatable = partial(_flag, multiple=True)
_PODS = click.IntRange(1, _MOST_PODS)

# Each fills the field of Submission that has its name.
FLAGS = (
    _flag("--image", "IMAGE", str, "The container image. Required.", envvar="PODYARD_IMAGE"),
    _flag("--name", "NAME", _name, "Default: the program's name and five random characters."),
    _flag("-n --namespace", "NAME", str, "Default: that of the kubeconfig's context."),
    _flag("--cpus", "QUANTITY", _cpus, "For each pod, such as 4 or 500m. Default: 1."),
    _flag("--memory --mem", "QUANTITY", _memory, "For each pod, such as 16Gi. It is a limit too."),
    _flag("--gpus", "N", click.IntRange(0, 2**20), f"For each pod, of {GPU}."),
    _repeatable("--resource resources", "NAME=QUANTITY", _resource, "Such as amd.com/gpu=1."),
    _flag("--nodes", "N", _PODS, "Run a gang of N pods, with the variables that torchrun reads."),
    _flag("--array", "N", _PODS, "Run N tasks, with JOB_COMPLETION_INDEX from 0."),
    _flag("--parallel", "N", _PODS, "The most tasks of an array at once. Default: 1000."),
    _flag("--time seconds", "DURATION", _seconds, "How long a pod may run, such as 2h."),
    _flag("--retries", "N", click.IntRange(0, 1000), "For each pod that fails. Default: 0."),
    _flag("--ttl", "DURATION", _seconds, "Delete the Job and its logs so long after its end."),
    _flag("--share", "NAME", str, "Which share pays. Default: the namespace's."),
    _flag("--priority", "CLASS", str, "The name of a PriorityClass."),
    _flag("--nice", "N", click.IntRange(-MOST_NICE, MOST_NICE), "Lower goes first of your own."),
    click.Option(["--hold"], is_flag=True, help="Submit it held, until `podyard release`."),
    _flag("--same-topology", "LABEL", str, "Keep a gang on nodes with one value of this label."),
    _flag("--prefer-topology", "LABEL", str, "The same, but spread wider if it must."),
    _repeatable("--selector", "LABEL=VALUE", _pair, "Use only nodes with this label."),
    _repeatable("--tolerate tolerations", "KEY[=VALUE][:EFFECT]", _toleration, "A taint."),
    _repeatable("-v --volume mounts", "CLAIM:PATH[:ro]", _mount, "Or secret/NAME, configmap/NAME."),
    _repeatable("-e --env", "NAME[=VALUE]", _variable, "With no value, it has yours."),
    _flag("--workdir", "PATH", str, "The working directory in the container."),
    _flag("--service-account", "NAME", str, "The account that the pods run as."),
    _flag("--scheduler-name", "NAME", str, "Default: podyard.", envvar="PODYARD_SCHEDULER_NAME"),
)
_MAPS = ("resources", "selector", "env")


def in_script(path: Path, directives: dict[int, list[str]]) -> list[dict[str, Any]]:
    """Return the flags on each of a script's lines. Raises BadInput."""
    reader = click.Command("#PODYARD", params=list(FLAGS), add_help_option=False)
    lines = []
    for number, words in directives.items():
        try:
            with reader.make_context(reader.name, list(words)) as context:
                lines.append(typed(context))
        except click.UsageError as error:
            raise BadInput(f"{path}, line {number}: {error.format_message()}") from None
    return lines


def typed(
    context: click.Context, source: click.ParameterSource = click.ParameterSource.COMMANDLINE
) -> dict[str, Any]:
    """Return the flags that were typed, or that came from another source."""
    names = (flag.name for flag in FLAGS if flag.name)
    return {n: context.params[n] for n in names if context.get_parameter_source(n) == source}


def merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that the flags give. A later one wins, and repeatable ones add up."""
    fields: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            fields[name] = (*fields.get(name, ()), *value) if isinstance(value, tuple) else value
    if "mounts" in fields:
        fields["mounts"] = list({mount.path: mount for mount in fields["mounts"]}.values())
    return fields | {name: dict(fields[name]) for name in _MAPS if name in fields}
