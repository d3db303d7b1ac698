"""Finds the objects in files, folders and standard input, and where each was written."""

import gzip
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from podyard import documents
from podyard.documents import Steps
from podyard.errors import BadInput
from podyard.manifests import swf
from podyard.manifests.fields import Json

MAX_MIB = 128  # of all the files together

_SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "-"


@dataclass(frozen=True)
class Origin:
    """The place in a file where a value was written."""

    name: str
    text: str = ""
    document: int = 0
    steps: Steps = ()

    def inside(self, *steps: str | int) -> "Origin":
        """Return the origin of a value within this one."""
        return replace(self, steps=self.steps + steps)

    def error(self, problem: str) -> BadInput:
        """Return an error that names the file, and the line if it can be found."""
        line = documents.line_of(self.text, self.document, self.steps)
        return BadInput(
            f"{self.name}, line {line}: {problem}" if line else f"{self.name}: {problem}"
        )


Found = tuple[Json, Origin]


def read(
    paths: Iterable[str], warnings: list[str], logs: list[swf.Log] | None = None
) -> list[Found]:
    """Return the objects in order, with lists unpacked.

    Each has a kind, but is otherwise unchecked. Workload logs are added to `logs`, or refused.
    """
    named = list(dict.fromkeys(paths))
    files = dict.fromkeys(file for path in named for file in _files_of(path))
    bytes_left = MAX_MIB * 2**20
    contents = {}
    for file in files:  # all are measured before any is parsed
        contents[file] = _contents(file, bytes_left)
        bytes_left -= len(contents[file])

    found: list[Found] = []
    for file in files:
        name = "standard input" if file == _STDIN else file
        text = documents.decode(contents.pop(file), name, errors="replace")  # as kubectl does
        if swf.is_log(file, text):
            if logs is None:
                raise BadInput(f"{name} is a workload log, which only `simulate --timeline` reads")
            logs.append(swf.read(name, text, warnings))
            continue
        loaded = documents.load_manifests(text, name, warnings)
        empty = all(document is None for document in loaded)
        if empty or (file not in named and not any(map(_may_be_manifest, loaded))):
            warnings.append(f"{name} holds no Kubernetes object, and was skipped")
            continue
        for number, document in enumerate(loaded):
            found += _objects(document, Origin(name, text, number), {})
    return found


def in_text(text: str, name: str, warnings: list[str]) -> list[Found]:
    """Return the objects in YAML or JSON that is not from a file."""
    loaded = enumerate(documents.load_manifests(text, name, warnings))
    return [each for at, value in loaded for each in _objects(value, Origin(name, text, at), {})]


def _files_of(path: str) -> Iterator[str]:
    if path == _STDIN or not os.path.isdir(path):
        yield path
        return

    def fail(error: OSError) -> None:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}")

    empty = True
    for folder, folders, names in os.walk(path, onerror=fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in sorted(Path(folder, name) for name in names if not name.startswith(".")):
            if file.suffix.lower() in _SUFFIXES and not file.is_fifo():
                empty = False
                yield str(file)
    if empty:
        raise BadInput(f"the folder {path} has no .yaml, .yml or .json file")


def _contents(file: str, bytes_left: int) -> bytes:
    try:
        if file == _STDIN:
            data = sys.stdin.buffer.read(bytes_left + 1)
        else:
            with (gzip.open if file.endswith(".gz") else open)(file, "rb") as stream:
                data = stream.read(bytes_left + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"cannot read {file}: {getattr(error, 'strerror', '') or error}") from None
    if len(data) > bytes_left:
        name = "standard input" if file == _STDIN else file
        raise BadInput(f"{name}: the input is larger than the limit of {MAX_MIB} MiB in all")
    return data


def _may_be_manifest(document: Any) -> bool:
    if isinstance(document, list):
        return any(map(_may_be_manifest, document))
    return isinstance(document, dict) and ("kind" in document or "apiVersion" in document)


def _objects(value: Any, origin: Origin, implied: Json) -> Iterator[Found]:
    """Yield the objects in a value.

    `implied` is what a list such as a PodList says of its items, which then need not say it.
    """
    if value is None:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, origin.inside(index), implied)
        return
    if not isinstance(value, dict):
        raise origin.error("this is not a Kubernetes object, which has `key: value` pairs")
    value = implied | value
    kind = value.get("kind")
    if not isinstance(kind, str) or not kind:
        raise origin.error("this object has no kind")
    if kind.endswith("List") and "items" in value:
        implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _objects(value["items"], origin.inside("items"), implied)
    else:
        yield value, origin
