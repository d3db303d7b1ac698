"""What `explain` says of a pod's share."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from podyard.model.duration import spell
from podyard.model.pod import Pod
from podyard.scheduler.queries.shares import overruled
from podyard.scheduler.queue.backlog import Backlog
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.guarantees import guarantees, guarantor
from podyard.scheduler.state.past_use import PastUse
from podyard.scheduler.state.scope import Scope
from podyard.scheduler.state.shares import NOTHING, Shares
from podyard.scheduler.state.victim_policy import ByGuarantee
from podyard.scheduler.values.amounts import figure
from podyard.scheduler.values.explanation import as_date
from podyard.scheduler.values.share_tree import ShareNode


def share_facts(backlog: Backlog, pod: Pod) -> Iterator[str]:
    """Yield the standing of the pod's share and of its rival, and its guarantees and caps."""
    cluster, namespace = backlog.cluster, pod.namespace
    tree, used = cluster.share_tree, cluster.index(Shares).used
    payer = tree.payer(pod)
    share = payer.share
    asked_priority = backlog.sharing.asked_priority.get(pod.uid, pod.priority)
    yield from overruled(cluster, replace(pod, priority=asked_priority))
    rival = _rival(backlog, share)
    if rival or share.name in tree.shares:
        yield _standing(cluster, share, namespace)
    if rival:
        yield f"{_standing(cluster, *rival)}, the lowest of the others that wait"

    def uses(account: str, kind: str, resource: str, most: int) -> str:
        held = figure(resource, used.get(account, NOTHING).get(resource, 0))
        return f"uses {held} of its {kind} of {figure(resource, most)} {resource}"

    for each in share.path:
        for resource, most in sorted(guarantees(cluster).scaled.get(each.name, NOTHING).items()):
            fact = f"{each.title(namespace)} {uses(each.name, 'guarantee', resource, most)}"
            stated = each.guarantee[resource]
            yield f"{fact}, scaled down from {figure(resource, stated)}" if most < stated else fact
    if share.path[-1].guarantee:
        unit = backlog.unit_of(pod.uid)
        if within := guarantor(cluster, unit.pods[: unit.need] if unit else [pod]):
            yield f"it stays within the guarantee of {within.title(namespace)}"
            yield from _young_borrowers(cluster, pod, within)
        else:
            yield "it would borrow, so it reclaims nothing"
    for cap in payer.caps:
        who = f"{'its user in ' if cap.per_user else ''}{cap.share.title(namespace)}"
        for resource, most in cap.amounts.items():
            yield f"{who} {uses(cap.account, 'cap', resource, most)}"


def _young_borrowers(cluster: Cluster, pod: Pod, within: ShareNode) -> Iterator[str]:
    if pod.may_preempt and not cluster.no_preemption:
        due = ByGuarantee(cluster, pod, Scope(guarantor=within.name)).next_of_age
        if due < math.inf:
            least = spell(cluster.settings.fairness.min_run_time)
            rule = f"it may reclaim from borrowers that have run for {least}"
            yield f"{rule}, as the next will have at {as_date(due)}"


def _rival(backlog: Backlog, share: ShareNode) -> tuple[ShareNode, str] | None:
    """Return the waiting sibling with the lowest standing, at the nearest level that has one."""
    tree, standings = backlog.cluster.share_tree, backlog.ordering.standings()
    firsts = (unit.pods[0] for unit in backlog.queue.firsts())
    waiting = {
        each.name: (each, payer.namespace)
        for payer in set(map(tree.payer, firsts))
        for each in payer.share.path
    }
    for own in share.path:
        siblings = [n for n, (s, _) in waiting.items() if s.parent is own.parent and n != own.name]
        if siblings:
            return waiting[min(sorted(siblings), key=standings.of)]
    return None


def _standing(cluster: Cluster, share: ShareNode, namespace: str) -> str:
    shares = cluster.index(Shares)
    used, capacity = shares.used.get(share.name, NOTHING), shares.capacity()
    parts = {name: amount / capacity[name] for name, amount in used.items() if capacity.get(name)}
    resource = max(parts, key=parts.__getitem__, default=None)
    held = f"{parts[resource]:.1%} of all {resource}" if resource else "nothing"
    tilted, weight = cluster.index(PastUse).weights.get(share.name, 1), f"{share.weight:g}"
    if tilted < 0.99 * share.weight:
        weight += f", or {tilted:.2g} after its past use"
    guarantee = guarantees(cluster).scaled.get(share.name, NOTHING)
    weighted = shares.part(used, guarantee, capacity) / tilted
    title = share.title(namespace)
    return f"{title} holds {held} at weight {weight}: its weighted share is {weighted:.1%}"
