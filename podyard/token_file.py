"""Reads a file that holds a token."""

from os import PathLike
from pathlib import Path

from podyard.errors import BadInput


def read_token(path: str | PathLike[str]) -> str:
    """Return the one line of ASCII in a token file. Raises BadInput."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(8193)
    except OSError as error:
        raise BadInput(f"cannot read the token file {path}: {error.strerror}") from None
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    token = data.decode(encoding, errors="replace").strip()
    if not (token and len(data) <= 8192 and token.isascii() and token.isprintable()):
        raise BadInput(f"the token file {path} must hold one line of ASCII, at most 8 kB")
    return token
