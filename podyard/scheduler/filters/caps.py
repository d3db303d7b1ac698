"""No pod takes its share or its user past a cap. More nodes would not help, so it is a pre-filter.

Work that may not be reclaimed is capped at its share's guarantee.
"""

from collections.abc import Hashable, Iterator

from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.workload import PREEMPTIBLE
from podyard.scheduler.filters.filter import Filter
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import covers, guarantees
from podyard.scheduler.state.scope import DEFAULT_SCOPE, Scope
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.values.events import Event, UsageFell
from podyard.scheduler.values.share_tree import Cap, ShareNode
from podyard.scheduler.values.unschedulable import Unschedulable

OVER_CAP = "OverCap"


def pre_filter(cluster: Cluster, pod: Pod, scope: Scope = DEFAULT_SCOPE) -> Unschedulable | None:
    """Keep the pod waiting if it would pass a cap at any level."""
    if not cluster.share_tree.has_caps and pod.workload.preemptible:
        return None
    return next(_excesses(cluster, pod, 1, alone=False, guarantor=scope.guarantor), None)


def excess(cluster: Cluster, pod: Pod, copies: int = 1, *, alone: bool = False) -> str | None:
    """Return a message naming the cap that so many copies of the pod would pass, or None.

    If `alone`, no other pods are counted.
    """
    return next((why.message for why in _excesses(cluster, pod, copies, alone=alone)), None)


def events(cluster: Cluster, pod: Pod) -> list[Event]:
    """Return the events after which the pod may be further from one of its caps."""
    payer = cluster.share_tree.payer(pod)
    own = [] if pod.workload.preemptible else [payer.share.name]
    return list(map(UsageFell, [*own, *(cap.account for cap in payer.caps)]))


def is_shared(cap: Cap, guarantor: str | None) -> bool:
    """Return whether work within that share's guarantee may reclaim room under the cap."""
    return not cap.per_user and guarantor in cap.share.descendants


def _excesses(
    cluster: Cluster, pod: Pod, copies: int, *, alone: bool, guarantor: str | None = None
) -> Iterator[Unschedulable]:
    payer = cluster.share_tree.payer(pod)
    ledger = {} if alone else cluster.index(Shares).used
    for cap in payer.caps:
        used, limits = ledger.get(cap.account, NOTHING), cap.amounts
        for resource, amount in pod.shape.requests:
            if (
                resource in limits
                and used.get(resource, 0) + copies * amount > (most := limits[resource])
                and not is_shared(cap, guarantor)
            ):
                # What is in use is left out, or the condition would be rewritten at each change.
                who = cap.share.title(pod.namespace)
                who = f"Each user of {who}" if cap.per_user else who[0].upper() + who[1:]
                limit = f"{who} is capped at {show_amount(resource, most)} {resource}"
                yield _waiting(limit, copies * amount > most, cap.account)
    if not pod.workload.preemptible:
        yield from _beyond_guarantee(cluster, pod, payer.share, copies, alone)


def _beyond_guarantee(
    cluster: Cluster, pod: Pod, share: ShareNode, copies: int, alone: bool
) -> Iterator[Unschedulable]:
    guaranteed = guarantees(cluster)
    # Nodes that have gone may come back, so only the stated guarantee rules a pod out for good.
    stated = dict.fromkeys(guaranteed.devices, 0) | share.guarantee
    now = dict(guaranteed.limits.get(share.name, NOTHING))
    for child in share.children:
        for resource, amount in child.guarantee.items():
            stated[resource] -= amount
            now[resource] -= guaranteed.scaled[child.name][resource]
    requests = [(resource, copies * amount) for resource, amount in pod.shape.requests]
    claims = pod.shape.devices.claims if pod.shape.devices else ()
    if not (all(each.counted for each in claims) or any(name in stated for name, _ in requests)):
        return  # of those that share a claim, the one that gets its devices is judged with them
    used = cluster.index(Shares).unpreemptible.get(share.name, NOTHING)
    never = not covers(stated, NOTHING, requests)
    if never or not (alone or covers(now, used, requests)):
        whose = share.title(pod.namespace)
        limit = f'With {PREEMPTIBLE} "false", work is capped at the guarantee of {whose}'
        yield _waiting(limit, never, share.name)


def _waiting(limit: str, never: bool, account: str) -> Unschedulable:
    rest = "; this waits until more of its pods have ended."
    if never:
        rest = ", which is less than this asks for."
    return Unschedulable(OVER_CAP, limit + rest, (UsageFell(account),))


def equivalence_key(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """Return who is charged for the pod, and whether it may borrow."""
    return cluster.share_tree.payer(pod).tenant, pod.workload.preemptible


FILTER = Filter("caps", pre_filter=pre_filter, key=equivalence_key)
