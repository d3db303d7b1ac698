"""Describes the names that the API server accepts."""

import re

_WORD = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"

DNS_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")  # as of a namespace
DOTTED_NAME = re.compile(rf"{_WORD}(?:\.{_WORD})*")  # of most objects, but for a limit on length
LABEL_KEY = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)


def check_namespace(name: str, key: str) -> None:
    """Raise a ValueError that begins with `key`, unless a namespace could have this name."""
    if not DNS_LABEL.fullmatch(name):
        raise ValueError(f"{key}: no namespace can be named {name[:80]!r}")
