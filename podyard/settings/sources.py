"""Settings come from a file, overridden by PODYARD_* variables, overridden by flags."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect as types

from podyard.documents import load_settings, read_text
from podyard.errors import BadInput
from podyard.settings.schema import Settings
from podyard.settings.shares import BadShare, Share
from podyard.settings.values import SettingSource, read, required
from podyard.text import suggest

_MAX_MIB = 1
_SCHEMA = types.type_info(Settings)
# Variables that are not settings: the commands' own, and those that Kubernetes gives every pod
# in a namespace that has a Service named podyard or podyard-something.
_NOT_SETTINGS = re.compile(
    r"PODYARD_(CONFIG|SERVER|CA_FILE|IMAGE|(\w+_)?(SERVICE_HOST|(SERVICE_)?PORT(_\w+)?))"
)


class Sources:
    """The file, variables and flags that a command was given. A daemon reads the file again.

    `flags` maps a dotted key to the flag's name and the text given for it. Raises BadInput.
    """

    def __init__(
        self,
        file: Path | None,
        environment: Mapping[str, str],
        flags: Mapping[str, tuple[str, str]],
    ) -> None:
        self.file, self._environment, self._flags = file, environment, flags
        self.first_text = read_text(file, _MAX_MIB) if file else ""
        self._is_pipe = bool(file and not file.is_file())

    def read_again(self) -> str:
        """Return the file's text as it is now. A pipe can be read only once, so its text stays."""
        if self.file is None or self._is_pipe:
            return self.first_text
        text = read_text(self.file, _MAX_MIB)
        if self.first_text.strip() and not text.strip():  # a failed write would lift every cap
            raise BadInput(f"{self.file} is empty; write {{}} if you mean to have no settings")
        return text

    def parse(self, text: str) -> Settings:
        """Return the settings from this text of the file, and the other two sources."""
        tree, origin = _parse_file(self.file, text) if self.file else ({}, None)
        return _combine(tree, origin, self._environment, self._flags)


def load(
    file: Path | None, environment: Mapping[str, str], flags: Mapping[str, tuple[str, str]]
) -> Settings:
    """Return the settings from all three sources. Raises BadInput."""
    sources = Sources(file, environment, flags)
    return sources.parse(sources.first_text)


def _combine(
    tree: dict[str, Any],
    origin: SettingSource | None,
    environment: Mapping[str, str],
    flags: Mapping[str, tuple[str, str]],
) -> Settings:
    in_file = tree.get("shares")
    keys = dict(dotted_keys())
    by_variable = {variable_for(key): key for key in keys}
    for name, text in sorted(environment.items()):
        if name in by_variable:
            if text.strip():  # Compose and systemd pass unset variables as empty ones
                _override(tree, by_variable[name], keys, text, SettingSource(name))
        elif name.startswith("PODYARD_") and not _NOT_SETTINGS.fullmatch(name):
            raise BadInput(f"unknown variable {name}{suggest(name, by_variable)}")
    for key, (flag, text) in flags.items():
        _override(tree, key, keys, text, SettingSource(flag))
    try:
        return msgspec.convert(tree, Settings)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = problem.replace("Object missing required field", "it needs")
        if origin and tree.get("shares") is in_file and (fault := _fault_in_shares(tree, error)):
            raise origin.error(fault.steps, str(fault)) from None
        raise BadInput(f"bad setting{' ' + key[:-1] if key else ''}: {problem}") from None


def _fault_in_shares(tree: dict[str, Any], error: msgspec.ValidationError) -> BadShare | None:
    """Return what is wrong with a share, if anything is. msgspec does not name a map's keys."""
    for name, share in tree.get("shares", {}).items():
        try:
            msgspec.convert(share, Share)
        except msgspec.ValidationError as own:
            return BadShare(str(own).partition(" - at `$.")[0], name)
    return error.__cause__ if isinstance(error.__cause__, BadShare) else None


def dotted_keys(kind: types.Type = _SCHEMA, prefix: str = "") -> Iterator[tuple[str, types.Type]]:
    """Yield every setting that is not a section, with its type."""
    if isinstance(kind, types.StructType):
        for field in kind.fields:
            yield from dotted_keys(required(field.type), f"{prefix}.{field.encode_name}")
    else:
        yield prefix.lstrip("."), kind


def variable_for(key: str) -> str:
    """Return the environment variable that overrides a setting."""
    return "PODYARD_" + re.sub(r"\.|(?=[A-Z])", "_", key).upper()


def _parse_file(path: Path, text: str) -> tuple[dict[str, Any], SettingSource]:
    documents = [
        (document, SettingSource(str(path), path.absolute().parent, text, number))
        for number, document in enumerate(load_settings(text, str(path)))
        if document is not None
    ]
    if len(documents) > 1:
        raise documents[1][1].error((), "a settings file holds one document")
    document, origin = documents[0] if documents else ({}, SettingSource(str(path)))
    return read(document, _SCHEMA, (), origin), origin


def _override(
    tree: dict[str, Any], key: str, keys: Mapping[str, types.Type], text: str, origin: SettingSource
) -> None:
    *sections, last = key.split(".")
    for section in sections:
        tree = tree.setdefault(section, {})
    value = _value_of(text.strip(), keys[key], origin)
    tree[last] = read(value, keys[key], (*sections, last), origin)


def _value_of(text: str, kind: types.Type, origin: SettingSource) -> Any:
    """Parse a variable or a flag.

    A map is `a=b,c=d`, a list is `a,b`, and either may be inline YAML or JSON.
    """
    if not isinstance(kind, types.DictType | types.CollectionType):
        return text
    if text.startswith(("{", "[")):
        first, *others = load_settings(text, origin.name)
        if others:
            raise BadInput(f"{origin.name}: it holds more than one value")
        return first
    if isinstance(kind, types.CollectionType):
        return text.split(",")
    pairs = [item.partition("=") for item in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise BadInput(f"{origin.name}: write it as key=value,key=value")
    entries = {name.strip(): value for name, _, value in pairs}
    if len(entries) < len(pairs):
        raise BadInput(f"{origin.name}: a key is set twice")
    return entries
