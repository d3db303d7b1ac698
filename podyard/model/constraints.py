"""Defines what a pod's spec can say about where it runs."""

import re

from msgspec import field

from podyard.model.meta import Wire
from podyard.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, int64

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")
# Taints that Kubernetes, a node's agents or its provisioner set for a while and lift by themselves.
_PASSING_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "readiness.k8s.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "aws-node-termination-handler/",
)
_PASSING_SUFFIXES = ("not-ready", "NotReady", "/uninitialized")  # Cilium, Istio, CSI drivers
_PASSING_KEYS = {
    "karpenter.sh/unregistered",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "cloud.google.com/impending-node-termination",
    "weave.works/kured-node-reboot",
    "podyard/unreadable",
}


class Taint(Wire, frozen=True):
    """A taint of a node."""

    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def is_passing(self) -> bool:
        """Return whether it reflects a node's present state, and not the node's purpose."""
        key = self.key
        return (
            key in _PASSING_KEYS
            or key.startswith(_PASSING_PREFIXES)
            or key.endswith(_PASSING_SUFFIXES)
        )


class Toleration(Wire, frozen=True):
    """A toleration of a pod."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        """Return whether this toleration matches the taint."""
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == "Exists":
            return True
        if self.operator in ("Gt", "Lt"):
            have, bound = _decimal(taint.value), _decimal(self.value)
            if have is None or bound is None:
                return False
            return have > bound if self.operator == "Gt" else have < bound
        return self.operator in ("", "Equal") and self.value == taint.value


def _decimal(text: str) -> int | None:
    """Read a 64-bit number. Unlike a selector's, it may have no plus sign or leading zero."""
    return int64(text) if _DECIMAL.fullmatch(text) else None


class PreferredNodes(Wire, frozen=True):
    """A weighted term of preferred node affinity."""

    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Wire, frozen=True):
    """A pod's required and preferred node affinity."""

    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire, frozen=True):
    """A set of pods, and the topology key by which to be near them or apart from them.

    The API server has already merged matchLabelKeys and mismatchLabelKeys into the selector.
    """

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPods(Wire, frozen=True):
    """A weighted term of preferred pod affinity or anti-affinity."""

    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Wire, frozen=True):
    """The required and preferred terms of pod affinity, or of anti-affinity."""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    """A pod's `spec.affinity`."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    @property
    def concerns_pods(self) -> bool:
        """Return whether any term refers to other pods."""
        near, apart = self.pod_affinity, self.pod_anti_affinity
        return bool(near.required or near.preferred or apart.required or apart.preferred)


class Spread(Wire, frozen=True):
    """A topology spread constraint."""

    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()

    @property
    def is_hard(self) -> bool:
        """Return whether the constraint filters nodes, and does not merely score them."""
        return self.when_unsatisfiable == "DoNotSchedule"


class Port(Wire, frozen=True):
    """A container's port, which matters only if it has a host port."""

    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"

    def clashes_with(self, other: "Port") -> bool:
        """Return whether the two ports cannot be used on one node."""
        addresses = {self.host_ip, other.host_ip}
        return (
            self.host_port == other.host_port
            and (self.protocol or "TCP") == (other.protocol or "TCP")
            and (len(addresses) == 1 or not addresses.isdisjoint(("", "0.0.0.0")))
        )
