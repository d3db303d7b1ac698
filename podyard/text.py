"""Provides small helpers for the text of logs, errors and commands."""

import difflib
import ipaddress
import math
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache


def printable(text: str, keep: str = "") -> str:
    """Spell out control codes, except those in `keep`, so that text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text
    )


def one_line(text: object) -> str:
    """Return the text as one printable line."""
    return printable(" ".join(str(text).split()))


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a clause that names the nearest known word, or nothing if none is near."""
    by_lower = {k.lower(): k for k in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[near[0]]}?" if near else ""


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, which is plural unless the count is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def timestamp(seconds: float | None = None) -> str:
    """Return a time as Kubernetes writes it, from seconds since 1970 or else from the clock."""
    return _timestamp(math.floor(time.time() if seconds is None else seconds))


@lru_cache(maxsize=1024)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def is_loopback(host: str) -> bool:
    """Return whether a host name or address refers to this machine's loopback."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def without_secrets(url: str) -> str:
    """Return a URL that is safe to log, with no user, password or query."""
    scheme, found, rest = url.partition("://")
    if not found:
        return "(not a URL)"
    if "@" in rest.partition("?")[2]:  # a password holds one or the other, and we cannot tell which
        return f"{scheme}://(hidden)"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def some(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and a count of the rest."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
