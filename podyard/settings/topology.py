"""Defines the settings that say how nodes are grouped into racks, blocks and zones."""

from podyard.model.names import LABEL_KEY
from podyard.settings.section import Section

MOST_LEVELS = 16

# With no setting, the levels are these two, followed by the network that labels the most nodes.
REGION_AND_ZONE = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
KNOWN_NETWORKS = (
    tuple(f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock", "host")),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)),
    ("oci.oraclecloud.com/host.network_block_id", "oci.oraclecloud.com/host.rack_id"),
    (
        *(f"ib.coreweave.cloud/{each}" for each in ("fabric", "superpod", "leafgroup")),
        "node.coreweave.cloud/rack",
    ),
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in (3, 2, 1, 0)),
    tuple(f"network.topology.nvidia.com/{each}" for each in ("core", "spine", "leaf")),
    ("cloud.provider.com/topology-block", "cloud.provider.com/topology-rack"),
    ("nvidia.com/gpu.clique",),
)


class TopologySettings(Section, frozen=True):
    """The settings under `topology`."""

    levels: tuple[str, ...] | None = None  # node labels, the widest first

    def __post_init__(self) -> None:
        levels = self.levels or ()
        if len(levels) > MOST_LEVELS:
            raise ValueError(f"levels may list at most {MOST_LEVELS} labels")
        for position, label in enumerate(levels):
            if not LABEL_KEY.fullmatch(label):
                raise ValueError(f"levels: no node can have the label {label[:80]!r}")
            if label in levels[:position]:
                raise ValueError(f"levels lists {label} twice")
