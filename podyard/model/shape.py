"""Describes what a pod asks of a node, apart from which pod it is."""

from functools import lru_cache

from podyard.model.constraints import Affinity, Port, Spread, Toleration
from podyard.model.devices.needs import DeviceNeeds
from podyard.model.features import features_needed
from podyard.model.meta import Pairs, Value, pairs
from podyard.model.pod_manifest import PodManifest
from podyard.model.requests import Amounts, pod_requests
from podyard.model.volumes import Volume


class Shape(Value, frozen=True, cache_hash=True):
    """A pod's requests and constraints.

    Pods made from one template share one of these, and so share all that is cached for it.
    """

    requests: Amounts
    node_selector: Pairs = ()
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    spreads: tuple[Spread, ...] = ()
    host_ports: tuple[Port, ...] = ()
    volumes: tuple[Volume, ...] = ()
    images: tuple[str, ...] = ()
    devices: DeviceNeeds | None = None  # the scheduler fills it in, from the pod's claims
    node_features: tuple[str, ...] = ()  # that its node must declare
    unknown_fields: tuple[str, ...] = ()  # that may bear on placement; only while it is unbound
    unreadable: str = ""  # the first field that had to be left out


def shape_of(pod: PodManifest, unknown_fields: tuple[str, ...] = ()) -> Shape:
    """Return the shared shape of a pod."""
    spec = pod.spec
    lasting = [*spec.containers, *[c for c in spec.init_containers if c.is_sidecar]]
    return shared(
        Shape(
            requests=pod_requests(pod),
            node_selector=pairs(spec.node_selector),
            affinity=spec.affinity,
            tolerations=spec.tolerations,
            spreads=spec.topology_spread_constraints,
            host_ports=tuple([p for c in lasting for p in c.ports if p.host_port > 0]),
            volumes=tuple([volume for volume in spec.volumes if volume.limits_placement]),
            images=tuple([c.image for c in spec.init_containers + spec.containers]),
            node_features=features_needed(spec),
            unknown_fields=unknown_fields,
        )
    )


@lru_cache(maxsize=512)
def shared(shape: Shape) -> Shape:
    """Return the first of several equal shapes, so that the rest can be freed."""
    return shape
