"""Reads Kubernetes quantities exactly, with integer arithmetic and a limit that never wraps."""

import re
from functools import lru_cache

from podyard.model.resources import is_bytes

Quantity = str | int | float

# Amounts are bounded, so that they fit in 64 bits and sums of them in a float. What is offered
# stops at MOST and what is asked at one more, so a request that was cut down fits nowhere.
MOST = 2**63 - 2

_SPELLING = re.compile(r"([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+)|([numkMGTPE]|[KMGTPE]i))?", re.A)
_POWER_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWER_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_MAX_DIGITS = 60  # any further ones only round up
_LONGEST_CACHED = 40
# Further out, a number is either far beyond any node or rounds up to one thousandth.
_MAX_EXPONENT = 400


def to_milli(quantity: Quantity) -> int:
    """Return thousandths of the unit, rounded up as the API server does. Raises ValueError."""
    text = str(quantity)
    return _parse_cached(text) if len(text) <= _LONGEST_CACHED else _parse(text)


def _parse(text: str) -> int:
    text = text.strip()
    match = _SPELLING.fullmatch(text)
    if not match or not (match[2] or match[3]):
        raise ValueError(f"{text[:40]!r} is not a quantity{_hint(text)}")
    sign, whole, fraction, exponent, suffix = match.groups("")
    significant = (whole + fraction).lstrip("0")
    head, tail = significant[:_MAX_DIGITS], significant[_MAX_DIGITS:]
    digits = (int(head or 0) + bool(tail.strip("0"))) << _POWER_OF_TWO.get(suffix, 0)
    shift = _POWER_OF_TEN.get(suffix, 0) + len(tail) - len(fraction) + 3
    power = int(max(-_MAX_EXPONENT, min(float(exponent or 0) + shift, _MAX_EXPONENT)))
    milli: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -milli if sign == "-" else milli


_parse_cached = lru_cache(maxsize=512)(_parse)


def _hint(text: str) -> str:
    match = re.fullmatch(r"([\d.]{1,20}) *([kmgtpe])i?b?", text, re.I)
    if not match:
        return "; write one like 500m, 2 or 4Gi"
    number, letter = match[1], match[2].upper()
    return f"; write {number}{'k' if letter == 'K' else letter} or {number}{letter}i"


def from_milli(resource: str, milli: int) -> int:
    """Return an amount, which is millicores for CPU and otherwise whole units, rounded up."""
    amount = milli if resource == "cpu" else -(-milli // 1000)
    return amount if -MOST <= amount <= MOST else (MOST + 1 if amount > 0 else -MOST)


def to_amount(resource: str, quantity: Quantity) -> int:
    """Return the amount that a request asks for. Raises ValueError."""
    return from_milli(resource, to_milli(quantity))


def to_capacity(resource: str, quantity: Quantity) -> int:
    """Return the amount that a node or a volume offers."""
    return max(0, min(to_amount(resource, quantity), MOST))


@lru_cache(maxsize=1024, typed=True)
def show_amount(resource: str, amount: int) -> str:
    """Return the shortest exact spelling of an amount."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if not amount or not is_bytes(resource):
        return str(amount)
    units = {suffix: 2**power for suffix, power in _POWER_OF_TWO.items()}
    units |= {suffix: 10**power for suffix, power in _POWER_OF_TEN.items() if power > 0}
    exact = [f"{amount // size}{suffix}" for suffix, size in units.items() if amount % size == 0]
    return min(exact, key=len, default=str(amount))
