"""Judges devices by CEL expressions: each is compiled once, and run once for each distinct device.

Most devices have a serial number, so two count as the same if they agree in all that it reads.
"""

import re
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

from podyard.model.devices.slices import Attribute, Device

_DOMAIN = r"""(?:\[\s*["']([\w.-]+)["']\s*\]|\.(\w+))"""
_MAP = rf"\bdevice\.(?:attributes|capacity){_DOMAIN}"
_NAME = r"""(?:\s*\.\??\w+\b(?!\s*\()|\[\??\s*["']\w+["']\s*\])"""
_ALIAS = re.compile(rf"\bcel\.bind\(\s*(\w+)\s*,\s*{_MAP}\s*,")
_MOST_REMEMBERED = 50_000


def first_verdict(expressions: Iterable[str], driver: str, device: Device) -> bool | str:
    """Return True if all the expressions select the device, or else the first's False or error."""
    for expression in expressions:
        if (verdict := _selector(expression).judge(driver, device)) is not True:
            return verdict
    return True


def qualified(driver: str, name: str) -> str:
    """Return the name of an attribute or a capacity with its domain, by default the driver's."""
    return name if "/" in name else f"{driver}/{name}"


class _Selector:
    def __init__(self, expression: str) -> None:
        from podyard.scheduler.state.devices import cel  # it takes 16 MB

        self._cel, self._program = cel, cel.compiled(expression)
        self._domains = {"".join(found) for found in re.findall(_MAP, expression)}
        self._words = _words_read(expression)
        self._reads: dict[str, bool] = {}  # by the name of an attribute or a capacity
        self._verdicts: dict[Hashable, bool | str] = {}

    def judge(self, driver: str, device: Device) -> bool | str:
        attributes = tuple([a for a in device.attributes.items() if self._is_read(a[0])])
        capacity = tuple([(n, c.value) for n, c in device.capacity.items() if self._is_read(n)])
        key = driver, device.allow_multiple_allocations, attributes, capacity
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._run(*key)
        return verdict

    def _is_read(self, name: str) -> bool:
        if (read := self._reads.get(name)) is None:
            words = self._words
            read = self._reads[name] = words is None or name.rpartition("/")[2] in words
        return read

    def _run(
        self,
        driver: str,
        shared: bool,
        attributes: Iterable[tuple[str, Attribute]],
        capacity: Iterable[tuple[str, Any]],
    ) -> bool | str:
        def by_domain(values: Iterable[tuple[str, Any]]) -> dict[str, dict[str, Any]]:
            # In Kubernetes, a domain that the device lacks gives an empty map.
            domains: dict[str, dict[str, Any]] = {domain: {} for domain in self._domains}
            for name, value in values:
                domain, _, bare = qualified(driver, name).partition("/")
                domains.setdefault(domain, {})[bare] = value
            return domains

        try:
            device = {
                "driver": driver,
                "allowMultipleAllocations": shared,
                "attributes": by_domain((name, self._value(each)) for name, each in attributes),
                "capacity": by_domain((name, self._cel.quantity(q)) for name, q in capacity),
            }
        except ValueError as error:
            return str(error)[:120]
        return self._program(device)

    def _value(self, attribute: Attribute) -> Any:
        if attribute.version is not None:
            return self._cel.version(attribute.version)
        values = attribute.int, attribute.bool, attribute.string
        return next((value for value in values if value is not None), None)


def _words_read(expression: str) -> frozenset[str] | None:
    """Return words among which are all the names that it reads, or None if it may read any."""
    aliases = [found[1] for found in _ALIAS.finditer(expression)]
    maps = "|".join([_MAP, *(rf"\b{alias}\b" for alias in aliases)])
    by_name = rf"""(?:{maps}){_NAME}|\bdevice\.(?:driver|allowMultipleAllocations)\b"""
    rest = re.findall(r"\w+", re.sub(by_name, " ", _ALIAS.sub(" ", expression)))
    return (
        frozenset(re.findall(r"\w+", expression)) if {"device", *aliases}.isdisjoint(rest) else None
    )


_selector = lru_cache(maxsize=256)(_Selector)
