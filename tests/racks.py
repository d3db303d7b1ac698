"""Short ways to write nodes in blocks and racks, and gangs that ask for them."""

import json

from podyard.model.kinds import POD_GROUP_VERSIONS
from tests.builders import node, pod, stored
from tests.pure.yard import member_of
from tests.simulating import thing

ZONE = "topology.kubernetes.io/zone"
BLOCK, RACK = "cloud.provider.com/topology-block", "cloud.provider.com/topology-rack"
GPU = "nvidia.com/gpu"


def racks(**sizes):
    """Return nodes of one CPU. `a1=3` makes a1-0 to a1-2, in rack 1 of block a."""
    return [
        node(f"{rack}-{n}", "1", labels={BLOCK: rack[0], RACK: rack[1:]})
        for rack, size in sizes.items()
        for n in range(size)
    ]


def gpu_nodes(count, per_rack=16, racks_per_block=8, blocks_per_zone=14):
    """Return nodes of 8 GPUs in three levels. The names of racks and blocks repeat."""

    def labels(rack):
        block, rack = divmod(rack, racks_per_block)
        zone, block = divmod(block, blocks_per_zone)
        return {ZONE: f"zone-{zone}", BLOCK: f"block-{block}", RACK: f"rack-{rack}"}

    room = {GPU: "8", "memory": "1Ti"}
    return [
        node(f"n{n}", "96", allocatable=room, labels=labels(n // per_rack)) for n in range(count)
    ]


def asking(name, minimum, required=None, preferred=None, **annotations):
    """Return the metadata of a member of a gang that requires or prefers a level."""
    metadata = member_of(name, minimum, required)
    metadata["annotations"] |= {"podyard/prefer-topology": preferred} if preferred else {}
    metadata["annotations"] |= annotations
    return metadata


def gang(size, required=None, preferred=None, name="g", minimum=None, **fields):
    metadata = asking(name, minimum or size, required, preferred)
    return [pod(f"{name}{n}", metadata=metadata, **fields) for n in range(size)]


def kai_constraint(required=None, preferred=None):
    levels = {"requiredTopologyLevel": required or "", "preferredTopologyLevel": preferred or ""}
    return {"topologyConstraint": levels}


def kai_member(role):
    labels = {"kai.scheduler/subgroup-name": role, "role": role}
    return {"labels": labels, "annotations": {"pod-group-name": "g"}}


def pod_group(dialect, **spec):
    kind = POD_GROUP_VERSIONS[dialect][0]
    made = thing(kind.name, "g", {"namespace": "default"}, spec=spec, apiVersion=kind.api_version)
    return kind.decode(json.dumps(stored(made)).encode())
