"""Whether one pod would bar another, for pods that are not occupants but may become ones."""

from podyard.model.pod import Pod
from podyard.scheduler.filters import volume_sharing
from podyard.scheduler.state.cluster import Cluster
from podyard.scheduler.state.topology.terms import terms_of


def on_one_node(pod: Pod, other: Pod) -> bool:
    """Return whether a host port or an inline disk keeps the two from sharing a node."""
    ours, theirs = pod.shape.host_ports, other.shape.host_ports
    ports = any(port.clashes_with(their) for port in ours for their in theirs)
    return ports or volume_sharing.disks_clash(pod, other)


def repelling_keys(cluster: Cluster, pod: Pod, other: Pod) -> list[str]:
    """Return the topology keys of the pod's required anti-affinity terms that select the other."""
    if not pod.shape.affinity.pod_anti_affinity.required:
        return []
    terms = terms_of(pod.namespace, pod.shape).apart
    return [term.topology_key for term in terms if term.pods.matches(other, cluster.store)]
