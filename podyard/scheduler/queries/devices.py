"""What the stage that writes ResourceClaims, and an explanation, ask about devices."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from podyard.model.devices.claims import ClaimKey, ResourceClaim, Use
from podyard.model.devices.requests import Request, as_quantity
from podyard.model.devices.slices import Device
from podyard.model.pod import Pod
from podyard.model.shape import Shape
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.devices import verdicts
from podyard.scheduler.state.devices.amounts import DeviceAmounts, as_stated
from podyard.scheduler.state.devices.holdings import Holdings
from podyard.scheduler.state.devices.inventory import Inventory
from podyard.scheduler.values.allocation import DeviceGrant
from podyard.scheduler.values.devices import Availability
from podyard.text import counted, one_line

_AT_LEAST = re.compile(
    r"""device\.capacity\[["'][\w.-]+["']\]\.(\w+)\.compareTo\(quantity\(["'](\w+)["']\)\) *>= *0"""
)
_MOST_DESCRIBED = 4  # requests


class DeviceQueries:
    """The part of the view that knows who holds which device. Ask `in_use` before the rest."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._amounts = cluster, cluster.index(DeviceAmounts)

    @property
    def in_use(self) -> bool:
        """Return whether any pod has needed devices."""
        return self._amounts.active

    @property
    def catching_up(self) -> bool:
        """Return whether some pods have yet to be given the latest changes to their claims."""
        return bool(self._amounts.stale)

    @property
    def _holdings(self) -> Holdings:
        return self._cluster.index(Holdings)

    def stated_shape(self, pod: Pod) -> Shape:
        """Return any pod's shape as the watch shows it, without the devices that it counts as."""
        return as_stated(pod.shape)

    def device(self, use: Use) -> Device | None:
        """Return the device as its driver publishes it, unless it has gone."""
        offered = self._cluster.store.index(Inventory).devices.get(use.device)
        return offered.device if offered else None

    def granted(self, key: ClaimKey) -> Mapping[str, DeviceGrant]:
        """Return the grants for the claim, by their pods' UIDs, in the order of their making."""
        return self._holdings.granted.get(key, {})

    def reserved_for(self, uid: str) -> Collection[ClaimKey]:
        """Return the claims that list the pod as a consumer."""
        return self._holdings.reserved.get(uid, ())

    def has_left(self, uid: str, claim: ResourceClaim) -> bool:
        """Return whether a consumer of the claim is known to be on no node."""
        return self._holdings.has_left(uid, claim)

    def is_abandoned(self, claim: ResourceClaim) -> bool:
        """Return whether only grants, if anything, need the claim's allocation."""
        return self._holdings.is_abandoned(claim)

    def availability(self, grant: DeviceGrant) -> Availability:
        """Return whether the grant's devices can be written beside what other claims list."""
        return self._holdings.availability(grant.key, grant.allocation.uses)

    def in_the_way(self, grant: DeviceGrant) -> list[ResourceClaim]:
        """Return the claims that may have to be cleared before the grant can be written."""
        return list(self._holdings.uncleared(grant.allocation.uses))


def shortages(cluster: Cluster, pod: Pod, rows: Iterable[int]) -> Iterator[str]:
    """Say which of the pod's requests none of these nodes has the free devices for."""
    if (needs := pod.shape.devices) is None or needs.problem:
        return
    inventory, usage = cluster.store.index(Inventory), cluster.index(Holdings).usage
    nodes = [cluster.table.nodes[row] for row in rows]
    specs = verdicts.problem_of(cluster, pod, needs).specs
    for alternatives in [each for spec in specs for each in spec.requests][:_MOST_DESCRIBED]:
        facts = []
        for request in alternatives:
            suited = [
                inventory.matches(request.criteria, inventory.groups_for(n))[0] for n in nodes
            ]
            admin = request.criteria.admin_access
            free = [sum(admin or usage.admits(*each) for each in found) for found in suited]
            most, largest, wanted = max(free), max(map(len, suited)), request.count or 1
            if most >= wanted:
                break
            fact = f"needs {_in_words(request)}; "
            if not largest:
                facts.append(f"{fact}no node has such a device")
                continue
            fact += f"the most free on one node is {most}"
            fact += f", on {nodes[free.index(most)].name}" if most else ""
            facts.append(fact + (f"; the largest node has {largest} in all" * (largest < wanted)))
        else:
            yield ", or else ".join(facts)


def _in_words(request: Request) -> str:
    criteria = request.criteria
    how_many = counted(request.count, "device") if request.count else "all the devices"
    words = [f"{how_many} of class {criteria.device_class}"]
    for expression in criteria.selectors:
        least = _AT_LEAST.fullmatch(expression.strip())
        words.append(
            f"with {least[2]} of {least[1]}" if least else f"where {one_line(expression)[:200]}"
        )
    for name, milli in criteria.capacity:
        words.append(f"with {as_quantity(milli)} of {name}")
    return " ".join(words)
