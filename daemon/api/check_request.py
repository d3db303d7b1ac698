"""Reads one request of POST /v1/check. Any mistake is a BadInput that names the field.

The supervisor does this, so that what a request holds besides its question never reaches Redis.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from podyard.daemon.api.check_manifests import ClusterFacts, question_about
from podyard.errors import BadInput
from podyard.model.constraints import EFFECTS, Toleration
from podyard.model.duration import Duration
from podyard.model.lifetime import Lifetime
from podyard.model.meta import pairs
from podyard.model.pod import pod_from
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import Quantity, to_amount, to_milli
from podyard.model.resources import is_resource
from podyard.model.shape import Shape
from podyard.scheduler.replica import require_affordable
from podyard.scheduler.values.question import Batch, Question
from podyard.text import suggest

MAX_COUNT = 1_000_000

_MAX_ENTRIES = 64
_SHORTHANDS = {"cores": "cpu", "ram": "memory", "disk": "ephemeral-storage"}
_BLANK = pod_from(msgspec.convert({"metadata": {"uid": "check"}}, PodManifest))
_FIELDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(_SHORTHANDS, (Quantity, "a quantity, such as 2, 500m or 4Gi")),
    "time": (str | float, "a duration, such as 90s or 1h30m"),
    "resources": (dict[str, Quantity], "a map of resource names to quantities"),
    "other": (dict[str, str], "a map of strings to strings"),
    "count": (int, "a whole number"),
    "namespace": (str, "the name of a namespace"),
    "pod": (dict[str, Any], "the manifest of a Pod or a workload"),
    "manifests": (list[dict[str, Any]], "a list of manifests"),
}
_WITH_MANIFESTS = ("pod", "manifests")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def has_manifests(given: dict[str, Any]) -> bool:
    """Return whether the request may be slow to read."""
    return not given.keys().isdisjoint(_WITH_MANIFESTS)


def question_from(given: dict[str, Any], cluster_facts: ClusterFacts) -> Question:
    """Return what the fields of a request ask."""
    count, namespace = given.get("count"), given.get("namespace", "default")
    if count is not None and not 1 <= count <= MAX_COUNT:
        raise BadInput(f"count: it must be from 1 to {MAX_COUNT:,}")
    if not _NAMESPACE.fullmatch(namespace):
        raise BadInput(f"namespace: {namespace[:80]!r} is not the name of a namespace")
    field = next((name for name in _WITH_MANIFESTS if name in given), None)
    if field is None:
        cluster_facts.require(namespace)
        question = _from_amounts(given, namespace, cluster_facts.settings.scheduler_name)
    elif beside := sorted(given.keys() - {field, "count", "namespace"}):
        raise BadInput(f"{beside[0]}: it cannot be given beside {field}")
    else:
        bodies = [_named(given[field])] if field == "pod" else given[field]
        with _reading(field):
            question = question_about(bodies, namespace, count, cluster_facts)
    if sum(batch.copies for batch in question.batches) > MAX_COUNT:
        raise BadInput(f"{field}: at most {MAX_COUNT:,} pods can be checked")
    require_affordable(question)
    return question


def _named(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest with the kind and name that a request may leave out."""
    metadata = manifest.get("metadata") or {}
    if isinstance(metadata, dict):
        metadata = {"name": "unnamed"} | metadata
    return {"kind": "Pod"} | manifest | {"metadata": metadata}


def fields_of(text: str) -> dict[str, Any]:
    """Return the fields that are given, each of its right type."""
    try:
        body = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"cannot read the request: {error}") from None
    if not isinstance(body, dict):
        raise BadInput("a request must be a JSON object")
    for name, value in body.items():
        if name not in _FIELDS:
            known = next((short for short, full in _SHORTHANDS.items() if full == name), name)
            raise BadInput(f"{name[:80]}: unknown field{suggest(known[:80], _FIELDS)}")
        try:
            msgspec.convert(value, _FIELDS[name][0] | None)
        except msgspec.ValidationError:
            raise BadInput(f"{name}: it must be {_FIELDS[name][1]}") from None
        if name != "pod" and isinstance(value, dict) and len(value) > _MAX_ENTRIES:
            raise BadInput(f"{name}: it may have at most {_MAX_ENTRIES} entries")
    return {name: value for name, value in body.items() if value is not None}


@contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, BadInput) as error:
        raise BadInput(f"{field[:100]}: {error}") from None
    except RecursionError:
        raise BadInput(f"{field[:100]}: it is nested too deeply") from None


def _from_amounts(given: dict[str, Any], namespace: str, scheduler: str) -> Question:
    warnings: list[str] = []
    amounts = _amounts(given)
    for name in ("ram", "disk"):
        if 0 < amounts.get(_SHORTHANDS[name], 0) < 2**20 and name in given:
            warnings.append(f"{name} is under 1Mi; with no suffix such as Mi or Gi it is in bytes")
    selector, tolerations, unused = {}, [], []
    for key, value in given.get("other", {}).items():
        kind, _, name = key.partition(".")
        if kind == "nodeSelector" and name:
            selector[name] = value
        elif kind == "toleration" and name:
            with _reading(f"other.{key}"):
                tolerations.append(_toleration(name, value))
        else:
            unused.append(key[:80])
    if unused:
        warnings.append(f"these entries of other have no effect: {', '.join(unused)}")
    with _reading("time"):
        seconds = _seconds(given.get("time", 0))
    requests = tuple(sorted((name, amount) for name, amount in amounts.items() if amount))
    shape = Shape(requests, pairs(selector), tolerations=tuple(tolerations))
    lifetime = Lifetime(ends=True, stated=float(seconds) or None)
    pod = replace(_BLANK, namespace=namespace, scheduler=scheduler, shape=shape, lifetime=lifetime)
    return Question((Batch(pod, given.get("count", 1)),), warnings=tuple(warnings))


def _amounts(given: dict[str, Any]) -> dict[str, int]:
    asked = [
        (short, native, given[short]) for short, native in _SHORTHANDS.items() if short in given
    ]
    asked += [(f"resources.{name}", name, q) for name, q in given.get("resources", {}).items()]
    amounts = {"pods": 1}
    for field, resource, quantity in asked:
        with _reading(field):
            if not is_resource(resource) or len(resource) > 317:
                raise ValueError("no such resource; a device has a name like nvidia.com/gpu")
            if resource in amounts:
                raise ValueError("it is given twice")
            if to_milli(quantity) < 0:
                raise ValueError("it must not be negative")
            amounts[resource] = to_amount(resource, quantity)
    return amounts


def _seconds(time: str | float) -> float:
    if isinstance(time, str):
        return Duration.parse(time)
    if not 0 <= time < 1e18:
        raise ValueError("it must be a duration, or a number of seconds from 0 up")
    return time


def _toleration(key: str, text: str) -> Toleration:
    """Parse `VALUE` or `VALUE:EFFECT`. An empty value tolerates any."""
    value, _, effect = text.partition(":")
    if effect and effect not in EFFECTS:
        raise ValueError(f"the effect after the colon must be one of {', '.join(EFFECTS)}")
    return Toleration(key, "Equal" if value else "Exists", value, effect)
