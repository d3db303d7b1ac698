"""Reads a script for `podyard submit`: its interpreter, and the flags on its #PODYARD lines."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from podyard.documents import read_text
from podyard.errors import BadInput
from podyard.model.submission import Script

_MOST_KIB = 64  # every pod carries a copy
_DIRECTIVE = re.compile(
    r"\s*#\s*PODYARD(?:\s+(?=[-\u2013\u2014])|\s*$)|\s*#PODYARD\b", re.IGNORECASE
)
_FOR_SLURM = re.compile(r"#SBATCH\s")
_BY_SUFFIX = {".py": "python3", ".r": "Rscript", ".bash": "bash"}


class ScriptFile(NamedTuple):
    """A script, and the words of each of its #PODYARD lines by the line's number."""

    script: Script
    directives: dict[int, list[str]]


def read_script(path: Path) -> ScriptFile:
    """Read a script. Raises BadInput."""
    # To a shell, the carriage return of a Windows line end is part of the last word.
    text = re.sub(r"\r\n?", "\n", read_text(path, max_mib=1))
    if len(text.encode()) > _MOST_KIB * 1024:
        raise BadInput(f"{path} is over the limit of {_MOST_KIB} KiB; put it in the image")
    if "\0" in text:
        raise BadInput(f"{path} is not a script; to run a program of the image, put -- before it")
    directives, in_header, for_slurm = {}, True, 0
    for number, line in enumerate(text.split("\n"), 1):
        if found := _DIRECTIVE.match(line):
            if not in_header:
                raise BadInput(f"{path}, line {number}: put #PODYARD before the first command")
            try:
                directives[number] = _words(line[found.end() :])
            except ValueError as error:
                raise BadInput(f"{path}, line {number}: {str(error).lower()}") from None
        elif in_header and _FOR_SLURM.match(line):
            for_slurm = for_slurm or number
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    if in_header:
        raise BadInput(f"{path} has no command")
    if for_slurm and not directives:
        raise BadInput(
            f"{path}, line {for_slurm}: #SBATCH is not read; "
            "state what the job needs on #PODYARD lines, which may stand beside these"
        )
    return ScriptFile(Script(_interpreter(text, path), text), directives)


def _words(line: str) -> list[str]:
    """Split a line as a shell does, for which `#` begins a comment only at the start of a word."""
    reader = shlex.shlex(line.replace("\xa0", " "), posix=True)
    reader.whitespace_split, reader.commenters = True, ""
    words = []
    while not line[reader.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
        if (word := reader.get_token()) is None:
            break
        words.append(word)
    return words


def _interpreter(text: str, path: Path) -> list[str]:
    """Return the program on the `#!` line and its one argument, as the kernel reads them."""
    first = text.lstrip().partition("\n")[0]
    named = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
    return named or [_BY_SUFFIX.get(path.suffix.lower(), "/bin/sh")]
