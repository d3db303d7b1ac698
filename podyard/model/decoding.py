"""Decodes JSON that the API server accepts and msgspec does not.

That is a null in place of a list or a time, a year outside 1 to 9999, and nesting deeper than
Python's stack, which anyone can put in `managedFields`.
"""

import re
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 64  # no field that we read is half as deep
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]', re.S)
_TIME_KEY = re.compile(r"[a-zA-Z]*(?:Time|Timestamp|At)")
_FAR_TIME = re.compile(r"(?:(?P<early>0000|-\d+)|\d{5,})-\d\d-\d\dT[\d:.]+Z")
_EARLIEST, _LATEST = "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"


def decode(json: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode an object of the API. Raises ValueError."""
    try:
        return msgspec.json.decode(json, type=kind)
    except (msgspec.ValidationError, RecursionError):
        return msgspec.json.decode(msgspec.json.encode(normalized(json)), type=kind)


def normalized(json: bytes | msgspec.Raw) -> Any:
    """Return the JSON's value with no nulls, no deep nesting and no times out of range."""
    return _normalize(msgspec.json.decode(_shallow(bytes(json))))


def _normalize(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _normalize(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normalize(item) for item in value]
    if isinstance(value, str) and (far := _FAR_TIME.fullmatch(value)) and _TIME_KEY.fullmatch(key):
        return _EARLIEST if far["early"] else _LATEST
    return value


def _shallow(json: bytes) -> bytes:
    """Replace whatever is nested too deeply with null."""
    parts, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(json):
        if token[0] in b"[{":
            depth += 1
            if depth == _MAX_DEPTH:
                parts.append(json[start : token.start()])
        elif token[0] in b"]}":
            if depth == _MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"null".join([*parts, json[start:]])
