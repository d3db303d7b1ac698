"""Stores what the nodes offer, so that the next leader also knows those that are away."""

from collections.abc import Collection, Iterable

import msgspec

from podyard.broker.connection import Broker
from podyard.broker.ledger import parse
from podyard.model.constraints import Taint
from podyard.model.meta import Labels, Wire
from podyard.model.node import Node

_KEY = "nodes"


class KnownNode(Wire, frozen=True):
    """All that decides whether a pod could ever run on a node."""

    name: str
    labels: Labels
    allocatable: dict[str, int]
    taints: tuple[Taint, ...] = ()
    declared_features: frozenset[str] = frozenset()
    ailing_devices: tuple[tuple[str, int], ...] = ()
    gone_at: float | None = None

    @classmethod
    def of(cls, node: Node, gone_at: float | None) -> "KnownNode":
        """Return the record of a node."""
        offers = node.labels, node.allocatable, node.taints, node.declared_features
        return cls(node.name, *offers, node.ailing_devices, gone_at)

    def as_node(self) -> Node:
        """Return the node as it would be if it came back."""
        return Node(
            uid=self.name,
            name=self.name,
            version=0,
            labels=self.labels,
            allocatable=self.allocatable,
            taints=self.taints,
            cordoned=False,
            ready=True,
            declared_features=self.declared_features,
            ailing_devices=self.ailing_devices,
        )


def read(broker: Broker) -> list[KnownNode]:
    """Return the stored nodes that can be read."""
    texts = broker.client.hvals(broker.key(_KEY))
    return list(filter(None, (parse(text, KnownNode) for text in texts)))


def write(broker: Broker, changed: Iterable[KnownNode], dropped: Collection[str]) -> int:
    """Store some nodes and delete others. Return how many are stored then."""
    key, pipeline = broker.key(_KEY), broker.client.pipeline()
    if texts := {node.name: msgspec.json.encode(node) for node in changed}:
        pipeline.hset(key, mapping=texts)
    if dropped:
        pipeline.hdel(key, *dropped)
    return int(pipeline.hlen(key).execute()[-1])
