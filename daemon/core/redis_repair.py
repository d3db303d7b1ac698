"""Salvages what Redis's append-only files still hold after damage, such as a power cut's.

`redis-check-aof --fix` drops everything after the first bad byte, and needs a sound manifest. This
reads on past the damage. The result is one file in the layout of Redis 6, which later releases
convert when they load it.
"""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FILE = "appendonly.aof"
_FOLDER = "appendonlydir"
_COMMAND = re.compile(rb"\*([1-9]\d{0,8})\r\n(?=\$\d\d?\r\n([A-Za-z]+)\r\n)")
_ARGUMENT = re.compile(rb"\$(\d{1,10})\r\n")
# An RDB snapshot ends with 0xFF and a checksum. Only commands, or a torn tail, can follow it.
_SNAPSHOT_END = re.compile(rb"\xff.{8}(?=\*\d\r\n\$\d\r\n(SELECT|MULTI)\r\n|\0*\Z)", re.DOTALL)


class Repair(NamedTuple):
    """Holds the data that one way of repairing keeps, and says what it loses."""

    content: list[bytes]
    summary: str

    def write(self, folder: Path) -> None:
        """Make `folder` a data folder that holds this and nothing else."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        with (folder / _FILE).open("wb") as file:
            file.writelines(self.content)
            file.flush()
            os.fsync(file.fileno())


def has_unlisted_files(data: Path) -> bool:
    """Return whether the manifest is missing, or leaves out a file of changes."""
    manifest = data / _FOLDER / f"{_FILE}.manifest"
    if not manifest.exists():
        return any(
            file.stat().st_size for file in _numbered(data, "base") + _numbered(data, "incr")
        )
    listed = manifest.read_bytes().split()
    return any(f.stat().st_size and f.name.encode() not in listed for f in _numbered(data, "incr"))


def repairs(data: Path) -> list[Repair]:
    """Return what to try, from all that can be read to nothing. It changes no file."""
    single = [file for file in (data / _FILE, data / _FOLDER / _FILE) if file.exists()]
    first = b"".join(file.read_bytes() for file in (single + _numbered(data, "base"))[-1:])
    end = _SNAPSHOT_END.search(first) if first.startswith((b"REDIS", b"VALKEY")) else None
    snapshot = first[: end.end()] if end else b""
    texts = [first[len(snapshot) :], *(file.read_bytes() for file in _numbered(data, "incr"))]
    commands = [b"".join(whole_transactions(text)) for text in texts]
    dropped = sum(map(len, texts)) - sum(map(len, commands))
    base, *changes = [snapshot, *commands] if snapshot else commands
    return [
        Repair([base, *changes], f"what its files held was kept, but for {dropped:,} bad bytes"),
        Repair(changes, "its base file was lost, and the later changes were kept"),
        Repair([base], "its base file was kept, and the later changes were lost"),
        Repair([], "none of it could be kept"),
    ]


def whole_transactions(text: bytes) -> Iterator[bytes]:
    """Yield each lone command, and each MULTI to EXEC, that no damage has touched."""
    opened: int | None = None  # where the open transaction began
    # After damage, commands may be the rest of a transaction. What comes next will tell.
    doubtful: list[bytes] | None = None
    expected = 0
    for name, start, end in _commands(text):
        if start != expected:
            yield from doubtful or ()
            opened, doubtful = None, []
        expected = end
        if name == b"MULTI":
            yield from doubtful or ()
            opened, doubtful = start, None
        elif name == b"EXEC":
            if opened is not None:
                yield text[opened:end]
            opened = doubtful = None
        elif doubtful is not None:
            doubtful.append(text[start:end])
        elif opened is None:
            yield text[start:end]
    yield from doubtful or ()


def _commands(text: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, start and end of every well-formed command."""
    at = 0
    while command := _COMMAND.search(text, at):
        at = end = command.end()
        for _ in range(int(command[1])):
            argument = _ARGUMENT.match(text, end)
            if not argument:
                break
            end = argument.end() + int(argument[1]) + 2
            if text[end - 2 : end] != b"\r\n":
                break
        else:
            at = end
            yield command[2].upper(), command.start(), end


def _numbered(data: Path, kind: str) -> list[Path]:
    """Return the `base` or `incr` files, oldest first."""
    pattern = re.compile(rf"{_FILE}\.(\d+)\.{kind}\.(aof|rdb)")
    found = ((pattern.fullmatch(file.name), file) for file in (data / _FOLDER).glob("*"))
    return [file for _, file in sorted((int(match[1]), file) for match, file in found if match)]
