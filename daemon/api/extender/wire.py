"""The extender protocol's JSON. The keys of its envelopes may be in any letter case.

Go writes an empty list or map as null, so a null field counts as absent.
"""

from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from podyard.errors import BadInput
from podyard.model.decoding import decode
from podyard.model.meta import Value, Wire
from podyard.model.pod import Pod, decode_pod
from podyard.model.pod_manifest import Named

T = TypeVar("T")
Fields = Mapping[str, Raw]

_NULL = Raw(b"null")


class Offer(NamedTuple):
    """What filter and prioritize are asked."""

    pod: Pod
    names: list[str]
    whole: list[Raw] | None  # the nodes themselves, if they were sent; they go back untouched


class BindRequest(NamedTuple):
    """What bind is asked."""

    namespace: str
    name: str
    uid: str
    node: str


class Victims(NamedTuple):
    """The pods that kube-scheduler proposes to evict from one node."""

    uids: list[str]
    budgets_broken: int


class _Priority(Value, frozen=True, rename="pascal"):
    host: str
    score: int


class _Node(Wire, frozen=True):
    metadata: Named = Named()


def read_offer(body: bytes) -> Offer:
    """Decode a call to filter or prioritize. Raises BadInput, as do the other readers."""
    fields = _fields(body, "the body")
    pod = _pod(fields)
    names = _get(fields, "NodeNames", list[str])
    nodes = _get(fields, "Nodes", dict[str, Raw])
    if names or (names is not None and nodes is None):
        return Offer(pod, names, None)
    if nodes is None:
        raise BadInput("the body has neither NodeNames nor Nodes")
    whole = _get(_lower(nodes), "items", list[Raw]) or []
    return Offer(pod, [_decode(node, _Node, "a node").metadata.name for node in whole], whole)


def read_bind(body: bytes) -> BindRequest:
    """Decode a call to bind."""
    fields = _fields(body, "the body")
    keys = "PodNamespace", "PodName", "PodUID", "Node"
    return BindRequest(*(_required(fields, key, str) for key in keys))


def read_preempt(body: bytes) -> tuple[Pod, dict[str, Victims]]:
    """Decode a call to preempt, into the pod and its victims by node."""
    fields = _fields(body, "the body")
    keys = "NodeNameToMetaVictims", "NodeNameToVictims"
    by_node = next(filter(None, (_get(fields, key, dict[str, Raw]) for key in keys)), {})
    return _pod(fields), {node: _victims(raw) for node, raw in by_node.items() if raw != _NULL}


def filter_reply(offer: Offer, failed: Mapping[str, str], unresolvable: Mapping[str, str]) -> bytes:
    """Encode the nodes that pass. Preemption may help on those that have `failed`."""
    names = list(filterfalse({*failed, *unresolvable}.__contains__, offer.names))
    reply: dict[str, object] = {"Nodes": None, "NodeNames": names}
    if offer.whole is not None:
        by_name = dict(zip(offer.names, offer.whole, strict=True))
        reply = {"Nodes": {"items": [by_name[name] for name in names]}, "NodeNames": None}
    reasons = {"FailedNodes": failed, "FailedAndUnresolvableNodes": unresolvable, "Error": ""}
    return msgspec.json.encode(reply | reasons)


def prioritize_reply(names: Iterable[str], scores: Iterable[int]) -> bytes:
    """Encode the score of each node."""
    return msgspec.json.encode(list(map(_Priority, names, scores)))


def bind_reply(problem: str | None) -> bytes:
    """Encode why the pod was not bound, or None if it was."""
    return msgspec.json.encode({"Error": problem or ""})


def preempt_reply(by_node: Mapping[str, Victims]) -> bytes:
    """Encode the approved nodes, with their victims."""
    nodes = {
        node: {"Pods": [{"UID": uid} for uid in each.uids], "NumPDBViolations": each.budgets_broken}
        for node, each in by_node.items()
    }
    return msgspec.json.encode({"NodeNameToMetaVictims": nodes})


def _pod(fields: Fields) -> Pod:
    raw = _required(fields, "Pod", Raw)
    try:
        pod = decode_pod(raw)
    except ValueError as error:
        raise BadInput(f"Pod is malformed: {error}") from None
    return pod if pod.namespace else msgspec.structs.replace(pod, namespace="default")


def _victims(raw: Raw) -> Victims:
    fields = _fields(raw, "a node's victims")
    uids = [_uid(pod) for pod in _get(fields, "Pods", list[Raw]) or ()]
    return Victims(uids, _get(fields, "NumPDBViolations", int) or 0)


def _uid(victim: Raw) -> str:
    """Return the UID of a victim, which is sent as a whole pod or as its UID alone."""
    fields = _fields(victim, "a victim")
    return _required(_lower(_get(fields, "metadata", dict[str, Raw]) or fields), "UID", str)


def _fields(json: bytes | Raw, what: str) -> Fields:
    return _lower(_decode(json, dict[str, Raw], what))


def _lower(fields: Fields) -> Fields:
    return {key.lower(): raw for key, raw in fields.items() if raw != _NULL}


def _get(fields: Fields, key: str, kind: type[T]) -> T | None:
    raw = fields.get(key.lower())
    return None if raw is None else _decode(raw, kind, key)


def _required(fields: Fields, key: str, kind: type[T]) -> T:
    if not (value := _get(fields, key, kind)):
        raise BadInput(f"{key} is missing")
    return value


def _decode(json: bytes | Raw, kind: type[T], what: str) -> T:
    try:
        return decode(json, kind)
    except ValueError as error:
        raise BadInput(f"{what} is malformed: {error}") from None
