"""Checking placements as the API server holds them, with none of podyard's own arithmetic.

It knows only what the workloads use: main containers' requests, and selectors of `matchLabels`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache

from kubernetes.utils import parse_quantity

from podyard.sandbox.cluster import Manifest

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_parse = cache(parse_quantity)


def faults(nodes: Sequence[Manifest], pods: Sequence[Manifest]) -> list[str]:
    """Every over-committed resource, and every broken rule of spread or anti-affinity."""
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    return [*_over_committed(nodes, bound), *_broken_rules(nodes, bound)]


def left_out(nodes: Sequence[Manifest], pods: Sequence[Manifest]) -> list[str]:
    """The unbound pods for which some node still has the resources."""
    used = _used(pods)
    rooms = [(room, used[name]) for name, room in _allocatable(nodes).items()]

    @cache
    def fits(asked: tuple[tuple[str, Decimal], ...]) -> bool:
        return any(
            all(taken[resource] + amount <= room.get(resource, 0) for resource, amount in asked)
            for room, taken in rooms
        )

    unbound = (pod for pod in pods if not pod["spec"].get("nodeName"))
    return [pod["metadata"]["name"] for pod in unbound if fits(tuple(requests(pod).items()))]


def device_faults(claims: Sequence[Manifest], pods: Sequence[Manifest]) -> Iterator[str]:
    """Every device that is given twice, and every bound pod that has none on its node.

    A pool has the name of its node.
    """
    given: Counter[tuple[str, str]] = Counter()
    node_of = {}
    for status in (claim["status"] for claim in claims if claim["status"].get("allocation")):
        for result in status["allocation"]["devices"]["results"]:
            given[result["pool"], result["device"]] += 1
            node_of |= {each["uid"]: result["pool"] for each in status.get("reservedFor", ())}
    yield from (f"{device} is given {times} times" for device, times in given.items() if times > 1)
    for pod in pods:
        if pod["spec"].get("nodeName") != node_of.get(pod["metadata"]["uid"]):
            yield f"{pod['metadata']['name']} and its device are not on one node"


def requests(pod: Manifest) -> Counter[str]:
    total = Counter(pods=1)
    for container in pod["spec"]["containers"]:
        total.update(_amounts(container["resources"].get("requests", {})))
    return total


def _over_committed(nodes: Sequence[Manifest], bound: Sequence[Manifest]) -> Iterator[str]:
    room = _allocatable(nodes)
    for node, amounts in _used(bound).items():
        for resource, amount in amounts.items():
            has = room.get(node, {}).get(resource, 0)
            if amount > has:
                yield f"{node} has {has} {resource} but was given {amount}"


def _broken_rules(nodes: Sequence[Manifest], bound: Sequence[Manifest]) -> Iterator[str]:
    """No pod ever leaves, so a rule that held at each bind still holds."""
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}

    def domain(pod: Manifest, key: str) -> str | None:
        return labels.get(pod["spec"]["nodeName"], {}).get(key)

    @cache
    def census(namespace: str, selector: frozenset, key: str) -> Counter[str | None]:
        found = Counter({each[key]: 0 for each in labels.values() if key in each})
        for pod in bound:
            if pod["metadata"]["namespace"] == namespace and _matches(pod, selector):
                found[domain(pod, key)] += 1
        return found

    for pod in bound:
        name, namespace, spec = pod["metadata"]["name"], pod["metadata"]["namespace"], pod["spec"]
        for rule in spec.get("topologySpreadConstraints", ()):
            selector, key = _terms(rule)
            counts, here = census(namespace, selector, key), domain(pod, key)
            if (skew := counts[here] - min(counts.values())) > rule["maxSkew"]:
                yield f"{name} is in {here}, which has a skew of {skew}"
        for rule in spec.get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ()):
            selector, key = _terms(rule)
            here = domain(pod, key)
            if here and census(namespace, selector, key)[here] > _matches(pod, selector):
                yield f"{name} shares {here} with a pod that it must avoid"


def _terms(rule: Manifest) -> tuple[frozenset, str]:
    return frozenset(rule["labelSelector"]["matchLabels"].items()), rule["topologyKey"]


def _matches(pod: Manifest, selector: frozenset) -> bool:
    return selector <= pod["metadata"].get("labels", {}).items()


def _used(pods: Sequence[Manifest]) -> defaultdict[str, Counter[str]]:
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        if node := pod["spec"].get("nodeName"):
            used[node].update(requests(pod))
    return used


def _allocatable(nodes: Sequence[Manifest]) -> dict[str, dict[str, Decimal]]:
    return {node["metadata"]["name"]: _amounts(node["status"]["allocatable"]) for node in nodes}


def _amounts(quantities: Mapping[str, str]) -> dict[str, Decimal]:
    return {resource: _parse(quantity) for resource, quantity in quantities.items()}
