"""`podyard usage export` and `import` move the daily totals to a file and back."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from podyard.calls import Caller
from podyard.cli import options
from podyard.connection import Connection
from podyard.documents import read_text
from podyard.errors import BadInput, Unreachable
from podyard.model.decoding import decode
from podyard.model.usage_export import Export, ExportedEntry
from podyard.text import counted

_MAX_MIB = 1024
_PAGE_BYTES = 2**19
_PATIENCE = 30


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="-")
@options.with_connection
def export(connection: Connection, file: Path) -> int:
    """Write the daily totals to FILE, or else to standard output."""
    chunks = _exported(Caller(connection, _PATIENCE))
    try:
        if str(file) == "-":
            sys.stdout.writelines(chunks)
        elif file.exists() and not file.is_file():
            file.write_text("".join(chunks), "utf-8")
        else:  # an earlier export stays until the new one is whole
            with tempfile.TemporaryDirectory(dir=file.resolve().parent) as folder:
                with (draft := Path(folder, "export")).open("w", encoding="utf-8") as stream:
                    stream.writelines(chunks)
                _require_no_loss(file, draft)
                draft.chmod(file.stat().st_mode if file.exists() else 0o600)
                draft.replace(file.resolve())
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
    return 0


def _require_no_loss(file: Path, draft: Path) -> None:
    """Raise BadInput if the file has totals that the daemon lacks, as after a loss of Redis."""
    try:
        earlier = {entry.ledger for entry in read_export(file).entries}
    except BadInput:  # there is none, or it is no export
        return
    if earlier - {ledger.id for ledger in read_export(draft).ledgers}:
        raise BadInput(
            f"{file} has totals that the daemon lacks, so it is left as it is; "
            "import it first, or give another name"
        )


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.with_connection
def import_(connection: Connection, file: Path) -> int:
    """Add the totals in an export, or - for standard input. What is there already counts once."""
    whole = read_export(Path("/dev/stdin") if str(file) == "-" else file)
    caller, pages, skipped = Caller(connection, _PATIENCE), list(_pages(whole.entries)), 0
    for number, entries in enumerate(pages, 1):
        page = Export(whole.format, whole.ledgers, entries, "more" if number < len(pages) else None)
        skipped += caller.post("/v1/usage/import", msgspec.to_builtins(page))["skipped"]
    days = counted(len({entry.day for entry in whole.entries}), "day")
    click.echo(f"Imported {counted(len(whole.entries) - skipped, 'daily total')} of {days}.")
    if skipped:
        click.echo(f"Left out {skipped} from before usage.keepFor, or from after today.", err=True)
    return 0


def read_export(file: Path) -> Export:
    """Return all of an export, so that nothing of a bad one is imported. Raises BadInput."""
    try:
        whole = decode(read_text(file, _MAX_MIB).encode(), Export)
    except ValueError as error:
        raise BadInput(f"{file} is not a whole export of usage: {error}") from None
    if whole.next:
        raise BadInput(f"{file} is only one page of an export; use `podyard usage export`")
    return whole


def _exported(caller: Caller) -> Iterator[str]:
    """Yield one JSON document, with a line for each entry."""
    first = page = caller.get("/v1/usage/export", {})
    yield f'{{"format":{_json(page["format"])},\n"ledgers":{_json(page["ledgers"])},\n"entries":['
    separator = "\n"
    while True:
        for entry in page["entries"]:
            yield separator + _json(entry)
            separator = ",\n"
        if not page["next"]:
            break
        page = caller.get("/v1/usage/export", {"after": page["next"]})
        if [each["id"] for each in page["ledgers"]] != [each["id"] for each in first["ledgers"]]:
            raise Unreachable("the totals were lost or imported during the export; try again")
    yield "\n]}\n"


def _pages(entries: list[ExportedEntry]) -> Iterator[list[ExportedEntry]]:
    start = size = 0
    for at, entry in enumerate(entries):
        if size > _PAGE_BYTES:
            yield entries[start:at]
            start, size = at, 0
        size += len(msgspec.json.encode(entry))
    yield entries[start:]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
