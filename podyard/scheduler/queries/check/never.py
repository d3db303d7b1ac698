"""Why some pods could never be placed.

That is said only of what no ending pod, returning node or device, new volume or new partner could
cure. Where it cannot be proven with little work, it is not said. Only `never_by_own_constraints`
assumes more.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec.structs import replace

from podyard.model.constraints import PodAffinity, Taint, Toleration
from podyard.model.dialects import own as own_dialect
from podyard.model.gang import Membership
from podyard.model.gang_spec import GangSpec, Topology
from podyard.model.node import Node
from podyard.model.pod import Pod
from podyard.model.quantity import show_amount
from podyard.model.storage import VolumeClaim
from podyard.model.volumes import Volume
from podyard.scheduler.filters import (
    caps,
    headroom,
    pool,
    unsupported,
    volume_claims,
)
from podyard.scheduler.filters.filter import FilterChain, Flags
from podyard.scheduler.filters.registry import FILTERS
from podyard.scheduler.queries.check import own_constraints
from podyard.scheduler.queries.check.causes import Miss, counted_causes, large_enough, nearest_miss
from podyard.scheduler.queries.check.effort import spend, steps_for
from podyard.scheduler.queries.check.empty_cluster import EmptyClusterView, Site
from podyard.scheduler.queries.check.together import copies_per_node, most_together
from podyard.scheduler.search.gangs import bounds
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.gangs import Gang, role_of
from podyard.scheduler.state.topology.levels import request_for
from podyard.scheduler.values.question import Batch
from podyard.scheduler.values.unschedulable import UNSUPPORTED, no_node_message
from podyard.text import some

_PERMANENT = FILTERS.lacking(Flags.TRANSIENT)
_ANY_POOL = _PERMANENT.without(pool.FILTER)
_ANY_SKEW = 2**30  # a node must still have the label
_MAX_CLASSES = 32
_TAINT_SETS_TRIED = 4


def never_alone(empty: EmptyClusterView, pod: Pod) -> str | None:
    """Return why this one pod of ours could never be placed, or None if it could."""
    cluster = empty.live
    spend(cluster, steps_for(pod))
    if unschedulable := pool.pre_filter(cluster, pod) or unsupported.pre_filter(cluster, pod):
        return unschedulable.message
    problem = pod.shape.devices and pod.shape.devices.problem
    if problem and problem[0] == UNSUPPORTED:
        return problem[1]
    why = _past_limits(cluster, pod) or _on_no_node(empty, pod, _PERMANENT)
    return f"{problem[1]} {why}" if why and problem else why


def never_fits(empty: EmptyClusterView, pod: Pod) -> str | None:
    """Return why a pending pod could never be placed, whichever scheduler it is for."""
    cluster = empty.live
    if not cluster.nodes:  # they are being replaced, or have yet to join
        return None
    if pod.scheduler == cluster.settings.scheduler_name:
        return never_alone(empty, pod)
    if unsupported.pre_filter(cluster, pod) or pod.shape.devices:
        return None  # its scheduler knows more than we do
    return _on_no_node(empty, replace(pod, gang=None), _ANY_POOL)


def never_together(
    empty: EmptyClusterView, batches: Sequence[Batch], need: int, gang: Gang | None = None
) -> str | None:
    """Return why `need` of these pods could never run at once, or None if they might."""
    if gang and (why := _never_for_later_members(empty, batches, gang)):
        return why
    if gang and gang.role_minimums and need == gang.missing(gang.spec.min_members):
        if why := _never_for_a_role(empty, batches, gang):
            return why
        batches = [_cut(each, gang.places_for(role_of(each.pod))) for each in batches]
        batches = [each for each in batches if each.copies]
    if gang and (why := _never_in_a_roles_domain(empty, batches, need, gang)):
        return why
    return _never_at_once(empty, batches, need, gang, gang.asked() if gang else None)


def _never_at_once(
    empty: EmptyClusterView,
    batches: Sequence[Batch],
    need: int,
    gang: Gang | None,
    topology: Topology | None,
) -> str | None:
    classes = _merged(empty.live, batches, topology)
    if need < 2 or len(classes) > _MAX_CLASSES:
        return None
    if over_cap := _over_cap(empty.live, classes, need):
        return over_cap

    def most_of(sites: list[Site], tolerations: tuple[Toleration, ...] = ()) -> int:
        tolerant = [replace(batch, pod=_tolerating(batch.pod, tolerations)) for batch in classes]
        return most_together(sites, tolerant, need, _PERMANENT)

    with empty.sites_for([batch.pod for batch in classes]) as sites:
        if (most := most_of(sites)) >= need:
            return None
        advice = _untolerated(sites, classes[0].pod, lambda more: most_of(sites, more) >= need)
    level = request_for(empty.live, topology).required if topology else ()
    shortage = _too_many(need, most, gang, level[-1] if level else "")
    return f"{advice} {shortage}" if advice else shortage


def never_by_own_constraints(
    empty: EmptyClusterView, batches: Sequence[Batch], need: int, everything: Sequence[Batch]
) -> str | None:
    """Return why the pods' affinity to each other, or their spread, keeps `need` from running.

    This is not certain: see `own_constraints`. `everything` is all the work that is being judged.
    """
    live, spare = empty.live, sum(batch.copies for batch in batches) - need
    for part in own_constraints.constrained_parts(live, batches)[:_MAX_CLASSES]:
        pods, wanted = [b.pod for b in part], sum(b.copies for b in part) - spare
        classes = _merged(live, part, None) if wanted > 1 else []
        if not 0 < len(classes) <= _MAX_CLASSES:
            continue
        uids = {pod.uid for pod in pods}
        others = [batch.pod for batch in everything if batch.pod.uid not in uids]
        with empty.sites_for(pods) as sites:
            if key := own_constraints.shared_topology(live, pods, others):
                # That is what a gang's topology means, which the bounds already know.
                gang = Membership(
                    "", own_dialect.DIALECT.name, "", GangSpec(topology=Topology(key))
                )
                as_gang = [replace(each, pod=replace(each.pod, gang=gang)) for each in classes]
                if (most := most_together(sites, as_gang, wanted, _PERMANENT)) < wanted:
                    return (
                        f"Pod affinity keeps {wanted} pods in one {key}, "
                        f"and at most {most} would ever fit in one."
                    )
            # A new node may be in a new domain, which would loosen any spread.
            elif len(sites) == 1 and not pods[0].shape.affinity.pod_affinity.required:
                own = sites[0].cluster
                capacity = copies_per_node(own, classes[0].pod, _PERMANENT)
                most = own_constraints.most_spread(live, own, pods[0], capacity, others)
                if most < wanted:
                    return (
                        f"{wanted} pods must run at once, and their topology spread "
                        f"constraints would never allow more than {most}."
                    )
    return None


def _never_for_a_role(empty: EmptyClusterView, batches: Sequence[Batch], gang: Gang) -> str | None:
    for role, short in gang.short_roles().items():
        own = [batch for batch in batches if role_of(batch.pod) == role]
        if sum(batch.copies for batch in own) < short:
            continue  # those that are yet to come may be smaller
        whys = [never_together(empty, own, short)]
        if short == 1:
            whys = [
                never_alone(empty, b.pod) for b in _merged(empty.live, own, None)[:_MAX_CLASSES]
            ]
        if all(whys):
            return f"Its gang needs {short} in the role {role}. {whys[0]}"
    return None


def _never_in_a_roles_domain(
    empty: EmptyClusterView, batches: Sequence[Batch], need: int, gang: Gang
) -> str | None:
    """Return why no domain could ever hold the members that a role must have in one."""
    spare = sum(batch.copies for batch in batches) - need
    confined = [role for role in gang.spec.roles if gang.request(role.name).required]
    for role in confined[:_MAX_CLASSES]:
        own = [batch for batch in batches if role_of(batch.pod) == role.name]
        count = sum(batch.copies for batch in own)
        least = min(max(count - spare, gang.short_roles()[role.name]), count)
        if why := _never_at_once(empty, own, least, None, role.topology):
            return f"Its gang needs {least} in the role {role.name}. {why}"
    return None


def _never_for_later_members(
    empty: EmptyClusterView, batches: Sequence[Batch], gang: Gang
) -> str | None:
    """Return why all the nodes together are too small for the room that the gang starts with."""
    if not (batches and gang.spec.has_later_members) or gang.has_begun:
        return None
    expected: Counter[str] = Counter()
    for role in gang.spec.roles:
        expected.update(
            {r: n * role.expected for r, n in role.shape.requests} if role.shape else {}
        )
    with empty.sites_for([batches[0].pod]) as sites:
        for resource, amount in (expected | Counter(dict(gang.spec.min_resources))).items():
            total = sum(
                node.allocatable.get(resource, 0) for node in sites[0].cluster.nodes.values()
            )
            if len(sites) == 1 and total < amount:  # or else nodes may be added
                asked, there = (show_amount(resource, each) for each in (amount, total))
                return f"Its gang needs room for {asked} {resource}, and all nodes have {there}."
    return None


def _cut(batch: Batch, most: int | None) -> Batch:
    return batch if most is None else replace(batch, copies=min(batch.copies, most))


def _too_many(need: int, most: int, gang: Gang | None, topology: str) -> str:
    """Word the shortage. It is the gang's only if `need` is what the gang lacks of its minimum."""
    where, minimum = (
        f" in one {topology}" if topology else "",
        gang.placeable_minimum if gang else None,
    )
    if not (gang and isinstance(minimum, int) and gang.missing(minimum) == need):
        return (
            f"Too many copies: {need} asked, and the most that would fit together{where} is {most}."
        )
    others = f" of the {need} that it lacks" if need < minimum else ""
    return f"Its gang needs {minimum} at once, and at most {most}{others} would ever fit{where}."


def _over_cap(cluster: Cluster, classes: Sequence[Batch], need: int) -> str | None:
    if len(classes) == 1:
        return _past_limits(cluster, classes[0].pod, need)
    least = bounds.least_total(cluster, [[each.pod] * each.copies for each in classes], need)
    return _past_limits(cluster, least) if least else None


def _past_limits(cluster: Cluster, pod: Pod, copies: int = 1) -> str | None:
    return caps.excess(cluster, pod, copies, alone=True) or headroom.never(cluster, pod, copies)


def _merged(cluster: Cluster, batches: Sequence[Batch], topology: Topology | None) -> list[Batch]:
    """Return the pods at their easiest, with one batch for each equivalence class."""
    classes: dict[Hashable, Batch] = {}
    for batch in batches:
        pod = _at_its_easiest(cluster, batch.pod)
        # One member that states a topology speaks for all.
        spec = topology and GangSpec(topology=topology)
        membership = replace(pod.gang, spec=spec) if spec and pod.gang else None
        pod = replace(pod, gang=membership)
        if known := classes.get(equivalence_key := FILTERS.equivalence_key(cluster, pod)):
            classes[equivalence_key] = replace(known, copies=known.copies + batch.copies)
        else:
            spend(cluster, steps_for(pod))
            classes[equivalence_key] = replace(batch, pod=pod)
    return list(classes.values())


def _on_no_node(empty: EmptyClusterView, pod: Pod, filters: FilterChain) -> str | None:
    """Return why the filters would reject the pod on every empty node, or None."""
    pod = _at_its_easiest(empty.live, pod)

    def fits(sites: list[Site], tolerations: tuple[Toleration, ...] = ()) -> bool:
        tolerant = _tolerating(pod, tolerations)
        # A new node may get any value of a topology label.
        tries = (tolerant, *[replace(tolerant, gang=None)] * (len(sites) - 1))
        pairs = zip(sites, tries, strict=True)
        return any(not filters.rejected_nodes(site.cluster, each).all() for site, each in pairs)

    with empty.sites_for([pod]) as sites:
        if fits(sites):
            return None
        if advice := _untolerated(sites, pod, lambda more: fits(sites, more)):
            return advice
        own = sites[0].cluster
        nearest = _nearest_miss(sites, pod, filters)
        if not nearest:
            return no_node_message(counted_causes(own, pod, filters), len(own.table))
        barred = counted_causes(own, pod, filters, large_enough(own, pod))
    causes = [f"{n} {cause}" for cause, n in sorted(barred.items()) if "node(s)" in cause]
    if causes:
        return f"It may not use the nodes that are large enough: {some(causes)}."
    return f"No node is large enough: {nearest.lacks}.{_tolerance_needed(pod, nearest.node)}"


def _nearest_miss(sites: Sequence[Site], pod: Pod, filters: FilterChain) -> Miss | None:
    """Return the nearest miss. It is on a tainted node if no other has a resource at all."""

    def nearest(asking: Pod) -> Miss | None:
        misses = (nearest_miss(site.cluster, asking, filters) for site in sites)
        return max(filter(None, misses), key=lambda miss: miss[:2], default=None)

    def has_every_resource(miss: Miss) -> bool:
        return all(miss.node.allocatable.get(resource) for resource, _ in pod.shape.requests)

    usable = nearest(pod)
    if usable is None or has_every_resource(usable):
        return usable
    tainted = nearest(_tolerating(pod, (Toleration("", "Exists"),)))
    return tainted if tainted and has_every_resource(tainted) else usable


def _tolerance_needed(pod: Pod, node: Node) -> str:
    keys = _barring_keys(pod, node.taints)
    return f" It must also tolerate the {_taints_named(keys)} to use that node." if keys else ""


def _barring_keys(pod: Pod, taints: Iterable[Taint]) -> tuple[str, ...]:
    hard = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    barring = (t for t in hard if not any(o.tolerates(t) for o in pod.shape.tolerations))
    return tuple(sorted({taint.key for taint in barring}))


def _taints_named(keys: Sequence[str]) -> str:
    return f"taint{'s' if len(keys) > 1 else ''} {' and '.join(keys)}"


def _untolerated(
    sites: Sequence[Site], pod: Pod, would_do: Callable[[tuple[Toleration, ...]], bool]
) -> str | None:
    """Name the taints that alone stand in the way, if there are such."""
    sets: set[tuple[str, ...]] = set()
    for cluster, _ in sites:
        grouping = cluster.table.grouped("taints", lambda node: node.taints)
        codes = set(grouping.codes[large_enough(cluster, pod)].tolist())
        for taints in (taints for taints, code in grouping.code_of.items() if code in codes):
            sets.add(_barring_keys(pod, taints))
    for keys in sorted(sets - {()}, key=lambda keys: (len(keys), keys))[:_TAINT_SETS_TRIED]:
        if would_do(tuple(Toleration(key, "Exists") for key in keys)):
            return (
                f"It must tolerate the {_taints_named(keys)} to use the nodes that could hold it."
            )
    return None


def _tolerating(pod: Pod, more: tuple[Toleration, ...]) -> Pod:
    if not more:
        return pod
    return replace(pod, shape=replace(pod.shape, tolerations=pod.shape.tolerations + more))


def _at_its_easiest(cluster: Cluster, pod: Pod) -> Pod:
    """Return the pod without needs that others may yet meet: partners, an even spread, volumes."""
    shape = pod.shape
    if not (shape.volumes or shape.spreads or shape.affinity.pod_affinity.required):
        return pod

    def settled(volume: Volume) -> bool:
        source = volume.persistent_volume_claim
        claim = source and cluster.store.get(VolumeClaim, source.claim_name, pod.namespace)
        alone = replace(pod, shape=replace(shape, volumes=(volume,)))
        return bool(claim and claim.bound and not volume_claims.pre_filter(cluster, alone))

    affinity = replace(shape.affinity, pod_affinity=PodAffinity())
    volumes = tuple(filter(settled, shape.volumes))
    spreads = tuple(replace(spread, max_skew=_ANY_SKEW) for spread in shape.spreads)
    return replace(pod, shape=replace(shape, affinity=affinity, spreads=spreads, volumes=volumes))
