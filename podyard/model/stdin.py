"""Finds out whether a pod waits to be sent files."""

from podyard.model.pod_manifest import PodManifest


def awaiting_stdin(pod: PodManifest) -> str:
    """Return the first init container's name if it runs with its standard input open."""
    if not (pod.spec.init_containers and (first := pod.spec.init_containers[0]).stdin):
        return ""
    statuses = pod.status.init_container_statuses
    return first.name if any(s.name == first.name and s.state.running for s in statuses) else ""
