"""Kubernetes' dialect of CEL, on the CEL library. Only a cluster that needs it imports this.

The library takes no Python objects, so a quantity or a version travels as tagged bytes in one
canonical form, which makes `==` right. No attribute is ever bytes.
"""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from podyard.model.quantity import Quantity, to_milli
from podyard.text import one_line

_NANO = 10**9
_QUANTITY = re.compile(r"([+-]?[\d.]+)(\S*)", re.A)
_NUMBER = r"(0|[1-9]\d{0,18})"
_LABEL = r"(?:0|[1-9]\d*|\d*[a-zA-Z-][\w-]*)"
_VERSION = re.compile(
    rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABEL}(?:\.{_LABEL})*))?)(?:\+[\w.-]+)?", re.A
)
_LOOSE_VERSION = re.compile(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+)(.*))?", re.A)


def quantity(text: Quantity) -> bytes:
    """Return a quantity as the functions take it, in billionths. Raises ValueError."""
    if not (parts := _QUANTITY.fullmatch(str(text))):
        raise ValueError(f"{text!r} is not a quantity")
    number, unit = to_milli(f"{parts[1]}e6"), to_milli(f"1000000{parts[2]}")
    return b"q%d" % math.ceil(Fraction(number * unit, _NANO))


def version(text: str, loose: bool = False) -> bytes:
    """Return a semantic version as the functions take it. Raises ValueError."""
    if loose and (parts := _LOOSE_VERSION.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in parts.groups()[:3]) + (parts[4] or "")
    if not (parts := _VERSION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return b"v" + parts[1].encode()


def compiled(expression: str) -> Callable[[dict[str, Any]], bool | str]:
    """Return a function that judges a device, and returns the error's text if it cannot."""
    try:
        # The API server has checked the types, by rules that are looser than the library's.
        program = _environment().compile(expression, disable_check=True)
    except RuntimeError as error:
        problem = _text_of(error)
        return lambda device: problem

    def judge(device: dict[str, Any]) -> bool | str:
        try:
            result = program.eval(data={"device": device})
        except RuntimeError as error:  # such as a function that is not supplied
            return _text_of(error)
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        return _text_of(result.value() if result.type() == cel.Type.ERROR else "it gives no bool")

    return judge


def _text_of(error: object) -> str:
    return re.sub(r"^(?:[A-Z_]+: )+", "", one_line(str(error).partition("\n")[0]))[:120]


def _billionths(value: bytearray | int) -> int:
    if isinstance(value, int):
        return value * _NANO
    if value[:1] != b"q":
        raise TypeError("it is not a quantity")
    return int(value[1:])


def _precedence(value: bytearray) -> tuple[Any, ...]:
    if not (value[:1] == b"v" and (parts := _VERSION.fullmatch(value[1:].decode()))):
        raise TypeError("it is not a version")
    labels = parts[5].split(".") if parts[5] else []
    ranked = [(0, int(label), "") if label.isdecimal() else (1, 0, label) for label in labels]
    return int(parts[2]), int(parts[3]), int(parts[4]), not labels, ranked


def _compare(left: bytearray, right: bytearray) -> int:
    key: Callable[[bytearray], Any] = _billionths if left[:1] == b"q" else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _is_integer(value: bytearray) -> bool:
    whole, rest = divmod(_billionths(value), _NANO)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: bytearray) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return _billionths(value) // _NANO


def _sum(sign: int, left: bytearray, right: bytearray | int) -> bytes:
    return b"q%d" % (_billionths(left) + sign * _billionths(right))


def _parses(parse: Callable[..., bytes], *arguments: Any) -> bool:
    try:
        return bool(parse(*arguments))
    except ValueError:
        return False


def _has_all(items: list[Any], others: list[Any]) -> bool:
    return all(other in items for other in others)


# Each overload's name, with a dot before that of a method, its parameters, result and code.
_FUNCTIONS: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("quantity", "STRING", "BYTES", quantity),
    ("isQuantity", "STRING", "BOOL", partial(_parses, quantity)),
    ("sign", "BYTES", "INT", lambda value: _compare(value, bytearray(b"q0"))),
    (".sign", "BYTES", "INT", lambda value: _compare(value, bytearray(b"q0"))),
    (".isInteger", "BYTES", "BOOL", _is_integer),
    (".asInteger", "BYTES", "INT", _as_integer),
    (".asApproximateFloat", "BYTES", "DOUBLE", lambda value: _billionths(value) / _NANO),
    *((".add", f"BYTES {kind}", "BYTES", partial(_sum, +1)) for kind in ("BYTES", "INT")),
    *((".sub", f"BYTES {kind}", "BYTES", partial(_sum, -1)) for kind in ("BYTES", "INT")),
    *(("semver", kinds, "BYTES", version) for kinds in ("STRING", "STRING BOOL")),
    *(("isSemver", k, "BOOL", partial(_parses, version)) for k in ("STRING", "STRING BOOL")),
    (".major", "BYTES", "INT", lambda value: _precedence(value)[0]),
    (".minor", "BYTES", "INT", lambda value: _precedence(value)[1]),
    (".patch", "BYTES", "INT", lambda value: _precedence(value)[2]),
    (".compareTo", "BYTES BYTES", "INT", _compare),
    (".isLessThan", "BYTES BYTES", "BOOL", lambda a, b: _compare(a, b) < 0),
    (".isGreaterThan", "BYTES BYTES", "BOOL", lambda a, b: _compare(a, b) > 0),
    (".sum", "LIST", "DYN", sum),
    (".min", "LIST", "DYN", min),
    (".max", "LIST", "DYN", max),
    (".isSorted", "LIST", "BOOL", lambda items: items == sorted(items)),
    ("sets.contains", "LIST LIST", "BOOL", _has_all),
    ("sets.equivalent", "LIST LIST", "BOOL", lambda a, b: _has_all(a, b) and _has_all(b, a)),
    ("sets.intersects", "LIST LIST", "BOOL", lambda a, b: any(item in a for item in b)),
)


@cache
def _environment() -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    for name, parameters, result, code in _FUNCTIONS:
        overloads.setdefault(name.lstrip("."), []).append(
            cel.Overload(
                f"kubernetes {name} {parameters}",
                return_type=getattr(cel.Type, result),
                parameters=[getattr(cel.Type, kind) for kind in parameters.split()],
                is_member=name.startswith("."),
                impl=code,
            )
        )
    functions = [cel.FunctionDecl(name, each) for name, each in overloads.items()]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            cel.CelExtension("kubernetes", functions),
        ],
    )
