"""Defines what a pod says of devices, and what that comes to once its claims are looked up."""

from functools import lru_cache

from podyard.model.devices.requests import ClaimSpec, Criteria, Request
from podyard.model.meta import Value
from podyard.model.pod_manifest import PodManifest
from podyard.model.quantity import to_amount
from podyard.model.requests import Amounts


class PodClaim(Value, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    name: str
    claim: str  # the ResourceClaim's name; empty until one has been made from the template
    template: str = ""
    assumed: bool = False  # the pod is only imagined, so no controller will make its claim


class ExtendedRequest(Value, frozen=True):
    """A container's request for an extended resource, which a DeviceClass may back."""

    container: str
    resource: str
    count: int
    request: str  # its name in the claim that is made for the pod


class PodDevices(Value, frozen=True):
    """All that a pod itself says of devices."""

    claims: tuple[PodClaim, ...] = ()
    extended: tuple[ExtendedRequest, ...] = ()
    extended_claim: str = ""  # the claim that its status names for those


class ClaimNeed(Value, frozen=True):
    """A claim of a pod."""

    entry: str  # its name among the pod's `resourceClaims`
    spec: ClaimSpec
    shared: str = ""  # its name, unless it is the pod's own, and so like that of any replica
    counted: bool = True  # whether its devices are among this pod's requests


class Backed(Value, frozen=True):
    """An extended resource that a pod asks for, with the requests that stand for it in a claim."""

    resource: str
    amount: int
    requests: tuple[Request, ...]


class DeviceNeeds(Value, frozen=True, cache_hash=True):
    """What a pod needs of dynamic resource allocation. Replicas have equal ones."""

    stated: Amounts  # the pod's requests, before its devices were counted among them
    claims: tuple[ClaimNeed, ...] = ()
    backed: tuple[Backed, ...] = ()
    problem: tuple[str, str] | None = None  # the reason and message, if it can have no devices
    partial: bool = False  # it is bound, and may hold devices that no slice or claim now shows


def devices_of(pod: PodManifest, requests: Amounts) -> PodDevices | None:
    """Return what the pod says of devices, or None if it has no claim or extended resource."""
    spec, status = pod.spec, pod.status
    if not spec.resource_claims and "/" not in "".join([name for name, _ in requests]):
        return None
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    claims = tuple(
        PodClaim(
            each.name,
            each.resource_claim_name or made.get(each.name, ""),
            each.resource_claim_template_name,
        )
        for each in spec.resource_claims
        if made.get(each.name) != ""  # such a status says that no claim is needed
    )
    extended = status.extended_resource_claim_status
    found = PodDevices(claims, _extended(pod), extended.resource_claim_name if extended else "")
    return found if claims or extended else _shared(found)


def backed_by(device_class: str, resource: str, amount: int, pod: PodDevices) -> Backed:
    """Return the requests by which the class would serve the pod's containers."""
    counts = {each.request: each.count for each in pod.extended if each.resource == resource}
    criteria = Criteria(device_class)
    requests = tuple(Request(name, criteria, count) for name, count in sorted(counts.items()))
    return Backed(resource, amount, requests)


def _extended(pod: PodManifest) -> tuple[ExtendedRequest, ...]:
    """Name the requests as kube-scheduler does. An init container may borrow a later one's."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    found: list[ExtendedRequest] = []
    later: dict[tuple[str, int], str] = {}
    for position, container in reversed(list(enumerate(containers))):
        ends_first = position < len(pod.spec.init_containers) and not container.is_sidecar
        for number, (resource, quantity) in enumerate(sorted(container.resources.requests.items())):
            if "/" in resource and (count := to_amount(resource, quantity)) > 0:
                name = f"container-{position}-request-{number}"
                borrowed = later.setdefault((resource, count), name)
                request = borrowed if ends_first else name
                found.append(ExtendedRequest(container.name, resource, count, request))
    return tuple(found)


@lru_cache(maxsize=512)
def _shared(devices: PodDevices) -> PodDevices:
    return devices


def imagined(devices: PodDevices | None, afresh: bool = False) -> PodDevices | None:
    """Return the devices of a pod whose claims are taken to be made from their templates.

    With `afresh`, so are those that have been made, as for a pod that replaces it.
    """
    if devices is None or not (devices.claims or afresh):
        return devices
    claims = tuple(
        PodClaim(e.name, "", e.template, True) if e.template and (afresh or not e.claim) else e
        for e in devices.claims
    )
    return PodDevices(claims, devices.extended, "" if afresh else devices.extended_claim)
