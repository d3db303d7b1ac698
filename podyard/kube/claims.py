"""Makes the writes that allocate devices. Each names a version, so a late one is refused."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from podyard.kube.api import MERGE_PATCH, Api
from podyard.kube.errors import ApiError
from podyard.kube.versions import exactly
from podyard.model.devices.claims import (
    FINALIZER,
    INTENT,
    Consumer,
    DeviceAllocation,
    Intent,
    ResourceClaim,
    Use,
)
from podyard.model.devices.classes import DeviceClass
from podyard.model.devices.requests import ClaimSpec, Request, as_quantity
from podyard.model.devices.slices import Device
from podyard.model.meta import Value
from podyard.model.pod import Pod

_API_VERSION = "resource.k8s.io/v1"
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_Json = dict[str, Any]


class Write(Value, frozen=True):
    """One call. It is safe to make twice."""

    namespace: str
    path: str
    body: _Json
    creates: bool = False


async def send(api: Api, write: Write) -> None:
    """Make the call. Raises ApiError."""
    if write.creates:
        await api.call("POST", write.path, write.body, tries=3)
        return
    try:
        await api.call("PATCH", write.path, write.body, content_type=MERGE_PATCH, tries=3)
    except ApiError as error:
        if error.status != 422 or "status" in write.body:
            raise
        await _update_metadata(api, write.path, write.body["metadata"])


async def _update_metadata(api: Api, path: str, metadata: _Json) -> None:
    """Write in protobuf to a claim that no patch can change.

    If a claim's opaque parameters were sent with spaces in them, the API server drops those as it
    applies a patch, and then refuses the change to the spec. Protobuf keeps the bytes, and a field
    that is appended to a message is merged into it.
    """
    from google.protobuf.any_pb2 import Any as Pair  # it would slow a worker's start

    def field(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2]) + Pair(value=value).SerializeToString()[1:]

    async with api.open("GET", path, accept=_PROTOBUF) as reply:
        stored = await reply.read()
    # Fields 6, 12 and 14 of the metadata are its version, annotations and finalizers.
    note = Pair(type_url=INTENT, value=(metadata["annotations"][INTENT] or "").encode())
    changes = field(6, metadata["resourceVersion"].encode()) + field(12, note.SerializeToString())
    if "finalizers" in metadata and (finalizer := field(14, FINALIZER.encode())) not in stored:
        changes += finalizer
    envelope = Pair.FromString(stored[4:])  # after a magic number, the object is the second field
    envelope.value += field(1, changes)
    async with api.open("PUT", path, stored[:4] + envelope.SerializeToString(), None, _PROTOBUF):
        pass


def announce(claim: ResourceClaim, intent: Intent) -> Write:
    """Return the write that adds the finalizer, and says which devices the claim is to get."""
    finalizers = list(dict.fromkeys([*claim.finalizers, FINALIZER]))
    return _patch(claim, {"finalizers": finalizers, "annotations": {INTENT: _text(intent)}})


def withdraw(claim: ResourceClaim) -> Write:
    """Return the write that takes the announcement back, and so voids any write that follows it."""
    return _patch(claim, {"annotations": {INTENT: None}})


def reserve(
    claim: ResourceClaim, consumers: Sequence[Consumer], allocation: _Json | None = None
) -> Write:
    """Return the write that makes these the claim's consumers, with its first allocation if any."""
    status = {"reservedFor": consumers} | ({"allocation": allocation} if allocation else {})
    return _patch(claim, {}, status)


def clear(claim: ResourceClaim) -> Write:
    """Return the write that frees the claim's devices."""
    return _patch(claim, {}, {"allocation": None, "reservedFor": None, "devices": None})


def create_extended(pod: Pod, name: str, spec: ClaimSpec, intent: Intent) -> Write:
    """Return the write that makes the claim for a pod's extended resources, and announces it."""
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": pod.name,
        "uid": pod.uid,
        "controller": True,
    }
    notes = {"resource.kubernetes.io/extended-resource-claim": "true", INTENT: _text(intent)}
    metadata = {"name": name, "ownerReferences": [owner], "finalizers": [FINALIZER]}
    requests = [
        {"name": r.name, "exactly": {"deviceClassName": r.criteria.device_class, "count": r.count}}
        for r in spec.alternatives
    ]
    body = {
        "apiVersion": _API_VERSION,
        "kind": "ResourceClaim",
        "metadata": metadata | {"annotations": notes},
        "spec": {"devices": {"requests": requests}},
    }
    return Write(pod.namespace, _collection(pod.namespace), body, creates=True)


def name_extended(pod: Pod, name: str, spec: ClaimSpec) -> Write:
    """Return the write that tells the kubelet of that claim, or with no name that there is none."""
    requests = {request.name for request in spec.alternatives}
    mappings = [
        {"containerName": e.container, "resourceName": e.resource, "requestName": e.request}
        for e in (pod.devices.extended if pod.devices else ())
        if e.request in requests
    ]
    named = {"resourceClaimName": name, "requestMappings": mappings} if name else None
    body = {
        "metadata": exactly(pod.uid, pod.version),
        "status": {"extendedResourceClaimStatus": named},
    }
    return Write(pod.namespace, f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status", body)


def allocation_for(
    claim: ResourceClaim,
    allocation: DeviceAllocation,
    device_of: Callable[[Use], Device | None],
    class_named: Callable[[str], DeviceClass | None],
) -> _Json:
    """Return `status.allocation`, with what the drivers are to be told."""
    by_name = {request.name: request for request in claim.spec.alternatives}
    results = [_result(use, by_name[use.request], device_of(use)) for use in allocation.uses]
    chosen = [by_name[name] for name in dict.fromkeys(use.request for use in allocation.uses)]
    found: _Json = {"devices": {"results": results, "config": _config(claim, chosen, class_named)}}
    if allocation.node_selector:
        found["nodeSelector"] = allocation.node_selector
    if any("bindingConditions" in result for result in results):
        found["allocationTimestamp"] = datetime.now(UTC).replace(microsecond=0)
    return found


def _result(use: Use, request: Request, device: Device | None) -> _Json:
    driver, pool, name = use.device
    optional = {
        "adminAccess": use.admin_access,
        "tolerations": request.criteria.tolerations,
        "shareID": use.share is not None and str(uuid.uuid4()),
        "consumedCapacity": {name: as_quantity(milli) for name, milli in use.share or ()},
        "bindingConditions": device and device.binding_conditions,
        "bindingFailureConditions": device and device.binding_failure_conditions,
    }
    result = {"request": use.request, "driver": driver, "pool": pool, "device": name}
    return result | {key: value for key, value in optional.items() if value}


def _config(
    claim: ResourceClaim,
    chosen: Iterable[Request],
    class_named: Callable[[str], DeviceClass | None],
) -> list[_Json]:
    by_class: dict[str, list[str]] = {}
    for request in chosen:
        by_class.setdefault(request.criteria.device_class, []).append(request.name)
    of_classes = [
        entry | {"source": "FromClass", "requests": requests}
        for name, requests in by_class.items()
        if (device_class := class_named(name))
        for entry in device_class.config
    ]
    return of_classes + [
        entry | {"source": "FromClaim"}
        for entry in claim.config
        if any(request.is_among(tuple(entry.get("requests") or ())) for request in chosen)
    ]


def _text(intent: Intent) -> str:
    return msgspec.json.encode(intent).decode()


def _collection(namespace: str) -> str:
    return f"/apis/{_API_VERSION}/namespaces/{namespace}/resourceclaims"


def _patch(claim: ResourceClaim, metadata: _Json, status: _Json | None = None) -> Write:
    path = f"{_collection(claim.namespace)}/{claim.name}"
    body: _Json = {"metadata": exactly(claim.uid, claim.version) | metadata}
    if status is None:
        return Write(claim.namespace, path, body)
    return Write(claim.namespace, f"{path}/status", body | {"status": status})
