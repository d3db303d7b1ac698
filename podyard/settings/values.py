"""Turns what was written for a setting into a value of its type.

Scalars are read as text and converted by the type that is wanted, so `1.10` stays a label value
and `no` stays a name, whatever YAML would make of them.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec.inspect as types

from podyard.documents import Steps, line_of, spell
from podyard.errors import BadInput
from podyard.model.duration import Duration
from podyard.text import suggest

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


@dataclass(frozen=True)
class SettingSource:
    """The file, variable or flag that a setting came from."""

    name: str  # of a file, a variable or a flag
    folder: Path | None = None  # a file's relative paths start from its own folder

    text: str = ""  # of a file
    document: int = 0

    def error(self, steps: Steps, problem: str) -> BadInput:
        """Return an error that names the source, and the line if it is a file."""
        line = line_of(self.text, self.document, steps)
        return BadInput(
            f"{self.name}, line {line}: {problem}" if line else f"{self.name}: {problem}"
        )


def required(kind: types.Type) -> types.Type:
    """Return `T` for the type `T

    None`.
    """
    return kind.types[0] if isinstance(kind, types.UnionType) else kind


def read(value: Any, kind: types.Type, at: Steps, origin: SettingSource) -> Any:
    """Return a value converted to its type. Raises BadInput.

    Sections come back as dicts, so that several sources can be merged before one is built.
    """
    kind, key = required(kind), spell(at) or "the file"
    if isinstance(kind, types.StructType | types.DictType):
        if not isinstance(value, dict):
            raise origin.error(at, f"{key} must hold `key: value` pairs")
        members = {name: _member(kind, (*at, name), origin) for name in value}
        return {
            name: read(value[name], member, (*at, name), origin)
            for name, member in members.items()
            # An empty setting keeps its default, but an empty entry of a map is a value.
            if value[name] is not None or isinstance(kind, types.DictType)
        }
    if isinstance(kind, types.CollectionType):
        if not isinstance(value, list):
            raise origin.error(at, f"{key} must be a list")
        return [read(item, kind.item_type, (*at, i), origin) for i, item in enumerate(value)]
    if isinstance(value, dict | list):
        raise origin.error(at, f"{key} must be a single value")
    if not isinstance(value, str):  # a null, or one of JSON's truth values
        value = "" if value is None else str(value).lower()
    try:
        return _scalar(value.strip(), kind, origin)
    except ValueError as error:
        raise origin.error(at, f"{key}: {error}") from None


def _member(
    kind: types.StructType | types.DictType, at: Steps, origin: SettingSource
) -> types.Type:
    if isinstance(kind, types.DictType):
        return kind.value_type
    name = str(at[-1])
    fields = {field.encode_name: field.type for field in kind.fields}
    if name in fields:
        return fields[name]
    nested = [
        f"{outer}.{field.encode_name}"
        for outer, inner in fields.items()
        if isinstance(inner, types.StructType)
        for field in inner.fields
    ]
    raise origin.error(at, f"unknown setting {spell(at)}{suggest(name[:80], [*fields, *nested])}")


def _scalar(text: str, kind: types.Type, origin: SettingSource) -> Any:
    match kind:
        case types.BoolType():
            if text.lower() not in _BOOLEANS:
                raise ValueError(f"{text[:40]!r} is neither true nor false")
            return _BOOLEANS[text.lower()]
        case types.IntType() | types.FloatType():
            return _number(text, kind)
        case types.LiteralType(values):
            if text.lower() not in values:
                raise ValueError(f"{text[:40]!r} is not one of {', '.join(map(str, values))}")
            return text.lower()
        case types.CustomType(cls) if cls is Duration:
            return Duration.parse(text)
        case types.CustomType(cls) if cls is Path:
            if not text or "\0" in text:
                raise ValueError("it must be a path")
            return (origin.folder or Path.cwd()) / os.path.expanduser(text)
    return text


def _number(text: str, kind: types.IntType | types.FloatType) -> float:
    whole = isinstance(kind, types.IntType)
    if not re.fullmatch(r"[+-]?[0-9]{1,15}" + ("" if whole else r"(\.[0-9]*)?|\.[0-9]+"), text):
        raise ValueError(f"{text[:40]!r} is not a {'whole ' if whole else ''}number")
    number = int(text) if whole else float(text)
    if kind.gt is not None and number <= kind.gt:
        raise ValueError(f"it must be above {kind.gt}")
    if kind.ge is not None and number < kind.ge:
        raise ValueError(f"it must be at least {kind.ge}")
    if kind.le is not None and number > kind.le:
        raise ValueError(f"it must be at most {kind.le}")
    return number
