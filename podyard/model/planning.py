"""Reads planned sets as Pallet spells them: its labels, its two kinds and its names for plans."""

import re
from collections.abc import Mapping
from functools import lru_cache

import msgspec

from podyard.model.decoding import decode
from podyard.model.duration import Duration
from podyard.model.kinds import Kind
from podyard.model.meta import Metadata, Value, Wire
from podyard.model.names import DOTTED_NAME

GROUP = "planner.ciena.io"
API_VERSION = f"{GROUP}/v1alpha1"
SET_LABEL = f"{GROUP}/pod-set"
QUIET_LABEL = f"{GROUP}/quiet-time"
SCHEDULE = "Schedule"
# Pallet's entries name pods but not their UIDs. This annotation holds `name=mark` for each.
MARKS = "podyard/pod-uids"

_SAFE_DIGITS = str.maketrans("0123456789", "456789bcdf")


class Trigger(Value, frozen=True):
    """A ScheduleTrigger, which holds back a set's pods until it is open."""

    uid: str
    namespace: str
    name: str
    version: int
    pod_set: str
    open: bool
    quiet_time: str  # as written

    @property
    def quiet_seconds(self) -> float | None:
        """Return the quiet time in seconds, or None if it is absent or cannot be read."""
        try:
            return Duration.parse(self.quiet_time)
        except ValueError:
            return None


class Entry(Value, frozen=True):
    """The node that a plan gives one pod."""

    node: str
    mark: str = ""  # the end of its pod's UID, if we wrote it


class SchedulePlan(Value, frozen=True):
    """A SchedulePlan, which assigns a set's pods to nodes."""

    uid: str
    namespace: str
    name: str
    version: int
    entries: Mapping[str, Entry]  # by the pod's name


def mark_of(uid: str) -> str:
    """Return the part of a UID that ties a plan's entry to one pod."""
    return uid[-8:]


@lru_cache(maxsize=4096)
def plan_name(namespace: str, pod_set: str) -> str:
    """Return the name of a set's plan.

    It is Pallet's name wherever that is a legal one, for a label's value may hold more than a name.
    """
    fnv = 0x811C9DC5
    for byte in (namespace + pod_set).encode(errors="replace"):
        fnv = (fnv ^ byte) * 0x01000193 % 2**32
    if not DOTTED_NAME.fullmatch(pod_set):
        pod_set = re.sub("[^a-z0-9]", "-", pod_set.lower())
    return f"{pod_set}-{str(fnv).translate(_SAFE_DIGITS)}"


class _Pair(Wire, frozen=True):
    pod: str
    node: str


class _Spec(Wire, frozen=True):
    state: str = ""
    plan: tuple[_Pair, ...] | None = None


class _Manifest(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


def decode_trigger(json: bytes | msgspec.Raw) -> Trigger:
    """Decode a ScheduleTrigger from the API's JSON."""
    manifest = decode(json, _Manifest)
    who, labels = manifest.metadata, manifest.metadata.labels
    is_open = manifest.spec.state == SCHEDULE
    pod_set, quiet_time = labels.get(SET_LABEL, ""), labels.get(QUIET_LABEL, "")
    return Trigger(who.uid, who.namespace, who.name, who.version, pod_set, is_open, quiet_time)


def decode_plan(json: bytes | msgspec.Raw) -> SchedulePlan:
    """Decode a SchedulePlan from the API's JSON."""
    manifest = decode(json, _Manifest)
    who = manifest.metadata
    marks = dict(word.partition("=")[::2] for word in who.annotations.get(MARKS, "").split())
    entries = {p.pod: Entry(p.node, marks.get(p.pod, "")) for p in manifest.spec.plan or ()}
    return SchedulePlan(who.uid, who.namespace, who.name, who.version, entries)


TRIGGERS = Kind("ScheduleTrigger", "scheduletriggers", decode_trigger, API_VERSION)
PLANS = Kind("SchedulePlan", "scheduleplans", decode_plan, API_VERSION)
