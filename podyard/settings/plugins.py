"""Defines the settings that name plug-ins, and loads each by its entry point."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import msgspec

from podyard.model import kept
from podyard.model.meta import Pairs, pairs
from podyard.settings.section import Section
from podyard.text import one_line, suggest

GROUP = "podyard.plugins"

Hook = Callable[[Any, Any], object]


@dataclass(frozen=True, eq=False)
class Plugin:
    """A loaded plug-in, with its hooks and the keys that it reads."""

    name: str
    filter: Hook | None
    score: Hook | None
    before_bind: Hook | None
    pod_labels: tuple[str, ...]
    pod_annotations: tuple[str, ...]
    pod_requests: tuple[str, ...]
    node_annotations: tuple[str, ...]


class PluginSettings(Section, frozen=True):
    """An entry of `plugins`."""

    name: str
    options: dict[str, str] = msgspec.field(default_factory=dict)
    weight: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1

    def __post_init__(self) -> None:
        # So a mistake stops the start, and in every process this comes before any pod is decoded.
        self.load()

    def load(self) -> Plugin:
        """Return the plug-in, which is made once in each process. Raises ValueError."""
        return _load(self.name, pairs(self.options))


@cache
def _load(name: str, options: Pairs) -> Plugin:
    make = _maker(name)
    try:
        _check_options(make, dict(options))
        made = make(**dict(options))
        plugin = Plugin(
            name,
            filter=_hook(made, "filter"),
            score=_hook(made, "score"),
            before_bind=_hook(made, "before_bind"),
            pod_labels=_keys(made, "pod_labels"),
            pod_annotations=_keys(made, "pod_annotations"),
            pod_requests=_keys(made, "pod_requests"),
            node_annotations=_keys(made, "node_annotations"),
        )
    except ValueError as error:
        raise ValueError(f"plug-in {name}: {one_line(error)}") from None
    except (Exception, SystemExit) as error:
        raise ValueError(f"plug-in {name} failed to start: {_described(error)}") from None
    if not (plugin.filter or plugin.score or plugin.before_bind):
        raise ValueError(f"plug-in {name} has none of the methods filter, score and before_bind")
    kept.ON_PODS.update(plugin.pod_annotations)
    kept.ON_NODES.update(plugin.node_annotations)
    return plugin


def _maker(name: str) -> Any:
    from importlib.metadata import entry_points  # slow to import, and most settings name none

    installed = entry_points(group=GROUP)
    found = {point.value: point for point in installed.select(name=name)}
    if not found:
        names = sorted(installed.names)
        hint = suggest(name, names) or f" (installed: {', '.join(names) or 'none'})"
        raise ValueError(f"no plug-in named {name[:80]!r} is installed{hint}")
    if len(found) > 1:
        raise ValueError(f"several plug-ins are named {name}: {', '.join(sorted(found))}")
    ((target, point),) = found.items()
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise ValueError(f"plug-in {name}: cannot load {target}: {_described(error)}") from None


def _check_options(make: Any, options: dict[str, str]) -> None:
    parameters = inspect.signature(make).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    for key in options:
        if key not in named and not takes_any:
            hint = suggest(key, named) or f" (it takes: {', '.join(named) or 'none'})"
            raise ValueError(f"unknown option {key[:80]}{hint}")
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in options:
            raise ValueError(f"it needs the option {key}")


def _hook(made: object, method: str) -> Hook | None:
    hook: Hook | None = getattr(made, method, None)
    if hook is not None and (not callable(hook) or inspect.iscoroutinefunction(hook)):
        raise ValueError(f"{method} must be a method, and not an async one")
    return hook


def _keys(made: object, attribute: str) -> tuple[str, ...]:
    keys = getattr(made, attribute, ())
    listed = isinstance(keys, tuple | list | set | frozenset)
    if not (listed and all(isinstance(key, str) for key in keys)):
        raise ValueError(f"{attribute} must be a tuple of strings, not {keys!r:.80}")
    return tuple(sorted(set(keys)))


def _described(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}")
