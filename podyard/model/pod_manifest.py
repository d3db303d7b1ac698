"""Defines the parts of a Pod that we read, as the API spells them."""

from datetime import datetime

from msgspec import field

from podyard.model.constraints import Affinity, Port, Spread, Toleration
from podyard.model.container_status import ContainerStatus, Resources
from podyard.model.meta import Condition, Metadata, Wire, epoch_seconds
from podyard.model.quantity import Quantity
from podyard.model.volumes import Volume


class RestartRule(Wire, frozen=True):
    """An entry of a container's `restartPolicyRules`."""

    action: str = ""


class VolumeMount(Wire, frozen=True):
    """The part of a volume mount that needs a node feature."""

    bind_mount_options: tuple[str, ...] = ()


class Container(Wire, frozen=True):
    """A container or an init container."""

    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    stdin: bool = False

    @property
    def is_sidecar(self) -> bool:
        """Return whether this init container keeps running beside the main ones."""
        return self.restart_policy == "Always"


class Named(Wire, frozen=True):
    """A list entry of which only the name is read."""

    name: str = ""


class ClaimEntry(Wire, frozen=True):
    """An entry of `resourceClaims` or its status, or the status of the extended resources."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Wire, frozen=True):
    """How a pod joins one of Kubernetes' own PodGroups."""

    pod_group_name: str = ""


class WorkloadRef(Wire, frozen=True):
    """How a pod joins a group of a Workload, in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Wire, frozen=True):
    """A Pod's spec."""

    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    priority: int = 0
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    preemption_policy: str = "PreemptLowerPriority"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[ClaimEntry, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    host_network: bool = False
    host_users: bool = True
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadRef | None = None


class ClaimedAmount(Wire, frozen=True):
    """An amount of one node resource that a ResourceClaim uses."""

    name: str = ""
    quantity: Quantity = 0
    per_pod: Quantity = 0
    per_container: Quantity = 0


class NodeResourceClaim(Wire, frozen=True):
    """What a ResourceClaim takes of the node's own resources, such as its CPUs."""

    containers: tuple[str, ...] = ()
    mapping: tuple[ClaimedAmount, ...] = ()
    overhead: tuple[ClaimedAmount, ...] = ()


class PodStatus(Wire, frozen=True):
    """A Pod's status."""

    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeResourceClaim, ...] = ()
    resource_claim_statuses: tuple[ClaimEntry, ...] = ()
    extended_resource_claim_status: ClaimEntry | None = None

    @property
    def ended(self) -> float | None:
        """Return when the last container exited, unless the end of one is not recorded."""
        ends = [each.state.terminated for each in self.container_statuses]
        if not any(ends):  # they never started, perhaps because an init container failed
            inits = (each.state.terminated for each in self.init_container_statuses)
            ends = [end for end in inits if end and end.exit_code]
        times = [epoch_seconds(end.finished_at) for end in ends if end and end.finished_at]
        return max(times) if times and len(times) == len(ends) else None

    def condition(self, kind: str) -> Condition | None:
        """Return the condition of this type, if there is one."""
        for found in self.conditions:
            if found.type == kind:
                return found
        return None


class PodManifest(Wire, frozen=True):
    """A Pod as the API spells it."""

    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def bound(self) -> float | None:
        """Return when it got its node, if it has one."""
        if not self.spec.node_name:
            return None
        scheduled = self.status.condition("PodScheduled")
        at = (scheduled and scheduled.last_transition_time) or self.metadata.creation_timestamp
        return epoch_seconds(at) if at else None
