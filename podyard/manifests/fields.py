"""Checks a manifest against an outline of its fields, so that later steps can trust its types.

An outline is a dict for an object, a one-item list for a list, or a function that checks a value.
An object whose outline has the key `...` may hold fields that the outline does not name.
"""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from podyard.documents import Steps, spell
from podyard.model.quantity import to_milli
from podyard.text import suggest

Json = dict[str, Any]
Outline = Any

_DEFAULT_IF_EMPTY = ("protocol", "restartPolicy", "submissionMode")
_SURELY_MISSPELT = (
    0.85  # stricter than usual, since the word may be a real field that is not listed
)


class BadField(ValueError):
    """A field has a wrong value or an unknown name. `steps` lead to it."""

    def __init__(self, steps: Steps, problem: str) -> None:
        super().__init__(f"{spell(steps)}: {problem}" if steps else problem)
        self.steps = steps


@dataclass(frozen=True)
class MapOf:
    """An object whose keys are the user's own."""

    value: Outline


class Partial(dict[str, Outline]):
    """The outline of an object that has many more fields than those that we read.

    The others are left out, unless one holds pods or looks like a misspelling.
    """


def text(value: Any) -> str:
    """Return a string, or an empty one for null. Like the other checks, it raises ValueError."""
    if value is None or isinstance(value, str):
        return value or ""
    raise ValueError("it must be text" + ("" if isinstance(value, dict | list) else ", in quotes"))


def flag(value: Any) -> bool:
    """Return a truth value."""
    if value in ("y", "Y", "n", "N"):  # kubectl's truth values, which we read as text elsewhere
        return bool(value.lower() == "y")
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes")
    return value


def whole(value: Any) -> int:
    """Return an integer that fits in 32 bits."""
    if type(value) not in (int, float) or value % 1:
        raise ValueError("it must be a whole number, without quotes")
    if not -(2**31) <= value < 2**31:
        raise ValueError("it must fit in 32 bits")
    return int(value)


def count(value: Any) -> int:
    """Return an integer that is not negative."""
    if whole(value) < 0:
        raise ValueError("it must not be negative")
    return int(value)


def quantity(value: Any) -> str:
    """Return the text of a quantity that is not negative."""
    if to_milli(str(value)) < 0:
        raise ValueError("it must not be negative")
    return str(value).strip()


def one_of(*choices: str) -> Callable[[Any], str]:
    """Return a check that accepts only these strings."""

    def check(value: Any) -> str:
        if text(value) not in choices:
            raise ValueError(
                f"{text(value)[:40]!r} is not one of {', '.join(filter(None, choices))}"
            )
        return text(value)

    return check


def one_of_or_newer(*choices: str) -> Callable[[Any], str]:
    """Return a check that also accepts a word that is no misspelling of these.

    The scheduler then says that the value is newer than podyard.
    """
    known = one_of(*choices)

    def check(value: Any) -> str:
        is_new = (
            text(value) not in choices and text(value).isalpha() and not is_near(value, choices)
        )
        return str(value) if is_new else known(value)

    return check


def anything(value: Any) -> Any:
    """Return a copy without null fields, which the API server treats as absent."""
    if isinstance(value, dict):
        return {key: anything(item) for key, item in value.items() if item is not None}
    return [anything(item) for item in value] if isinstance(value, list) else value


def checked(value: Any, outline: Outline, unknown: list[Steps], at: Steps = ()) -> Any:
    """Return a clean copy. Fields that the outline lacks are kept, and added to `unknown`."""
    if isinstance(outline, list):
        if not isinstance(value, list):
            raise BadField(at, "it must be a list")
        return [checked(item, outline[0], unknown, (*at, i)) for i, item in enumerate(value)]
    if callable(outline):
        try:
            return outline(value)
        except ValueError as error:
            raise BadField(at, str(error)) from None
    if not isinstance(value, dict):
        raise BadField(at, "it must hold `key: value` pairs")
    if isinstance(outline, MapOf):
        return {
            key: checked(item, outline.value, unknown, (*at, key))
            for key, item in value.items()
            if item is not None or outline.value is text  # a label may have no value
        }
    clean = {}
    for key, item in value.items():
        inner = outline.get(key, outline.get(...))
        if item is None or (item == "" and key in _DEFAULT_IF_EMPTY):
            continue
        if inner is not None:
            clean[key] = checked(item, inner, unknown, (*at, key))
        elif not isinstance(outline, Partial):
            unknown.append((*at, key))
            clean[key] = anything(item)
        elif is_near(key, outline, _SURELY_MISSPELT):
            raise BadField((*at, key), f"unknown field{suggest(key[:80], outline)}")
        elif any(inside.get("containers") for inside in objects_in({key: item})):
            raise BadField((*at, key), "unknown field, and it holds a pod template")
    return clean


def dig(value: Any, *keys: str) -> Any:
    """Return what the keys lead to, or None if they lead nowhere."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects_in(value: Any) -> Iterator[Json]:
    """Yield every object within a value, at any depth."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack += value.values()
        elif isinstance(value, list):
            stack += value


def misspelling(steps: Steps, outline: Outline) -> str | None:
    """Return what is wrong with an unknown field, or None if a later version may have added it."""
    inner = outline
    for step in steps[:-1]:
        if isinstance(inner, MapOf):
            inner = inner.value
        else:
            inner = inner[0 if isinstance(step, int) else step]
    word = str(steps[-1])[:80]
    if word != word.strip():
        return "unknown field; it is indented with something other than plain spaces"
    if word in _names(outline):
        return "this field does not belong here; check its indentation"
    if is_near(word, inner):
        return f"unknown field{suggest(word, inner)}"
    return None


def is_near(word: str, names: Iterable[str], similarity: float = 0.8) -> bool:
    """Return whether a word is near enough to one of the names to be a misspelling."""
    known = list(map(str.lower, names))
    return bool(difflib.get_close_matches(word[:80].lower(), known, 1, similarity))


def _names(outline: Outline) -> Iterator[str]:
    if isinstance(outline, list):
        yield from _names(outline[0])
    elif isinstance(outline, MapOf):
        yield from _names(outline.value)
    elif isinstance(outline, dict):
        for name, inner in outline.items():
            yield name
            yield from _names(inner)
