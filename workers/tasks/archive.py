"""Streams files as a tar archive, a piece at a time. Only a whole archive ends with the marker."""

import os
import stat
import tarfile
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from podyard.errors import BadInput
from podyard.settings.staging import MARKER, StagedFile

_CHUNK = 256 * 1024


def verify(files: Iterable[StagedFile]) -> None:
    """Raise BadInput if a source is missing or cannot be sent."""
    with _reading():
        for path, _, status in _walk(files):
            if stat.S_ISREG(status.st_mode):
                path.open("rb").close()


def chunks(files: Iterable[StagedFile]) -> Generator[bytes, None, None]:
    """Yield the archive in pieces. This blocks, and raises BadInput if a source cannot be read."""
    buffer, size = bytearray(), 0
    with _reading():
        for piece in _pieces(files):
            buffer += piece
            size += len(piece)
            if len(buffer) >= _CHUNK:
                yield bytes(buffer)
                buffer.clear()
    yield bytes(buffer) + bytes(-size % tarfile.RECORDSIZE)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        source = error.filename or "a source"
        raise BadInput(f"staging cannot read {source}: {error.strerror}") from None


def _walk(files: Iterable[StagedFile]) -> Iterator[tuple[Path, str, os.stat_result]]:
    """Yield each path with its name in the archive and its status.

    A source that is a link is followed, but links inside a folder stay links.
    """
    left = [(file.source, file.entry, file.source.stat()) for file in files][::-1]
    while left:
        path, name, status = left.pop()
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            raise BadInput(f"staging cannot send {path}: it is not a file, a folder or a link")
        yield path, name, status
        if stat.S_ISDIR(status.st_mode):
            inside = sorted(path.iterdir(), reverse=True)
            left += [(child, f"{name}/{child.name}", child.lstat()) for child in inside]


def _pieces(files: Iterable[StagedFile]) -> Iterator[bytes]:
    for path, name, status in _walk(files):
        entry = tarfile.TarInfo(name)
        entry.mode, entry.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
        if stat.S_ISREG(status.st_mode):
            yield from _file(path, entry)
            continue
        if stat.S_ISDIR(status.st_mode):
            entry.type = tarfile.DIRTYPE
        else:
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        yield entry.tobuf(tarfile.GNU_FORMAT)
    marker = tarfile.TarInfo(MARKER)
    marker.mtime = int(time.time())
    yield marker.tobuf(tarfile.GNU_FORMAT) + bytes(2 * tarfile.BLOCKSIZE)


def _file(path: Path, entry: tarfile.TarInfo) -> Iterator[bytes]:
    with path.open("rb") as file:
        before = os.fstat(file.fileno())
        left = entry.size = before.st_size
        yield entry.tobuf(tarfile.GNU_FORMAT)
        while piece := file.read(min(left, _CHUNK)):
            left -= len(piece)
            yield piece
        after = os.fstat(file.fileno())
    if left or (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise BadInput(f"{path} changed while it was being sent")
    yield bytes(-entry.size % tarfile.BLOCKSIZE)
