"""A node must reach the devices that a pod's claims have, and have free ones for the rest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from podyard.model.devices.claims import MAX_CONSUMERS, DeviceAllocation, ResourceClaim
from podyard.model.devices.classes import IMPLICIT_PREFIX, DeviceClass
from podyard.model.devices.needs import ClaimNeed, DeviceNeeds
from podyard.model.devices.requests import ClaimSpec, Criteria
from podyard.model.pod import Pod
from podyard.scheduler.filters import caps, remote_devices
from podyard.scheduler.filters.filter import Filter, FilterChain, Flags
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices import verdicts
from podyard.scheduler.state.devices.allocator import GAVE_UP, SELECTOR_FAILED, allocation_of
from podyard.scheduler.state.devices.amounts import with_amounts
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import SHARED_SUFFIX, Inventory
from podyard.scheduler.state.devices.verdicts import Problem, VerdictCache, Verdicts
from podyard.scheduler.state.node_matching import selected
from podyard.scheduler.state.node_table import Mask
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.values.allocation import Allocation, DeviceGrant, Grant
from podyard.scheduler.values.events import (
    Event,
    GrantsChanged,
    NominationEnded,
    ObjectChanged,
    RemoteDeviceFreed,
)
from podyard.scheduler.values.unschedulable import (
    SCHEDULER_ERROR,
    WAITING_FOR_CLAIM,
    Rejection,
    Unschedulable,
)

_OUT_OF_REACH = "node(s) could not reach the devices that its claim has already"
_TOO_MANY = "node(s) would give it more devices than it may have"
_KEPT = "node(s) had their devices kept for a pod that is preempting"
_CAPS = FilterChain(caps.FILTER)
_UNSEEN = Unschedulable(WAITING_FOR_CLAIM, "podyard has yet to look up its claims.")
_FREED = (RemoteDeviceFreed(),)


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting while a claim of its cannot be used."""
    if (needs := pod.shape.devices) is None:
        return _UNSEEN if pod.devices and pod.devices.claims else None
    if needs.problem:
        return Unschedulable(*needs.problem)
    holdings = cluster.index(Holdings)
    for need in needs.claims:
        if claim := cluster.store.get(ResourceClaim, need.shared, pod.namespace):
            staying = {c.uid for c in claim.reserved_for if not holdings.has_left(c.uid, claim)}
            if len(staying.union(holdings.granted.get(claim.key, ()), [pod.uid])) > MAX_CONSUMERS:
                message = (
                    f'ResourceClaim "{claim.name}" has {MAX_CONSUMERS} pods, which is the most.'
                )
                return Unschedulable(WAITING_FOR_CLAIM, message, _events(pod, [need]))
    return None


def unsuitable(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that would lack the devices even if all of theirs were free."""
    if (needs := pod.shape.devices) is None or cluster.unbuilt:
        return []
    found = _with_all_free(cluster, pod, needs)
    # A search that gave up may do better once some devices are taken.
    return [Rejection(v.cause, nodes) for v, nodes in found if v.cause not in ("", GAVE_UP)]


def rejections(others: FilterChain, cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes that lack the devices now.

    Where they would count as more than the pod's requests say, the other filters judge that too.
    """
    if (needs := pod.shape.devices) is None or cluster.unbuilt:
        return []
    table, inventory = cluster.table, cluster.store.index(Inventory)
    unallocated, allocated = verdicts.split(cluster, pod, needs)
    events, found, joined = _events(pod, needs.claims), [], Counter[str]()
    for need, allocation in allocated:
        if need.counted:
            joined += inventory.amounts(allocation.uses)
        if selector := allocation.node_selector:
            nodes = table.fixed(("reach", selector), lambda: ~selected(table, selector))
            found.append(Rejection(_OUT_OF_REACH, nodes, events))
    problem = Problem(tuple(need.spec for need in unallocated), needs.backed)
    for verdict, nodes in cluster.index(VerdictCache).of(problem):
        if verdict.cause:
            found.append(Rejection(verdict.cause, nodes, events + _FREED, _may_hold_devices))
            continue
        devices = joined + Counter(dict(verdict.amounts))
        requests = verdicts.requests_with(needs, verdict.served, devices)
        if requests != Counter(dict(pod.shape.requests)):
            placed = replace(pod, shape=with_amounts(pod.shape, requests))
            found += _as_placed(others, cluster, placed, nodes, scope)
    kept = remote_devices.contested(cluster, pod, _stronger_nominees(cluster, pod))
    if kept is not None:
        found.append(Rejection(_KEPT, kept, (NominationEnded(), *_FREED), _may_hold_devices))
    return found


def over_caps(cluster: Cluster, pod: Pod, scope: Scope) -> list[Rejection]:
    """Reject the nodes on which the devices that the pod would get are more than it may have."""
    found = rejections(_CAPS, cluster, pod, scope) if _has_device_caps(cluster, pod) else []
    return [each for each in found if each.cause.startswith(_TOO_MANY)]


def uncounted(cluster: Cluster, pod: Pod, scope: Scope) -> Unschedulable | None:
    """Keep the pod waiting if its devices are capped, and what it would get cannot be known."""
    return pre_filter(cluster, pod, scope) if _has_device_caps(cluster, pod) else None


def _stronger_nominees(cluster: Cluster, pod: Pod) -> Iterator[remote_devices.Holder]:
    for node, pods in cluster.index(Holdings).nominated.items():
        for nominee in (each for each in pods.values() if each.priority > pod.priority):
            victims = cluster.allocations[nominee.uid].victims
            yield remote_devices.Holder(nominee, [node], victims=victims)


def _has_device_caps(cluster: Cluster, pod: Pod) -> bool:
    payers_caps = cluster.share_tree.payer(pod).caps if pod.devices else ()
    capped = {name.removesuffix(SHARED_SUFFIX) for cap in payers_caps for name in cap.amounts}
    backed = (each.resource for each in cluster.store.all(DeviceClass).values())
    return any(name.startswith(IMPLICIT_PREFIX) for name in capped) or not capped.isdisjoint(backed)


def assume(cluster: Cluster, pod: Pod, node: str, scope: Scope) -> tuple[Grant, ...]:
    """Return a grant for each of the pod's claims, or none if the node lacks the devices."""
    if (needs := pod.shape.devices) is None or pod.uid in cluster.extender_pods:
        return ()
    unallocated, allocated = verdicts.split(cluster, pod, needs)
    problem, on = Problem(tuple(n.spec for n in unallocated), needs.backed), cluster.nodes[node]
    with verdicts.usage_on(cluster, on) as usage:
        picks = verdicts.search_on(cluster, problem, on, usage).run()
    if isinstance(picks, str):  # a nominee may overtake the others on its node
        picks = verdicts.search_on(cluster, problem, on, cluster.index(Holdings).usage).run()
    if isinstance(picks, str):  # as for a placeholder
        return ()
    grants = [_grant(cluster, pod, need, each, joins=True) for need, each in allocated]
    for number, spec in enumerate(problem.specs_on(on)):
        allocation = allocation_of([pick for pick in picks if pick.claim == number], node)
        if number < len(unallocated):
            grants.append(_grant(cluster, pod, unallocated[number], allocation, joins=False))
        else:
            grants.append(DeviceGrant(pod.namespace, _name_for(pod, spec), "", spec, allocation))
    return tuple(grants)


def as_granted(cluster: Cluster, pod: Pod, node: str, grants: Iterable[Grant]) -> Pod:
    """Return the pod with the devices that it is granted among its requests."""
    needs, own = pod.shape.devices, [each for each in grants if isinstance(each, DeviceGrant)]
    if needs is None or not own:
        return pod
    counted = {need.entry for need in needs.claims if need.counted}
    uses = (use for g in own if not g.joins or g.entry in counted for use in g.allocation.uses)
    served = [each.resource for each in Problem((), needs.backed).served_on(cluster.nodes[node])]
    requests = verdicts.requests_with(needs, served, cluster.store.index(Inventory).amounts(uses))
    shape = with_amounts(pod.shape, requests)
    return pod if shape == pod.shape else replace(pod, shape=shape)


def within_reach(cluster: Cluster, allocation: Allocation) -> bool:
    """Return whether the allocation's node, as it is labelled now, reaches its devices."""
    table = cluster.table
    row = table.row_of.get(allocation.node)
    selectors = filter(None, (each.allocation.node_selector for each in allocation.device_grants))
    return row is not None and all(selected(table, each)[row] for each in selectors)


def contested(cluster: Cluster, holder: Pod, pod: Pod, nodes: Iterable[str]) -> list[str]:
    """Return the nodes where the pod may take a device for which the holder could use no other.

    Where any device would do for the holder, amounts are enough to keep some for it.
    """
    if not (holder.shape.devices and pod.shape.devices):
        return []
    inventory, found = cluster.store.index(Inventory), []
    wanted, asked = _criteria(holder.shape.devices), _criteria(pod.shape.devices)
    constrained = any(need.spec.constraints for need in holder.shape.devices.claims)
    for node in filter(None, map(cluster.nodes.get, nodes)):
        groups = inventory.groups_for(node)
        takes = {c.offered for each in asked for c in inventory.matches(each, groups).candidates}
        for criteria in wanted:
            suited = {c.offered for c in inventory.matches(criteria, groups).candidates}
            resources = {each.resource for each in suited}
            alike = sum(each.resource in resources for group in groups for each in group.devices)
            siblings = {other for each in suited for _, by in each.counters for other in by}
            overlaps = any(each.id in siblings for each in takes)  # as a GPU and its partitions do
            if overlaps or (suited & takes and (constrained or len(suited) < alike)):
                found.append(node.name)
                break
    return found


def search_some(cluster: Cluster, pod: Pod, work: int) -> bool:
    """Do some of the work that these filters would, and return whether none is left."""
    if (needs := pod.shape.devices) is None or needs.problem:
        return True
    now = cluster.index(VerdictCache).of(verdicts.problem_of(cluster, pod, needs))
    return _with_all_free(cluster, pod, needs).refresh(work) and now.refresh(work)


def reason(rejections: Iterable[Rejection]) -> str | None:
    """Return the reason of a pod whose selector fails, for which no autoscaler buys nodes."""
    failed = any(each.cause.startswith(SELECTOR_FAILED) for each in rejections)
    return SCHEDULER_ERROR if failed else None


def _criteria(needs: DeviceNeeds) -> set[Criteria]:
    requests = [request for need in needs.claims for request in need.spec.alternatives]
    requests += [request for each in needs.backed for request in each.requests]
    return {request.criteria for request in requests if not request.criteria.admin_access}


def _with_all_free(cluster: Cluster, pod: Pod, needs: DeviceNeeds) -> Verdicts:
    def is_allocated(need: ClaimNeed) -> bool:
        claim = cluster.store.get(ResourceClaim, need.shared, pod.namespace)
        return bool(claim and claim.allocation)

    specs = tuple(need.spec for need in needs.claims if not is_allocated(need))
    return cluster.index(VerdictCache).of(Problem(specs, needs.backed), all_free=True)


def _as_placed(
    others: FilterChain, cluster: Cluster, pod: Pod, nodes: Mask, scope: Scope
) -> Iterator[Rejection]:
    if why := others.pre_filter(cluster, pod, scope):
        cause = f"{_TOO_MANY} ({why.message.rstrip('.')})"
        yield Rejection(cause, nodes, why.requeue_on)
    else:
        for each in others.rejections(cluster, pod, scope):
            yield replace(each, nodes=each.nodes & nodes, excess=None)


def _may_hold_devices(pod: Pod) -> bool:
    return pod.shape.devices is not None


def _events(pod: Pod, needs: Iterable[ClaimNeed]) -> tuple[Event, ...]:
    changed = [ObjectChanged(ResourceClaim, n.shared, pod.namespace) for n in needs if n.shared]
    return (*changed, GrantsChanged(DeviceGrant)) if changed else ()


def _grant(
    cluster: Cluster, pod: Pod, need: ClaimNeed, allocation: DeviceAllocation, joins: bool
) -> DeviceGrant:
    entries = pod.devices.claims if pod.devices else ()
    name = need.shared or next((each.claim for each in entries if each.name == need.entry), "")
    claim = cluster.store.get(ResourceClaim, name, pod.namespace)
    if not (need.shared or (claim and claim.owner and claim.owner.uid == pod.uid)):
        name = f"{pod.uid}/{need.entry}"  # for a copy of a pod, or one that is only imagined
    return DeviceGrant(pod.namespace, name, need.entry, need.spec, allocation, joins)


def _name_for(pod: Pod, spec: ClaimSpec) -> str:
    """Name the claim for extended resources, so that making it twice makes one."""
    digest = hashlib.sha256(repr((pod.uid, spec)).encode()).hexdigest()
    return f"{pod.name[:200].rstrip('.-')}-extended-resources-{digest[:10]}"


_FLAGS = Flags.LEFT_TO_KUBE_SCHEDULER
SUITABLE = Filter(
    "device_selectors",
    _FLAGS,
    rejections=unsuitable,
    applies=lambda cluster, pod: pod.shape.devices,
)
# It also runs the other filters, so the registry gives it its `rejections`.
FREE = Filter(
    "devices",
    _FLAGS | Flags.TRANSIENT,
    pre_filter=pre_filter,
    assume=assume,
    applies=lambda cluster, pod: pod.shape.devices or pod.devices,
)
