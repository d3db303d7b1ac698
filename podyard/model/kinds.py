"""Lists the kinds that the scheduler reads, with the API path and the decoder of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from podyard.model import storage, storage_drivers
from podyard.model.budget import decode_budget
from podyard.model.devices.claims import decode_claim, decode_template
from podyard.model.devices.classes import decode_device_class, decode_taint_rule
from podyard.model.devices.slices import decode_slice
from podyard.model.dialects.registry import DIALECTS
from podyard.model.job import decode_job
from podyard.model.namespace import decode_namespace
from podyard.model.node import decode_node
from podyard.model.pod import decode_pod
from podyard.model.priority_class import decode_priority_class


class Versioned(Protocol):
    """An object that has a UID and a resource version."""

    @property
    def uid(self) -> str: ...
    @property
    def version(self) -> int: ...


T = TypeVar("T", bound=Versioned)


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A kind of Kubernetes object, and how to fetch and decode it."""

    name: str
    plural: str
    decode: Callable[[bytes | msgspec.Raw], T]  # from JSON; raises ValueError
    api_version: str = "v1"

    @property
    def is_custom(self) -> bool:
        """Return whether the kind comes from a CRD, and not from Kubernetes itself."""
        group = self.api_version.rpartition("/")[0]
        return "." in group and not group.endswith(".k8s.io")

    @property
    def path(self) -> str:
        """Return the API path of the collection."""
        root = "api" if self.api_version == "v1" else "apis"
        return f"/{root}/{self.api_version}/{self.plural}"


PODS = Kind("Pod", "pods", decode_pod)
NODES = Kind("Node", "nodes", decode_node)
NAMESPACES = Kind("Namespace", "namespaces", decode_namespace)
BUDGETS = Kind("PodDisruptionBudget", "poddisruptionbudgets", decode_budget, "policy/v1")
JOBS = Kind("Job", "jobs", decode_job, "batch/v1")  # optional

# Those of dynamic resource allocation are optional.
_DRA = "resource.k8s.io/v1"
DEVICE_CLASSES = Kind("DeviceClass", "deviceclasses", decode_device_class, _DRA)
RESOURCE_SLICES = Kind("ResourceSlice", "resourceslices", decode_slice, _DRA)
RESOURCE_CLAIMS = Kind("ResourceClaim", "resourceclaims", decode_claim, _DRA)
CLAIM_TEMPLATES = Kind("ResourceClaimTemplate", "resourceclaimtemplates", decode_template, _DRA)
TAINT_RULES = tuple(
    Kind("DeviceTaintRule", "devicetaintrules", decode_taint_rule, _DRA + stage)
    for stage in ("", "beta2", "alpha3")
)
DEVICE_KINDS: tuple[Kind[Any], ...] = (
    DEVICE_CLASSES,
    RESOURCE_SLICES,
    RESOURCE_CLAIMS,
    CLAIM_TEMPLATES,
    *TAINT_RULES,
)

VOLUME_CLAIMS = Kind("PersistentVolumeClaim", "persistentvolumeclaims", storage.decode_claim)
VOLUMES = Kind("PersistentVolume", "persistentvolumes", storage.decode_volume)
_STORAGE = "storage.k8s.io/v1"
STORAGE_KINDS: tuple[Kind[Any], ...] = (
    VOLUME_CLAIMS,
    VOLUMES,
    Kind("StorageClass", "storageclasses", storage_drivers.decode_class, _STORAGE),
    Kind("CSIDriver", "csidrivers", storage_drivers.decode_driver, _STORAGE),
    Kind("CSINode", "csinodes", storage_drivers.decode_csi_node, _STORAGE),
    Kind("CSIStorageCapacity", "csistoragecapacities", storage_drivers.decode_capacity, _STORAGE),
    Kind("VolumeAttachment", "volumeattachments", storage_drivers.decode_attachment, _STORAGE),
)

# The daemon watches each of these and passes what it sees to `Scheduler.observe` and `forget`.
PLACEMENT_KINDS: tuple[Kind[Any], ...] = (NODES, PODS, NAMESPACES, BUDGETS, *STORAGE_KINDS)

# By dialect, the newest API version first. The scheduler reads these too, if a cluster has them.
POD_GROUP_VERSIONS = {
    each.name: [Kind(each.kind, f"{each.kind.lower()}s", each.decode, v) for v in each.api_versions]
    for each in DIALECTS
    if each.api_versions
}
POD_GROUPS = {dialect: versions[0] for dialect, versions in POD_GROUP_VERSIONS.items()}
# Optional, and read only for the PodGroups that name one.
PRIORITY_CLASSES = Kind(
    "PriorityClass", "priorityclasses", decode_priority_class, "scheduling.k8s.io/v1"
)
