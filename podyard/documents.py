"""Reads YAML and JSON files as people save them. Whatever passes a limit is refused at once."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from podyard.errors import BadInput

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

Steps = tuple[str | int, ...]  # keys and indexes that lead to a value

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
_CHARACTERS_A_VALUE = 64  # long text counts as several values towards the limit on aliases
_WORDS = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER = re.compile(
    r"[+-]?(?:(?P<octal>0[0-7]{1,20})"
    r"|(?P<whole>0|[1-9][0-9]{0,30}|0x[0-9a-f]{1,16}|0o[0-7]{1,21}|0b[01]{1,64})"
    r"|([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?)",
    re.IGNORECASE,
)
_SPACE = re.compile(r"\s*")
_GLUED_COMMENT = re.compile(r"^---#.*", re.MULTILINE)  # kubectl splits a file there too
_MERGE = object()  # the key `<<`, unless it is in quotes


def read_text(path: Path, max_mib: int) -> str:
    """Return the text of a file that is at most `max_mib` in size. Raises BadInput."""
    try:
        with path.open("rb") as file:
            data = file.read(max_mib * 2**20 + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_mib * 2**20:
        raise BadInput(f"{path} is larger than the limit of {max_mib} MiB")
    return decode(data, str(path))


def decode(data: bytes, name: str, errors: str = "strict") -> str:
    """Return the text of UTF-8, UTF-16 or UTF-32. `errors` is as for `bytes.decode`."""
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: not valid text; save the file as UTF-8") from None
    # Files that were joined keep their marks, and `copy` on Windows ends them with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def load_manifests(text: str, name: str, warnings: list[str]) -> list[Any]:
    """Return every document as kubectl reads it, and None for an empty one.

    Scalars have their types, and of two values for one key the later stands.
    """
    return _Reader(text, name, warnings).documents()


def load_settings(text: str, name: str) -> list[Any]:
    """Return every document with its scalars as text, or None for null. No key may repeat."""
    return _Reader(text, name, None).documents()


def spell(steps: Steps) -> str:
    """Return the path to a value as it is written in messages, such as `spec.containers[0]`."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s[:80]}" for s in steps).lstrip(".")


def line_of(text: str, document: int, steps: Steps) -> int | None:
    """Return where a loaded value was written, or else the nearest thing that holds it."""
    events = _parse(text)
    starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
    try:
        next(islice(starts, document, None))
        top = next(events)
        return int((_find(top, events, steps) or top).start_mark.line) + 1
    except (yaml.YAMLError, StopIteration):  # JSON values one after another are not YAML
        return None


def _find(start: Any, events: Iterator[Any], steps: Steps) -> Any:
    """Consume one value, and return the event of the last key or item that the steps reach."""
    found = None
    for index, first in enumerate(events if isinstance(start, yaml.CollectionStartEvent) else ()):
        if isinstance(first, yaml.CollectionEndEvent):
            break
        keyed = isinstance(start, yaml.MappingStartEvent)
        on_path = steps[:1] == (getattr(first, "value", "") if keyed else index,)
        inner = _find(next(events) if keyed else first, events, steps[1:] if on_path else ())
        if on_path:
            found = inner or first
    return found


@dataclass
class _Reader:
    text: str
    name: str
    warnings: list[str] | None  # None for settings, which are untyped and strict

    def documents(self) -> list[Any]:
        named_json = self.name.lower().endswith(".json")
        if not (named_json or self.text.lstrip().startswith(("{", "["))):
            return self._yaml()
        try:
            return self._json()
        except json.JSONDecodeError as error:
            try:  # it may be in YAML's flow style, or JSON documents between `---` lines
                return self._yaml()
            except BadInput:
                if not named_json:
                    raise
            where = f"{self.name}, line {error.lineno}"
            raise BadInput(f"{where}: not valid JSON: {error.msg}") from None

    def _json(self) -> list[Any]:
        def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            found = dict(pairs)
            return found if len(found) == len(pairs) else self._mapping((*p, None) for p in pairs)

        typed = self.warnings is not None
        decoder = json.JSONDecoder(
            object_pairs_hook=mapping,
            parse_int=_typed if typed else str,
            parse_float=float if typed else str,
        )
        documents: list[Any] = []
        end = 0
        try:
            while (space := _SPACE.match(self.text, end)) and space.end() < len(self.text):
                document, end = decoder.raw_decode(self.text, space.end())
                documents.append(document)
        except RecursionError:
            raise BadInput(f"{self.name}: {_TOO_DEEP}") from None
        level: list[Any] = [documents]
        for _ in range(MAX_DEPTH + 1):
            inside = (item.values() if type(item) is dict else item for item in level)
            level = [value for values in inside for value in values if type(value) in (dict, list)]
        if level:
            raise BadInput(f"{self.name}: {_TOO_DEEP}")
        return documents

    def _yaml(self) -> list[Any]:
        """Build straight from the parser's events, several times quicker than PyYAML does."""
        events = _events(self.text, self.name)
        anchors: dict[str | None, Any] = {}  # aliases share what they name
        scalar = _untyped if self.warnings is None else _typed

        def members() -> Iterator[Any]:
            while not isinstance(event := next(events), yaml.CollectionEndEvent):
                yield event

        def key_of(event: Any) -> Any:
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value
                return _MERGE if event.value == "<<" and event.implicit[0] else event.value
            if isinstance(event, yaml.AliasEvent) and isinstance(anchors[event.anchor], str):
                return anchors[event.anchor]
            raise _at(self.name, event, "a key must be plain text; is this a template to render?")

        def build(event: Any) -> Any:
            if isinstance(event, yaml.ScalarEvent):
                tagged = event.tag and event.tag.endswith(("int", "float", "bool", "null"))
                value = scalar(event.value) if event.implicit[0] or tagged else event.value
            elif isinstance(event, yaml.AliasEvent):
                return anchors[event.anchor]
            elif isinstance(event, yaml.MappingStartEvent):
                value = self._mapping([(key_of(at), build(next(events)), at) for at in members()])
            else:
                value = [build(member) for member in members()]
            anchors[event.anchor] = value
            return value

        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        return [build(next(events)) for _ in starts]

    def _mapping(self, entries: Iterable[tuple[Any, Any, Any]]) -> dict[str, Any]:
        """Resolve merges and repeated keys. An entry is a key, its value, and its event if any."""
        found: dict[str, Any] = {}
        written: set[str] = set()
        repeated: dict[str, Any] = {}
        for key, value, event in entries:
            if key is not _MERGE:
                if key in written:
                    repeated[key] = event
                written.add(key)
                found[key] = value
                continue
            for other in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise _at(self.name, event, "`<<` can merge only `key: value` pairs")
                # YAML keeps the keys above a merge, but kubectl lets the merge replace them.
                for name, merged in other.items():
                    if name not in written:
                        found[name] = merged
                    elif self.warnings is not None:
                        found[name], repeated[name] = merged, event
        for key, event in repeated.items():
            if repeated.keys() >= {"kind", "metadata"}:  # two objects, and the first would be lost
                raise _at(
                    self.name, event, f"{key[:80]} is set twice; is a `---` missing above it?"
                )
            if self.warnings is None:
                raise _at(self.name, event, f"{key[:80]} is set twice")
            self.warnings.append(
                str(_at(self.name, event, f"{key[:80]} is set twice; the last is used"))
            )
        return found


def _typed(text: str) -> Any:
    """Return YAML 1.1's truth values and numbers, as kubectl has them. Times stay text."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "")
    if text[0] == "_" or not (number := _NUMBER.fullmatch(digits)):
        return text
    if number["octal"] or number["whole"]:
        return int(digits, 8 if number["octal"] else 0)
    return float(digits) if math.isfinite(float(digits)) else text


def _untyped(text: str) -> str | None:
    return None if _WORDS.get(text, text) is None else text


class _GoEscapes(yaml.SafeLoader):
    """Adds to PyYAML's slow parser the one escape that only kubectl's has."""

    ESCAPE_REPLACEMENTS = yaml.SafeLoader.ESCAPE_REPLACEMENTS | {"'": "'"}  # type: ignore[misc]


def _parse(text: str) -> Iterator[Any]:
    text = _GLUED_COMMENT.sub(lambda line: "---".ljust(len(line[0])), text)
    done = 0
    try:
        for event in yaml.parse(text, _Loader):
            done += 1
            yield event
    except yaml.scanner.ScannerError as error:
        if "unknown escape" not in str(error.problem):
            raise
        yield from islice(yaml.parse(text, _GoEscapes), done, None)


def _events(text: str, name: str) -> Iterator[Any]:
    """Yield the parser's events, and enforce the limits on depth and on what aliases expand to."""
    anchored: dict[str | None, tuple[int, int]] = {}  # how many values, and how deep
    open_at: list[tuple[str | None, int, int]] = []
    values = aliased = deepest = 0
    try:
        for event in _parse(text):
            if isinstance(event, yaml.ScalarEvent):
                size = 1 + len(event.value) // _CHARACTERS_A_VALUE
                anchored[event.anchor] = size, 0
                values += size
            elif isinstance(event, yaml.CollectionStartEvent):
                open_at.append((event.anchor, values, deepest))
                anchored[event.anchor] = MAX_ALIASED_VALUES + 1, 0  # it would never end
                deepest = len(open_at)
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before, deepest_before = open_at.pop()
                values += 1
                anchored[anchor] = values - before, deepest - len(open_at)
                deepest = max(deepest, deepest_before)
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchored:
                    raise _at(name, event, f"no anchor is named {str(event.anchor)[:80]}")
                size, depth = anchored[event.anchor]
                values, aliased = values + size, aliased + size
                deepest = max(deepest, len(open_at) + depth)
                if aliased > MAX_ALIASED_VALUES:
                    limit = f"the limit of {MAX_ALIASED_VALUES:,} values"
                    raise _at(name, event, f"aliases expand past {limit}")
            if deepest > MAX_DEPTH:
                raise _at(name, event, _TOO_DEEP)
            yield event
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, name) from None


def _at(name: str, event: Any, problem: str) -> BadInput:
    line = f", line {event.start_mark.line + 1}" if event else ""
    return BadInput(f"{name}{line}: {problem}")


def _syntax_error(error: yaml.YAMLError, text: str, name: str) -> BadInput:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        return BadInput(f"{name}, line {line}: it holds control characters, so it is not YAML")
    at, problem = error.problem_mark, error.problem
    if text[at.index : at.index + 1] == "\t":
        problem = "a tab; indent YAML with spaces"
    elif text.startswith("```", at.index):
        problem = "a Markdown fence; remove it"
    elif "\xa0" in "".join(text[: at.index].rsplit("\n", 2)[-2:]):
        problem = f"{problem}; there is a no-break space here or on the line above"
    elif "nesting depth" in str(problem):  # the parser reads ahead, and has a limit of its own
        problem = _TOO_DEEP
    elif error.context and error.context_mark and error.context_mark.line != at.line:
        problem = f"{problem}, {error.context} that began on line {error.context_mark.line + 1}"
    return BadInput(f"{name}, line {at.line + 1}: {problem}")
