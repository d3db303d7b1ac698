"""Computes a pod's effective requests, as the kubelet does."""

from collections.abc import Mapping
from functools import lru_cache

from podyard.model.container_status import ContainerStatus, Resources
from podyard.model.pod_manifest import PodManifest, PodStatus
from podyard.model.quantity import Quantity, from_milli, to_milli

# Sorted (resource, amount) pairs, all above zero. CPU is in millicores, the rest in whole units.
Amounts = tuple[tuple[str, int], ...]

# Sums are made in thousandths and rounded once, at the end.
_Milli = dict[str, int]


def pod_requests(pod: PodManifest) -> Amounts:
    """Return the capacity that a pod uses on its node, including its overhead and one of `pods`."""
    if _is_plain(pod):
        return _plain_requests(*pod.spec.containers[0].resources.requests.items())
    total = _container_requests(pod)
    for claim in pod.status.node_allocatable_resource_claim_statuses:
        for each in claim.mapping + claim.overhead:
            fixed = to_milli(each.quantity) + to_milli(each.per_pod)
            variable = to_milli(each.per_container) * len(claim.containers)
            total = _add(total, {each.name: fixed + variable})
    if pod.spec.resources:
        total |= _pod_level_requests(pod, pod.spec.resources)
    return _with_one_pod(_add(total, _read(pod.spec.overhead)))


def _is_plain(pod: PodManifest) -> bool:
    """Return whether all that counts is what its only container requests, as for most pods."""
    spec, status = pod.spec, pod.status
    if len(spec.containers) != 1 or spec.init_containers or spec.resources or spec.overhead:
        return False
    asked = spec.containers[0].resources
    for each in status.container_statuses:
        if each.resources and (each.resources, each.allocated_resources) != (asked, asked.requests):
            return False
    return not status.node_allocatable_resource_claim_statuses


@lru_cache(maxsize=512)
def _plain_requests(*quantities: tuple[str, Quantity]) -> Amounts:
    return _with_one_pod(_read(dict(quantities)))


def _with_one_pod(total: _Milli) -> Amounts:
    total["pods"] = 1000
    return tuple(sorted((name, from_milli(name, n)) for name, n in total.items() if n > 0))


def _pod_level_requests(pod: PodManifest, resources: Resources) -> _Milli:
    """Return the amounts that replace the containers' sums."""
    held = _held(resources, pod.status, _resize_refused(pod))
    return {
        name: milli
        for name, milli in held.items()
        if name in resources.requests
        and (name in ("cpu", "memory") or name.startswith("hugepages-"))
    }


def _resize_refused(pod: PodManifest) -> bool:
    resize = pod.status.condition("PodResizePending")
    return resize is not None and resize.reason == "Infeasible"


def _container_requests(pod: PodManifest) -> _Milli:
    """Return the most that the containers need at any one moment of the pod's life."""
    statuses = {
        s.name: s for s in pod.status.container_statuses + pod.status.init_container_statuses
    }
    infeasible = _resize_refused(pod)

    sidecars: _Milli = {}
    peak: _Milli = {}
    for container in pod.spec.init_containers:
        held = _held(container.resources, statuses.get(container.name), infeasible)
        if container.is_sidecar:
            sidecars = _add(sidecars, held)
        else:  # it runs alone, but for the sidecars that were started before it
            peak = _larger(peak, _add(sidecars, held))
    running = sidecars
    for container in pod.spec.containers:
        running = _add(
            running, _held(container.resources, statuses.get(container.name), infeasible)
        )
    return _larger(running, peak)


def _held(spec: Resources, status: ContainerStatus | PodStatus | None, infeasible: bool) -> _Milli:
    """Return the larger size during a resize, unless the node has refused the new one."""
    wanted = _read(spec.requests)
    if status is None or status.resources is None:
        return wanted
    granted = _larger(_read(status.resources.requests), _read(status.allocated_resources or {}))
    return granted if infeasible else _larger(granted, wanted)


def _read(quantities: Mapping[str, Quantity]) -> _Milli:
    return {name: to_milli(quantity) for name, quantity in quantities.items()}


def _add(left: _Milli, right: _Milli) -> _Milli:
    if not left or not right:
        return left | right
    return left | {name: left.get(name, 0) + milli for name, milli in right.items()}


def _larger(left: _Milli, right: _Milli) -> _Milli:
    if not left or not right:
        return left | right
    return left | {name: max(left.get(name, 0), milli) for name, milli in right.items()}
