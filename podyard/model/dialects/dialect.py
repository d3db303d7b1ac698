"""Defines what the readers of the dialects have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from podyard.model.decoding import decode
from podyard.model.gang import PodGroup
from podyard.model.gang_spec import GangSpec
from podyard.model.meta import Metadata, Wire, epoch_seconds
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import Quantity, to_amount
from podyard.model.requests import Amounts

Json = bytes | msgspec.Raw

# An annotation may be far longer than any name or number, and these end up in messages.
LONGEST_NAME, _LONGEST_LABEL_KEY, _LONGEST_NUMBER = 254, 318, 40
_MOST_MEMBERS = 2**31 - 1


class Joining(NamedTuple):
    """What a pod says in one dialect. The fields are those of a `Membership`."""

    name: str
    spec: GangSpec = GangSpec()
    role: str = ""
    part: str = ""
    replica: str = ""  # it tells apart gangs that have one description


class _Status(Wire, frozen=True):
    phase: str = ""


class _Object(Wire, frozen=True):
    metadata: Metadata
    status: _Status = _Status()


@dataclass(frozen=True)
class Dialect:
    """One scheduler's convention for declaring a gang."""

    name: str
    keys: tuple[str, ...]  # a pod that speaks it has one of these labels or annotations
    join: Callable[[PodManifest], Joining | None]
    minimum_key: str = ""  # the label or annotation that states the minimum, if no object does
    api_versions: tuple[str, ...] = ()  # in which its object may be served, the newest first
    read: Callable[[Json], GangSpec | dict[str, GangSpec]] = lambda json: GangSpec()
    kind: str = "PodGroup"

    def decode(self, json: Json) -> PodGroup:
        """Decode one of the dialect's objects from the API's JSON."""
        item, spec = decode(json, _Object), self.read(json)
        metadata, created = item.metadata, item.metadata.creation_timestamp
        return PodGroup(
            uid=metadata.uid,
            namespace=metadata.namespace,
            name=f"{self.name}/{metadata.name}",
            version=metadata.version,
            spec=spec if isinstance(spec, GangSpec) else GangSpec(),
            phase=item.status.phase,
            created=epoch_seconds(created) if created else 0.0,
            parts={} if isinstance(spec, GangSpec) else spec,
        )


def marked(pod: PodManifest, key: str) -> str:
    """Return the pod's annotation, or else its label, or else an empty string."""
    return pod.metadata.annotations.get(key) or pod.metadata.labels.get(key, "")


def level(text: str) -> str:
    """Return the node label that names a topology level."""
    return text.strip()[:_LONGEST_LABEL_KEY]


def count(text: str) -> int:
    """Return the number of members that a text spells, or zero if it spells none."""
    text = text.strip()[:_LONGEST_NUMBER]
    return min(int(text), _MOST_MEMBERS) if text.isascii() and text.isdecimal() else 0


def stated_minimum(pod: PodManifest, key: str) -> GangSpec:
    """Return the spec that the pod's annotation or label gives by stating a minimum."""
    text = pod.metadata.annotations.get(key, pod.metadata.labels.get(key))
    if text is None or count(text):
        return GangSpec(count(text or ""))
    shown = text.strip()[:_LONGEST_NUMBER]
    return GangSpec(flaw=f"{key} must be a whole number above 0, not {shown!r}.")


def amounts(resources: Mapping[str, Quantity]) -> Amounts:
    """Return the requests in a list that may be spelled as for a quota. Raises ValueError."""
    found = {
        name: to_amount(name, quantity)
        for key, quantity in sorted(resources.items())
        if not key.startswith(("limits.", "count/"))
        and (name := key.removeprefix("requests.")) not in ("pods", "storage")
    }
    return tuple(sorted((name, amount) for name, amount in found.items() if amount > 0))


def those_set(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the names of the fields that have a value."""
    return tuple(name for name, value in fields.items() if value)
